"""The figures that the page lets a reader explore. They are narrow, so as to read on a phone."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpcli.report.drawing import (
    BLUE,
    COLUMN_WIDTH,
    GREY,
    INK,
    PALE,
    VERMILION,
    Spot,
    fitted_label,
    new_figure,
)
from dpcli.report.sections.comparisons import Family, Incidence
from dpcli.report.sections.sites import Practice


def _narrow(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = new_figure(2.9, COLUMN_WIDTH)
    axes = figure.subplots()
    axes.set(xlabel=fitted_label(xlabel, 46), ylabel=fitted_label(ylabel, 34, lines=3))
    axes.grid(axis="y")
    return figure, axes


def funnel_plot(practice: Practice) -> Figure:
    """On these axes a site is an outlier exactly when it lies outside the funnel."""
    figure, axes = _narrow("Amount of evidence (expected ÷ its error)", "Given ÷ expected")
    x, y, is_out = np.array([(s.precision, s.ratio, s.is_outlier) for s in practice.sites]).T
    across = np.linspace(0.6 * x.min(), 1.1 * x.max(), 60)
    margin = practice.outlier_limit / across
    axes.fill_between(across, 1 - margin, 1 + margin, color=PALE, linewidth=0)
    axes.axhline(1, color=INK, linewidth=0.9)
    axes.plot(x[is_out == 0], y[is_out == 0], "o", color=BLUE, markersize=4)
    axes.plot(x[is_out == 1], y[is_out == 1], "D", color=VERMILION, markersize=4.5)
    reach = 1.15 * max(np.abs(y - 1).max(), practice.outlier_limit / np.median(x))
    axes.set(xlim=(across[0], across[-1]), ylim=(max(1 - reach, -0.05), 1 + reach))
    return figure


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
