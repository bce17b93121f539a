"""The estimators side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpcli.report.drawing import BLUE, GREY, INK, fitted_label, new_figure

# Importance sampling can give intervals so wide that the others would shrink to dots.
WIDEST_VIEW = 4.0


@dataclass(frozen=True)
class Estimate:
    name: str
    gain: float
    lower: float
    upper: float
    primary: bool
    is_thin: bool  # it rests on few patients
    text: str


def forest_plot(estimates: Sequence[Estimate], unit: str) -> Figure:
    """Draw each gain over usual care with its interval. Arrows mark those that leave the view."""
    figure = new_figure(1.0 + 0.36 * len(estimates))
    axes = figure.subplots()
    left, right = _view(estimates)
    axes.axvline(0, color=INK, linewidth=0.9)
    for position, estimate in enumerate(estimates):
        _draw_estimate(axes, position, estimate, left, right)
    rows = np.arange(len(estimates))
    axes.set(xlim=(left, right), ylim=(len(estimates) - 0.5, -0.5), xlabel=unit)
    axes.set_yticks(rows, [fitted_label(estimate.name, 34) for estimate in estimates])
    numbers = axes.secondary_yaxis("right")
    numbers.set_yticks(rows, [estimate.text for estimate in estimates])
    for side in (axes, numbers):
        side.tick_params(axis="y", length=0, pad=8)
        side.spines[["left", "right"]].set_visible(False)
        for label, estimate in zip(side.get_yticklabels(), estimates, strict=True):
            label.set_fontweight("bold" if estimate.primary else "normal")
    axes.locator_params(axis="x", nbins=6)
    axes.grid(axis="x")
    for words, align, gap in (
        ("← favours usual care", "right", -5),
        ("favours the change →", "left", 5),
    ):
        axes.annotate(words, (0, 1), (gap, 5), ("data", "axes fraction"), "offset points", ha=align)
    return figure


def _view(estimates: Sequence[Estimate]) -> tuple[float, float]:
    reach = [max(abs(estimate.lower), abs(estimate.upper)) for estimate in estimates]
    main = max((r for r, e in zip(reach, estimates, strict=True) if e.primary), default=0.0)
    half = 1.08 * min(max(reach), WIDEST_VIEW * main or np.inf) or 1.0
    return -half, half


def _draw_estimate(axes: Axes, row: int, estimate: Estimate, left: float, right: float) -> None:
    colour = BLUE if estimate.primary else GREY
    ends = np.clip([estimate.lower, estimate.upper], left, right)
    axes.plot(ends, [row, row], color=colour, linewidth=2.6 if estimate.primary else 1.3)
    if left <= estimate.gain <= right:
        fill = "white" if estimate.is_thin else colour
        marker, size = ("D", 7.5) if estimate.primary else ("s", 4.5)
        axes.plot(estimate.gain, row, marker, color=colour, markersize=size, mfc=fill)
    for leaves, end, arrow in (
        (estimate.lower < left, left, "<"),
        (estimate.upper > right, right, ">"),
    ):
        if leaves:
            axes.plot(end, row, arrow, color=colour, markersize=5, clip_on=False)
