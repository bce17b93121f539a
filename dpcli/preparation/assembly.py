"""Following a recipe: from an ordered extract to the columns of the transition table."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
import polars as pl

from dpcli.cohort.codebook import FIRST_STEP
from dpcli.cohort.trajectories import Trajectories
from dpcli.io.cells import as_numbers
from dpcli.io.columns import (
    ELIGIBLE,
    LAST_STATE,
    MAX_FEATURES,
    NEXT_PREFIX,
    ROLES,
    UNFAMILIAR,
    as_text,
    quoted,
    require_at_most,
)
from dpcli.preparation import states
from dpcli.preparation.doses import read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.readings import Reading
from dpcli.preparation.recipe import Recipe
from dpcli.preparation.timeline import carried_forward, count_so_far, steps_since
from dpcli.runtime.arrays import Bools, Floats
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
    is_charted: Bools  # whether anything that changes has been measured yet
    is_unfamiliar: Bools  # the features may misstate these rows, so they get no advice
    columns: dict[str, pl.Series] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    imputed: dict[str, Imputed] = field(default_factory=dict)
    running: list[pl.Series] = field(default_factory=list)  # each dose's previous and total
    last: dict[str, pl.Series] = field(default_factory=dict)  # features after each last row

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


def build_state(extract: Extract, recipe: Recipe) -> State:
    settings, trajectories = recipe.settings, extract.trajectories
    is_imputed, is_charted = np.zeros((2, len(extract)), bool)
    state = State(is_imputed, is_charted, _lacks_history(extract, recipe))
    if UNFAMILIAR in extract:
        state.is_unfamiliar |= as_numbers(extract.column(UNFAMILIAR)).to_numpy() == 1
    for reading in recipe.readings:
        _add_reading(state, reading, extract, recipe)
    if settings.lag and not all(reading.is_static for reading in recipe.readings):
        state.add(FIRST_STEP, pl.Series(FIRST_STEP, trajectories.is_first))
    previous = []
    if settings.previous_action and settings.action:
        columns = states.previous_action(
            extract.roles["action"], recipe.action_labels, trajectories
        )
        previous = [(settings.action, column) for column in columns]
    for dose in recipe.doses if "action" in extract.roles else []:
        amounts = read_amounts(extract.column(dose.name), settings.missing_dose)
        latest, total = states.running_doses(dose.name, amounts, trajectories)
        state.running += [latest, total]
        if settings.previous_action and latest.name not in state.columns:  # or the user's own
            previous.append((dose.name, latest))
        if settings.dose_totals:
            sums = states.beside_total(
                dose, amounts, total.to_numpy(), trajectories, settings.recent_steps
            )
            state.add(dose.name, total, *sums)
    for source, column in previous:
        state.add(source, column, *states.lagged(column, trajectories, settings.history - 1))
    return state


def _add_reading(state: State, reading: Reading, extract: Extract, recipe: Recipe) -> None:
    settings, trajectories = recipe.settings, extract.trajectories
    measured = reading.values(extract.column(reading.name))
    fresh = states.as_known(measured, trajectories, settings, is_static=reading.is_static)
    latest = carried_forward(fresh, trajectories)
    encoded = states.encode(reading, latest)
    state.add(reading.name, *encoded)
    for indicator in states.indicators(reading, fresh, latest):
        if not any(indicator.name == other.name for other in recipe.readings):  # the user's own
            state.add(reading.name, indicator)
    is_gap, is_unknown = np.isnan(fresh), np.isnan(latest)
    if not reading.is_static:
        state.is_charted |= ~is_unknown
        for column in encoded:
            state.add(reading.name, *states.lagged(column, trajectories, settings.history))
        if settings.lag and recipe.lag_is_guessed:
            _add_last_state(state, reading, measured, latest, trajectories, settings.history)
    if n_gaps := int(is_gap.sum()):
        n_never = int(is_unknown.sum())
        state.imputed[reading.name] = Imputed(n_gaps - n_never, n_never)
        state.is_imputed |= is_gap
        if not reading.has_gaps:  # so no indicator tells this guess from a measurement
            is_due = reading.is_static | (trajectories.step >= (settings.lag or 0))
            state.is_unfamiliar |= is_unknown & is_due
        if reading.patience is not None:  # its feed has stopped
            state.is_unfamiliar |= steps_since(~is_gap, trajectories) > reading.patience
    if reading.levels and not reading.has_rare_levels:
        state.is_unfamiliar |= latest == len(reading.levels)


def _add_last_state(
    state: State,
    reading: Reading,
    measured: Floats,
    latest: Floats,
    trajectories: Trajectories,
    history: int,
) -> None:
    """Keep what each last row measured, which under a lag reaches no row's state."""
    last = np.flatnonzero(trajectories.is_last)
    fresh = measured[last]
    latest = np.where(np.isnan(fresh), latest[last], fresh)
    encoded = states.encode(reading, latest)
    state.last |= {c.name: c for c in encoded + states.indicators(reading, fresh, latest)}
    for column, back in product(encoded, range(1, history + 1)):
        rows = last - np.minimum(trajectories.step[last], back - 1)
        state.last[f"{column.name}_lag{back}"] = state.columns[column.name].gather(rows)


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
            follows = trajectories.preceding(unknown, False)
            lasts = settings.dose_totals or recipe.is_first_edition
            lacking |= count_so_far(follows, trajectories) > 0 if lasts else follows
    if settings.action and settings.previous_action and not recipe.is_first_edition:
        is_listed = as_text(extract.roles["action"]).is_in(recipe.action_labels).fill_null(False)
        lacking |= trajectories.preceding(~is_listed.to_numpy(), False)
    return lacking


def _is_seen(extract: Extract, recipe: Recipe, state: State) -> Bools:
    """Mark the rows on which the table shows the state that the clinician answered."""
    settings, trajectories = recipe.settings, extract.trajectories
    is_seen = np.ones(len(extract), bool)
    if recipe.is_first_edition:
        return is_seen
    is_logged = extract.rows.is_not_null().to_numpy()
    is_seen &= is_logged | (trajectories.is_last & settings.next_step)
    if settings.lag and not all(reading.is_static for reading in recipe.readings):
        is_seen &= trajectories.preceding(is_logged, False)
    if any(reading.patience is not None for reading in recipe.readings):
        is_seen &= state.is_charted
    return is_seen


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


def assemble(extract: Extract, recipe: Recipe, state: State, is_decision: Bools) -> pl.DataFrame:
    """Lay out the roles, the features, `is_unfamiliar`, and then whatever is no feature."""
    settings, roles, is_last = recipe.settings, extract.roles, extract.trajectories.is_last
    if "propensity" in extract and not recipe.doses:  # it would not be that of the binned action
        roles = roles.with_columns(as_numbers(extract.column("propensity")))
    is_eligible = is_decision & _is_seen(extract, recipe, state)
    if ELIGIBLE in extract:
        stated = as_numbers(extract.column(ELIGIBLE)).to_numpy()
        is_eligible &= (stated == 1) | (is_last & settings.next_step)
    if settings.next_step:  # no step comes after a death, and "alive" means only so far
        has_died = (roles["outcome"] == "dead").fill_null(False) if settings.death else None
        is_eligible &= ~roles["terminal"].to_numpy()
        if has_died is not None:
            is_eligible &= ~(is_last & has_died.to_numpy())
            roles = roles.with_columns(roles["outcome"].set(~has_died, None))
    roles = roles.with_columns(pl.Series(ELIGIBLE, is_eligible))
    columns = [
        *(roles[name] for name in ROLES if name in roles.columns),
        *(state.columns[name] for name in recipe.feature_names),
        *explicit_next_state(extract, recipe, state),
        pl.Series(UNFAMILIAR, state.is_unfamiliar),
    ]
    if clashes := [column.name for column in columns if column.name in settings.carry]:
        raise InputError(f"--carry: the output has its own {quoted(clashes)}; rename that column")
    columns += [c for c in state.running if c.name not in [*state.columns, *settings.carry]]
    if state.last:
        columns.append(_last_state_column(state, recipe, is_last))
    return pl.DataFrame([*columns, *map(extract.column, settings.carry)])


def _last_state_column(state: State, recipe: Recipe, is_last: Bools) -> pl.Series:
    """One column of text, as a column per feature would double the table in memory."""
    changing = {reading.name for reading in recipe.readings if not reading.is_static}
    names = sorted(name for name, source in recipe.features.items() if source in changing)
    values = pl.DataFrame({name: state.last[name] for name in names}).cast(pl.Float32)
    text = values.select(pl.concat_str(pl.all(), separator=",").alias(LAST_STATE)).to_series()
    return text.gather(pl.Series(np.cumsum(is_last) - 1).set(pl.Series(~is_last), None))
