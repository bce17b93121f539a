"""The plot of a sweep: value above, and the shares of rows below."""

from typing import TYPE_CHECKING

import polars as pl

from dpcli.artifacts.sweep import seed_means
from dpcli.io.containers import Table
from dpcli.report.drawing import COLOURS, GREY, INK, house_style, new_figure, render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = "osD^vP*X"
AXES = {
    "delta": "Least similarity δ",
    "radius": "Radius, as a multiple of the default",
    "min_neighbors": "Least precedents n",
}


def sweep_plot(sweep: Table, file_format: str = "png") -> bytes:
    """Draw a panel for each n, across δ; or one across n, if δ is fixed."""
    sweep.require("sweep")
    means = seed_means(sweep.frame).with_columns(pl.selectors.float().fill_null(float("nan")))
    across, per_panel = means.columns[:2]
    if means[across].n_unique() == 1:
        across, per_panel = per_panel, across
    panels = means.partition_by(per_panel, maintain_order=True)
    is_estimate = sweep.frame["estimator"][0] != "simulator"
    with house_style():
        figure = new_figure(5, max(6.5, 2 + 2.8 * len(panels)))
        top, bottom = figure.subplots(
            2, len(panels), sharex=True, sharey="row", squeeze=False, height_ratios=[3, 2]
        )
        for cells, above, below in zip(panels, top, bottom, strict=True):
            _values(above, cells, is_estimate=is_estimate)
            _shares(below, cells.unique(across, maintain_order=True), across)
            above.set_title(f"{AXES[per_panel]} = {cells[per_panel][0]:g}")
        top[0].set_ylabel("Estimated value" if is_estimate else "True value")
        bottom[0].set_ylabel("Share of rows (%)")
        band = "95% interval" if is_estimate else "range over seeds"
        top[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), title=f"Bands: {band}")
        bottom[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
        return render(figure, file_format)


def _values(axes: "Axes", cells: pl.DataFrame, *, is_estimate: bool) -> None:
    lower, upper = ("value_lower", "value_upper") if is_estimate else ("least", "most")
    lines = cells.partition_by("method", maintain_order=True)
    for line, colour, marker in zip(lines, COLOURS, MARKERS, strict=False):
        place, label = range(len(line)), line["method"][0]
        # Hollow markers let methods that coincide show through each other.
        axes.plot(place, line["value"], color=colour, marker=marker, fillstyle="none", label=label)
        axes.fill_between(place, line[lower], line[upper], color=colour, alpha=0.15, linewidth=0)
    axes.axhline(cells["usual_care_value"][0], color=INK, linestyle="--", label="usual care")
    axes.grid(axis="y")


def _shares(axes: "Axes", cells: pl.DataFrame, across: str) -> None:
    place = range(len(cells))
    axes.plot(place, 100 * cells["share_decision_points"], "o-", color=INK, label="decision points")
    axes.plot(place, 100 * cells["share_unsupported"], "s:", color=GREY, label="unsupported")
    axes.set_xticks(place, [f"{value:g}" for value in cells[across]])
    axes.set(xlabel=AXES[across], ylim=(-4, 104))
    axes.grid(axis="y")
