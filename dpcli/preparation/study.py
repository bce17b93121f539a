"""Defining the study: who is in it, from when and for how long, and which rows are decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dpcli.cohort.codebook import PREVIOUS_ACTION
from dpcli.cohort.conditions import Condition, meets, parse_conditions, require_levels
from dpcli.cohort.features import has_role
from dpcli.cohort.identifiers import is_baseline
from dpcli.cohort.selection import is_named
from dpcli.io.cells import as_numbers, tidy_labels
from dpcli.io.columns import SITE, as_text, find_name
from dpcli.preparation import states
from dpcli.preparation.doses import read_amounts
from dpcli.preparation.extract import Extract, require_column
from dpcli.preparation.grid import require_unit
from dpcli.preparation.ledger import FlowStep, Ledger
from dpcli.preparation.readings import kind_of
from dpcli.preparation.settings import PrepareSettings, hours
from dpcli.preparation.timeline import carried_forward, count_so_far
from dpcli.runtime.arrays import Bools, Ints
from dpcli.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Study:
    """One entry per row of an extract."""

    step: Ints  # from time zero, so negative before it
    is_included: Bools  # the same all through a trajectory
    is_decision: Bools

    def __getitem__(self, keep: Bools) -> "Study":
        return Study(self.step[keep], self.is_included[keep], self.is_decision[keep])


def follow_up_steps(settings: PrepareSettings, step_hours: float | None) -> int | None:
    if settings.follow_up is None:
        return None
    length = hours("--follow-up", settings.follow_up)
    return math.ceil(length / require_unit(step_hours, "--follow-up") - 1e-6)


def criteria_columns(extract: Extract, settings: PrepareSettings) -> list[str]:
    """Return the measured columns that the conditions read. Refuse any that follow the action."""
    afterwards = [n for n in (settings.action, settings.reward, settings.death) if n]
    given, names = _always_known(extract.subset(extract.trajectory == 0), settings), []
    for condition in _conditions(settings):
        if find_name(condition.name, given):
            continue
        name = require_column(condition.name, extract.source)
        if is_named(name, afterwards + settings.dose) or has_role(name, extract.source.columns):
            hint = f"; {name}_previous is" if is_named(name, settings.dose) else ""
            raise InputError(f"in '{condition}', {name!r} is not known before the action{hint}")
        names.append(name)
    return list(dict.fromkeys(names))


def baseline_criteria(extract: Extract, settings: PrepareSettings) -> list[str]:
    """Return the columns of the conditions that are known on admission, whatever the lag."""
    if not (names := criteria_columns(extract, settings)):
        return []
    train = extract.train
    return [n for n in names if is_baseline(tidy_labels(train.column(n)), train.trajectories)]


def define(
    extract: Extract,
    settings: PrepareSettings,
    baseline: Sequence[str],
    ledger: Ledger,
    *,
    is_new: bool,
) -> Study:
    """Apply the conditions to what was known before each row's action, and to nothing later."""
    trajectories = extract.trajectories
    stay, everyone = trajectories.trajectory, np.ones(len(extract), bool)
    study = Study(trajectories.step, everyone, everyone)
    ledger.start_flow(trajectories)
    if not _conditions(settings):
        return study
    measured = criteria_columns(extract, settings)
    known = pl.DataFrame(_always_known(extract, settings)).with_columns(
        _as_known(extract, name, settings, is_static=is_named(name, baseline)) for name in measured
    )
    if not is_new:
        require_levels(_conditions(settings), known)

    def narrowed(study: Study, is_met: Bools, criterion: str) -> Study:
        is_included = study.is_included & (trajectories.totals(is_met) > 0)[stay]
        patients = trajectories.patient[is_included & trajectories.is_first]
        ledger.flow.append(FlowStep(criterion, len(patients), len(np.unique(patients))))
        if not len(patients) and not settings.next_step:
            raise InputError(f"no trajectory is left after the criterion: {criterion}")
        return replace(study, is_included=is_included)

    is_zero = trajectories.is_first
    if start := parse_conditions(settings.start_when):
        is_met = meets(start, known)
        n_met = count_so_far(is_met, trajectories)
        is_zero = is_met & (n_met == 1)
        n_before = trajectories.totals(n_met == 0).astype(np.int64)
        study = replace(study, step=trajectories.step - n_before[stay])
        study = narrowed(study, is_zero, f"Ever met {_in_words(start)}")
        known = known.with_columns(step=study.step)
    for condition in parse_conditions(settings.include):
        at = is_zero
        if settings.lag and not start and is_named(condition.name, measured):
            # Under a lag the first row has no measurements, and is no decision: the second is.
            at = is_zero if is_named(condition.name, baseline) else trajectories.step == 1
        study = narrowed(study, at & meets([condition], known), f"{condition} at time zero")
    return replace(study, is_decision=meets(parse_conditions(settings.decide_when), known))


def _conditions(settings: PrepareSettings) -> list[Condition]:
    return parse_conditions([*settings.start_when, *settings.include, *settings.decide_when])


def _in_words(conditions: Sequence[Condition]) -> str:
    return " and ".join(map(str, conditions))


def _always_known(extract: Extract, settings: PrepareSettings) -> dict[str, pl.Series]:
    trajectories, roles = extract.trajectories, extract.roles
    columns = {settings.time or "step": roles["step"], "step": pl.Series(trajectories.step)}
    if settings.site:
        columns |= dict.fromkeys((settings.site, SITE), roles[SITE])
    if settings.action:
        previous = as_text(tidy_labels(extract.column(settings.action))).shift()
        columns[PREVIOUS_ACTION] = previous.set(pl.Series(trajectories.is_first), None)
    for name in filter(extract.__contains__, settings.dose):
        amounts = read_amounts(extract.column(name), settings.missing_dose)
        columns |= {c.name: c for c in states.running_doses(name, amounts, trajectories)}
    return columns


def _as_known(
    extract: Extract, name: str, settings: PrepareSettings, *, is_static: bool
) -> pl.Series:
    """Return a column's latest value before each row's action, or null before any."""
    column = tidy_labels(extract.column(name))
    if kind_of(column) == "number" and as_text(column.unique()).str.contains(r"\d").any():
        column = as_numbers(column)
    row = np.where(column.is_not_null().to_numpy(), np.arange(len(extract)), np.nan)
    fresh = states.as_known(row, extract.trajectories, settings, is_static=is_static)
    latest = pl.Series(carried_forward(fresh, extract.trajectories), nan_to_null=True)
    return column.gather(latest.cast(pl.Int64))
