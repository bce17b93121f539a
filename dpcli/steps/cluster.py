"""Group the decision points into a few clusters that a clinician can recognise."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer
from threadpoolctl import threadpool_limits

from dpcli.artifacts.clusters import Clustered, ClusterSummary
from dpcli.artifacts.cohort import source_of
from dpcli.artifacts.dps import DecisionPoints, SupportSummary
from dpcli.cohort.codebook import FIRST_STEP
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import require_complete, require_numbers
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.steps.options import Output, TableArgument
from dpcli.summary.descriptions import Description, describe
from dpcli.summary.edits import apply_edits
from dpcli.summary.partition import NO_CLUSTERS, Partition, likely_merges
from dpcli.summary.settings import ClusterSettings


def cluster(
    dps: Table, settings: ClusterSettings | None = None, like: Table | Archive | None = None
) -> Table:
    """Add the column `cluster`: 1 to K at decision points, and 0 elsewhere.

    Clusters are fitted on the training rows. Edits to a table that this function made keep its
    fit, and `like` applies the clusters stored in another artifact.
    """
    settings = settings or ClusterSettings()
    cohort = read_cohort(dps)
    if like is not None:
        return _cluster_like(cohort, like, settings)
    is_decision_point = _decision_points(cohort)
    marked = DecisionPoints.of(dps)
    kernel = marked.kernel
    states = cohort.states(kernel.features)[: len(cohort)]
    points, train = kernel.embed(states[is_decision_point]), cohort.is_train[is_decision_point]
    patient = cohort.trajectories.patient[is_decision_point][train]
    only_edits = dps.header.kind == "clusters" and settings.has_edits and not settings.asks_for_fit
    if only_edits:
        earlier = Clustered.of(dps)
        partition, fit = earlier.clusters, earlier.summary
    else:
        partition, fit = _fit(points[train], patient, settings)
    centre = partition.nearest(points)
    key = _order_key(cohort, settings.order_by, is_decision_point)
    partition = apply_edits(partition, centre[train], key, settings, numbered=only_edits)
    label = np.zeros(len(cohort), int)
    label[is_decision_point] = partition.numbers[centre]
    partition = replace(
        partition, descriptions=_describe(cohort, states, marked, label, settings.seed)
    )
    trained = label[is_decision_point][train]
    merges = [list(pair) for pair in likely_merges(points[train], trained)]
    summary = replace(_sized(fit, trained, patient, len(partition)), suggested_merges=merges)
    _report(partition, summary)
    record = Clustered(dps=marked, summary=summary, clusters=partition)
    return record.table(_with_clusters(cohort, label), settings, {"dps": dps})


def assign_clusters(cohort: Cohort, is_decision_point: Bools, fitted: dict[str, Any]) -> Ints:
    """Give each of the cohort's first `len(is_decision_point)` states its fitted cluster."""
    kernel, partition = Kernel.from_json(fitted["kernel"]), Partition.from_json(fitted["clusters"])
    states = cohort.states(kernel.features)[np.flatnonzero(is_decision_point)]
    label = np.zeros(len(is_decision_point), int)
    label[is_decision_point] = partition.numbers[partition.nearest(kernel.embed(states))]
    return label


def _cluster_like(cohort: Cohort, like: Table | Archive, settings: ClusterSettings) -> Table:
    like.require("clusters", "mdp", "plan")
    if settings.has_edits or settings.asks_for_fit:
        raise InputError("--like applies clusters as they are; fit or edit them on their own table")
    if (stored := Clustered.carried_by(like)) is None:
        raise InputError("the file given to --like holds no clusters fitted by `dpcli cluster`")
    is_decision_point = _decision_points(cohort)
    marked = DecisionPoints.carried_by(cohort.table) or _lent(stored.dps, cohort)
    if not marked.kernel.equals(stored.dps.kernel):
        raise InputError(
            "the table's decision points come from another kernel than the clusters do; "
            "find them with `dpcli find-dps --like` and the clustered table"
        )
    stored.dps.features.check(cohort)
    label = stored.assign(cohort, is_decision_point)
    summary = _sized(stored.summary, label, cohort.trajectories.patient, len(stored.clusters))
    summary = replace(summary, n_decision_points=int(is_decision_point.sum()))
    note(f"Assigned {np.count_nonzero(label):,} of {len(label):,} rows to {summary.k} clusters.")
    record = replace(stored, dps=marked, summary=summary)
    inputs = {"like": like, "dps": cohort.table}
    return record.table(_with_clusters(cohort, label), settings, inputs)


def _lent(dps: DecisionPoints, cohort: Cohort) -> DecisionPoints:
    """For a table that has lost its header. What was counted on another must not pass for its."""
    return replace(
        dps,
        similarity=replace(dps.similarity, source=None),
        source=source_of(cohort.table),
        summary=SupportSummary(**vars(dps.support)),
    )


def _decision_points(cohort: Cohort) -> Bools:
    if "is_decision_point" not in cohort:
        raise InputError("the table has no column 'is_decision_point'; run `dpcli find-dps` first")
    require_complete(cohort.column("is_decision_point"))
    return cohort.column("is_decision_point").cast(pl.Boolean).to_numpy()


def _describe(
    cohort: Cohort, states: Floats, marked: DecisionPoints, label: Ints, seed: int
) -> list[Description]:
    names = marked.kernel.features
    # A first row may hold imputed values alone, and then that is what describes it.
    if FIRST_STEP in marked.features.names:
        states = np.c_[cohort.states([FIRST_STEP])[: len(cohort)], states]
        names = [FIRST_STEP, *names]
    train, rng = cohort.is_train, np.random.default_rng(seed)
    return describe(states[train], names, label[train], rng)


def _fit(
    points: Floats, patient: Ints, settings: ClusterSettings
) -> tuple[Partition, ClusterSummary]:
    from dpcli.summary import kmeans  # scikit-learn is slow to import, and only fitting needs it

    if not len(points):
        return NO_CLUSTERS, ClusterSummary()
    rng = np.random.default_rng(settings.seed)
    sample = points[rng.permutation(len(points))[: settings.sample]]
    distinct, repeats = np.unique(sample, axis=0, return_counts=True)
    asked = [*settings.sweep, *([settings.clusters] if settings.clusters else [])]
    ks = sorted({min(k, len(distinct)) for k in asked or kmeans.DEFAULT_SWEEP})
    scale = settings.kernel_scale or kmeans.typical_scale(sample, rng)
    with threadpool_limits(1, "blas"):  # its sums depend on the number of threads
        space = kmeans.kernel_space(sample.shape[1], scale, rng)
        fits = kmeans.sweep(space.project(distinct), repeats, ks, settings.trials, rng)
    qualities = [quality for quality, _ in fits.values()]
    k = settings.clusters or kmeans.choose_k(qualities, len(np.unique(patient)))
    if k > len(distinct):
        note(f"Only {len(distinct)} distinct decision points exist, too few for {k} clusters.")
        k = len(distinct)
    quality, centres = fits[k]
    fit = ClusterSummary(
        fitted_k=k, stability=quality.stability, kernel_scale=scale, sweep=qualities
    )
    return Partition(space, centres, np.arange(1, k + 1), [""] * k), fit


def _order_key(cohort: Cohort, name: str | None, is_decision_point: Bools) -> Floats | None:
    if name is None:
        return None
    column = cohort.column(name).filter(is_decision_point & cohort.is_train)
    require_numbers(column, "give --order-by a feature")
    return column.cast(pl.Float64).to_numpy()


def _sized(fit: ClusterSummary, label: Ints, patient: Ints, k: int) -> ClusterSummary:
    return replace(
        fit,
        k=k,
        n_decision_points=len(label),
        rows=np.bincount(label, minlength=k + 1)[1:].tolist(),
        patients=[len(np.unique(patient[label == number])) for number in range(1, k + 1)],
    )


def _with_clusters(cohort: Cohort, label: Ints) -> pl.DataFrame:
    column = cohort.in_table_order(pl.Series("cluster", label, pl.Int32))
    return cohort.table.frame.with_columns(column)


def _report(partition: Partition, summary: ClusterSummary) -> None:
    if not summary.n_decision_points:
        note("The training rows hold no decision point, so there are no clusters.")
        return
    note(
        f"{summary.k} clusters of {summary.n_decision_points:,} training decision points "
        f"(agreement between seeds {summary.stability:.2f}, where 1 is identical)."
    )
    for index, (name, rule) in enumerate(zip(partition.names, partition.descriptions, strict=True)):
        note(
            f"{index + 1:>4}  {name + ': ' if name else ''}{rule.text} "
            f"({summary.patients[index]:,} patients; rule's precision {rule.precision:.0%}, "
            f"recall {rule.recall:.0%})"
        )
    if merges := summary.suggested_merges:
        note("Hard to tell apart; consider " + " or ".join(f"--merge {a},{b}" for a, b in merges))


def command(
    table: TableArgument,
    output: Output,
    settings: ClusterSettings,
    like: Annotated[
        Path | None, typer.Option(help="Assign the clusters stored in this artifact.")
    ] = None,
) -> None:
    """Example: dpcli cluster dps.parquet --order-by map -o clusters.parquet"""

    dps = read_table(table)
    storage.write(cluster(dps, settings, storage.read(like) if like else None), output)
