"""The estimators side by side."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpcli.report.drawing import BLUE, GREY, INK, fitted_label, new_figure
from dpcli.report.sections.comparisons import Line, view_of
from dpcli.report.wording import Interval


def forest_plot(lines: Sequence[Line]) -> Figure:
    """Draw each change with its interval. Arrows mark those that leave the view."""
    figure, scale = new_figure(1.0 + 0.36 * len(lines)), lines[0].scale
    axes = figure.subplots()
    reach = view_of(lines)
    axes.axvline(0, color=INK, linewidth=0.9)
    for row, line in enumerate(lines):
        if line.change:
            _draw_estimate(axes, row, line.change, reach, is_main=line.is_main)
    rows, unit = np.arange(len(lines)), f"Change in {scale.name} ({scale.unit})"
    axes.set(xlim=(-reach, reach), ylim=(len(lines) - 0.5, -0.5), xlabel=fitted_label(unit, 60))
    axes.set_yticks(
        rows, ["Main estimate" if e.is_main else fitted_label(e.label, 34) for e in lines]
    )
    numbers = axes.secondary_yaxis("right")
    numbers.set_yticks(
        rows, [scale.estimate(e.change) if e.change else "no estimate" for e in lines]
    )
    for side in (axes, numbers):
        side.tick_params(axis="y", length=0, pad=8)
        side.spines[["left", "right"]].set_visible(False)
        for label, line in zip(side.get_yticklabels(), lines, strict=True):
            label.set_fontweight("bold" if line.is_main else "normal")
    axes.locator_params(axis="x", nbins=6)
    axes.grid(axis="x")
    for words, align, gap in (("← lower with it", "right", -5), ("higher with it →", "left", 5)):
        axes.annotate(words, (0, 1), (gap, 5), ("data", "axes fraction"), "offset points", ha=align)
    return figure


def _draw_estimate(axes: Axes, row: int, change: Interval, reach: float, *, is_main: bool) -> None:
    colour = BLUE if is_main else GREY
    ends = np.clip([change.lower, change.upper], -reach, reach)
    axes.plot(ends, [row, row], color=colour, linewidth=2.6 if is_main else 1.3)
    if abs(change.value) <= reach:
        marker, size = ("D", 7.5) if is_main else ("s", 4.5)
        axes.plot(change.value, row, marker, color=colour, markersize=size)
    for leaves, end, arrow in (
        (change.lower < -reach, -reach, "<"),
        (change.upper > reach, reach, ">"),
    ):
        if leaves:
            axes.plot(end, row, arrow, color=colour, markersize=5, clip_on=False)
