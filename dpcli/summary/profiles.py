"""What each situation holds: how its patients were treated, and the ranges that it covers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.io.containers import MIN_PATIENTS
from dpcli.runtime.arrays import Floats, Ints
from dpcli.sites.recording import patients_by_group
from dpcli.summary.choices import choices
from dpcli.support.evidence import counted_rows
from dpcli.support.precedents import n_distinct

TAIL = 0.01


@dataclass(frozen=True)
class Choice:
    label: str
    share: float  # of the situation's rows
    patients: int


@dataclass(frozen=True)
class Covered:
    """Where a feature's measured values lie. Each end has enough patients at or beyond it."""

    low: float
    high: float
    share_measured: float


@dataclass(frozen=True)
class Profile:
    """Of the rows that `counted_rows` marks, train and test."""

    rows: int
    patients: int
    disagreement: float | None  # the share without the commonest choice; None for few patients
    choices: list[Choice]  # the commonest first; none that too few patients had
    covers: dict[str, Covered]


def profiles(
    cohort: Cohort,
    label: Ints,
    k: int,
    running: Sequence[str],
    features: Sequence[str],
    least: int = MIN_PATIENTS,
) -> list[Profile]:
    """Describe clusters 1 to k, given each row's `label`, by what `least` patients share."""
    counted, patient = counted_rows(cohort), cohort.trajectories.patient
    choice, words = choices(cohort, running)
    members = [np.flatnonzero(counted & (label == number)) for number in range(1, k + 1)]
    covers: list[dict[str, Covered]] = [{} for _ in members]
    for name in features:
        values, is_filled = cohort.states([name])[:, 0], cohort.is_filled(name)
        for rows, covered in zip(members, covers, strict=True):
            measured = rows[~is_filled[rows]]
            if ends := inner_range(values[measured], patient[measured], least):
                covered[name] = Covered(*ends, len(measured) / len(rows))
    found = []
    for rows, covered in zip(members, covers, strict=True):
        shares = np.bincount(choice[rows], minlength=len(words)) / max(len(rows), 1)
        n_patients = patients_by_group(choice[rows], patient[rows], max(len(words), 1))
        listed = [
            Choice(words[code], float(shares[code]), int(n_patients[code]))
            for code in np.argsort(-shares, kind="stable")
            if n_patients[code] >= least
        ]
        disagreement = float(1 - shares.max()) if listed else None
        found.append(Profile(len(rows), n_distinct(patient[rows]), disagreement, listed, covered))
    return found


def inner_range(
    values: Floats, patient: Ints, least: int = MIN_PATIENTS
) -> tuple[float, float] | None:
    """Return the 1st and 99th percentiles, moved inwards where too few patients reach them."""
    if n_distinct(patient) < 2 * max(least, 1):
        return None
    ends = []
    for sign in (-1, 1):
        furthest = np.full(patient.max() + 1, -np.inf)
        np.maximum.at(furthest, patient, sign * values)
        quantile = np.quantile(sign * values, 1 - TAIL, method="lower")
        ends.append(float(f"{sign * min(np.sort(furthest)[-max(least, 1)], quantile):.3g}") + 0.0)
    return ends[0], ends[1]
