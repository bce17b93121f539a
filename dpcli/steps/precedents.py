"""`precedents`: the most similar past patients under each action, for checking against charts."""

from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer
from pydantic import Field

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.precedents import Listed, PrecedentSummary
from dpcli.cohort.features import passed_through
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import SITE, require_at_most
from dpcli.io.containers import Table
from dpcli.io.sources import read_table
from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks
from dpcli.runtime.progress import note
from dpcli.runtime.settings import Settings
from dpcli.steps.options import Output, TableArgument
from dpcli.support.marks import points_of
from dpcli.support.nearest import NO_ROW, nearest_patients, outside_features, outside_note
from dpcli.support.precedents import Precedents
from dpcli.support.rule import safe_sets

MOST_LISTED = 10_000_000
KEYS = ("trajectory_id", "step")


class PrecedentSettings(Settings):
    patients: int = Field(
        default=3, ge=1, le=1000, description="Patients to list under each action."
    )
    latest: bool = Field(default=False, description="Ask about each trajectory's last row only.")


def precedents(table: Table, like: Table, settings: PrecedentSettings | None = None) -> Table:
    """List, for each row of `table` and each action, the nearest train patients of `like`.

    A patient appears once under an action, at their most similar row, and never for their own.
    """
    settings = settings or PrecedentSettings()
    like.require("dps", "clusters", name="--like")
    marked, cohort, past = DecisionPoints.of(like), read_cohort(table), read_cohort(like)
    marked.require_own_precedents()
    marked.features.check(cohort)
    known, train = marked.precedents(past), past.train
    asked = cohort.trajectories.is_last if settings.latest else np.ones(len(cohort), bool)
    rows = np.flatnonzero(asked & cohort.trajectories.is_eligible)
    if not len(rows):
        raise InputError("no row that was asked about is eligible, so none has a state to match")
    rows, actions = rows[np.argsort(cohort.rows[rows])], np.unique(known.action[known.action >= 0])
    n_wanted = len(rows) * len(actions) * settings.patients
    require_at_most(MOST_LISTED, n_wanted, "precedents to list", "give fewer rows, or --latest")
    queries, own = points_of(cohort, marked.kernel)[rows], _own_patient(cohort, train, marked)[rows]
    shared = (known, queries, own, settings.patients)
    nearest = np.stack(map_blocks(_given, actions.tolist(), *shared, title="Finding precedents"), 1)
    query, _, rank = np.nonzero(nearest != NO_ROW)
    row = nearest[nearest != NO_ROW]
    safe, is_supported = safe_sets(known, queries, marked.support)
    distance = np.square(queries[query] - known.points[row]).sum(1, dtype=float)
    columns = [
        *(cohort.column(name).gather(rows[query]) for name in KEYS if name in cohort),
        train.column("action").gather(row),
        pl.Series("is_safe", safe[query, known.action[row]] & is_supported[query]),
        pl.Series("rank", rank + 1, pl.Int32),
        pl.Series("similarity", np.exp(-distance)),
    ]
    frame = pl.DataFrame(columns + _charts(train, marked, row))
    summary = PrecedentSummary(
        n_rows=int(asked.sum()),
        n_ineligible=int(asked.sum()) - len(rows),
        n_unsupported=int((~is_supported).sum()),
        n_listed=len(frame),
        outside=outside_features(cohort, rows, is_supported, marked.kernel, known),
    )
    _describe(summary)
    return Listed(dps=marked, summary=summary).table(
        frame, settings, {"table": table, "like": like}
    )


def _given(action: int, known: Precedents, queries: Floats, own: Ints, n_patients: int) -> Ints:
    rows = np.flatnonzero(known.action == action)
    found = nearest_patients(known.points[rows], known.patient[rows], queries, own, n_patients)
    return np.where(found == NO_ROW, NO_ROW, rows[found])


def _own_patient(cohort: Cohort, train: Cohort, marked: DecisionPoints) -> Ints:
    """Return the past patient that each row belongs to, or -1. An equal id alone is not enough."""
    past, names = train.trajectories, marked.features.names
    patient = dict(zip(train.fingerprints(names), past.patient[past.is_first], strict=True))
    return np.array([patient.get(mark, -1) for mark in cohort.fingerprints(names)])[
        cohort.trajectory
    ]


def _charts(train: Cohort, marked: DecisionPoints, rows: Ints) -> list[pl.Series]:
    """Return who each precedent was, what became of them, and what had been measured."""
    past = train.trajectories
    who = [name for name in (*KEYS, "patient_id", SITE) if name in train]
    columns = [train.column(name).gather(rows).alias(f"precedent_{name}") for name in who]
    last = np.flatnonzero(past.is_last)[past.trajectory[rows]]
    if "outcome" in train:
        columns.append(train.column("outcome").gather(last))
    if "reward" in train:
        earned = np.r_[0, past.reward.cumsum()]
        later = np.where(past.is_observed[last], earned[last + 1] - earned[rows], np.nan)
        columns.append(pl.Series("later_reward", later, nan_to_null=True))
    taken = {*KEYS, "action", "is_safe", "rank", "similarity"} | {c.name for c in columns}
    for name in dict.fromkeys(
        [*marked.features.clinical, *passed_through(train.table.frame.columns)]
    ):
        column = train.column(name).gather(rows)
        if (is_filled := train.is_filled(name)[rows]).any():
            column = column.scatter(np.flatnonzero(is_filled), None)
        columns.append(column.alias(f"precedent_{name}" if name in taken else name))
    return columns


def _describe(summary: PrecedentSummary) -> None:
    n_matched = summary.n_rows - summary.n_ineligible
    note(f"Listed {summary.n_listed:,} precedents for {n_matched:,} rows.")
    if summary.n_ineligible:
        note(f"{summary.n_ineligible:,} more rows are not eligible, and get none.")
    if summary.n_unsupported:
        note(
            f"{summary.n_unsupported:,} rows have no action with enough precedent, so even their "
            "nearest patients may be unlike them."
        )
    if summary.outside:
        note(outside_note(summary.outside))


def command(
    table: TableArgument,
    output: Output,
    settings: PrecedentSettings,
    like: Annotated[
        Path, typer.Option(help="The past patients: a table from find-dps or cluster.")
    ],
) -> None:
    """Example: dpcli precedents tonight.parquet --like dps.parquet --latest -o similar.parquet"""

    storage.write(precedents(read_table(table), read_table(like), settings), output)
