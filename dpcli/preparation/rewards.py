"""Building each row's reward: from a reward column, from mortality, or from a vital sign."""

from dataclasses import dataclass
from decimal import ROUND_UP, Context

import numpy as np
import polars as pl

from dpcli.io.cells import as_numbers
from dpcli.preparation.extract import Extract
from dpcli.preparation.settings import Limits, PrepareSettings
from dpcli.preparation.timeline import carried_forward
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError

# At the thesis's discount of 0.98, a whole stay in range is then worth at most one outcome.
ADDED_RANGE_WEIGHT = 0.02
RANGE_REWARD = "range_reward"


@dataclass(frozen=True)
class Stakes:
    """What death and survival are worth beside a reward column, so that dying never pays.

    A stay that ends stops collecting rewards, which would favour death if they are negative and
    lingering if they are positive. So each step from its end to the horizon counts as the worst
    step if the patient died, and as the best if not. The three numbers are rounded outwards to
    one digit, so that none is a patient's value.
    """

    worst: float  # at most 0
    best: float  # at least 0
    horizon: int

    @classmethod
    def fit(cls, train: Extract, step: Ints) -> "Stakes":
        reward, outwards = train.cohort.trajectories.reward, Context(1, ROUND_UP).create_decimal
        extremes = (reward.min(initial=0), reward.max(initial=0), step.max() + 1)
        worst, best, horizon = (float(outwards(f"{extreme:.6g}")) for extreme in extremes)
        return cls(worst, best if worst or best else 1.0, int(horizon))


def with_range_rewards(extract: Extract, settings: PrepareSettings) -> Extract:
    """Score each row by the one that follows, before a trajectory is shortened and loses that."""
    if not settings.in_range:
        return extract
    beside = settings.reward or settings.death
    weight = settings.range_weight or (ADDED_RANGE_WEIGHT if beside else 1.0)
    limits = [Limits.parse("--in-range", text) for text in settings.in_range]
    n_in_range = np.sum([_in_range(extract, each) for each in limits], axis=0)
    return extract.with_roles(pl.Series(RANGE_REWARD, weight * n_in_range))


def shortened(
    extract: Extract, keep: Bools, settings: PrepareSettings, *, is_final: bool
) -> Extract:
    """Keep the marked start of each trajectory, with its final outcome unless told to cut off."""
    if keep.all():
        return extract
    trajectories, roles = extract.trajectories, extract.roles
    is_short = ~keep[trajectories.is_last][trajectories.trajectory]
    is_new_end = pl.Series(is_short & keep & ~trajectories.following(keep))
    if settings.truncated == "outcome" and (settings.death or is_final):
        last = np.flatnonzero(trajectories.is_last)[trajectories.trajectory]
        names = ["terminal", "reward"] if is_final else ["terminal"]
        columns = [roles[name].gather(last).zip_with(is_new_end, roles[name]) for name in names]
    else:
        columns = [roles["outcome"].set(pl.Series(is_short), None)] if settings.death else []
    return extract.with_roles(*columns).subset(keep)


def with_rewards(
    extract: Extract,
    settings: PrepareSettings,
    step: Ints,
    stakes: Stakes | None,
    *,
    is_final: bool,
) -> Extract:
    """Complete `reward`. Where the ending is not known it is null, and the row is not terminal.

    `step` counts from time zero. `is_final` says that the stated reward is one outcome per stay.
    """
    if not settings.has_rewards:
        return extract
    roles, trajectories = extract.roles, extract.trajectories
    ends = roles["terminal"].to_numpy()
    reward: Floats = roles["reward"].to_numpy() if settings.reward else np.zeros(len(extract))
    if settings.death:
        died = (roles["outcome"] == "dead").cast(pl.Float64).to_numpy()
        if stakes is None:
            ending = 1 - 2 * died
        elif is_final:
            ending = np.where(died == 1, stakes.worst, reward + 0 * died)
        else:
            steps_left = np.maximum(stakes.horizon - step, 1)
            each = died * stakes.worst + (1 - died) * stakes.best
            ending = np.nan_to_num(reward) + steps_left * each
        reward = np.where(ends, ending, reward)
        has_ended = trajectories.totals(ends & ~np.isnan(died))[trajectories.trajectory] > 0
        extract = extract.with_roles(roles["outcome"].set(pl.Series(~has_ended), None))
    if settings.in_range:
        reward = reward + roles[RANGE_REWARD].to_numpy()
    return extract.with_roles(
        pl.Series("reward", reward, nan_to_null=True),
        pl.Series("terminal", ends & ~np.isnan(reward)),
    )


def _in_range(extract: Extract, target: Limits) -> Bools:
    """Mark the rows whose following row is in range: a row's own value may precede its action."""
    measured = as_numbers(extract.column(target.name)).to_numpy()
    if np.isnan(measured).all():
        raise InputError(f"--in-range: column {target.name!r} holds no numbers")
    latest = carried_forward(measured, extract.trajectories)
    return extract.trajectories.following((latest >= target.low) & (latest <= target.high))
