"""`find-dps`: mark each row's safe actions, and the decision points where there are several."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
import typer
from pydantic import Field

from dpcli.cohort.features import Features
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import ADDED_BY_STEPS, Label, as_text, label_texts
from dpcli.io.containers import Archive, Header, Table, provenance
from dpcli.io.sources import read_table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import SeededSettings
from dpcli.steps.options import Output, TableArgument
from dpcli.support.precedents import Precedents, n_distinct
from dpcli.support.rule import SupportRule, choose_delta, safe_sets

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
    if kernel.header.inputs.get("table") != storage.digest(table):
        Features.from_json(kernel.header.fitted["features"]).check(cohort)
    similarity = Kernel.from_json(kernel.arrays)
    points = _points(cohort, similarity)
    train = cohort.train
    logged = points if train is cohort else points[cohort.is_train]
    precedents = Precedents(
        logged, train.trajectories.action, train.trajectories.patient, len(train.labels)
    )
    rule = _rule(precedents, settings)
    frame, summary = _mark(cohort, points, precedents, train.labels, rule)
    summary |= {"delta_from_data": settings.delta is None, "own_precedents": True}
    _describe(summary)
    inputs = {"table": _without_later_steps(table), "kernel": _only_the_kernel(kernel)}
    fitted = {"kernel": similarity.to_json(), "support": rule.to_json()}
    record = provenance("dps", settings, inputs, step="find_dps", summary=summary, fitted=fitted)
    return Table(frame, **record)


def find_dps_like(table: Table, like: Table | Archive, settings: SupportSettings) -> Table:
    """Mark new rows with the kernel, rule and precedents of an earlier table or of a policy.

    Nothing is fitted, so the rows need no action. Settings that were given replace the stored ones.
    """
    like.require("dps", "clusters", "policy")
    fitted = like.header.fitted
    precedents, labels = _stored_precedents(like)
    cohort = read_cohort(table)
    Features.from_json(fitted["features"]).check(cohort)
    given = settings.model_dump(exclude={"seed"}, exclude_unset=True, exclude_none=True)
    rule = SupportRule.from_json(fitted["support"] | given)
    points = _points(cohort, Kernel.from_json(fitted["kernel"]))
    frame, summary = _mark(cohort, points, precedents, labels, rule)
    summary |= {"delta_from_data": False, "own_precedents": False}
    _describe(summary)
    inputs = {"table": _without_later_steps(table), "like": _only_the_kernel(like)}
    applied = SupportSettings(**rule.to_json(), seed=settings.seed)
    fitted = {"kernel": fitted["kernel"], "support": rule.to_json()}
    record = provenance("dps", applied, inputs, step="find_dps", summary=summary, fitted=fitted)
    return Table(frame, **record)


def _rule(precedents: Precedents, settings: SupportSettings) -> SupportRule:
    delta, n = settings.delta, settings.min_neighbors or MIN_NEIGHBORS
    if delta is None:
        delta = choose_delta(precedents, n, np.random.default_rng(settings.seed))
        if delta == 1 and settings.min_neighbors is None:
            n = MIN_IDENTICAL
    return SupportRule(delta, n, settings.fallback)


def _stored_precedents(like: Table | Archive) -> tuple[Precedents, list[Label]]:
    header = like.header
    if "support" not in header.fitted:
        raise InputError(f"the --like {header.kind} file did not come from `dpcli find-dps`")
    if isinstance(like, Archive):
        labels = header.fitted["labels"]
        return Precedents.from_arrays(like.arrays, len(labels)), labels
    if not header.summary["find_dps"]["own_precedents"]:
        raise InputError(
            "the --like table was itself marked with --like, so it does not hold the precedents; "
            "give the table or policy that does"
        )
    train = read_cohort(like).train
    return training_precedents(train, Kernel.from_json(header.fitted["kernel"])), train.labels


def training_precedents(cohort: Cohort, kernel: Kernel) -> Precedents:
    """Return the cohort's train rows as precedents, whose actions index `cohort.labels`."""
    train = cohort.train
    action = cohort.trajectories.action[cohort.is_train]
    return Precedents(
        _points(train, kernel), action, train.trajectories.patient, len(cohort.labels)
    )


def _points(cohort: Cohort, kernel: Kernel) -> Floats:
    return kernel.embed(cohort.states(kernel.features)[: len(cohort)])


def safe_mask(cohort: Cohort, labels: Sequence[Label]) -> Bools:
    """Read the `safe_actions` column as a (len(cohort), len(labels)) mask."""
    if "safe_actions" not in cohort or cohort.column("safe_actions").dtype != pl.List:
        raise InputError("the table has no list column 'safe_actions'; run `dpcli find-dps` first")
    sets = cohort.column("safe_actions")
    row = np.repeat(np.arange(len(cohort)), sets.list.len().fill_null(0).to_numpy())
    members = as_text(sets.drop_nulls().explode(empty_as_null=False))
    code = members.replace_strict(
        label_texts(labels), range(len(labels)), default=-1, return_dtype=pl.Int64
    ).to_numpy()
    mask = np.zeros((len(cohort), len(labels)), bool)
    mask[row[code >= 0], code[code >= 0]] = True
    return mask


def label_lists(mask: Bools, labels: Sequence[Label]) -> pl.Series:
    """Turn an (n_rows, len(labels)) mask into a column of lists of labels."""
    packed = np.packbits(mask, axis=1)
    keys = np.ascontiguousarray(packed).view(f"S{packed.shape[1]}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    lists = [list(compress(labels, marks)) for marks in mask[first]]
    return pl.Series(lists, dtype=pl.List(pl.Series(labels).dtype)).gather(place)


def _mark(
    cohort: Cohort, points: Floats, precedents: Precedents, labels: list[Label], rule: SupportRule
) -> tuple[pl.DataFrame, dict[str, Any]]:
    safe, is_supported = safe_sets(precedents, points, rule)
    n_safe = safe.sum(1)
    is_decision_point = is_supported & (n_safe > 1)
    columns = {
        "safe_actions": label_lists(safe, labels),
        "is_decision_point": pl.Series(is_decision_point),
        "is_supported": pl.Series(is_supported),
    }
    frame = cohort.table.frame.drop(ADDED_BY_STEPS, strict=False).with_columns(
        cohort.in_table_order(values).alias(name) for name, values in columns.items()
    )
    patient, is_consensus = cohort.trajectories.patient, is_supported & ~is_decision_point
    summary = rule.to_json() | {
        "n_rows": len(cohort),
        "n_patients": cohort.trajectories.n_patients,
        "n_precedent_patients": precedents.n_patients,
        "n_decision_points": int(is_decision_point.sum()),
        "n_consensus": int(is_consensus.sum()),
        "n_unsupported": int((~is_supported).sum()),
        "n_decision_point_patients": n_distinct(patient[is_decision_point]),
        "n_consensus_patients": n_distinct(patient[is_consensus]),
        "n_unsupported_patients": n_distinct(patient[~is_supported]),
        "share_decision_points": float(is_decision_point.mean()),
        "share_unsupported": float(1 - is_supported.mean()),
        "mean_safe_actions": float(n_safe.mean()),
    }
    return frame, summary


def _without_later_steps(table: Table) -> Table:
    """Clusters of earlier decision points say nothing about the new ones."""
    header = table.header
    fitted = {key: value for key, value in header.fitted.items() if key != "clusters"}
    summary = {key: value for key, value in header.summary.items() if key != "cluster"}
    header = replace(header, fitted=fitted, summary=summary)
    return replace(table, header=header, digest=storage.digest(table))


def _only_the_kernel(kernel: Table | Archive) -> Table | Archive:
    """The kernel may come from another table, whose preparation must not pass for this one's."""
    header = Header(
        fitted={"features": kernel.header.fitted["features"]},
        summary={"learn_kernel": kernel.header.summary["learn_kernel"]},
    )
    return replace(kernel, header=header, digest=storage.digest(kernel))


def _describe(summary: dict[str, Any]) -> None:
    source = " (chosen from the data)" if summary["delta_from_data"] else ""
    note(
        f"{summary['n_decision_points']:,} of {summary['n_rows']:,} rows "
        f"({summary['share_decision_points']:.1%}) are decision points, at --delta "
        f"{summary['delta']}{source} and --min-neighbors {summary['min_neighbors']}."
    )
    fallback = "every action" if summary["fallback"] == "all" else "the nearest row's action"
    if summary["n_unsupported"]:
        note(
            f"{summary['n_unsupported']:,} rows ({summary['share_unsupported']:.1%}) have no "
            f"action with enough precedent, and get {fallback}."
        )
    if summary["n_precedent_patients"] < summary["min_neighbors"]:
        note(f"Only {summary['n_precedent_patients']} patients are precedents: too few for any.")
    elif not summary["n_decision_points"]:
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
