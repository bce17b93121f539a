"""Reading the outcomes that `--outcome`, `--negative-control`, `--free-of` and `--day` name."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dpcli.cohort.advice import known_label
from dpcli.cohort.conditions import Condition, cohort_meets, is_carried
from dpcli.cohort.transitions import Cohort
from dpcli.evaluation.endpoints import (
    Endpoint,
    at_end,
    days_alive_and_free,
    event_free,
    first_step_marked,
)
from dpcli.evaluation.settings import EvaluateSettings
from dpcli.io.cells import as_numbers, unread_cells
from dpcli.io.columns import as_text, find_name, label_texts, name_key
from dpcli.io.times import as_times
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError, blaming

LEAST_RECORDED = 0.2  # share of stays


@dataclass(frozen=True)
class Timing:
    """What `prepare` knew about time and death."""

    steps_per_day: float | None = None
    n_steps: float = np.inf  # that `prepare` kept of a stay
    death: str | None = None  # the name of its event, if the table has one
    death_is_dated: bool = False  # whether a stay that ends in it ends when it happens

    def steps(self, days: float, option: str) -> float:
        if self.steps_per_day is None:
            raise InputError(f"{option} counts days; say how long they are with --steps-per-day")
        if days * self.steps_per_day > self.n_steps + 1e-6:
            raise InputError(f"{option} reaches beyond the rows that `prepare` kept of each stay")
        return round(days * self.steps_per_day, 6)


@dataclass(frozen=True, eq=False)
class Measured:
    """An outcome in one table."""

    endpoint: Endpoint
    reward: Floats  # per row
    possible: tuple[float, float] | None = None  # the least and greatest value, if they are known
    time: Floats | None = None  # of each trajectory's event, in steps, if it is dated
    is_missing: Bools | None = None  # the trajectories in which it was not recorded
    day: float | None = None
    horizon: int | None = None

    def by_day(self, day: float, cohort: Cohort, timing: Timing) -> "Measured":
        assert self.time is not None
        until = timing.steps(day, "--day")
        reward = event_free(self.time, cohort.trajectories, until)
        if self.endpoint.kind == "mortality":
            reward = 2 * reward - cohort.trajectories.is_first
        return replace(self, reward=reward, day=day, horizon=math.ceil(until))


def read_outcomes(
    cohort: Cohort, main: Endpoint, timing: Timing, settings: EvaluateSettings
) -> list[Measured]:
    """Return the table's reward, then the other outcomes, then the points of their curves."""
    trajectories = cohort.trajectories
    died = _deaths(cohort, timing)
    death_time = np.where(died, np.bincount(trajectories.trajectory), np.inf)
    is_dated, others = timing.death_is_dated, []
    named = [(text, "--outcome") for text in settings.outcome]
    for text, option in named + [(t, "--negative-control") for t in settings.negative_control]:
        with blaming(f"{option} {text!r}"):
            name, at, clock = (text, "", "") if text in cohort else text.partition("@")
            if timing.death and name_key(name) == name_key(timing.death):
                if at:
                    death_time, is_dated = _times(cohort, clock, died), True
                if main.kind != "mortality":
                    others.append(_event(cohort, timing.death, death_time, is_dated=is_dated))
                continue
            found = _named_outcome(cohort, name, clock)
            is_control = option == "--negative-control"
            others.append(
                replace(found, endpoint=replace(found.endpoint, is_negative_control=is_control))
            )
    for name in settings.free_of:
        if timing.death is None:
            raise InputError("--free-of needs to know who died; give `dpcli prepare` --death")
        days = settings.free_days
        until = timing.steps(days, "--free-days")
        with blaming("--free-of"):
            is_treated = _is_treated(cohort, name)
        is_dead = death_time <= until if is_dated else died
        reward = days_alive_and_free(is_treated, is_dead, trajectories, days, until / days)
        label = f"days alive and free of {name}, to day {days:g}"
        others.append(Measured(Endpoint(label, "days"), reward, (0.0, days)))
    first = Measured(main, trajectories.reward)
    if main.kind == "mortality":
        first = replace(first, possible=(-1.0, 1.0), time=death_time if is_dated else None)
    outcomes = [first, *others]
    if len({each.endpoint.name for each in outcomes}) < len(outcomes):
        raise InputError("an outcome is named twice")
    dated = [each for each in outcomes if each.time is not None]
    if settings.day and not dated:
        raise InputError(
            "--day needs to know when events happened, and no outcome's flag turns on during a "
            "stay; `prepare --carry` a column of times, and write --outcome death@death_time"
        )
    days_asked = sorted(set(settings.day))
    return outcomes + [each.by_day(day, cohort, timing) for each in dated for day in days_asked]


def _deaths(cohort: Cohort, timing: Timing) -> Bools:
    is_last = cohort.trajectories.is_last
    if timing.death is None:
        return np.zeros(is_last.sum(), bool)
    return (as_text(cohort.column("outcome").filter(is_last)) == "dead").fill_null(False).to_numpy()


def _named_outcome(cohort: Cohort, name: str, clock: str) -> Measured:
    """A feature precedes its row's action. A carried column tells of the row's whole step."""
    trajectories = cohort.trajectories
    if name not in cohort and re.search("[<>=]", name):
        condition = Condition.parse(name)
        time = first_step_marked(cohort_meets([condition], cohort), trajectories)
        return _event(cohort, str(condition), time + is_carried(condition.name, cohort))
    if name not in cohort:
        raise InputError("the table has no such column; keep it with `dpcli prepare --carry`")
    column = cohort.column(name)
    numbers = as_numbers(column)
    if column.dtype.is_temporal() or len(unread_cells(as_text(column), numbers)):
        raise InputError("it must hold a number, or 1 and 0; for a word, write a condition")
    values = numbers.to_numpy()
    starts = np.flatnonzero(trajectories.is_first)
    highest = np.fmax.reduceat(values, starts)
    is_missing, changes = np.isnan(highest), (np.fmin.reduceat(values, starts) < highest).any()
    if is_missing.any() and (~is_missing).mean() < LEAST_RECORDED:
        raise InputError(f"it is empty in {is_missing.sum()} of {len(is_missing)} stays")
    if not np.isin(values[~np.isnan(values)], (0, 1)).all():
        if changes:
            raise InputError("a number must be the same all through a stay; or write a condition")
        reward = at_end(np.nan_to_num(highest), trajectories)
        return Measured(Endpoint(name, "number"), reward, is_missing=is_missing)
    if is_missing.any() and not (highest == 0).any():
        raise InputError("it is 1 or empty, and empty could mean no event or an unknown one")
    time = first_step_marked(values == 1, trajectories)
    if clock:
        time = _times(cohort, clock, highest == 1)
    elif changes:
        time += is_carried(name, cohort)
    else:
        time = np.where(highest == 1, np.bincount(trajectories.trajectory) + 1, np.inf)
    found = _event(cohort, name, time, is_dated=bool(changes or clock))
    return replace(found, is_missing=is_missing)


def _event(cohort: Cohort, name: str, time: Floats, *, is_dated: bool = True) -> Measured:
    if not np.isfinite(time).any():
        raise InputError("it never happens in the rows that are scored")
    reward = event_free(time, cohort.trajectories)
    return Measured(Endpoint(name, "event"), reward, (0.0, 1.0), time if is_dated else None)


def _times(cohort: Cohort, name: str, happens: Bools) -> Floats:
    """Return the steps from time zero to a time that is on the clock of the column `step`."""
    trajectories = cohort.trajectories
    step, when = cohort.column("step"), as_times(cohort.column(name))
    if step.dtype.is_temporal() != when.dtype.is_temporal():
        raise InputError(f"column {name!r} must hold times of the same kind as `prepare --time`")
    clock, stated = map(_as_clock, (step, when))
    gaps = np.diff(clock)[~trajectories.is_first[1:]]
    if not len(gaps):
        raise InputError("no stay has two rows, so the length of a step is unknown")
    earliest = np.fmin.reduceat(stated, np.flatnonzero(trajectories.is_first))
    if n_undated := (happens & np.isnan(earliest)).sum():
        raise InputError(f"column {name!r} is empty in {n_undated} stays that have the event")
    time = (earliest - clock[trajectories.is_first]) / np.median(gaps)
    return np.where(happens, time, np.inf)


def _as_clock(times: pl.Series) -> Floats:
    if times.dtype == pl.Duration:
        times = times.dt.total_seconds()
    elif times.dtype.is_temporal():
        times = times.dt.epoch("s")
    return times.cast(pl.Float64).to_numpy()


def _is_treated(cohort: Cohort, name: str) -> Bools:
    """Mark the rows with that dose, or that action. An unknown action is taken to carry on."""
    labels, doses, trajectories = label_texts(cohort.labels), cohort.doses, cohort.trajectories
    if doses and (dose := find_name(name, doses.names)):
        gives = np.array([doses.levels[label][doses.names.index(dose)] > 0 for label in labels])
    else:
        gives = np.array(labels) == known_label(name, labels)
    is_unknown = trajectories.action < 0
    given = gives[trajectories.action] & ~is_unknown
    return trajectories.forward(given * 1.0, is_unknown * 1.0) > 0
