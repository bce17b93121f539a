"""Finding columns that hold what a clinician could not have known when choosing the action."""

import shlex
from collections.abc import Mapping

import numpy as np
import polars as pl

from dpcli.cohort.trajectories import Trajectories
from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import as_text
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError

MIN_PATIENTS = 20
MAX_LEVELS = 50
UNKNOWN = -1


def final_outcomes(cohort: Cohort) -> Ints:
    """Code each trajectory's `outcome`, or the sign of its last reward; UNKNOWN if cut off."""
    trajectories = cohort.trajectories
    last_reward = trajectories.reward[trajectories.is_last]
    if "outcome" in cohort:
        outcome = as_text(cohort.column("outcome").filter(trajectories.is_last))
    elif trajectories.is_first.all() and len(np.unique(last_reward)) > 3:
        return np.full(len(last_reward), UNKNOWN)  # a covariate may well settle a number's sign
    else:
        outcome = pl.Series(np.sign(last_reward))
    return np.where(trajectories.terminal[trajectories.is_last], _codes(outcome), UNKNOWN)


def gives_away_outcome(column: pl.Series, trajectories: Trajectories, outcomes: Ints) -> bool:
    """Say whether a column that is constant within stays all but states how they ended.

    It may do so with one of its values (`died_in_icu`, a discharge destination). Any column may
    do so by being filled in from the first row in some stays and never in others (days to death).
    """
    if outcomes.max() < 1:
        return False
    present = column.is_not_null().to_numpy()
    patient, known = trajectories.patient[trajectories.is_first], outcomes != UNKNOWN
    filled = np.bincount(trajectories.trajectory, present) > 0
    # A value that appears partway through a stay is a measurement, and may come in good time.
    if np.array_equal(filled, present[trajectories.is_first]) and any(
        _tells(side[known], outcomes[known], patient[known], one_of_many=False)
        for side in (filled, ~filled)
    ):
        return True
    stay = trajectories.trajectory[present]
    starts = np.diff(stay, prepend=-1) != 0
    values = column.drop_nulls()
    if np.any(values.ne_missing(values.shift()).to_numpy() & ~starts):
        return False
    level = np.full(len(outcomes), UNKNOWN)
    level[stay[starts]] = _codes(values.filter(starts))
    n_levels, known = level.max() + 1, known & filled
    return 2 <= n_levels <= MAX_LEVELS and any(
        _tells(level[known] == one, outcomes[known], patient[known], one_of_many=n_levels > 2)
        for one in range(n_levels)
    )


def flags_outcome_at_end(values: Floats, trajectories: Trajectories, outcomes: Ints) -> bool:
    """Say whether a column is nonzero only on last rows, and there all but states the outcome."""
    flagged, known = np.nan_to_num(values) != 0, outcomes != UNKNOWN
    if flagged[~trajectories.is_last].any() or trajectories.is_first.all():
        return False
    marked, patient = flagged[trajectories.is_last], trajectories.patient[trajectories.is_last]
    return _tells(marked[known], outcomes[known], patient[known], one_of_many=False)


def gives_away_length(values: Floats, trajectories: Trajectories) -> bool:
    """Say whether a column's first value is in proportion to how long the stay will last."""
    length, first = np.bincount(trajectories.trajectory), values[trajectories.is_first]
    usable = ~np.isnan(first) & (length < length.max())  # the longest may have been shortened
    length, first = length[usable], first[usable]
    if len(length) < MIN_PATIENTS or len(np.unique(length)) < 10 or np.ptp(first) == 0:
        return False
    return bool(np.corrcoef(length, first)[0, 1] > 0.98)


def _tells(marked: Bools, outcome: Ints, patient: Ints, *, one_of_many: bool) -> bool:
    """Say whether 90% of 20 or more marked patients share an outcome that most others lack."""
    if marked.all() or len(np.unique(patient[marked])) < MIN_PATIENTS:
        return False
    shared = outcome == np.bincount(outcome[marked]).argmax()
    if shared[marked].mean() < 0.9 or shared[~marked].mean() >= 0.5:
        return False
    if one_of_many:  # among many diagnoses some are grave, but none takes in most of the deaths
        return bool(shared.mean() <= 0.5 and marked[shared].mean() >= 0.5)
    # Most patients survive, so most without a rare grave diagnosis do: that gives nothing away.
    return bool(shared.mean() <= 0.5 or ((~marked).sum() >= 5 and marked[~shared].mean() <= 0.5))


def restates_dose(
    values: Floats, dose: Floats, trajectories: Trajectories, *, lagged: bool
) -> bool:
    """Say whether a column is in proportion to its row's dose, or nonzero just when that is.

    NaN marks a missing value, which in the column counts as zero. Where the column is `lagged`
    and nearly every row has a dose, knowing that there was one says too little to matter.
    """
    known, given = ~np.isnan(dose), dose > 0
    agrees = given == (np.abs(values) > 0)
    if known.sum() < MIN_PATIENTS or (agrees & known).sum() < 0.95 * known.sum():
        return False
    pairs = np.array([np.nan_to_num(values[known]), dose[known]])
    if np.ptp(pairs, axis=1).all() and np.corrcoef(pairs)[0, 1] > 0.999:
        return True
    if lagged and given[known].mean() > 0.8:
        return False
    sides = [known & given, known & ~given]
    # A record of the previous dose agrees too, except on the rows where treatment starts or stops.
    switches = known & np.roll(known, 1) & (given != np.roll(given, 1)) & ~trajectories.is_first
    return all(side.sum() >= MIN_PATIENTS and agrees[side].mean() >= 0.95 for side in sides) and (
        not switches.any() or bool(agrees[switches].mean() >= 0.9)
    )


def refuse_leaks(reasons: Mapping[str, str]) -> None:
    """Stop with one message for all the columns, given what each one does."""
    if not reasons:
        return
    names = sorted(reasons)
    exclude, keep = (
        " ".join(f"{option} {shlex.quote(name)}" for name in names)
        for option in ("--exclude", "--keep")
    )
    raise InputError(
        "; ".join(f"column {name!r} {reasons[name]}" for name in names)
        + f". Leave out with {exclude}; or, if known before each action is chosen, use {keep}"
    )


def _codes(values: pl.Series) -> Ints:
    return values.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
