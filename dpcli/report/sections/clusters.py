"""The clusters at a glance: map, sizes, choice of their number, and box plots."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from dpcli.arrays import Floats, Ints
from dpcli.data.cohort import Cohort
from dpcli.errors import InputError
from dpcli.kernel.similarity import Kernel
from dpcli.report import layout
from dpcli.report.drawing import Chart, sheets
from dpcli.report.figures.clusters import box_plots, cluster_map, cluster_sizes, k_sweep
from dpcli.report.results import Results
from dpcli.report.roster import Cluster
from dpcli.report.sections import Section
from dpcli.report.sections.similarity import ranked_features

BOX_PLOTS = 12
BOX_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)  # an extreme would be one patient's value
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
            section["boxes"] = _boxes(cohort, _box_features(results, shown), rows, label[rows])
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


def _values(cohort: Cohort, name: str, rows: Ints) -> Floats:
    return cohort.states([name])[rows, 0]


def _map(results: Results, cohort: Cohort, rows: Ints, label: Ints) -> dict[str, Any]:
    rng = np.random.default_rng(results.settings.seed)
    chosen = layout.sample_for_map(label, cohort.episodes.patient[rows], rng)
    if len(chosen) < FEWEST_MAP_POINTS:
        return {}
    kernel, label = Kernel.from_json(results.fitted["kernel"]), label[chosen]
    states = np.column_stack([_values(cohort, name, rows[chosen]) for name in kernel.features])
    points = layout.project(kernel.embed(states), rng)
    centres = {int(n): layout.centre(points[label == n]) for n in np.unique(label)}
    figure = cluster_map(points, label, centres)
    return {"map": Chart("cluster-map", "Map of the decision points", figure), "centres": centres}


def _box_features(results: Results, shown: Sequence[Cluster]) -> list[str]:
    """Take the features that the descriptions name, then the heaviest; or those asked for."""
    features = results.fitted["features"]
    asked = []
    for pattern in results.settings.box_plot:
        matches = [
            name for name in features["names"] if name == pattern or fnmatchcase(name, pattern)
        ]
        if not matches:
            raise InputError(f"--box-plot {pattern!r} matches no feature")
        asked += matches
    if asked:
        return list(dict.fromkeys(asked))
    named = {name for each in shown if each.rule for name in each.rule["features"]}
    ranked = [
        name for name in ranked_features(results) if name not in features.get("indicators", [])
    ]
    return sorted(ranked, key=lambda name: name not in named)[:BOX_PLOTS]


def _boxes(cohort: Cohort, names: list[str], rows: Ints, label: Ints) -> list[Chart]:
    numbers = np.unique(label).tolist()
    members = [np.flatnonzero(label == number) for number in numbers]

    def draw(sheet: Sequence[str]) -> Any:
        columns = [_values(cohort, name, rows) for name in sheet]
        quantiles = [[np.quantile(x[each], BOX_QUANTILES) for each in members] for x in columns]
        return box_plots(sheet, numbers, np.array(quantiles), np.median(columns, axis=1))

    per_sheet = 12 if len(numbers) <= 24 else 6
    return sheets("box-plots", "Features of each cluster", names, per_sheet, draw)
