"""What became of a group of patients: the one definition that every section uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.report.results import Results
from dpcli.report.suppression import Count, Suppression
from dpcli.report.wording import Interval
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.summary.tally import Z_95, tally

DEAD = "dead"


@dataclass(frozen=True)
class Group:
    """Its outcome is the share of stays that ended in death, or else their mean total reward."""

    label: str | None
    patients: Count | None
    outcome: Interval | None  # None: hidden, or the table has no outcome
    pooled: bool = False  # it also holds the patients of groups too small to stand alone


@dataclass(frozen=True, eq=False)
class Endings:
    """How each stay of the cohort ended."""

    hide: Suppression
    stay: Ints  # of each row
    patient: Ints  # of each row
    value: Floats | None  # of each stay: 1 for death and 0 otherwise, or its total reward
    is_unknown: Bools  # of each stay: it was cut off, or its outcome is missing
    is_death: bool

    @classmethod
    def of(cls, results: Results) -> "Endings":
        cohort = results.cohort
        assert cohort is not None
        rows = cohort.trajectories
        last, value = rows.is_last, None
        is_unknown = ~rows.terminal[last] | ~rows.is_observed[last]
        named = cohort.column("outcome").cast(str).filter(last) if "outcome" in cohort else None
        is_death = results.is_mortality or (named is not None and bool((named == DEAD).any()))
        if is_death and named is not None:
            value = (named == DEAD).fill_null(False).to_numpy().astype(float)
        elif is_death:
            value = ((rows.reward[last] < 0) & ~is_unknown).astype(float)
        elif "reward" in cohort:
            value = np.bincount(rows.trajectory, rows.reward)
        hide = results.suppression
        return cls(hide, rows.trajectory, rows.patient, value, is_unknown, is_death)

    @cached_property
    def n_patients(self) -> int:
        return int(self.patient.max()) + 1

    @cached_property
    def starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.stay, prepend=-1))

    @cached_property
    def _everyone(self) -> Ints:
        """The `cells` of the cohort, with one stay of each patient: that in which they died."""
        rows = self.starts if self.value is None else self.starts[np.argsort(-self.value)]
        return self.cells(rows[np.unique(self.patient[rows], return_index=True)[1]])

    def first_rows(self, marked: Bools) -> Ints:
        """Return each patient's first marked row, so that groups made of them never overlap."""
        rows = np.flatnonzero(marked)
        return rows[np.unique(self.patient[rows], return_index=True)[1]]

    def whole(self, rows: Ints, label: str | None = None) -> Group:
        """Describe the patients of `rows`, one row each, beside the cohort's known totals."""
        patients = self.hide.count(len(rows), of=self.n_patients)
        inside = self.cells(rows)
        outside = self._everyone - inside
        # Without its count, the share in nearly all the patients is only the cohort's own.
        tables = [inside] if isinstance(patients, str) else [inside, outside]
        shown = self.hide.is_enough(len(rows)) and not self.hide.is_small(tables).any()
        return Group(label, patients, self.outcome(rows) if shown else None)

    def by_group(self, rows: Ints, group: Ints, labels: Sequence[str]) -> list[Group]:
        """Split the patients of `rows`, pooling groups until every outcome may be shown."""
        cells = np.array([self.cells(rows[group == code]) for code in range(len(labels))])
        sizes = np.bincount(group, minlength=len(labels))
        shown = self.hide.shown_rows(cells, self.hide.is_enough(sizes))
        order = [code for code in np.argsort(-sizes, kind="stable") if sizes[code]]
        if not shown.any():
            return []
        parts = [(labels[code], group == code, False) for code in order if shown[code]]
        if rest := [code for code in order if not shown[code]]:
            name = labels[rest[0]] if self.hide.is_enough(sizes[rest[0]]) else None
            parts.append((name, ~shown[group], True))
        has_total = isinstance(self.hide.count(len(rows), of=self.n_patients), int)
        return [
            Group(label, int(among.sum()) if has_total else None, self.outcome(rows[among]), pooled)
            for label, among, pooled in parts
        ]

    def outcome(self, rows: Ints) -> Interval | None:
        """Summarise the stays of `rows`. A stay with no known end has no total reward."""
        if self.value is None:
            return None
        values = self.value[self.stay[rows]]
        if self.is_death:
            found = tally((values.astype(int),), self.patient[rows], (2,))
            return Interval(*(float(each[1]) for each in (found.shares, found.lower, found.upper)))
        if len(values := values[~self.is_unknown[self.stay[rows]]]) < 2:
            return None
        mean, margin = values.mean(), Z_95 * values.std(ddof=1) / np.sqrt(len(values))
        return Interval(float(mean), float(mean - margin), float(mean + margin))

    def cells(self, rows: Ints) -> Ints:
        """Count the stays that an outcome would reveal: a mean of two values is two counts."""
        stays = self.stay[rows]
        if self.value is None:
            return np.array([len(stays), 0])
        values = self.value[stays if self.is_death else stays[~self.is_unknown[stays]]]
        levels = np.unique(self.value[~self.is_unknown])
        highest = np.count_nonzero(values == levels.max(initial=0)) if len(levels) <= 2 else 0
        return np.array([highest, len(values) - highest])
