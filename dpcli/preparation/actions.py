"""Giving each row its action: a label from the extract, or the bins of its doses."""

import polars as pl

from dpcli.io.cells import per_distinct, tidy_labels
from dpcli.io.columns import UNFAMILIAR, as_text, label_texts, require_discrete
from dpcli.io.containers import MIN_PATIENTS
from dpcli.preparation.doses import dose_actions, read_amounts
from dpcli.preparation.extract import Extract
from dpcli.preparation.ledger import Ledger
from dpcli.preparation.recipe import Recipe
from dpcli.preparation.settings import PrepareSettings

MOST_UNKNOWN = 0.05  # the share of rows whose action may be given up to keep its label private


def with_actions(extract: Extract, recipe: Recipe) -> Extract:
    """A label that too few patients had becomes an unknown action, since results would name it."""
    settings = recipe.settings
    if settings.action:
        action = read_labels(extract, settings.action)
        if not recipe.is_first_edition:
            shown = recipe.action_labels + _common(action, extract)
            is_shown = per_distinct(action, lambda seen: as_text(seen).is_in(shown))
            action = pl.select(pl.when(is_shown).then(action)).to_series()
    elif recipe.doses and recipe.doses[0].name in extract:
        amounts = [read_amounts(extract.column(n), settings.missing_dose) for n in settings.dose]
        action = dose_actions(recipe.doses, amounts).set(extract.rows.is_null(), None)
    else:
        return extract
    return extract.with_roles(action.alias("action"))


def read_labels(extract: Extract, name: str) -> pl.Series:
    action = tidy_labels(extract.column(name))
    require_discrete(action)
    return action


def fit_labels(train: Extract, settings: PrepareSettings, ledger: Ledger) -> list[str]:
    """Return the labels that enough patients had; or all, if the study cannot do without them."""
    if not settings.action:
        return []
    action = read_labels(train, settings.action)
    labels = label_texts(train.with_roles(action.alias("action")).cohort.labels)
    if UNFAMILIAR in train:  # prepared once already, so its labels have been vetted
        return labels
    common = _common(action, train)
    n_rare = (~as_text(action).is_in(common)).sum()
    if n_rare and (len(common) < 2 or n_rare > MOST_UNKNOWN * len(action)):
        ledger.rare.append("an action's label")
        return labels
    return [label for label in labels if label in common]


def _common(action: pl.Series, extract: Extract) -> list[str]:
    pairs = pl.DataFrame({"action": action, "patient": extract.trajectories.patient})
    counts = pairs.drop_nulls().group_by("action").agg(pl.col("patient").n_unique())
    return as_text(counts.filter(pl.col("patient") >= MIN_PATIENTS)["action"]).to_list()
