"""Hiding small counts, and whatever would give them back by subtraction.

Smallness is judged in distinct patients: 200 rows from three patients are about three people.
Zero is not small, since it is about nobody.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dpcli.runtime.arrays import Bools, Floats, Ints

Count = int | str  # a number of patients, or words in place of one that must not be given


@dataclass(frozen=True)
class Part:
    """A share of a whole. A pooled part also holds whatever was too rare to name."""

    label: str | None
    share: float
    pooled: bool = False


@dataclass(frozen=True)
class Suppression:
    min_count: int

    def is_small(self, patients: ArrayLike) -> Bools:
        patients = np.asarray(patients)
        return (patients > 0) & (patients < self.min_count)

    def is_enough(self, patients: ArrayLike) -> Bools:
        """Mark the groups that may be named and described."""
        return np.asarray(patients) >= max(self.min_count, 1)

    def count(self, patients: int, of: int | None = None) -> Count:
        """Give a count of patients, out of a total that the reader may know."""
        if self.is_small(patients):
            return f"fewer than {self.min_count}"
        if of is not None and self.is_small(of - patients):
            return "nearly all"
        return int(patients)

    def shown_rows(
        self, patients: ArrayLike, among: Bools | bool = True, sizes: ArrayLike | None = None
    ) -> Bools:
        """Mark the rows of a (n_rows, n_columns) table that may stand beside its column totals.

        A row with a small cell is hidden whole. The hidden rows add up to the totals less the
        rest, so the smallest other rows join them until that remainder has no small cell either.
        Rows outside `among` are hidden already. Their `sizes` are by default their patients.
        """
        patients = np.asarray(patients)
        shown = np.asarray(~self.is_small(patients).any(axis=1) & among)
        sizes = patients.sum(axis=1) if sizes is None else np.asarray(sizes)
        while True:
            exposed = self.is_small(patients[~shown].sum(axis=0))
            helpers = np.flatnonzero(shown & patients[:, exposed].any(axis=1))
            if not len(helpers):
                return shown
            shown[helpers[sizes[helpers].argmin()]] = False

    def shown_parts(self, patients: ArrayLike) -> Bools:
        """Mark the parts that may be shown, where the last axis splits a known whole."""
        patients = np.asarray(patients)
        shown = np.ones(patients.shape, bool)
        for whole in np.ndindex(patients.shape[:-1]):
            shown[whole] = self.shown_rows(patients[whole][:, None])
        return shown

    def shown_in_turn(self, patients: ArrayLike, among: Bools | bool = True) -> Bools:
        """Mark the cells of a table whose columns matter most on the left; 1-D is a single row.

        Each column is disclosed against the rest pooled, so that a few cut-off stays in the second
        column hide themselves and not the deaths in the first.
        """
        table = np.atleast_2d(patients)
        columns = []
        for n_told in range(1, table.shape[1] + 1):
            pooled = np.column_stack([table[:, :n_told], table[:, n_told:].sum(axis=1)])
            among = self.shown_rows(pooled, among)
            columns.append(among)
        return np.column_stack(columns).reshape(np.shape(patients))

    def shares(self, shares: Iterable[float], patients: ArrayLike) -> list[float | None]:
        """Blank the shares of a whole that `shown_in_turn` hides."""
        shown = self.shown_in_turn(patients)
        return [share if ok else None for share, ok in zip(shares, shown, strict=True)]

    def parts(
        self, labels: Sequence[str], sizes: ArrayLike, patients: ArrayLike, most: int = 25
    ) -> list[Part]:
        """List the parts of a whole, largest first, with the hidden ones pooled at the end."""
        sizes, patients = np.asarray(sizes), np.asarray(patients)
        order = [index for index in np.argsort(-sizes, kind="stable") if sizes[index] > 0]
        among = np.isin(np.arange(len(sizes)), order[:most])
        shown = self.shown_rows(patients[:, None], among, sizes)
        total = sizes.sum()
        parts = [Part(labels[i], float(sizes[i] / total)) for i in order if shown[i]]
        if rest := [index for index in order if not shown[index]]:
            # One that is hidden only to cover the small ones can still be named.
            label = labels[rest[0]] if self.is_enough(patients[rest[0]]) else None
            parts.append(Part(label, float(sizes[rest].sum() / total), pooled=True))
        return parts

    def quantiles(self, values: Floats | Ints, patient: Ints, levels: Sequence[float]) -> Floats:
        """Return quantiles, NaN where few patients lie at or beyond one on either side."""
        if not len(values):
            return np.full(len(levels), np.nan)
        found = np.quantile(values, levels).astype(float)
        for index, cut in enumerate(found):
            sides = [
                np.count_nonzero(np.bincount(patient[s])) for s in (values <= cut, values >= cut)
            ]
            if not self.is_enough(sides).all():
                found[index] = np.nan
        return found
