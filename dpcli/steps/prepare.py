"""`prepare`: from a raw extract to a transition table."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer

from dpcli.artifacts.cohort import Prepared
from dpcli.artifacts.extract import Extracted
from dpcli.artifacts.simulated import Simulated
from dpcli.cohort.codebook import Codebook
from dpcli.cohort.selection import is_named
from dpcli.io import storage
from dpcli.io.columns import ADDED_BY_STEPS, MAX_ROWS, require_at_most
from dpcli.io.containers import SOURCE_KINDS, Artifact, Table
from dpcli.io.sources import CSV_SUMMARY, is_from_csv, plain_columns, read_extract
from dpcli.preparation import building, tally
from dpcli.preparation.doses import describe_doses
from dpcli.preparation.recipe import DEFAULT_COLUMNS, Recipe
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import stage
from dpcli.steps.options import Output


def prepare(table: Table, settings: PrepareSettings, like: Artifact | None = None) -> Table:
    """Build actions, rewards, complete features and a split by patient.

    With `like`, follow the recipe stored in that artifact instead of fitting one.
    """
    source, is_text = _source(table), is_from_csv(table)
    n_blank = table.header.summary.get(CSV_SUMMARY, {}).get("blank_rows", 0)
    blank = {"blank": n_blank + len(table.frame) - len(source)}
    earlier, asked = None if like is None else _earlier(like, table), settings
    if table.header.kind == Extracted.KIND:
        source, asked = _as_extracted(source, Extracted.of(table), settings, is_like=bool(earlier))
    with stage("Preparing the table"):
        if earlier is None:
            built = building.fit(source, asked, is_text=is_text)
        else:
            built = building.follow(source, earlier.recipe, asked, is_text=is_text)
    summary = replace(built.summary, dropped_rows=blank | built.summary.dropped_rows)
    tally.tell(summary, built.recipe)
    record, inputs = _record(table, built.recipe, summary), dict[str, Artifact](table=table)
    if like is not None and earlier is not None:
        summary = replace(summary, lag=earlier.summary.lag)
        record = replace(record, recipe=earlier.recipe, summary=summary)
        inputs["like"] = like
    return record.table(built.frame, settings, inputs, built.rare)


def _source(table: Table) -> pl.DataFrame:
    table.require(*SOURCE_KINDS)
    require_at_most(MAX_ROWS, len(table.frame), "rows", "use a sample of the patients")
    source = plain_columns(table.frame)
    if table.header.kind != "table":
        source = source.drop(ADDED_BY_STEPS, strict=False)
    if source.width and all(column.has_nulls() for column in source):
        source = source.filter(~pl.all_horizontal(pl.all().is_null()))
    if source.is_empty():
        raise InputError("the table has no rows")
    return source


def _as_extracted(
    source: pl.DataFrame, extracted: Extracted, given: PrepareSettings, *, is_like: bool
) -> tuple[pl.DataFrame, PrepareSettings]:
    """Take the roles that `extract` recorded, wherever no option says otherwise."""
    roles, source = extracted.roles, extracted.with_decided_doses(source)
    if given.lag not in (None, roles.lag):
        raise InputError("`extract` has aligned the measurements already; leave out --lag")
    asked = given.model_dump(exclude_unset=True, exclude_none=True)
    asked |= {"lag": roles.lag, "time_unit": f"{extracted.step_hours:.12f}h"}
    if is_like:
        return source, PrepareSettings(**asked)
    defaults: dict[str, Any] = {
        "dose": [] if given.action else roles.doses,
        "death": roles.death,
        "site": roles.site,
        "missing_dose": "unknown",
        "missing_death": "unknown",
    }
    # Its features are known in time by construction. Its other columns lie in the step's future.
    asked = defaults | asked | {"keep": ["*"]}
    wanted = [*DEFAULT_COLUMNS.values(), *roles.features, *PrepareSettings(**asked).role_columns]
    source = source.select(name for name in source.columns if is_named(name, wanted))
    for option, names in (("rate", roles.rates), ("summed", roles.totals)):
        asked.setdefault(option, [name for name in names if name in source])
    return source, PrepareSettings(**asked)


def _earlier(like: Artifact, table: Table) -> Prepared:
    if (prepared := Prepared.carried_by(like)) is None:
        raise InputError(
            f"the --like {like.header.kind} file holds no recipe, because its table did not come "
            "from `dpcli prepare`; give new rows the same columns and use them as they are"
        )
    if Prepared.carried_by(table):
        raise InputError("the table has been prepared already; give --like the raw extract")
    return prepared


def _record(table: Table, recipe: Recipe, summary: tally.PrepareSummary) -> Prepared:
    """Keep what describes the rows themselves, and nothing fitted on another version of them."""
    settings, earlier = recipe.settings, Prepared.carried_by(table)
    doses = Codebook.of(table.header).doses if settings.action == "action" else None
    mortality = bool(settings.death) and not (settings.in_range or settings.reward)
    keeps_reward = settings.reward == "reward" and not (settings.in_range or settings.death)
    simulated = Simulated.carried_by(table)
    return Prepared(
        simulated=simulated and replace(simulated, summary=None),
        extracted=Extracted.carried_by(table),
        summary=summary,
        recipe=recipe,
        doses=describe_doses(recipe.doses) if recipe.doses else doses,
        mortality=(earlier.mortality if earlier else None) if keeps_reward else mortality,
    )


def command(
    extract: Annotated[
        Path,
        typer.Argument(
            metavar="EXTRACT",
            help="Table file or folder (see docs/files.md), or - for standard input.",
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
