"""Rewards, endings and outcomes: from a reward column, from mortality, or from a vital sign."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.io.cells import as_numbers, tidy, tidy_labels
from dpcli.io.columns import as_text
from dpcli.preparation.extract import Extract
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.timeline import carried_forward
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError

# At the thesis's discount of 0.98, a whole stay in range is then worth at most one outcome.
ADDED_RANGE_WEIGHT = 0.02
DEATH_WORDS = {
    **dict.fromkeys(("dead", "died", "death", "deceased", "expired"), "1"),
    **dict.fromkeys(("alive", "survived"), "0"),
}


@dataclass(frozen=True)
class Target:
    """A vital sign and the limits that it should stay within, both included."""

    name: str
    low: float
    high: float

    @classmethod
    def parse(cls, text: str) -> "Target":
        name, _, limits = text.rpartition("=")
        try:
            low, high = limits.split(":")
            target = cls(name, float(low or "-inf"), float(high or "inf"))
        except ValueError:
            target = None
        if target is None or not name or limits == ":" or not target.low <= target.high:
            raise InputError(f"--in-range {text!r} must look like map=65:100, map=65: or map=:100")
        return target


def with_rewards(extract: Extract, settings: PrepareSettings) -> Extract:
    """Add `reward`, `terminal` and `outcome`, and shorten trajectories to `max_steps`."""
    trajectories = extract.trajectories
    reward: Floats = np.zeros(len(extract))
    terminal, unknown = _stated_endings(extract), np.zeros(len(extract), bool)
    if settings.reward:
        reward, unknown = _stated_rewards(extract, settings.reward, settings.missing_reward)
        terminal = terminal & ~unknown
    if settings.in_range:
        beside = settings.reward or settings.death
        weight = settings.range_weight or (ADDED_RANGE_WEIGHT if beside else 1.0)
        reward += weight * sum(_in_range(extract, Target.parse(t)) for t in settings.in_range)
    kept = trajectories.step < (settings.max_steps or len(extract))
    columns = []
    if settings.death:
        died = np.where(terminal[trajectories.is_last], _deaths(extract, settings.death), np.nan)
        died = died[trajectories.trajectory]
        ends = trajectories.is_last
        if settings.max_steps and settings.truncated == "outcome":
            ends = ends | (trajectories.step == settings.max_steps - 1)
        unknown = terminal & np.isnan(died)
        terminal = ends & ~np.isnan(died)
        reward += np.where(terminal, 1 - 2 * died, 0.0)
        ended = np.bincount(trajectories.trajectory, terminal & kept)[trajectories.trajectory] > 0
        outcome = np.where(ended, died, 2).astype(int)
        columns.append(pl.Series("outcome", ["alive", "dead", None]).gather(outcome))
    elif "outcome" in extract:
        columns.append(tidy_labels(extract.column("outcome")))
    if settings.reward or settings.death or settings.in_range:
        columns.append(pl.Series("reward", np.where(unknown, np.nan, reward)).fill_nan(None))
    extract = extract.with_roles(*columns, pl.Series("terminal", terminal))
    return extract if kept.all() else extract.subset(kept)


def _read_flags(column: pl.Series, words: dict[str, str]) -> Floats:
    """Return 1, 0, or NaN where the cell is empty."""
    text = tidy(as_text(column)).str.to_lowercase().replace(words)
    flags = as_numbers(text)
    if n_other := (text.is_not_null() & ~flags.is_in([0.0, 1.0]).fill_null(False)).sum():
        raise InputError(
            f"column {column.name!r} must hold 1 and 0, true and false, or yes and no, "
            f"but holds something else in {n_other} rows"
        )
    return flags.to_numpy()


def _stated_endings(extract: Extract) -> Bools:
    is_last = extract.trajectories.is_last
    if "terminal" not in extract:
        return is_last
    terminal = _read_flags(extract.column("terminal"), {}) == 1
    if n_early := (terminal & ~is_last).sum():
        raise InputError(
            f"column 'terminal' is true on {n_early} rows in the middle of a trajectory; "
            "it may be true on the last row only"
        )
    return terminal


def _stated_rewards(extract: Extract, name: str, missing: str | None) -> tuple[Floats, Bools]:
    """Return the rewards, and the last rows whose reward is unknown: those stays are cut off."""
    column = extract.column(name)
    reward = as_numbers(column).cast(pl.Float64).to_numpy()
    unknown = np.isnan(reward)
    is_empty = tidy(as_text(column.filter(unknown))).is_null()
    if n_bad := (~is_empty).sum():
        raise InputError(f"column {name!r} is not a finite, believable number in {n_bad} rows")
    if missing == "zero":
        unknown = np.zeros_like(unknown)
    if n_gaps := (unknown & ~extract.trajectories.is_last).sum():
        raise InputError(
            f"column {name!r} is empty in {n_gaps} rows before the end of a trajectory; "
            "fill them in, or read them as 0 with --missing-reward zero"
        )
    return np.nan_to_num(reward), unknown


def _deaths(extract: Extract, name: str) -> Floats:
    """Return 1, 0 or NaN per trajectory. The flag may be on every row, or only where it ends."""
    trajectories = extract.trajectories
    died = carried_forward(_read_flags(extract.column(name), DEATH_WORDS), trajectories)
    if n_revived := ((np.diff(died) < 0) & ~trajectories.is_first[1:]).sum():
        raise InputError(
            f"column {name!r} goes from dead to alive within a trajectory in {n_revived} rows; "
            "give each trajectory one outcome"
        )
    return died[trajectories.is_last]


def _in_range(extract: Extract, target: Target) -> Bools:
    """Mark the rows whose following row is in range: a row's own value may precede its action."""
    measured = as_numbers(extract.column(target.name)).to_numpy()
    if np.isnan(measured).all():
        raise InputError(f"--in-range: column {target.name!r} holds no numbers")
    following = np.roll(carried_forward(measured, extract.trajectories), -1)
    return (following >= target.low) & (following <= target.high) & ~extract.trajectories.is_last
