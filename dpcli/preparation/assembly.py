"""Following a recipe: from an ordered extract to the columns of the transition table."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dpcli.arrays import Bools
from dpcli.data.cells import as_labels, as_numbers
from dpcli.data.columns import NEXT_PREFIX, ROLES, find_name, require_discrete
from dpcli.errors import InputError
from dpcli.preparation import states
from dpcli.preparation.doses import dose_actions, read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.readings import Reading
from dpcli.preparation.recipe import Recipe
from dpcli.preparation.timeline import carried_forward

FIRST_STEP, UNSEEN_CATEGORY = "first_step", "unseen_category"


@dataclass(eq=False)
class State:
    """The feature columns, where each came from, and how much had to be filled in."""

    is_imputed: Bools
    columns: dict[str, pl.Series] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    imputed: dict[str, dict[str, int]] = field(default_factory=dict)

    def add(self, source: str, *columns: pl.Series) -> None:
        for column in columns:
            if column.name in self.columns:
                raise InputError(
                    f"`prepare` builds a column {column.name!r}, and the table has one already; "
                    "rename or --exclude it"
                )
            self.columns[column.name], self.sources[column.name] = column, source


def with_labelled_actions(extract: Extract, name: str) -> Extract:
    action = as_labels(extract.column(name))
    require_discrete(action)
    return extract.with_roles(action.alias("action"))


def with_dose_actions(extract: Extract, recipe: Recipe) -> Extract:
    if not recipe.doses or recipe.doses[0].name not in extract:
        return extract
    missing = recipe.settings.missing_dose
    amounts = [read_amounts(extract.column(dose.name), missing) for dose in recipe.doses]
    action = dose_actions(recipe.doses, amounts)
    return extract.with_roles(action.set(extract.rows.is_null(), None))  # type: ignore[arg-type]


def build_state(extract: Extract, recipe: Recipe) -> State:
    settings, episodes = recipe.settings, extract.episodes
    state = State(np.zeros(len(extract), bool))
    unseen = [_add_reading(state, reading, extract, recipe) for reading in recipe.readings]
    if settings.lag and not all(reading.is_static for reading in recipe.readings):
        state.add(FIRST_STEP, pl.Series(FIRST_STEP, episodes.is_first))
    # No training row has it, so a row that does is without precedent and gets no advice.
    if closed := [rows for rows in unseen if rows is not None]:
        state.add(UNSEEN_CATEGORY, pl.Series(UNSEEN_CATEGORY, np.any(closed, axis=0)))
    for source, column in _past_actions(extract, recipe):
        state.add(source, column)
    return state


def _add_reading(state: State, reading: Reading, extract: Extract, recipe: Recipe) -> Bools | None:
    """Add one source column's features. If its categories were all known, mark any new ones."""
    settings, episodes = recipe.settings, extract.episodes
    measured = reading.values(extract.column(reading.name))
    fresh = states.as_known(reading, measured, episodes, settings.lag or 0)
    latest = carried_forward(fresh, episodes)
    encoded = states.encode(reading, latest)
    state.add(reading.name, *encoded)
    for indicator in states.indicators(reading, fresh, latest):
        if not any(indicator.name == other.name for other in recipe.readings):  # the user's own
            state.add(reading.name, indicator)
    for column in [] if reading.is_static else encoded:
        state.add(reading.name, *states.lagged(column, episodes, settings.history))
    if n_gaps := int(np.isnan(fresh).sum()):
        n_never = int(np.isnan(latest).sum())
        state.imputed[reading.name] = {"carried_forward": n_gaps - n_never, "filled": n_never}
        state.is_imputed |= np.isnan(fresh)
    if reading.levels is None or reading.has_rare_levels:
        return None
    return latest == len(reading.levels)


def _past_actions(extract: Extract, recipe: Recipe) -> Iterator[tuple[str, pl.Series]]:
    settings, episodes = recipe.settings, extract.episodes
    previous = []
    if settings.previous_action and settings.action:
        columns = states.previous_action(extract.roles["action"], recipe.action_labels, episodes)
        previous = [(settings.action, column) for column in columns]
    for dose in recipe.doses if recipe.uses_past_actions else []:
        amounts = read_amounts(extract.column(dose.name), settings.missing_dose)
        if settings.previous_action:
            previous.append((dose.name, states.previous_dose(dose, amounts, episodes)))
        if settings.dose_totals:
            for total in states.dose_totals(dose, amounts, episodes, settings.recent_steps):
                yield dose.name, total
    for source, column in previous:
        for version in (column, *states.lagged(column, episodes, settings.history - 1)):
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
    episodes = extract.episodes
    following = np.arange(len(extract)) + ~episodes.is_last
    columns = {name: column.gather(following) for name, column in state.columns.items()}
    for reading in recipe.readings:
        if (fresh := stated.get(reading.name)) is not None:
            now = carried_forward(reading.values(extract.column(reading.name)), episodes)
            latest = np.where(np.isnan(fresh), now, fresh)
            built = states.encode(reading, latest) + states.indicators(reading, fresh, latest)
            columns |= {column.name: column for column in built}
    is_silent = pl.Series(np.isnan(list(stated.values())).all(axis=0))
    return [
        columns[name].set(is_silent, None).alias(NEXT_PREFIX + name)  # type: ignore[arg-type]
        for name in recipe.feature_names
    ]


def assemble(extract: Extract, recipe: Recipe, state: State) -> pl.DataFrame:
    """Lay out the roles, the features, and whatever is passed through."""
    roles = extract.roles
    if "propensity" in extract and not recipe.doses:  # it would not be that of the binned action
        roles = roles.with_columns(as_numbers(extract.column("propensity")))
    carried = [*recipe.settings.carry]
    if find_name("cluster", carried) is None and "cluster" in extract:
        carried.append("cluster")
    return pl.DataFrame(
        [
            *(roles[name] for name in ROLES if name in roles.columns),
            *(state.columns[name] for name in recipe.feature_names),
            *explicit_next_state(extract, recipe, state),
            *(as_labels(extract.column(name)) for name in carried if name not in recipe.features),
        ]
    )
