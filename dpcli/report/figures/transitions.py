"""Where patients go next after each action: as matrices and as a graph."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dpcli.report.drawing import BLUE, GREY, INK, PALE, VERMILION, fitted_label, new_figure
from dpcli.report.figures.clusters import draw_badge
from dpcli.report.sections.moves import SIDE_BY_SIDE, Moves
from dpcli.report.wording import percent

END_COLOURS = {"dead": VERMILION, "negative": VERMILION}


def transition_matrices(panels: Sequence[Moves], end_states: Sequence[str]) -> Figure:
    n_clusters = len(panels[0].taken)
    n_columns = 2 if n_clusters <= SIDE_BY_SIDE else 1
    n_rows = ceil(len(panels) / n_columns)
    figure = new_figure(n_rows * min(1.45 + 0.21 * n_clusters, 8.4 / n_columns))
    size = min(7.5, 270 / n_columns / (n_clusters + len(end_states)))
    for index, moves in enumerate(panels):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        _draw_matrix(axes, moves, size)
        numbers = [str(number) for number in range(1, n_clusters + 1)]
        names = [fitted_label(name, 12, lines=1) for name in end_states]
        axes.set_xticks(np.arange(n_clusters + len(names)) + 0.5, [*numbers, *names])
        axes.set_yticks(np.arange(n_clusters) + 0.5, numbers)
        axes.tick_params(length=0, labelsize=size)
        for label in axes.get_xticklabels()[n_clusters:]:
            label.set_rotation(90 if n_clusters + len(names) > 6 else 0)
        axes.set(xlabel="Next situation, or end of stay", ylabel="From situation")
        axes.set_title(fitted_label(moves.action, 38))
    return figure


def _draw_matrix(axes: Axes, moves: Moves, size: float) -> None:
    n_clusters = len(moves.taken)
    shade = np.where(moves.observed[:, None], moves.probability, 0.0)
    blues = colormaps["Blues"].with_extremes(bad=PALE, under="white")
    axes.pcolormesh(shade, cmap=blues, vmin=1e-9, vmax=1, edgecolors="#eef1f4", linewidth=0.5)
    centred = {"ha": "center", "va": "center", "in_layout": False, "size": size}
    for row in range(n_clusters):
        if np.isnan(moves.probability[row]).all():
            words = "hidden" if moves.observed[row] else "never chosen"
            axes.text(n_clusters / 2, row + 0.5, words, centred, color=GREY, style="italic")
    for row, state in np.argwhere(shade > 0):
        colour = "white" if shade[row, state] > 0.55 else INK
        words = percent(shade[row, state]).removesuffix("%")
        axes.text(state + 0.5, row + 0.5, words, centred, color=colour)
    axes.axvline(n_clusters, color=INK, linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)


def transition_graphs(panels: Sequence[Moves], end_states: Sequence[str]) -> Figure:
    """Draw each action's `edges` from a left column to a right one, so none passes a node."""
    n_clusters = len(panels[0].taken)
    names = [*end_states, "hidden"]
    colours = [INK] * n_clusters + [END_COLOURS.get(name, BLUE) for name in end_states] + [GREY]
    starts = np.arange(n_clusters) + len(names) / 2
    n_rows = ceil(len(panels) / 2)
    figure = new_figure(0.4 + n_rows * (0.5 + 0.26 * len(colours)))
    for index, moves in enumerate(panels):
        axes = figure.add_subplot(n_rows, 2, index + 1)
        axes.set(xlim=(-0.1, 1.45), ylim=(len(colours) - 0.4, -0.6), xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=PALE)
        axes.set_title(fitted_label(moves.action, 38))
        for origin, state, probability in moves.edges():
            ends, width = [starts[origin], state], _width(probability)
            axes.plot([0.05, 0.93], ends, color=colours[state], linewidth=width, alpha=0.6)
        for number, start in enumerate(starts, 1):
            draw_badge(axes, np.array([0, start]), number, size=7.5)
            draw_badge(axes, np.array([1, number - 1]), number, size=7.5)
        for state, name in enumerate(names, n_clusters):
            axes.text(0.96, state, fitted_label(name, 14, 1), va="center", color=colours[state])
    keys = [Line2D([], [], color=INK, lw=_width(p), label=f"{p:.0%}") for p in (0.1, 0.5, 0.9)]
    title = "From left to right. Hidden moves rest on few patients, and may be deaths."
    figure.legend(handles=keys, loc="outside lower center", ncols=3, title=title)
    return figure


def _width(probability: float) -> float:
    return 0.3 + 4.5 * probability
