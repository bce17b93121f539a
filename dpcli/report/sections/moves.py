"""What follows each action: the summary MDP's transitions."""

from collections.abc import Mapping

import numpy as np

from dpcli.report import layout
from dpcli.report.drawing import BLUE, GREY, VERMILION, sheets
from dpcli.report.figures.transitions import (
    SIDE_BY_SIDE,
    Moves,
    transition_graphs,
    transition_matrices,
)
from dpcli.report.results import Results
from dpcli.report.sections import Section
from dpcli.report.sections.cards import DEAD, shown_actions
from dpcli.runtime.arrays import Floats
from dpcli.summary.visits import CUT_OFF

DRAWN_ACTIONS = 30
END_COLOURS = {DEAD: VERMILION, "negative": VERMILION, CUT_OFF: GREY}


def moves_section(results: Results, centres: Mapping[int, Floats]) -> Section:
    """`centres` are the clusters' places on the map, by number, for those that have one."""
    mdp = results.arrays("mdp")
    if not mdp or not len(mdp["counts"]):
        return None
    n_clusters = len(mdp["counts"])
    ends = mdp["states"][n_clusters:].tolist()
    colours = [END_COLOURS.get(name, BLUE) for name in ends]
    panels = list_moves(results)
    if len(panels) > DRAWN_ACTIONS:
        panels = sorted(panels, key=lambda moves: -moves.taken @ mdp["visits"])[:DRAWN_ACTIONS]
    places = _places(n_clusters, centres)
    return {
        "n_left_out": int(mdp["observed"].any(axis=0).sum()) - len(panels),
        "on_map": bool(centres),
        "matrices": sheets(
            "transition-matrices",
            "Where patients go next, for each action",
            panels,
            1 if n_clusters > SIDE_BY_SIDE else 4 if n_clusters > 8 else 6,
            lambda sheet: transition_matrices(sheet, ends),
        ),
        "graphs": sheets(
            "transition-graphs",
            "The commonest moves, for each action",
            [moves for moves in panels if moves.edges()],
            6,
            lambda sheet: transition_graphs(sheet, ends, colours, places),
        ),
    }


def list_moves(results: Results) -> list[Moves]:
    """Return each action's transitions after suppression, unless none is left."""
    mdp, hide = results.arrays("mdp"), results.suppression
    shown = hide.shown_parts(mdp["transitions_patients"]) & shown_actions(mdp, hide)[:, :, None]
    shown &= (shown & (mdp["counts"] > 0)).any(axis=2, keepdims=True)  # bare zeros say nothing
    probability = np.where(shown, mdp["transitions"], np.nan)
    return [
        Moves(
            results.glossary.action(label),
            probability[:, a],
            mdp["observed"][:, a],
            mdp["behavior"][:, a],
        )
        for a, label in enumerate(mdp["actions"])
        if shown[:, a].any()
    ]


def _places(n_clusters: int, centres: Mapping[int, Floats]) -> Floats:
    places = layout.ring(n_clusters)
    for number, centre in centres.items():
        places[number - 1] = centre
    return layout.spread_out(places)
