"""Following a recipe: from an ordered extract to the columns of the transition table."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dpcli.cohort.codebook import FIRST_STEP
from dpcli.io.cells import as_numbers, tidy_labels
from dpcli.io.columns import (
    ELIGIBLE,
    MAX_FEATURES,
    NEXT_PREFIX,
    ROLES,
    UNFAMILIAR,
    quoted,
    require_at_most,
    require_discrete,
)
from dpcli.preparation import states
from dpcli.preparation.doses import dose_actions, read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.readings import Reading
from dpcli.preparation.recipe import Recipe
from dpcli.preparation.timeline import carried_forward, total_so_far
from dpcli.runtime.arrays import Bools
from dpcli.runtime.errors import InputError


@dataclass(frozen=True)
class Imputed:
    """How many of a column's values were not measured on their row."""

    carried_forward: int
    filled: int


@dataclass(eq=False)
class State:
    """The feature columns, where each came from, and how much had to be filled in."""

    is_imputed: Bools
    is_unfamiliar: Bools  # the features may misstate these rows, so they get no advice
    columns: dict[str, pl.Series] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    imputed: dict[str, Imputed] = field(default_factory=dict)

    def add(self, source: str, *columns: pl.Series) -> None:
        for column in columns:
            if column.name in self.columns:
                raise InputError(
                    f"`prepare` builds a column {column.name!r}, and the table has one already; "
                    "rename or --exclude it"
                )
            self.columns[column.name], self.sources[column.name] = column, source
        remedy = "narrow them with --features, or use less --history"
        require_at_most(MAX_FEATURES, len(self.columns), "or more features", remedy)


def with_labelled_actions(extract: Extract, name: str) -> Extract:
    action = tidy_labels(extract.column(name))
    require_discrete(action)
    return extract.with_roles(action.alias("action"))


def with_dose_actions(extract: Extract, recipe: Recipe) -> Extract:
    if not recipe.doses or recipe.doses[0].name not in extract:
        return extract
    missing = recipe.settings.missing_dose
    amounts = [read_amounts(extract.column(dose.name), missing) for dose in recipe.doses]
    action = dose_actions(recipe.doses, amounts)
    return extract.with_roles(action.set(extract.rows.is_null(), None))


def build_state(extract: Extract, recipe: Recipe) -> State:
    state = State(np.zeros(len(extract), bool), _lacks_history(extract, recipe))
    if UNFAMILIAR in extract:
        state.is_unfamiliar |= as_numbers(extract.column(UNFAMILIAR)).to_numpy() == 1
    for reading in recipe.readings:
        _add_reading(state, reading, extract, recipe)
    if recipe.settings.lag and not all(reading.is_static for reading in recipe.readings):
        state.add(FIRST_STEP, pl.Series(FIRST_STEP, extract.trajectories.is_first))
    for source, column in _past_actions(extract, recipe):
        state.add(source, column)
    return state


def _add_reading(state: State, reading: Reading, extract: Extract, recipe: Recipe) -> None:
    settings, trajectories = recipe.settings, extract.trajectories
    measured = reading.values(extract.column(reading.name))
    fresh = states.as_known(reading, measured, trajectories, settings.lag or 0)
    if settings.next_step:  # the added row holds the latest measurements, whatever the lag
        fresh = np.where(trajectories.is_last, np.roll(measured, 1), fresh)
    latest = carried_forward(fresh, trajectories)
    encoded = states.encode(reading, latest)
    state.add(reading.name, *encoded)
    for indicator in states.indicators(reading, fresh, latest):
        if not any(indicator.name == other.name for other in recipe.readings):  # the user's own
            state.add(reading.name, indicator)
    for column in [] if reading.is_static else encoded:
        state.add(reading.name, *states.lagged(column, trajectories, settings.history))
    if n_gaps := int(np.isnan(fresh).sum()):
        n_never = int(np.isnan(latest).sum())
        state.imputed[reading.name] = Imputed(n_gaps - n_never, n_never)
        state.is_imputed |= np.isnan(fresh)
        if not reading.has_gaps:  # so no indicator tells this guess from a measurement
            is_due = reading.is_static | (trajectories.step >= (settings.lag or 0))
            state.is_unfamiliar |= np.isnan(latest) & is_due
    if reading.levels and not reading.has_rare_levels:
        state.is_unfamiliar |= latest == len(reading.levels)


def _lacks_history(extract: Extract, recipe: Recipe) -> Bools:
    """Mark the rows whose state needs a past that training always had, and this extract lacks."""
    settings, trajectories, step = recipe.settings, extract.trajectories, extract.roles["step"]
    lacking = np.zeros(len(extract), bool)
    if recipe.latest_start is not None and step.dtype.is_numeric():
        starts_late = (step.filter(trajectories.is_first) > recipe.latest_start).to_numpy()
        reach = max((settings.lag or 0) + settings.history, settings.previous_action)
        lacking = starts_late[trajectories.trajectory] & (
            settings.dose_totals | (trajectories.step < reach)
        )
    for dose in recipe.doses:
        if recipe.uses_past_actions and not dose.has_unknowns:
            unknown = np.isnan(read_amounts(extract.column(dose.name), settings.missing_dose))
            lacking |= total_so_far(unknown.astype(float), trajectories) > unknown
    return lacking


def _past_actions(extract: Extract, recipe: Recipe) -> Iterator[tuple[str, pl.Series]]:
    settings, trajectories = recipe.settings, extract.trajectories
    previous = []
    if settings.previous_action and settings.action:
        columns = states.previous_action(
            extract.roles["action"], recipe.action_labels, trajectories
        )
        previous = [(settings.action, column) for column in columns]
    for dose in recipe.doses if recipe.uses_past_actions else []:
        amounts = read_amounts(extract.column(dose.name), settings.missing_dose)
        if settings.previous_action:
            previous.append((dose.name, states.previous_dose(dose, amounts, trajectories)))
        if settings.dose_totals:
            for total in states.dose_totals(dose, amounts, trajectories, settings.recent_steps):
                yield dose.name, total
    for source, column in previous:
        for version in (column, *states.lagged(column, trajectories, settings.history - 1)):
            yield source, version


def explicit_next_state(extract: Extract, recipe: Recipe, state: State) -> list[pl.Series]:
    """Complete the source's `next_` columns, on the rows that state any of their next state."""
    stated = {
        reading.name: reading.values(extract.column(NEXT_PREFIX + reading.name))
        for reading in recipe.readings
        if NEXT_PREFIX + reading.name in extract
    }
    if not stated or recipe.settings.next_step:
        return []
    if recipe.settings.lag or recipe.uses_past_actions or recipe.settings.history:
        raise InputError(
            f"the table states its next states in {NEXT_PREFIX}* columns, which do not go with a "
            "lag or history; drop those columns, or use --lag 0 and no history"
        )
    trajectories = extract.trajectories
    following = np.arange(len(extract)) + ~trajectories.is_last
    columns = {name: column.gather(following) for name, column in state.columns.items()}
    for reading in recipe.readings:
        if (fresh := stated.get(reading.name)) is not None:
            now = carried_forward(reading.values(extract.column(reading.name)), trajectories)
            latest = np.where(np.isnan(fresh), now, fresh)
            built = states.encode(reading, latest) + states.indicators(reading, fresh, latest)
            columns |= {column.name: column for column in built}
    is_silent = pl.Series(np.logical_and.reduce(np.isnan(list(stated.values()))))
    return [
        columns[name].set(is_silent, None).alias(NEXT_PREFIX + name)
        for name in recipe.feature_names
    ]


def assemble(extract: Extract, recipe: Recipe, state: State) -> pl.DataFrame:
    """Lay out the roles, the features, and whatever is passed through."""
    roles = extract.roles
    if "propensity" in extract and not recipe.doses:  # it would not be that of the binned action
        roles = roles.with_columns(as_numbers(extract.column("propensity")))
    is_eligible = np.ones(len(extract), bool)
    if ELIGIBLE in extract:
        is_eligible &= as_numbers(extract.column(ELIGIBLE)).to_numpy() == 1
    if recipe.settings.lag and FIRST_STEP in state.columns:
        is_eligible &= ~extract.trajectories.is_first
    roles = roles.with_columns(pl.Series(ELIGIBLE, is_eligible))
    columns = [
        *(roles[name] for name in ROLES if name in roles.columns),
        *(state.columns[name] for name in recipe.feature_names),
        *explicit_next_state(extract, recipe, state),
        pl.Series(UNFAMILIAR, state.is_unfamiliar),
    ]
    for dose in recipe.doses if "action" in roles else []:
        amounts = read_amounts(extract.column(dose.name), recipe.settings.missing_dose)
        previous = states.previous_dose(dose, amounts, extract.trajectories)
        total = states.dose_totals(dose, amounts, extract.trajectories, 1)[0]
        columns += [column for column in (previous, total) if column.name not in state.columns]
    carried = recipe.settings.carry
    if clashes := [column.name for column in columns if column.name in carried]:
        raise InputError(f"--carry: the output has its own {quoted(clashes)}; rename that column")
    return pl.DataFrame([*columns, *map(extract.column, carried)])
