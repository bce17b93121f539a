"""The order of the work: from a raw extract to a transition table, by a new or a stored recipe."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dpcli.io.columns import NEXT_PREFIX, SITE
from dpcli.preparation import actions, assembly, outcomes, rewards, study, tally, vetting
from dpcli.preparation.coarsening import coarsened
from dpcli.preparation.csv_types import with_types
from dpcli.preparation.doses import fit_doses, refuse_mixed_units, require_clear_blanks
from dpcli.preparation.drift import refuse_drift
from dpcli.preparation.extract import Extract, arrange, with_site
from dpcli.preparation.grid import Grid, on_grid, split_readmissions
from dpcli.preparation.ledger import Ledger
from dpcli.preparation.plausibility import find_missing_codes, without_implausible
from dpcli.preparation.recipe import EDITION, Recipe, renamed, spell_out
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.sites import find_site
from dpcli.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Built:
    frame: pl.DataFrame
    recipe: Recipe  # as it was followed
    summary: tally.PrepareSummary
    rare: list[str]  # what the recipe or the actions hold of too few patients to be shared


def fit(source: pl.DataFrame, given: PrepareSettings, *, is_text: bool = False) -> Built:
    """Learn a recipe from the training patients, and follow it. `is_text`: a CSV file's cells."""
    source, ledger = renamed(source, given.rename), Ledger()
    extract, defined, recipe = _learn(source, given, ledger, is_text=is_text)
    built = _assembled(extract, defined, recipe, ledger)
    summary = replace(
        built.summary,
        lag="guessed" if recipe.lag_is_guessed else None if given.lag is None else "stated",
        has_own_split="split" in source or "test_share" in given.model_fields_set,
        site_is_guessed=recipe.settings.site not in (None, SITE) and given.site is None,
    )
    return replace(built, summary=summary)


def follow(
    source: pl.DataFrame, stored: Recipe, given: PrepareSettings, *, is_text: bool = False
) -> Built:
    """Follow a stored recipe, fitting nothing."""
    source, ledger = renamed(source, given.rename, stored.settings.rename), Ledger()
    recipe = stored.adapted(source, given)
    settings = recipe.settings
    typed = with_types(source, settings, recipe.readings) if is_text else source
    raw = arrange(typed, settings, ledger)
    recipe = replace(recipe, spacing=recipe.grid.adapted(raw, settings).spacing)
    raw = _cleaned(raw, recipe, ledger, is_new=True)
    raw = outcomes.with_stated_rewards(raw, settings, is_final=recipe.reward_is_final, is_new=True)
    extract, defined = _in_study(raw, recipe, ledger, is_new=True)
    if defined.is_included.any():
        refuse_drift(extract.subset(defined.is_included), recipe, given.keep)
    built = _assembled(extract, defined, recipe, ledger)
    return replace(built, summary=replace(built.summary, has_own_split=True))


def _learn(
    source: pl.DataFrame, given: PrepareSettings, ledger: Ledger, *, is_text: bool
) -> tuple[Extract, study.Study, Recipe]:
    settings = spell_out(given, source)
    raw = arrange(with_types(source, settings, []) if is_text else source, settings, ledger)
    if settings.site is None and (site := find_site(raw, settings)):
        settings = settings.model_copy(update={"site": site})
    _require_previous_rows(raw, settings)
    grid = Grid.fit(raw.train, settings)
    recipe = Recipe(
        settings,
        sorted(source.columns),
        spacing=grid.spacing,
        step_hours=grid.step_hours,
        missing_codes=find_missing_codes(raw, settings),
        edition=EDITION,
    )
    raw = _cleaned(raw, recipe, ledger, is_new=False)
    require_clear_blanks(raw, settings)
    refuse_mixed_units(raw, settings)
    recipe = replace(
        recipe,
        reward_is_final=outcomes.is_final_reward(raw, settings),
        baseline_criteria=study.baseline_criteria(raw, settings),
    )
    raw = outcomes.with_stated_rewards(raw, settings, is_final=recipe.reward_is_final, is_new=False)
    vetting.refuse_looking_ahead(raw, study.criteria_columns(raw, settings), given, settings)
    extract, defined = _in_study(raw, recipe, ledger, is_new=False)

    train, step = extract.train, defined.step[extract.cohort.is_train]
    readings = vetting.choose_readings(train, settings, ledger)
    vetting.refuse_leaks_among(raw, readings, given, settings)
    studied = train.subset(step >= 0)
    is_aligned = given.lag is not None or not (given.action or given.dose)
    has_stakes = settings.reward and settings.death
    recipe = replace(
        recipe,
        readings=readings,
        doses=fit_doses(studied, settings),
        action_labels=actions.fit_labels(studied, settings, ledger),
        latest_start=train.latest_start(),
        stakes=rewards.Stakes.fit(studied, step[step >= 0]) if has_stakes else None,
        lag_is_guessed=not (is_aligned or all(reading.is_static for reading in readings))
        and not any(NEXT_PREFIX + reading.name in raw for reading in readings),
    )
    return extract, defined, recipe


def _require_previous_rows(raw: Extract, settings: PrepareSettings) -> None:
    if settings.lag and raw.trajectories.is_first.all():
        raise InputError(
            "every trajectory has one row, so there is no previous row to take measurements "
            "from; if they precede the dose, say so with --lag 0"
        )


def _cleaned(raw: Extract, recipe: Recipe, ledger: Ledger, *, is_new: bool) -> Extract:
    """Settle what each row says, and where each stay begins and ends."""
    settings = recipe.settings
    raw = without_implausible(raw, recipe.missing_codes, settings, ledger)
    raw = with_site(split_readmissions(raw, recipe.grid, settings, ledger), settings.site)
    return outcomes.with_endings(raw, settings, ledger, is_new=is_new)


def _in_study(
    raw: Extract, recipe: Recipe, ledger: Ledger, *, is_new: bool
) -> tuple[Extract, study.Study]:
    """Return the included trajectories on the grid, from their first row to follow-up's end."""
    settings, is_final = recipe.settings, recipe.reward_is_final
    extract = coarsened(raw, recipe.grid, settings) if settings.step else raw
    ledger.drop("merged_into_longer_steps", len(raw) - len(extract))
    extract = on_grid(extract, recipe.grid, settings, ledger, is_final=is_final, is_new=is_new)
    if settings.next_step:
        extract = extract.with_empty_rows(extract.trajectories.is_last * 1, recipe.spacing)
    defined = study.define(extract, settings, recipe.baseline_criteria, ledger, is_new=is_new)
    follow_up = study.follow_up_steps(settings, recipe.step_hours) or len(extract)
    if is_new and not settings.has_rewards:  # rows for advice: the latest matter most, so stay
        defined = replace(defined, is_decision=defined.is_decision & (defined.step < follow_up))
        follow_up = len(extract)
    if not settings.next_step:
        ledger.drop("outside_the_study", (~defined.is_included).sum())
        extract, defined = extract.subset(defined.is_included), defined[defined.is_included]
    in_follow_up = defined.step < follow_up
    keep = in_follow_up & (defined.step < (settings.max_steps or len(extract)))
    ledger.drop("beyond_follow_up", (~in_follow_up).sum())
    ledger.drop("beyond_max_steps", (in_follow_up & ~keep).sum())
    extract = rewards.with_range_rewards(extract, settings)
    return rewards.shortened(extract, keep, settings, is_final=is_final), defined[keep]


def _assembled(extract: Extract, defined: study.Study, recipe: Recipe, ledger: Ledger) -> Built:
    settings, is_final = recipe.settings, recipe.reward_is_final
    extract = rewards.with_rewards(
        extract, settings, defined.step, recipe.stakes, is_final=is_final
    )
    extract = actions.with_actions(extract, recipe)
    state = assembly.build_state(extract, recipe)
    recipe = replace(recipe, features=recipe.features or state.sources)
    frame = assembly.assemble(extract, recipe, state, defined.is_decision & defined.is_included)
    # A live patient outside the study keeps one row, which is no decision, and is told so.
    shown = np.where(defined.is_included, defined.step >= 0, extract.trajectories.is_last)
    ledger.drop("before_time_zero", (defined.is_included & ~shown).sum())
    ledger.drop("outside_the_study", (~defined.is_included & ~shown).sum())
    if not shown.all():
        frame, extract = frame.filter(shown), extract.subset(shown)
    summary = tally.count(frame, extract, state.is_imputed[shown], state, recipe, ledger)
    return Built(frame, recipe, summary, ledger.rare)
