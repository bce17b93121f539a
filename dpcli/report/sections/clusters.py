"""The clusters at a glance: map, sizes, choice of their number, and box plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.kernel.similarity import Kernel
from dpcli.report import layout
from dpcli.report.drawing import Chart
from dpcli.report.figures.clusters import cluster_map, cluster_sizes, k_sweep
from dpcli.report.results import Results
from dpcli.report.roster import Cluster
from dpcli.report.sections import Section
from dpcli.report.sections.profiles import profile_charts
from dpcli.runtime.arrays import Ints

FEWEST_MAP_POINTS = 10


def clusters_section(results: Results, clusters: Sequence[Cluster]) -> Section:
    fit = results.summary.get("cluster", {})
    if not clusters:
        return {"n_clusters": 0} if fit else None
    shown = [each for each in clusters if not each.is_small]
    section: dict[str, Any] = {
        "n_clusters": len(clusters),
        "n_hidden": len(clusters) - len(shown),
        "sizes": _sizes(results, shown) if shown else None,
        "sweep": _sweep(fit) if len(fit.get("sweep", [])) > 1 else None,
        "stability": fit.get("stability"),
        "merges": fit.get("suggested_merges", []),
        "map": None,
        "centres": {},
        "boxes": [],
    }
    cohort = results.cohort
    if shown and cohort is not None and cohort.table.header.kind == "clusters":
        label = cohort.column("cluster").to_numpy()
        rows = np.flatnonzero(cohort.is_train & np.isin(label, [each.number for each in shown]))
        if len(rows):
            section |= _map(results, cohort, rows, label[rows])
            section["boxes"] = profile_charts(results, shown, cohort, rows, label[rows])
    return section


def _sizes(results: Results, shown: Sequence[Cluster]) -> Chart:
    total = results.n_training_patients
    texts = [results.suppression.count(each.patients, of=total) for each in shown]
    # A bar's length would give away the count that its label withholds.
    lengths = [
        total if total and results.suppression.is_small(total - each.patients) else each.patients
        for each in shown
    ]
    numbers, titles = [each.number for each in shown], [each.title for each in shown]
    figure = cluster_sizes(numbers, titles, np.array(lengths), texts)
    return Chart("cluster-sizes", "Patients in each cluster", figure)


def _sweep(fit: dict[str, Any]) -> Chart:
    def series(*keys: str) -> Any:
        return np.array([[trial[key] for trial in fit["sweep"]] for key in keys], float)

    error, silhouette = series("error", "error_sd"), series("silhouette", "silhouette_sd")
    figure = k_sweep(series("k")[0], error, silhouette, fit["fitted_k"])
    return Chart("k-sweep", "Quality of the clustering for each number of clusters", figure)


def _map(results: Results, cohort: Cohort, rows: Ints, label: Ints) -> dict[str, Any]:
    rng = np.random.default_rng(results.settings.seed)
    chosen = layout.sample_for_map(label, cohort.trajectories.patient[rows], rng)
    if len(chosen) < FEWEST_MAP_POINTS:
        return {}
    kernel, label = Kernel.from_json(results.fitted["kernel"]), label[chosen]
    states = np.column_stack([cohort.states([name])[rows[chosen]] for name in kernel.features])
    points = layout.project(kernel.embed(states), rng)
    centres = {int(n): layout.centre(points[label == n]) for n in np.unique(label)}
    figure = cluster_map(points, label, centres)
    return {"map": Chart("cluster-map", "Map of the decision points", figure), "centres": centres}
