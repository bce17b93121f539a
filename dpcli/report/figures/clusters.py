"""The clusters of decision points: their map, sizes, number and features."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from dpcli.report import layout
from dpcli.report.drawing import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    cluster_colour,
    fitted_label,
    new_figure,
)
from dpcli.report.sections.profiles import Profile
from dpcli.runtime.arrays import Floats, Ints
from dpcli.summary.partition import Quality

MARKERS = "os^Dv"


def draw_badge(axes: Axes, position: Floats, number: int, size: float = 9) -> None:
    """Name a cluster by its number, so that colour is never the only clue."""
    ring = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": cluster_colour(number), "lw": 1.6}
    x, y = position
    axes.text(x, y, str(number), ha="center", va="center", size=size, weight="bold", bbox=ring)


def cluster_map(states: Floats, cluster: Ints, seed: int) -> Figure:
    """Draw the t-SNE of `states`, with each cluster's number at its centre."""
    points = layout.project(states, np.random.default_rng(seed))
    figure = new_figure(4.6)
    axes = figure.subplots()
    for number in np.unique(cluster).tolist():
        marker = MARKERS[(number - 1) % len(MARKERS)]
        x, y = points[cluster == number].T
        colour, is_repeat = cluster_colour(number), (number - 1) // len(COLOURS) % 2
        fill = "none" if is_repeat else colour
        axes.plot(x, y, marker, color=colour, mfc=fill, markersize=4.2, alpha=0.8, mew=0.9)
        draw_badge(axes, layout.centre(points[cluster == number]), number)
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
    axes.set_yticks(rows, [fitted_label(name, 66) for name in names], size=8, ma="right")
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(
        xlim=(0, 1.15 * max(patients.max(), 1)),
        ylim=(len(numbers) - 0.4, -0.6),
        xlabel="Patients who were in it at least once",
    )
    return figure


def k_sweep(sweep: Sequence[Quality], chosen: int) -> Figure:
    figure, k = new_figure(2.5), [trial.k for trial in sweep]
    error = np.array([(trial.error, trial.error_sd) for trial in sweep]).T
    silhouette = np.array([(trial.silhouette, trial.silhouette_sd) for trial in sweep]).T
    titles = ("Reconstruction error (lower is tighter)", "Silhouette (higher is better separated)")
    panels = zip(figure.subplots(1, 2), (error, silhouette), titles, strict=True)
    for axes, (mean, spread), title in panels:
        axes.axvline(chosen, color=GREY, linestyle="--", linewidth=1)
        axes.errorbar(k, mean, spread, fmt="o-", color=BLUE, markersize=3.5, capsize=2)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=title, xlabel=f"Number of clusters (dashed: the {chosen} fitted)")
        axes.grid(axis="y")
    return figure


def box_plots(profiles: Sequence[Profile], numbers: Sequence[int]) -> Figure:
    n_columns = min(3 if len(numbers) <= 10 else 2 if len(numbers) <= 24 else 1, len(profiles))
    n_rows = ceil(len(profiles) / n_columns)
    figure = new_figure(0.3 + 1.55 * n_rows)
    x, colours = np.arange(len(numbers)), np.array([cluster_colour(n) for n in numbers])
    for index, profile in enumerate(profiles):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        shown = ~np.isnan(profile.middle)
        if profile.is_flag:
            axes.bar(x[shown], profile.values[shown, 0], 0.64, color=colours[shown], alpha=0.65)
            axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
        else:
            _draw_boxes(axes, x[shown], profile.values[shown], colours[shown].tolist())
        for position in x[~shown]:
            axes.text(
                position, 0.03, "×", ha="center", color=GREY, transform=axes.get_xaxis_transform()
            )
        axes.set_xticks(x, [str(number) for number in numbers])
        axes.set_xlim(-0.6, len(numbers) - 0.4)
        axes.tick_params(labelsize=7.5 if len(numbers) <= 16 else 6.5, length=2)
        axes.set_title(fitted_label(profile.name, 84 // n_columns), size=8)
    figure.supxlabel("Situation", size=8.5)
    return figure


def _draw_boxes(axes: Axes, x: Ints, quantiles: Floats, colours: list[str]) -> None:
    low, first, median, third, high = quantiles.T
    left, right = x - 0.32, x + 0.32
    corners = np.array([[left, first], [right, first], [right, third], [left, third]])
    axes.vlines([*x, *x], [*low, *third], [*first, *high], color=GREY, linewidth=1)
    axes.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)), fc=colours, alpha=0.65))
    axes.hlines(median, left, right, color=INK, linewidth=1.4)
    axes.locator_params(axis="y", nbins=5)
