"""`cluster`: name a few situations in which practice is divided."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

from dpcli.artifacts.clusters import Clustered, ClusterSummary
from dpcli.artifacts.cohort import source_of
from dpcli.artifacts.dps import DecisionPoints, SupportSummary
from dpcli.artifacts.record import Inputs
from dpcli.cohort.codebook import FIRST_STEP
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import require_complete, require_numbers
from dpcli.io.containers import MIN_PATIENTS, Archive, Table
from dpcli.io.sources import read_table
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.steps.options import Output, TableArgument
from dpcli.summary.boxes import Bound, Boxes
from dpcli.summary.choices import choices
from dpcli.summary.descriptions import Description, describe
from dpcli.summary.edits import apply_edits
from dpcli.summary.partition import NO_CLUSTERS, Centres, Partition, likely_merges
from dpcli.summary.profiles import profiles
from dpcli.summary.settings import ClusterSettings
from dpcli.summary.situations import Axis, Logged, find_situations
from dpcli.support.evidence import counted_rows
from dpcli.support.marks import points_of
from dpcli.support.precedents import n_distinct
from dpcli.support.rule import MIN_DISAGREEMENT
from dpcli.support.running import running_doses

MOST_ROWS = 100_000  # from which rules are found
MOST_DESCRIBED = 8
MOSTLY_MEASURED = 0.8
UNSTABLE = 0.6


def cluster(
    dps: Table, settings: ClusterSettings | None = None, like: Table | Archive | None = None
) -> Table:
    """Add the column `cluster`: 1 to K in a situation, and 0 elsewhere.

    Clusters are fitted on the training rows. Edits to a table that this function made keep its
    fit, and `like` applies the clusters stored in another artifact.
    """
    settings = settings or ClusterSettings()
    cohort = read_cohort(dps)
    if like is not None:
        return _cluster_like(cohort, like, settings)
    is_decision_point, marked = _decision_points(cohort), DecisionPoints.of(dps)
    only_edits = dps.header.kind == "clusters" and settings.has_edits and not settings.asks_for_fit
    if only_edits:
        record = Clustered.of(dps)
    elif _grouping(cohort, settings) == "rules":
        record = _fit_rules(cohort, marked, settings)
    else:
        record = _fit_kmeans(cohort, marked, is_decision_point, settings)
    cell = record.locate(cohort, is_decision_point)
    fitted = cohort.is_train & (cell >= 0)
    key = _order_key(cohort, settings.order_by, fitted)
    numbered = only_edits or (key is None and not record.needs_decision_points)
    partition = apply_edits(record.clusters, cell[fitted], key, settings, numbered=numbered)
    label = np.append(partition.numbers, 0)[cell]
    summary = _counted(record.summary, cohort, cohort.is_train, label, len(partition))
    if record.needs_decision_points:
        descriptions = _describe(cohort, marked, label, settings.seed)
        points = points_of(cohort, marked.kernel)[np.flatnonzero(fitted)]
        merges = [list(pair) for pair in likely_merges(points, label[fitted])]
        summary = replace(summary, suggested_merges=merges)
    else:
        descriptions = [_wording(partition.boxes(n + 1)) for n in range(len(partition))]
    partition = replace(partition, descriptions=descriptions)
    record = replace(record, summary=summary, clusters=partition)
    _report(record, cohort, label)
    return _table(record, cohort, label, settings, {"dps": dps})


def _grouping(cohort: Cohort, settings: ClusterSettings) -> str:
    is_measured = "disagreement" in cohort and "action" in cohort
    if settings.grouping == "rules" and not is_measured:
        raise InputError("rules need the columns 'action' and 'disagreement'; run `dpcli find-dps`")
    asks_for_kmeans = settings.sweep or settings.kernel_scale or not is_measured
    return settings.grouping or ("kmeans" if asks_for_kmeans else "rules")


def _fit_rules(cohort: Cohort, marked: DecisionPoints, settings: ClusterSettings) -> Clustered:
    train = cohort.train
    running, rows = running_doses(train, marked.features.names), np.flatnonzero(counted_rows(train))
    if not len(rows):
        return Clustered(dps=marked, summary=ClusterSummary(), clusters=NO_CLUSTERS)
    if len(rows) > MOST_ROWS:  # not by the seed, which should not move a situation
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
    previous = [f"{dose}_previous" for dose in running]
    axes = [
        Axis.of(
            Bound(name, kind="running" if name in previous else "value"),
            train.states([name])[rows, 0],
            train.is_filled(name)[rows],
        )
        for name in dict.fromkeys([*marked.similarity.clinical_state, *previous])
    ]
    disagreement = train.column("disagreement").gather(rows)
    require_numbers(disagreement, "run `dpcli find-dps` again")
    logged = Logged(
        axes,
        choices(train, running)[0][rows],
        disagreement.to_numpy(),
        train.trajectories.patient[rows],
        train.trajectories.site[rows],
    )
    least = _least_disagreement(marked)
    found = find_situations(logged, least, settings.clusters, settings.trials, settings.seed)
    k, boxes = len(found.boxes), Boxes(found.boxes)
    # Ranked on the same rows as the shares that are printed.
    unranked = profiles(cohort, boxes.locate(cohort)[: len(cohort)] + 1, k, running, [])
    order = np.argsort([-(profile.disagreement or 0) for profile in unranked], kind="stable")
    boxes = Boxes([found.boxes[box] for box in order])
    summary = ClusterSummary(
        fitted_k=k,
        stability=found.stability,
        running=running,
        described=found.telling[:MOST_DESCRIBED],
    )
    partition = Partition(boxes, np.arange(1, k + 1), [""] * k)
    return Clustered(dps=marked, summary=summary, clusters=partition)


def _least_disagreement(marked: DecisionPoints) -> float:
    """With no threshold at all, a unanimous ward with a few exceptions would be a situation."""
    return marked.support.min_disagreement or MIN_DISAGREEMENT / 4


def _by_weight(marked: DecisionPoints) -> list[str]:
    weights, clinical = marked.similarity.summary.weights, marked.features.clinical
    return sorted((name for name in weights if name in clinical), key=lambda name: -weights[name])


def _wording(boxes: list[list[Bound]]) -> Description:
    texts = [", ".join(map(str, box)) or "every patient" for box in boxes]
    features = dict.fromkeys(bound.feature for box in boxes for bound in box)
    return Description("; or ".join(texts), precision=1.0, recall=1.0, features=list(features))


def _cluster_like(cohort: Cohort, like: Table | Archive, settings: ClusterSettings) -> Table:
    like.require("clusters", "mdp", "plan")
    if settings.has_edits or settings.asks_for_fit:
        raise InputError("--like applies clusters as they are; fit or edit them on their own table")
    if (stored := Clustered.carried_by(like)) is None:
        raise InputError("the file given to --like holds no clusters fitted by `dpcli cluster`")
    is_decision_point = _decision_points(cohort)
    marked = DecisionPoints.carried_by(cohort.table) or _lent(stored.dps, cohort)
    if stored.needs_decision_points and not marked.kernel.equals(stored.dps.kernel):
        raise InputError(
            "the table's decision points come from another kernel than the clusters do; "
            "find them with `dpcli find-dps --like` and the clustered table"
        )
    stored.dps.features.check(cohort)
    label = stored.assign(cohort, is_decision_point)
    everyone = np.ones(len(cohort), bool)
    summary = _counted(stored.summary, cohort, everyone, label, len(stored.clusters))
    note(f"Assigned {np.count_nonzero(label):,} of {len(label):,} rows to {summary.k} clusters.")
    record = replace(stored, dps=marked, summary=summary)
    return _table(record, cohort, label, settings, {"like": like, "dps": cohort.table})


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


def _describe(cohort: Cohort, marked: DecisionPoints, label: Ints, seed: int) -> list[Description]:
    """Find rules that roughly fit the clusters of k-means, in features that are mostly measured."""
    train, is_member = np.flatnonzero(cohort.is_train), cohort.is_train & (label > 0)
    # A first row may hold imputed values alone, and then that is what describes it.
    names = [FIRST_STEP] if FIRST_STEP in marked.features.names else []
    for name in marked.kernel.features:
        n_measured = np.count_nonzero(is_member & ~cohort.is_filled(name))
        if name not in names and n_measured >= MOSTLY_MEASURED * is_member.sum():
            names.append(name)
    names = names or marked.kernel.features
    return describe(cohort.states(names)[train], names, label[train], np.random.default_rng(seed))


def _fit_kmeans(
    cohort: Cohort, marked: DecisionPoints, is_decision_point: Bools, settings: ClusterSettings
) -> Clustered:
    from dpcli.summary import kmeans  # scikit-learn is slow to import, and only fitting needs it

    train = cohort.train
    rows = np.flatnonzero(is_decision_point[cohort.is_train] & train.trajectories.is_representative)
    if not len(rows):
        return Clustered(dps=marked, summary=ClusterSummary(), clusters=NO_CLUSTERS)
    points, patient = points_of(train, marked.kernel)[rows], train.trajectories.patient[rows]
    rng = np.random.default_rng(settings.seed)
    sample = points[rng.permutation(len(points))[: settings.sample]]
    distinct, repeats = np.unique(sample, axis=0, return_counts=True)
    asked = [*settings.sweep, *([settings.clusters] if settings.clusters else [])]
    ks = sorted({min(k, len(distinct)) for k in asked or kmeans.DEFAULT_SWEEP})
    scale = settings.kernel_scale or kmeans.typical_scale(sample, rng)
    space = kmeans.kernel_space(sample.shape[1], scale, rng)
    fits = kmeans.sweep(space.project(distinct), repeats, ks, settings.trials, rng)
    qualities = [quality for quality, _ in fits.values()]
    k = settings.clusters or kmeans.choose_k(qualities, n_distinct(patient))
    if k > len(distinct):
        note(f"Only {len(distinct)} distinct decision points exist, too few for {k} clusters.")
        k = len(distinct)
    quality, centres = fits[k]
    summary = ClusterSummary(
        fitted_k=k,
        stability=quality.stability,
        kernel_scale=scale,
        sweep=qualities,
        running=running_doses(train, marked.features.names),
        described=_by_weight(marked)[:MOST_DESCRIBED],
    )
    partition = Partition(Centres(space, centres), np.arange(1, k + 1), [""] * k)
    return Clustered(dps=marked, summary=summary, clusters=partition)


def _order_key(cohort: Cohort, name: str | None, rows: Bools) -> Floats | None:
    if name is None:
        return None
    column = cohort.column(name).filter(rows)
    require_numbers(column, "give --order-by a feature")
    return column.cast(pl.Float64).to_numpy()


def _counted(
    fit: ClusterSummary, cohort: Cohort, rows: Bools, label: Ints, k: int
) -> ClusterSummary:
    patient = cohort.trajectories.patient
    members = [rows & (label == number) for number in range(1, k + 1)]
    return replace(
        fit,
        k=k,
        n_decision_points=int((rows & _decision_points(cohort)).sum()),
        rows=[int(member.sum()) for member in members],
        patients=[n_distinct(patient[member]) for member in members],
        profiles=profiles(cohort, label, k, fit.running, fit.described) if cohort.labels else [],
    )


def _table(
    record: Clustered, cohort: Cohort, label: Ints, settings: ClusterSettings, inputs: Inputs
) -> Table:
    column = cohort.in_table_order(pl.Series("cluster", label, pl.Int32))
    is_small = any(0 < n < MIN_PATIENTS for n in record.summary.patients)
    rare = ["a cluster of few patients"] if is_small else []
    return record.table(cohort.table.frame.with_columns(column), settings, inputs, rare)


def _report(record: Clustered, cohort: Cohort, label: Ints) -> None:
    summary, partition = record.summary, record.clusters
    if not summary.k:
        note(
            "Practice is not divided in any situation that enough patients were in, so there are "
            "no clusters."
        )
        return
    is_decision_point = _decision_points(cohort)
    held = np.count_nonzero(label[is_decision_point]) / max(is_decision_point.sum(), 1)
    refits = (
        "runs of k-means on this kernel"
        if record.needs_decision_points
        else "resamples of the patients"
    )
    note(
        f"{summary.k} situations hold {np.mean(label > 0):.0%} of the rows and {held:.0%} of the "
        f"decision points (agreement between {refits} {summary.stability:.2f}; 1 is identical)."
    )
    for index, (name, rule) in enumerate(zip(partition.names, partition.descriptions, strict=True)):
        fit = f"; rule's precision {rule.precision:.0%}, recall {rule.recall:.0%}"
        profile = summary.profiles[index] if summary.profiles else None
        note(
            f"{index + 1:>4}  {name + ': ' if name else ''}{rule.text} "
            f"({profile.patients if profile else summary.patients[index]:,} patients"
            f"{fit if record.needs_decision_points else ''})"
        )
        if profile and profile.choices:
            note("      " + "; ".join(f"{c.label} {c.share:.0%}" for c in profile.choices[:3]))
        if ranges := [
            f"{feature} {covered.low:g} to {covered.high:g}"
            for feature, covered in (profile.covers.items() if profile else ())
            if covered.share_measured >= MOSTLY_MEASURED and not feature.endswith("_previous")
        ]:
            note("      covers " + ", ".join(ranges[:4]))
    if summary.stability is not None and summary.stability < UNSTABLE:
        note("Another sample of patients would give other boundaries, so read them as rough.")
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
