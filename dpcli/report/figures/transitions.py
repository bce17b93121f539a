"""Where patients go next after each action: as matrices and as a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from dpcli.report.drawing import GREY, INK, PALE, fitted_label, new_figure
from dpcli.report.figures.clusters import draw_badge
from dpcli.report.wording import percent
from dpcli.runtime.arrays import Bools, Floats

SIDE_BY_SIDE = 24  # with more clusters than this, a matrix needs the whole page
RARE_ACTION = 0.03  # the thesis draws no edge for an action taken less often than this


@dataclass(frozen=True, eq=False)
class Moves:
    """What follows one action. Rows are the clusters; columns the clusters, then the end states."""

    action: str
    probability: Floats  # (K, states); NaN where hidden, and in a row that was never observed
    observed: Bools  # (K,)
    taken: Floats  # (K,) how often the action is chosen in each cluster

    def edges(self) -> list[tuple[int, int, float]]:
        """List (cluster, state, probability): the commonest next cluster, and the end states."""
        n_clusters = len(self.taken)
        known = np.nan_to_num(self.probability)
        return [
            (int(origin), int(state), float(known[origin, state]))
            for origin in np.flatnonzero(self.taken >= RARE_ACTION)
            for state in (known[origin, :n_clusters].argmax(), *range(n_clusters, known.shape[1]))
            if known[origin, state] > 0
        ]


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
        axes.set(xlabel="Next cluster, or end of stay", ylabel="From cluster")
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


def transition_graphs(
    panels: Sequence[Moves], end_states: Sequence[str], end_colours: Sequence[str], places: Floats
) -> Figure:
    """Draw each action's `edges`, with the clusters at (K, 2) `places` in the unit square."""
    n_rows = ceil(len(panels) / 2)
    figure = new_figure(0.4 + 3.1 * n_rows)
    n_clusters = len(places)
    ends = np.column_stack(
        [(np.arange(len(end_states)) + 0.5) / len(end_states), np.full(len(end_states), -0.3)]
    )
    nodes = np.vstack([places, ends + np.array([0, 0.03])])  # arrows stop above the names
    colours = [INK] * n_clusters + list(end_colours)
    for index, moves in enumerate(panels):
        axes = figure.add_subplot(n_rows, 2, index + 1)
        axes.set(xlim=(-0.12, 1.12), ylim=(-0.42, 1.22), xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=PALE)
        axes.set_title(fitted_label(moves.action, 38))
        for origin, state, probability in moves.edges():
            _draw_edge(axes, nodes[origin], nodes[state], probability, colours[state])
        for number, place in enumerate(places, 1):
            draw_badge(axes, place, number, size=7.5)
        for name, (x, y), colour in zip(end_states, ends, end_colours, strict=True):
            box = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": colour, "lw": 1.4}
            name = fitted_label(name, max(44 // len(end_states), 4), lines=1)
            axes.text(x, y, name, ha="center", va="center", size=7.5, bbox=box)
    keys = [Line2D([], [], color=INK, lw=_width(p), label=f"{p:.0%}") for p in (0.1, 0.5, 0.9)]
    figure.legend(handles=keys, loc="outside lower center", ncols=3)
    return figure


def _width(probability: float) -> float:
    return 0.3 + 4.5 * probability


def _draw_edge(axes: Axes, start: Floats, end: Floats, probability: float, colour: str) -> None:
    is_loop = bool((start == end).all())
    offset = np.array([0.03, 0.035])
    arrow = FancyArrowPatch(
        tuple(start + offset * [-1, 1] if is_loop else start),
        tuple(end + offset if is_loop else end),
        connectionstyle=f"arc3,rad={-2.0 if is_loop else 0.12}",
        arrowstyle="-|>",
        mutation_scale=7,
        shrinkA=0 if is_loop else 7,
        shrinkB=0 if is_loop else 10,
        linewidth=_width(probability),
        joinstyle="miter",
        color=colour,
        alpha=0.85 if colour == INK else 0.5,
        zorder=2 if colour == INK else 1,
        in_layout=False,
    )
    axes.add_artist(arrow)
