"""`find-dps`: mark each row's safe actions, and the decision points where there are several."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
import typer
from pydantic import Field

from dpcli.artifacts.cohort import source_of
from dpcli.artifacts.dps import DecisionPoints, SupportSummary
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.artifacts.policy import FittedPolicy
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import ADDED_BY_STEPS, Label
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import SeededSettings
from dpcli.steps.options import Output, TableArgument
from dpcli.support.columns import label_lists, safe_mask  # noqa: F401
from dpcli.support.marks import Marker, training_precedents
from dpcli.support.precedents import Precedents, n_distinct
from dpcli.support.rule import SupportRule, choose_delta

MIN_NEIGHBORS = 5
MIN_IDENTICAL = 3  # a precedent in the very same state says more than one in a similar state


class SupportSettings(SeededSettings):
    delta: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Least similarity of a neighbour. By default it is chosen so that the median "
        "state has 10 times --min-neighbors patients as neighbours.",
    )
    min_neighbors: int | None = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description="Distinct neighbouring patients who must have been given an action for it to "
        f"be safe. By default {MIN_NEIGHBORS}, or {MIN_IDENTICAL} where the data give a "
        "--delta of 1, so that neighbours are identical states.",
    )
    fallback: Literal["nearest", "all"] = Field(
        default="nearest",
        description="Safe set where no action has support: the nearest row's action, or all.",
    )


def find_dps(table: Table, kernel: Archive, settings: SupportSettings) -> Table:
    """Add `safe_actions`, `is_decision_point` and `is_supported`; train rows are the precedents."""
    kernel.require("kernel")
    cohort = read_cohort(table)
    cohort.train.require("action")
    learned = replace(LearnedKernel.of(kernel), kernel=Kernel.from_json(kernel.arrays))
    if kernel.header.inputs.get("table") != storage.digest(table):
        learned.features.check(cohort)
    cohort.states(learned.kernel.features)  # so that a message counts the bad rows of both splits
    precedents = training_precedents(cohort.train, learned.kernel)
    marker = Marker(learned.kernel, _rule(precedents, settings), precedents)
    frame, summary = _mark(cohort, marker, cohort.train.labels)
    summary = replace(summary, delta_from_data=settings.delta is None, own_precedents=True)
    record = _record(table, learned, marker, summary)
    return record.table(frame, settings, {"table": table, "kernel": kernel})


def find_dps_like(table: Table, like: Table | Archive, settings: SupportSettings) -> Table:
    """Mark new rows with the kernel, rule and precedents of an earlier table or of a policy.

    Nothing is fitted, so the rows need no action. Settings that were given replace the stored ones.
    """
    like.require("dps", "clusters", "policy")
    stored, cohort = DecisionPoints.of(like), read_cohort(table)
    precedents, labels = _stored_precedents(like, stored)
    stored.features.check(cohort)
    given = settings.model_dump(exclude={"seed"}, exclude_unset=True, exclude_none=True)
    marker = Marker(stored.kernel, replace(stored.support, **given), precedents)
    frame, summary = _mark(cohort, marker, labels)
    applied = SupportSettings(**vars(marker.rule), seed=settings.seed)
    record = _record(table, stored.similarity, marker, summary)
    return record.table(frame, applied, {"table": table, "like": like})


def _record(
    table: Table, learned: LearnedKernel, marker: Marker, summary: SupportSummary
) -> DecisionPoints:
    _describe(summary)
    return DecisionPoints(
        # The kernel may come from another table, whose preparation must not pass for this one's.
        similarity=replace(learned, source=None),
        source=source_of(table),
        summary=summary,
        support=marker.rule,
    )


def _rule(precedents: Precedents, settings: SupportSettings) -> SupportRule:
    delta, n = settings.delta, settings.min_neighbors or MIN_NEIGHBORS
    if delta is None:
        delta = choose_delta(precedents, n, np.random.default_rng(settings.seed))
        if delta == 1 and settings.min_neighbors is None:
            n = MIN_IDENTICAL
    return SupportRule(delta, n, settings.fallback)


def _stored_precedents(
    like: Table | Archive, stored: DecisionPoints
) -> tuple[Precedents, list[Label]]:
    if isinstance(like, Archive):
        labels = FittedPolicy.of(like).labels
        return Precedents.from_arrays(like.arrays, len(labels)), labels
    if not stored.summary.own_precedents:
        raise InputError(
            "the --like table was itself marked with --like, so it does not hold the precedents; "
            "give the table or policy that does"
        )
    cohort = read_cohort(like)
    return stored.precedents(cohort), cohort.train.labels


def _mark(
    cohort: Cohort, marker: Marker, labels: list[Label]
) -> tuple[pl.DataFrame, SupportSummary]:
    marks, rows = marker.mark(cohort), slice(len(cohort))
    safe, is_supported = marks.safe[rows], marks.is_supported[rows]
    is_decision_point = marks.is_decision_point[rows]
    columns = {
        "safe_actions": label_lists(safe, labels),
        "is_decision_point": pl.Series(is_decision_point),
        "is_supported": pl.Series(is_supported),
    }
    frame = cohort.table.frame.drop(ADDED_BY_STEPS, strict=False).with_columns(
        cohort.in_table_order(values).alias(name) for name, values in columns.items()
    )
    patient, is_consensus = cohort.trajectories.patient, is_supported & ~is_decision_point
    return frame, SupportSummary(
        **vars(marker.rule),
        n_rows=len(cohort),
        n_patients=cohort.trajectories.n_patients,
        n_precedent_patients=marker.precedents.n_patients,
        n_decision_points=int(is_decision_point.sum()),
        n_consensus=int(is_consensus.sum()),
        n_unsupported=int((~is_supported).sum()),
        n_decision_point_patients=n_distinct(patient[is_decision_point]),
        n_consensus_patients=n_distinct(patient[is_consensus]),
        n_unsupported_patients=n_distinct(patient[~is_supported]),
        share_decision_points=float(is_decision_point.mean()),
        share_unsupported=float(1 - is_supported.mean()),
        mean_safe_actions=float(safe.sum(1).mean()),
    )


def _describe(summary: SupportSummary) -> None:
    source = " (chosen from the data)" if summary.delta_from_data else ""
    note(
        f"{summary.n_decision_points:,} of {summary.n_rows:,} rows "
        f"({summary.share_decision_points:.1%}) are decision points, at --delta "
        f"{summary.delta}{source} and --min-neighbors {summary.min_neighbors}."
    )
    fallback = "every action" if summary.fallback == "all" else "the nearest row's action"
    if summary.n_unsupported:
        note(
            f"{summary.n_unsupported:,} rows ({summary.share_unsupported:.1%}) have no "
            f"action with enough precedent, and get {fallback}."
        )
    if summary.n_precedent_patients < summary.min_neighbors:
        note(f"Only {summary.n_precedent_patients} patients are precedents: too few for any.")
    elif not summary.n_decision_points:
        note("A lower --delta or --min-neighbors asks for less precedent.")


def command(
    table: TableArgument,
    output: Output,
    settings: SupportSettings,
    kernel: Annotated[Path | None, typer.Option(help="Kernel from learn-kernel.")] = None,
    like: Annotated[
        Path | None,
        typer.Option(help="Instead, use the kernel, rule and precedents of a dps file or policy."),
    ] = None,
) -> None:
    """Example: dpcli find-dps cohort.parquet --kernel kernel.npz -o dps.parquet"""

    if kernel and not like:
        marked = find_dps(read_table(table), storage.read_archive(kernel, "kernel"), settings)
    elif like and not kernel:
        marked = find_dps_like(read_table(table), storage.read(like), settings)
    else:
        raise InputError("give either --kernel or --like")
    storage.write(marked, output)
