"""Hiding small counts, and whatever would give them back by subtraction.

Smallness is judged in distinct patients: 200 rows from three patients are about three people.
Zero is not small, since it is about nobody.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dpcli.runtime.arrays import Bools


@dataclass(frozen=True)
class Suppression:
    min_count: int

    def is_small(self, patients: ArrayLike) -> Bools:
        patients = np.asarray(patients)
        return (patients > 0) & (patients < self.min_count)

    def count(self, patients: int, of: int | None = None) -> str:
        """Spell a count of patients, out of a total that the reader may know."""
        if self.is_small(patients):
            return f"fewer than {self.min_count}"
        if of is not None and self.is_small(of - patients):
            return "nearly all"
        return f"{patients:,}"

    def shown_rows(self, patients: ArrayLike, among: Bools | bool = True) -> Bools:
        """Mark the rows of a (n_rows, n_columns) table that may stand beside its column totals.

        A row with a small cell is hidden whole. The hidden rows add up to the totals less the
        rest, so the smallest other rows join them until that remainder has no small cell either.
        Rows outside `among` are hidden already.
        """
        patients = np.asarray(patients)
        shown = np.asarray(~self.is_small(patients).any(axis=1) & among)
        while True:
            exposed = self.is_small(patients[~shown].sum(axis=0))
            helpers = np.flatnonzero(shown & patients[:, exposed].any(axis=1))
            if not len(helpers):
                return shown
            shown[helpers[patients[helpers].sum(axis=1).argmin()]] = False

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

    def shares(self, shares: Sequence[float], patients: ArrayLike) -> list[float | None]:
        """Blank the shares of a whole that `shown_in_turn` hides."""
        shown = self.shown_in_turn(patients)
        return [share if ok else None for share, ok in zip(shares, shown, strict=True)]
