"""Reading how each stay ended, in the several ways that extracts write it."""

import numpy as np
import polars as pl

from dpcli.cohort.identifiers import is_constant_within
from dpcli.cohort.leaks import DEATH_WORDS
from dpcli.io.cells import as_numbers, per_distinct, tidy, tidy_labels
from dpcli.io.columns import as_text
from dpcli.io.containers import MIN_PATIENTS
from dpcli.preparation.extract import Extract
from dpcli.preparation.ledger import Ledger
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.timeline import carried_forward, count_so_far
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError

OUTCOME_WORDS = dict.fromkeys(DEATH_WORDS, "1") | dict.fromkeys(("alive", "survived"), "0")
# Of the longer fatal stays, up to this share may turn from 0 to 1 by a slip of the pen.
STRAY_SHARE = 0.05


def with_endings(
    extract: Extract, settings: PrepareSettings, ledger: Ledger, *, is_new: bool
) -> Extract:
    """Add `terminal` and `outcome`, and drop the rows after a death or a loss to follow-up.

    `is_new` rows follow a stored recipe, and may be of patients who are still in the unit.
    """
    if settings.death:
        extract = _with_deaths(extract, settings, ledger, is_new=is_new)
    elif "outcome" in extract:
        extract = extract.with_roles(tidy_labels(extract.column("outcome")))
    is_last = extract.trajectories.is_last
    terminal = is_last & (not settings.next_step)
    if "terminal" in extract:
        terminal = _read_flags(extract.column("terminal"), {}) == 1
    if n_early := (terminal & ~is_last).sum():
        raise InputError(
            f"column 'terminal' is true on {n_early} rows in the middle of a trajectory; "
            "it may be true on the last row only"
        )
    return extract.with_roles(pl.Series("terminal", terminal))


def _with_deaths(
    extract: Extract, settings: PrepareSettings, ledger: Ledger, *, is_new: bool
) -> Extract:
    """The flag may be repeated on every row, be on one row only, or turn to 1 at the death."""
    assert settings.death is not None
    name, trajectories = settings.death, extract.trajectories
    stay, is_first, is_last = trajectories.trajectory, trajectories.is_first, trajectories.is_last
    flag = _read_flags(extract.column(name), OUTCOME_WORDS)
    latest, is_written = carried_forward(flag, trajectories), ~np.isnan(flag)
    before = trajectories.preceding(latest, np.nan)
    if n_revived := ((before == 1) & (flag == 0)).sum():
        raise InputError(
            f"column {name!r} goes from dead to alive within a trajectory in {n_revived} rows; "
            "give each trajectory one outcome"
        )
    is_dead = latest[is_last] == 1
    # 0, 0, blank is a patient lost to follow-up, unless no stay has a flag beyond its first row.
    says_so_last = flag if is_written[~is_first].any() else latest
    died = np.where(is_dead, 1.0, says_so_last[is_last])
    died = _with_blanks_settled(died, settings, is_new=is_new)

    is_dated = (flag == 0)[~is_last].any() and is_written[~is_first].any()
    turns = (flag == 1) & ~is_first & ((before == 0) if is_dated else np.isnan(before))
    n_longer = int((is_dead & ~is_first[is_last]).sum())
    marks_the_moment = turns.sum() > STRAY_SHARE * n_longer
    if marks_the_moment and turns.sum() < n_longer / 2 and not settings.next_step:
        raise InputError(
            f"column {name!r} turns to 1 partway through {turns.sum()} stays, but is 1 all "
            f"through {n_longer - turns.sum()} others; write it one way or the other"
        )
    ledger.death_is_dated = bool(marks_the_moment)
    after_death = (before == 1) & (marks_the_moment | (trajectories.totals(turns) > 0)[stay])
    after_loss = np.zeros(len(extract), bool)
    if marks_the_moment and is_dated and not settings.next_step:
        n_written = count_so_far(is_written, trajectories)
        is_lost = ~is_written & (n_written == n_written[is_last][stay]) & np.isnan(died)[stay]
        after_loss = trajectories.preceding(is_lost, False)
    ledger.drop("after_death", after_death.sum())
    ledger.drop("after_loss_to_follow_up", after_loss.sum())
    outcome = pl.Series("outcome", ["alive", "dead", None])
    outcome = outcome.gather(np.nan_to_num(died, nan=2).astype(int)[stay])
    return extract.with_roles(outcome).subset(~after_death & ~after_loss)


def _with_blanks_settled(died: Floats, settings: PrepareSettings, *, is_new: bool) -> Floats:
    is_blank, n_dead = np.isnan(died), int((died == 1).sum())
    if is_blank.all() and not is_new:
        raise InputError(f"column {settings.death!r} gives no trajectory an outcome")
    if settings.missing_death == "alive":
        return np.where(is_blank, 0.0, died)
    may_be_living = settings.next_step or (is_new and n_dead < MIN_PATIENTS)
    has_survivors = (died == 0).sum() > STRAY_SHARE * is_blank.sum()
    if n_dead and is_blank.any() and not (has_survivors or may_be_living or settings.missing_death):
        raise InputError(
            f"column {settings.death!r} marks {n_dead} deaths but ends blank in {is_blank.sum()} "
            f"trajectories and says alive in only {(died == 0).sum()}, so blank could mean alive "
            "or unknown; say which with --missing-death alive or --missing-death unknown"
        )
    return died


def _read_flags(column: pl.Series, words: dict[str, str]) -> Floats:
    """Return 1, 0, or NaN where the cell is empty."""

    def read(cells: pl.Series) -> pl.Series:
        text = tidy(as_text(cells)).str.to_lowercase().replace(words)
        return as_numbers(text).fill_null(np.inf).set(text.is_null(), None)

    flags = per_distinct(column, read).cast(pl.Float64).to_numpy()
    if n_other := (~np.isnan(flags) & (flags != 0) & (flags != 1)).sum():
        raise InputError(
            f"column {column.name!r} must hold 1 and 0, true and false, or yes and no, "
            f"but holds something else in {n_other} rows"
        )
    return flags


def is_final_reward(extract: Extract, settings: PrepareSettings) -> bool:
    """Say whether the reward column holds one outcome per stay, and not a reward per step.

    It is then blank or zero before the last row, or the same on every row.
    """
    if not settings.reward:
        return False
    trajectories, reward = extract.trajectories, as_numbers(extract.column(settings.reward))
    if not (reward.filter(~trajectories.is_last) != 0).any():
        # With a single value among blanks, a blank more likely means that nothing happened.
        return not reward.has_nulls() or reward.drop_nulls().n_unique() > 1
    return (
        settings.reward != "reward"
        and int((trajectories.is_last & ~trajectories.is_first).sum()) >= MIN_PATIENTS
        and reward.drop_nulls().n_unique() > 1
        and is_constant_within(reward, trajectories)
    )


def with_stated_rewards(
    extract: Extract, settings: PrepareSettings, *, is_final: bool, is_new: bool
) -> Extract:
    """Add `reward` from its column. It is null on a last row where it is not known."""
    if not (name := settings.reward):
        return extract
    column, is_last = extract.column(name), extract.trajectories.is_last
    reward = as_numbers(column).cast(pl.Float64).to_numpy()
    unknown: Bools = np.isnan(reward)
    if n_bad := tidy(as_text(column.filter(unknown))).count():
        raise InputError(f"column {name!r} is not a finite, believable number in {n_bad} rows")
    if unknown.all() and not is_new:
        raise InputError(f"column {name!r} is empty in every row")
    if is_final:
        reward = np.where(is_last, reward, 0.0)
    # Where most stays end in a score, the option is about earlier rows: no score is not 0.
    has_scores = is_final and unknown[~is_last].any() and unknown[is_last].mean() < 0.5
    if settings.missing_reward == "zero" and not has_scores:
        reward = np.nan_to_num(reward)
    if n_gaps := np.isnan(reward[~is_last]).sum():
        raise InputError(
            f"column {name!r} is empty in {n_gaps} rows before the end of a trajectory; "
            "fill them in, or read them as 0 with --missing-reward zero"
        )
    return extract.with_roles(pl.Series("reward", reward, nan_to_null=True))
