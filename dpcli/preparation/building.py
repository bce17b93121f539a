"""The order of the work: from a raw extract to a transition table, by a new or a stored recipe."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dpcli.io.columns import label_texts
from dpcli.preparation import assembly, tally
from dpcli.preparation.csv_types import with_types
from dpcli.preparation.doses import fit_doses, require_clear_blanks
from dpcli.preparation.drift import refuse_drift
from dpcli.preparation.extract import Extract, arrange
from dpcli.preparation.recipe import Recipe, spell_out
from dpcli.preparation.rewards import with_rewards
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.vetting import choose_readings
from dpcli.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Built:
    frame: pl.DataFrame
    recipe: Recipe  # as it was followed
    summary: tally.PrepareSummary


def fit(source: pl.DataFrame, given: PrepareSettings, *, is_text: bool = False) -> Built:
    settings = spell_out(given, source)
    ordered = arrange(with_types(source, settings, []) if is_text else source, settings)
    extract = _with_roles(ordered, settings)
    recipe, left_out = _fit(extract, settings)
    has_own_split = "split" in source or "test_share" in given.model_fields_set
    return _build(ordered, extract, recipe, left_out, has_own_split)


def follow(
    source: pl.DataFrame, stored: Recipe, given: PrepareSettings, *, is_text: bool = False
) -> Built:
    recipe = stored.adapted(source, given)
    settings = recipe.settings
    typed = with_types(source, settings, recipe.readings) if is_text else source
    ordered = arrange(typed, settings)
    refuse_drift(ordered, recipe)
    grown = ordered.with_next_step(recipe.spacing) if settings.next_step else ordered
    return _build(ordered, _with_roles(grown, settings), recipe, {}, True)


def _build(
    ordered: Extract, extract: Extract, recipe: Recipe, left_out: dict[str, list[str]], own: bool
) -> Built:
    extract = assembly.with_dose_actions(extract, recipe)
    state = assembly.build_state(extract, recipe)
    recipe = replace(recipe, features=recipe.features or state.sources)
    dropped = {
        "repeated": len(ordered.source) - len(ordered),
        "beyond_max_steps": len(ordered) - extract.rows.count(),
    }
    summary = tally.count(
        extract, state, recipe, left_out=left_out, dropped_rows=dropped, has_own_split=own
    )
    return Built(assembly.assemble(extract, recipe, state), recipe, summary)


def _with_roles(extract: Extract, settings: PrepareSettings) -> Extract:
    if settings.action:
        extract = assembly.with_labelled_actions(extract, settings.action)
    if settings.next_step:
        return extract.with_roles(pl.Series("terminal", np.zeros(len(extract), bool)))
    return with_rewards(extract, settings)


def _fit(extract: Extract, settings: PrepareSettings) -> tuple[Recipe, dict[str, list[str]]]:
    if not extract.cohort.is_train.any():
        raise InputError("no patient is on the training side of the split; lower --test-share")
    if settings.lag and extract.trajectories.is_first.all():
        raise InputError(
            "every trajectory has one row, so there is no previous row to take measurements "
            "from; if they precede the dose, say so with --lag 0"
        )
    require_clear_blanks(extract, settings)
    train = extract.subset(extract.cohort.is_train)
    doses = fit_doses(train, settings)
    readings, left_out = choose_readings(train, extract, settings)
    labels = label_texts(train.cohort.labels) if settings.previous_action else []
    timing = train.usual_spacing(), train.latest_start()
    return Recipe(
        settings, sorted(extract.source.columns), readings, doses, labels, *timing
    ), left_out
