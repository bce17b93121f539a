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
from dpcli.sites.recording import is_recorded
from dpcli.steps.options import Output, TableArgument
from dpcli.support.columns import label_lists
from dpcli.support.marks import Marker, Marks, learn_practice, training_precedents
from dpcli.support.nearest import outside_features, outside_note
from dpcli.support.precedents import Precedents, n_distinct
from dpcli.support.rule import MIN_DISAGREEMENT, SupportRule, choose_delta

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
    min_delta: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Where a state has few neighbours, lower its delta as far as this. By default "
        "0.5; with --delta, 1, which lowers none.",
    )
    min_disagreement: float = Field(
        default=MIN_DISAGREEMENT,
        ge=0,
        lt=1,
        description="Least chance, at a decision point, of getting other than the commonest "
        "action. 0 is the thesis's definition: any two safe actions.",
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
    """Add `safe_actions`, `is_decision_point`, `is_supported` and `disagreement`.

    The train rows are the precedents.
    """
    kernel.require("kernel")
    cohort = read_cohort(table)
    cohort.train.require("action")
    learned = replace(LearnedKernel.of(kernel), kernel=Kernel.from_json(kernel.arrays))
    if kernel.header.inputs.get("table") != storage.digest(table):
        learned.features.check(cohort)
    cohort.states(learned.kernel.features)  # so that a message counts the bad rows of both splits
    precedents = training_precedents(cohort.train, learned.kernel)
    practice, disagreement = learn_practice(cohort, learned.clinical_state, settings.seed)
    marker = Marker(learned.kernel, _rule(precedents, learned, settings), precedents, practice)
    marks, is_silent = marker.mark(cohort, disagreement), ~is_recorded(cohort.train)
    summary = replace(
        _summarise(cohort, marks, marker, settings.seed),
        delta_from_data=settings.delta is None,
        own_precedents=True,
        n_unrecorded=int(is_silent.sum()),
        n_unrecorded_sites=n_distinct(cohort.train.trajectories.site[is_silent]),
    )
    frame = _with_marks(cohort, marks, cohort.train.labels)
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
    if "delta" in given:
        given.setdefault("min_delta", 1.0)
    if stored.practice is None and given.get("min_disagreement"):
        raise InputError(
            "the --like file holds no model of disagreement; run `dpcli find-dps --kernel` again"
        )
    marker = Marker(stored.kernel, replace(stored.support, **given), precedents, stored.practice)
    marks, rows = marker.mark(cohort), np.flatnonzero(cohort.trajectories.is_eligible)
    summary = replace(
        _summarise(cohort, marks, marker, stored.summary.seed),
        outside=outside_features(cohort, rows, marks.is_supported[rows], stored.kernel, precedents),
    )
    frame = _with_marks(cohort, marks, labels)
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
        practice=marker.practice,
    )


def _rule(precedents: Precedents, learned: LearnedKernel, settings: SupportSettings) -> SupportRule:
    delta, n = settings.delta, settings.min_neighbors or MIN_NEIGHBORS
    if delta is None:
        delta = choose_delta(precedents, n, np.random.default_rng(settings.seed))
        if delta == 1 and settings.min_neighbors is None:
            n = MIN_IDENTICAL
    if (min_delta := settings.min_delta) is None:
        min_delta = learned.least_similarity if settings.delta is None else 1.0
    return SupportRule(delta, n, settings.fallback, min_delta, settings.min_disagreement)


def _stored_precedents(
    like: Table | Archive, stored: DecisionPoints
) -> tuple[Precedents, list[Label]]:
    if isinstance(like, Archive):
        labels = FittedPolicy.of(like).labels
        return Precedents.from_arrays(like.arrays, len(labels)), labels
    stored.require_own_precedents()
    cohort = read_cohort(like)
    return stored.precedents(cohort), cohort.train.labels


def _with_marks(cohort: Cohort, marks: Marks, labels: list[Label]) -> pl.DataFrame:
    columns = [
        label_lists(marks.safe, labels).alias("safe_actions"),
        pl.Series("is_decision_point", marks.is_decision_point),
        pl.Series("is_supported", marks.is_supported),
    ]
    if marks.disagreement is not None:
        columns.append(pl.Series("disagreement", marks.disagreement, nan_to_null=True))
    frame = cohort.table.frame.drop(ADDED_BY_STEPS, strict=False)
    return frame.with_columns(cohort.in_table_order(column) for column in columns)


def _summarise(cohort: Cohort, marks: Marks, marker: Marker, seed: int) -> SupportSummary:
    rows = np.flatnonzero(cohort.trajectories.is_eligible)
    patient, n_safe = cohort.trajectories.patient[rows], marks.safe.sum(1)[rows]
    is_divided, is_unsupported = marks.is_decision_point[rows], ~marks.is_supported[rows]
    is_consensus, n_eligible = ~is_divided & ~is_unsupported, max(len(rows), 1)
    return SupportSummary(
        **vars(marker.rule),
        seed=seed,
        n_rows=len(cohort),
        n_ineligible=len(cohort) - len(rows),
        n_patients=cohort.trajectories.n_patients,
        n_precedent_patients=marker.precedents.n_patients,
        n_decision_points=int(is_divided.sum()),
        n_consensus=int(is_consensus.sum()),
        n_slight=int((is_consensus & (n_safe > 1)).sum()),
        n_unsupported=int(is_unsupported.sum()),
        n_decision_point_patients=n_distinct(patient[is_divided]),
        n_consensus_patients=n_distinct(patient[is_consensus]),
        n_unsupported_patients=n_distinct(patient[is_unsupported]),
        share_decision_points=float(is_divided.sum() / n_eligible),
        share_unsupported=float(is_unsupported.sum() / n_eligible),
        mean_safe_actions=float(n_safe.sum() / n_eligible),
    )


def _describe(summary: SupportSummary) -> None:
    source = " (chosen from the data)" if summary.delta_from_data else ""
    eligible = " eligible" if summary.n_ineligible else ""
    note(
        f"{summary.n_decision_points:,} of {summary.n_rows - summary.n_ineligible:,}{eligible} "
        f"rows ({summary.share_decision_points:.1%}) are decision points, at --delta "
        f"{summary.delta}{source}, --min-delta {summary.min_delta:g}, --min-neighbors "
        f"{summary.min_neighbors} and --min-disagreement {summary.min_disagreement:g}."
    )
    if summary.n_slight:
        note(
            f"{summary.n_slight:,} more have two safe actions but less disagreement; "
            "--min-disagreement 0 counts them too."
        )
    if summary.n_unrecorded:
        note(
            f"{summary.n_unrecorded_sites:,} sites never record one of the doses, so their "
            f"{summary.n_unrecorded:,} train rows are not precedents."
        )
    fallback = "every action" if summary.fallback == "all" else "the nearest row's action"
    if summary.n_unsupported:
        note(
            f"{summary.n_unsupported:,} rows ({summary.share_unsupported:.1%}) have no "
            f"action with enough precedent, and get {fallback}."
        )
    if summary.outside:
        note(outside_note(summary.outside))
    if summary.n_precedent_patients < summary.min_neighbors:
        note(f"Only {summary.n_precedent_patients} patients are precedents: too few for any.")
    elif not summary.n_decision_points and not summary.n_slight:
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
