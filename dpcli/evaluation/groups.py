"""The patients whom an answer is about: baseline subgroups, and those who reach a situation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.cohort.advice import Advice
from dpcli.cohort.conditions import (
    Condition,
    cohort_meets,
    columns_read,
    is_carried,
    level_columns,
    require_known_beforehand,
)
from dpcli.cohort.identifiers import is_constant_within
from dpcli.cohort.leaks import final_outcomes, gives_away_outcome
from dpcli.cohort.transitions import Cohort
from dpcli.io.cells import as_numbers, tidy
from dpcli.io.columns import SITE, as_text, is_numeric, label_texts, require_at_most
from dpcli.io.containers import MIN_PATIENTS
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError

UNKNOWN, OTHER = "(unknown)", "(other)"
MOST_LEVELS, MOST_GROUPS, MOST_CHOICES = 10, 500, 6


def baseline_groups(cohort: Cohort, by: str) -> dict[str, Bools]:
    """Mark each group's trajectories, by a column or a condition at their first decision.

    No policy has acted by then, so none can move a patient between groups. Groups too small to be
    named are merged.
    """
    first = _first_decisions(cohort)
    is_condition = by not in cohort and re.search("[<>=]", by)
    name = Condition.parse(by).name if is_condition else by
    _require_baseline(cohort, name)
    if is_condition:
        sides = (condition := Condition.parse(by), condition.opposite)
        groups = {str(side): cohort_meets([side], cohort)[first] for side in sides}
    elif by in cohort:
        groups = _by_value(cohort.column(by).gather(first), by)
    else:
        levels = level_columns(by, cohort.table.frame.columns)
        groups = {key: cohort.column(levels[key]).to_numpy()[first] == 1 for key in levels}
    is_known = ~cohort.is_filled(name)[first] if name in cohort else True
    groups = {label: members & is_known for label, members in groups.items()}
    groups[UNKNOWN] = ~np.logical_or.reduce(list(groups.values()))
    patient = cohort.trajectories.patient[first]

    def is_nameable(members: Bools) -> bool:
        return len(np.unique(patient[members])) >= MIN_PATIENTS

    named = {label: members for label, members in groups.items() if is_nameable(members)}
    if len(named) < 2:
        raise InputError(f"it does not give two groups of {MIN_PATIENTS} patients at baseline")
    named.pop(OTHER, None)
    rest = ~np.logical_or.reduce(list(named.values()))
    return named | ({OTHER: rest} if is_nameable(rest) else {})


@dataclass(frozen=True, eq=False)
class Choice:
    """Making one choice on first reaching a situation, with usual care before and after."""

    cluster: int
    label: str
    rows: Ints  # each trajectory's first decision in the situation

    def advice(self, n_rows: int) -> Advice:
        chosen = np.zeros((n_rows, 1), bool)
        chosen[self.rows] = True
        return Advice([self.label], chosen)


def situation_choices(cohort: Cohort) -> Iterator[Choice]:
    """Yield the commonest choices of each cluster, if enough patients had them."""
    if "cluster" not in cohort or not cohort.column("cluster").dtype.is_integer():
        raise InputError("--choices needs the table that `dpcli cluster` writes")
    trajectories, labels = cohort.trajectories, label_texts(cohort.labels)
    cluster = cohort.column("cluster").fill_null(0).to_numpy() * trajectories.is_eligible
    for number in np.unique(cluster[cluster > 0]).tolist():
        rows = np.flatnonzero(cluster == number)
        rows = rows[np.diff(trajectories.trajectory[rows], prepend=-1) != 0]
        known = rows[trajectories.action[rows] >= 0]
        pairs = np.unique([trajectories.action[known], trajectories.patient[known]], axis=1)
        n_patients = np.bincount(pairs[0], minlength=len(labels))
        for code in sorted(np.argsort(-n_patients, kind="stable")[:MOST_CHOICES]):
            if n_patients[code] >= MIN_PATIENTS:
                yield Choice(number, labels[code], rows)


def _first_decisions(cohort: Cohort) -> Ints:
    """Return each trajectory's first eligible row, or its first row if it has none."""
    trajectories = cohort.trajectories
    first, eligible = (
        np.flatnonzero(trajectories.is_first),
        np.flatnonzero(trajectories.is_eligible),
    )
    stays, earliest = np.unique(trajectories.trajectory[eligible], return_index=True)
    first[stays] = eligible[earliest]
    return first


def _require_baseline(cohort: Cohort, name: str) -> None:
    """A carried column has not been vetted, so it must at least look like a lasting trait."""
    columns = cohort.table.frame.columns
    require_known_beforehand(name, cohort)
    if name not in cohort and not level_columns(name, columns):
        columns_read([Condition(name, "==", 0.0)], columns)  # refuses it, and lists the columns
    if is_carried(name, cohort):
        column, trajectories = cohort.column(name), cohort.trajectories
        if not is_constant_within(column, trajectories):
            raise InputError("a carried column that changes during a stay is not a baseline trait")
        if gives_away_outcome(column, trajectories, final_outcomes(cohort)):
            raise InputError("it gives away the outcome, so it was not known at baseline")


def _by_value(values: pl.Series, name: str) -> dict[str, Bools]:
    if name != SITE and is_numeric(values) and values.n_unique() > MOST_LEVELS:
        return _by_third(as_numbers(values).to_numpy(), name)
    text = tidy(as_text(values))
    labels = as_text(values.filter(text.is_not_null()).unique().sort())
    require_at_most(MOST_GROUPS, len(labels), "groups", "give a condition, or a coarser column")
    return {label: (text == label).fill_null(False).to_numpy() for label in tidy(labels)}


def _by_third(values: Floats, name: str) -> dict[str, Bools]:
    """The cuts are rounded, so that they are no patient's value."""
    cuts = sorted({float(f"{cut:.2g}") for cut in np.nanquantile(values, [1 / 3, 2 / 3])})
    lows, highs = [None, *cuts], [*cuts, None]
    groups = {}
    for low, high in zip(lows, highs, strict=True):
        ends = [Condition(name, op, at) for op, at in ((">", low), ("<=", high)) if at is not None]
        members = [end.holds(pl.Series(values)) for end in ends]
        groups[" and ".join(map(str, ends))] = np.logical_and.reduce(members)
    return groups
