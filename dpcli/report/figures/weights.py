"""How much each feature counts in the similarity."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dpcli.report.drawing import BLUE, fitted_label, new_figure


def weight_bars(names: Sequence[str], relative_weight: Sequence[float]) -> Figure:
    """Draw one bar per feature, top to bottom in the order given. The largest weight is 1."""
    figure = new_figure(0.7 + 0.21 * len(names))
    axes = figure.subplots()
    positions = np.arange(len(names))
    bars = axes.barh(positions, relative_weight, height=0.68, color=BLUE)
    axes.bar_label(bars, [f"{weight:.0%}" for weight in relative_weight], padding=3)
    axes.set_yticks(positions, [fitted_label(name, 42, lines=1) for name in names])
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(
        xlim=(0, 1.08),
        ylim=(len(names) - 0.4, -0.6),
        xlabel="Weight, compared with the feature that counts most",
    )
    return figure
