"""Finding columns that hold what a clinician could not have known when choosing the action."""

import re
import shlex
from collections.abc import Mapping

import numpy as np
import polars as pl

from dpcli.cohort.identifiers import MOST_EXCEPTIONS, is_baseline, name_words
from dpcli.cohort.trajectories import Trajectories
from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import as_text
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError

MIN_PATIENTS = 20
MAX_LEVELS = 50
UNKNOWN = -1
DEATH_WORDS = ("dead", "died", "death", "deceased", "expired")
ENDING_NAME = re.compile(
    rf"(?:^|_)(?:{'|'.join(DEATH_WORDS)}|expire|mortality|survived|survivor|survival|alive"
    r"|drop_?out|dropped_out|censored|lost_to_follow_?up|los|length_of_stay)(?:_|\d|$)"
    r"|discharge_?(?:location|status|disposition|destination)"
)
# Predicted mortality, dead space and a parent's death are known beforehand.
KNOWN_BEFORE = re.compile(
    r"pred|risk|score|prob|expected|prior|prev|before|pre_|history|hx|family|parent|father|mother"
    r"|spouse|donor|space|tidal|volume|co2"
)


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
    return any(
        _gives_away(column, trajectories, ending)
        for ending in (outcomes, (outcomes == UNKNOWN).astype(np.int64))
        if ending.max() >= 1
    )


def names_an_ending(column: pl.Series, trajectories: Trajectories) -> bool:
    """Say whether a column is fixed for the stay, and its name or a level says how that ended.

    This needs no outcome to compare with, and so holds with any reward and in any small table.
    """
    name, levels = name_words(column.name), column.drop_nulls().unique()
    if KNOWN_BEFORE.search(name) or (len(levels) < 2 and not column.has_nulls()):
        return False
    is_named = ENDING_NAME.search(name) is not None
    if column.dtype == pl.String:
        is_named |= levels.str.contains(rf"(?i)^(?:{'|'.join(DEATH_WORDS)})\b").any()
    if not is_named:
        return False
    only_at_end = column.filter(~trajectories.is_last).drop_nulls().n_unique() <= 1
    return only_at_end or is_baseline(column, trajectories)


def _gives_away(column: pl.Series, trajectories: Trajectories, outcomes: Ints) -> bool:
    present = column.is_not_null().to_numpy()
    patient, known = trajectories.patient[trajectories.is_first], outcomes != UNKNOWN
    filled = np.bincount(trajectories.trajectory, present) > 0
    # A value that appears partway through a stay is a measurement, and may come in good time.
    n_late = (filled & ~present[trajectories.is_first]).sum()
    if n_late <= MOST_EXCEPTIONS * filled.sum() and any(
        _tells(side[known], outcomes[known], patient[known], one_of_many=False)
        for side in (filled, ~filled)
    ):
        return True
    stay = trajectories.trajectory[present]
    starts = np.diff(stay, prepend=-1) != 0
    values = column.drop_nulls()
    changes = values.ne_missing(values.shift()).to_numpy() & ~starts
    if np.count_nonzero(np.bincount(stay[changes])) > max(MOST_EXCEPTIONS * filled.sum(), 1):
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
    """Say whether 90% of 20 or more marked patients share an outcome that most others lack.

    Fewer patients must all share it, be nearly all who have it, and be too many for chance.
    """
    if marked.all() or not marked.any():
        return False
    shared = outcome == np.bincount(outcome[marked]).argmax()
    if (n_marked := len(np.unique(patient[marked]))) < MIN_PATIENTS:
        is_chance = shared.mean() ** n_marked > 1e-5
        return bool(shared[marked].all() and marked[shared].mean() >= 0.8 and not is_chance)
    if shared[marked].mean() < 0.9 or shared[~marked].mean() >= 0.5:
        return False
    if one_of_many:  # among many diagnoses some are grave, but none takes in most of the deaths
        return bool(shared.mean() <= 0.5 and marked[shared].mean() >= 0.5)
    # Most patients survive, so most without a rare grave diagnosis do: that gives nothing away.
    is_rest_apart = (~marked).sum() >= 5 and shared[~marked].mean() < 0.2
    return bool(shared.mean() <= 0.5 or (is_rest_apart and marked[~shared].mean() <= 0.5))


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
