"""The clusters of decision points: their map, sizes, number and features."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from dpcli.arrays import Floats, Ints
from dpcli.report.drawing import BLUE, COLOURS, GREY, INK, fitted_label, new_figure

MARKERS = "os^Dv"


def cluster_colour(number: int) -> str:
    return COLOURS[(number - 1) % len(COLOURS)]


def draw_badge(axes: Axes, position: Floats, number: int, size: float = 9) -> None:
    """Name a cluster by its number, so that colour is never the only clue."""
    ring = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": cluster_colour(number), "lw": 1.6}
    x, y = position
    axes.text(x, y, str(number), ha="center", va="center", size=size, weight="bold", bbox=ring)


def cluster_map(points: Floats, cluster: Ints, centres: dict[int, Floats]) -> Figure:
    """Draw (n, 2) `points`, with each cluster's number at its centre."""
    figure = new_figure(4.6)
    axes = figure.subplots()
    for number, centre in centres.items():
        marker = MARKERS[(number - 1) % len(MARKERS)]
        x, y = points[cluster == number].T
        axes.plot(x, y, marker, color=cluster_colour(number), markersize=4.5, alpha=0.75, mew=0)
        draw_badge(axes, centre, number)
    axes.set_axis_off()
    return figure


def cluster_sizes(
    numbers: Sequence[int], names: Sequence[str], patients: Ints, texts: Sequence[str]
) -> Figure:
    figure = new_figure(0.7 + 0.33 * len(numbers))
    axes = figure.subplots()
    rows = np.arange(len(numbers))
    bars = axes.barh(rows, patients, height=0.62, color=[cluster_colour(n) for n in numbers])
    axes.bar_label(bars, texts, padding=3)
    axes.set_yticks(rows, [fitted_label(name, 58) for name in names], size=8)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(
        xlim=(0, 1.15 * max(patients.max(), 1)),
        ylim=(len(numbers) - 0.4, -0.6),
        xlabel="Patients who were in it at least once",
    )
    return figure


def k_sweep(k: Ints, error: Floats, silhouette: Floats, chosen: int) -> Figure:
    """`error` and `silhouette` have shape (2, len(k)): the mean over trials and its spread."""
    figure = new_figure(2.5)
    titles = ("Reconstruction error (lower is tighter)", "Silhouette (higher is better separated)")
    panels = zip(figure.subplots(1, 2), (error, silhouette), titles, strict=True)
    for axes, (mean, spread), title in panels:
        axes.axvline(chosen, color=GREY, linestyle="--", linewidth=1, label=f"used: {chosen}")
        axes.errorbar(k, mean, spread, fmt="o-", color=BLUE, markersize=3.5, capsize=2)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=title, xlabel="Number of clusters")
        axes.grid(axis="y")
        axes.legend()
    return figure


def box_plots(
    names: Sequence[str], numbers: Sequence[int], quantiles: Floats, overall: Floats
) -> Figure:
    """Draw a panel per feature, with a box per cluster and a line at its `overall` median.

    `quantiles` is (features, clusters, 5): whisker, quartile, median, quartile, whisker.
    """
    n_columns = 3 if len(numbers) <= 10 else 2 if len(numbers) <= 24 else 1
    n_rows = ceil(len(names) / n_columns)
    figure = new_figure(0.25 + 1.55 * n_rows)
    for index, name in enumerate(names):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        _draw_boxes(axes, numbers, quantiles[index])
        axes.axhline(overall[index], color=GREY, linestyle="--", linewidth=0.8, zorder=0)
        axes.set_title(fitted_label(name, 78 // n_columns), size=8.5)
    figure.supxlabel("Cluster", size=8.5)
    return figure


def _draw_boxes(axes: Axes, numbers: Sequence[int], quantiles: Floats) -> None:
    x = np.arange(len(numbers))
    low, first, median, third, high = quantiles.T
    left, right = x - 0.32, x + 0.32
    corners = np.array([[left, first], [right, first], [right, third], [left, third]])
    colours = [cluster_colour(number) for number in numbers]
    axes.vlines([*x, *x], [*low, *third], [*first, *high], color=GREY, linewidth=1)
    axes.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)), fc=colours, alpha=0.65))
    axes.hlines(median, left, right, color=INK, linewidth=1.4)
    axes.set_xticks(x, [str(number) for number in numbers])
    axes.set_xlim(-0.6, len(numbers) - 0.4)
    axes.tick_params(labelsize=7.5 if len(numbers) <= 16 else 6.5, length=2)
    axes.locator_params(axis="y", nbins=4)
