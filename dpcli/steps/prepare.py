"""`prepare`: from a raw extract to a transition table."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer

from dpcli.io import storage
from dpcli.io.columns import (
    ADDED_BY_STEPS,
    MAX_ROWS,
    label_texts,
    require_at_most,
)
from dpcli.io.containers import TRANSITION_KINDS, Artifact, Table, provenance
from dpcli.io.sources import CSV_SUMMARY, is_from_csv, plain_columns, read_extract
from dpcli.preparation import assembly, tally
from dpcli.preparation.csv_types import with_types
from dpcli.preparation.doses import describe_doses, fit_doses, require_clear_blanks
from dpcli.preparation.drift import refuse_drift
from dpcli.preparation.extract import Extract, arrange
from dpcli.preparation.recipe import Recipe, spell_out
from dpcli.preparation.rewards import with_rewards
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.vetting import choose_readings
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import stage
from dpcli.steps.options import Output

# What describes the rows themselves, and so stays true when a table is prepared again.
LASTING = ("doses", "mortality", "simulation")


def prepare(table: Table, settings: PrepareSettings, like: Artifact | None = None) -> Table:
    """Build actions, rewards, complete features and a split by patient.

    With `like`, follow the recipe stored in that artifact instead of fitting one.
    """
    source = _source(table)
    recipe = None if like is None else _stored_recipe(like, table).adapted(source, settings)
    resolved = spell_out(settings, source) if recipe is None else recipe.settings
    left_out: dict[str, list[str]] = {}
    with stage("Preparing the table"):
        if is_from_csv(table):
            source = with_types(source, resolved, recipe.readings if recipe else [])
        ordered = arrange(source, resolved)
        if recipe is None:
            extract = _with_roles(ordered, resolved)
            recipe, left_out = _fit(extract, resolved)
        else:
            refuse_drift(ordered, recipe)
            grown = ordered.with_next_step(recipe.spacing) if settings.next_step else ordered
            extract = _with_roles(grown, resolved)
        extract = assembly.with_dose_actions(extract, recipe)
        state = assembly.build_state(extract, recipe)
        if like is None:
            recipe = replace(recipe, features=state.sources)
        frame = assembly.assemble(extract, recipe, state)
    n_blank = table.header.summary.get(CSV_SUMMARY, {}).get("blank_rows", 0)
    dropped = {
        "blank": n_blank + len(table.frame) - len(source),
        "repeated": len(source) - len(ordered),
        "beyond_max_steps": len(ordered) - extract.rows.count(),
    }
    summary = tally.count(extract, state) | {"left_out": left_out, "dropped_rows": dropped}
    tally.tell(summary, resolved, is_like=like is not None)
    return _artifact(frame, table, like, settings, recipe, summary)


def _source(table: Table) -> pl.DataFrame:
    table.require(*TRANSITION_KINDS)
    require_at_most(MAX_ROWS, len(table.frame), "rows", "use a sample of the patients")
    source = plain_columns(table.frame)
    if table.header.kind != "table":
        source = source.drop(ADDED_BY_STEPS, strict=False)
    if source.width and all(column.has_nulls() for column in source):
        source = source.filter(~pl.all_horizontal(pl.all().is_null()))
    if source.is_empty():
        raise InputError("the table has no rows")
    return source


def _stored_recipe(like: Artifact, table: Table) -> Recipe:
    if "recipe" not in like.header.fitted:
        raise InputError(
            f"the --like {like.header.kind} file holds no recipe, because its table did not come "
            "from `dpcli prepare`; give new rows the same columns and use them as they are"
        )
    if "recipe" in table.header.fitted:
        raise InputError("the table has been prepared already; give --like the raw extract")
    return Recipe.from_json(like.header.fitted["recipe"])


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


def _artifact(
    frame: pl.DataFrame,
    table: Table,
    like: Artifact | None,
    settings: PrepareSettings,
    recipe: Recipe,
    summary: dict[str, Any],
) -> Table:
    """Record the recipe, and nothing that was fitted on another version of these rows."""
    inputs = {"table": table} if like is None else {"table": table, "like": like}
    fitted = {key: value for key, value in table.header.fitted.items() if key in LASTING}
    fitted["recipe"] = recipe.to_json() if like is None else like.header.fitted["recipe"]
    if recipe.doses:
        fitted["doses"] = describe_doses(recipe.doses)
    elif recipe.settings.action != "action":
        fitted.pop("doses", None)
    if recipe.settings.reward != "reward" or recipe.settings.in_range:
        fitted["mortality"] = bool(recipe.settings.death) and not recipe.settings.in_range
    record = provenance("cohort", settings, inputs, step="prepare", summary=summary, fitted=fitted)
    carried = record["header"]
    header = replace(
        carried,
        fitted={key: carried.fitted[key] for key in fitted},
        summary={"prepare": carried.summary["prepare"]},
    )
    return Table(frame, header=header, origins=record["origins"])


def command(
    extract: Annotated[
        Path,
        typer.Argument(
            metavar="EXTRACT",
            help="Parquet file or folder, CSV or TSV (gzipped or not), or - for standard input.",
        ),
    ],
    output: Output,
    settings: PrepareSettings,
    like: Annotated[
        Path | None,
        typer.Option(help="Follow the recipe in this artifact, such as a policy, fitting nothing."),
    ] = None,
) -> None:
    """Example: dpcli prepare extract.csv --id stay_id --time hour --dose fluid_ml --death died
    -o cohort.parquet
    """

    table = read_extract(extract, settings)
    storage.write(prepare(table, settings, storage.read(like) if like else None), output)
