"""What follows each action: the summary MDP's transitions."""

from dataclasses import dataclass

import numpy as np

from dpcli.report.results import Results
from dpcli.runtime.arrays import Bools, Floats

DRAWN_ACTIONS = 30
SIDE_BY_SIDE = 24  # with more clusters than this, a matrix needs the whole page
RARE_ACTION = 0.03  # the thesis draws no edge for an action taken less often than this


@dataclass(frozen=True, eq=False)
class Moves:
    """What follows one action. Rows are the clusters; columns the clusters, then the end states."""

    action: str
    probability: Floats  # (K, states); NaN where hidden, and in a row that was never observed
    observed: Bools  # (K,)
    taken: Bools  # (K,) whether the action is chosen often enough there to draw

    @property
    def hidden(self) -> Floats:
        """The share of each row that its hidden cells hold together."""
        return np.isnan(self.probability).any(axis=1) * (1 - np.nansum(self.probability, axis=1))

    def edges(self) -> list[tuple[int, int, float]]:
        """List (cluster, state, probability): the commonest next cluster, and the end states.

        One more state stands for the hidden moves, without which deaths could seem not to occur.
        """
        n_clusters = len(self.taken)
        known = np.column_stack([np.nan_to_num(self.probability), self.hidden])
        return [
            (int(origin), int(state), float(known[origin, state]))
            for origin in np.flatnonzero(self.taken)
            for state in (known[origin, :n_clusters].argmax(), *range(n_clusters, known.shape[1]))
            if known[origin, state] > 0
        ]


@dataclass(frozen=True)
class Transitions:
    rule: str  # how a visit's actions became one
    ends: list[str]
    actions: list[Moves]
    n_left_out: int


def moves_section(results: Results) -> Transitions | None:
    mdp, hide = results.arrays("mdp"), results.suppression
    if not mdp or not len(mdp["counts"]) or results.mdp is None:
        return None
    n_clusters = len(mdp["counts"])
    described = hide.shown_parts(mdp["behavior_patients"]) & mdp["observed"]
    shown = hide.shown_parts(mdp["transitions_patients"]) & described[:, :, None]
    shown &= (shown & (mdp["counts"] > 0)).any(axis=2, keepdims=True)  # bare zeros say nothing
    probability = np.where(shown, mdp["transitions"], np.nan)
    commonest = np.argsort(-mdp["visits"] @ mdp["behavior"], kind="stable")[:DRAWN_ACTIONS]
    actions = [
        Moves(
            results.glossary.action(mdp["actions"][action]),
            probability[:, action],
            mdp["observed"][:, action],
            described[:, action] & (mdp["behavior"][:, action] >= RARE_ACTION),
        )
        for action in sorted(commonest)
        if shown[:, action].any()
    ]
    is_named = hide.is_enough(mdp["cluster_outcomes_patients"].max(axis=0))
    ends = [
        str(name) if named or name in ("dead", "alive", "cut off") else "a rare end"
        for name, named in zip(mdp["states"][n_clusters:], is_named, strict=True)
    ]
    n_left_out = int(mdp["observed"].any(axis=0).sum()) - len(actions)
    return Transitions(results.mdp.summary.rule, ends, actions, n_left_out)
