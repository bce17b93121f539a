"""The figures that the page lets a reader explore. They are narrow, so as to read on a phone."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpcli.report.drawing import BLUE, COLUMN_WIDTH, GREY, INK, Spot, fitted_label, new_figure
from dpcli.report.sections.verdict import Family, Incidence


def _narrow(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = new_figure(2.9, COLUMN_WIDTH)
    axes = figure.subplots()
    axes.set(xlabel=fitted_label(xlabel, 46), ylabel=fitted_label(ylabel, 34, lines=3))
    axes.grid(axis="y")
    return figure, axes


def threshold_curve(family: Family, spots: Sequence[Spot]) -> Figure:
    """A threshold with no estimate is a gap in the curve, and a cross on the line of no change."""
    scale, x = family.members[0].main.scale, np.array([spot.x for spot in spots])
    figure, axes = _narrow(
        f"Threshold of {family.variable}", f"Change in {scale.name} ({scale.unit})"
    )
    bands = [each.band or each.main.change for each in family.members]
    value, lower, upper = np.array(
        [(band.value, band.lower, band.upper) if band else (np.nan,) * 3 for band in bands]
    ).T
    axes.axhline(0, color=INK, linewidth=0.9)
    axes.fill_between(x, lower, upper, color=BLUE, alpha=0.18, linewidth=0)
    axes.vlines(x, lower, upper, color=BLUE, alpha=0.4, linewidth=1)
    axes.plot(x, value, "o-", color=BLUE, markersize=4)
    axes.plot(x[np.isnan(value)], np.zeros(np.isnan(value).sum()), "x", color=GREY)
    if len(x) <= 8:
        axes.set_xticks(x)
    return figure


def incidence_curves(days: Sequence[Incidence], name: str, versus: str) -> Figure:
    figure, axes = _narrow("Days since time zero", f"{name} (%)".removeprefix("the "))
    day, risk, lower, upper, reference = np.array(
        [(0,) * 5, *((d.day, d.risk.value, d.risk.lower, d.risk.upper, d.reference) for d in days)]
    ).T
    axes.fill_between(day, lower, upper, color=BLUE, alpha=0.18, linewidth=0)
    axes.plot(day, risk, "o-", color=BLUE, markersize=3.5, label="with it")
    axes.plot(day, reference, "--", color=INK, linewidth=1, label=fitted_label(versus, 24, 1))
    axes.set_ylim(bottom=0)
    axes.legend(loc="lower right")
    return figure
