"""The summary function h: one action for each visit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.io.columns import Label
from dpcli.runtime.arrays import Ints
from dpcli.summary.visits import Visits


@dataclass(frozen=True, eq=False)
class SummaryActions:
    labels: list[Label]
    of_raw: Ints  # the summary action that each raw action amounts to on its own

    def of(self, raw: Ints) -> Ints:
        return np.where(raw == UNKNOWN_ACTION, UNKNOWN_ACTION, self.of_raw[raw])


def raw_actions(labels: Sequence[Label]) -> SummaryActions:
    return SummaryActions(list(labels), np.arange(len(labels)))


def treatment_actions(names: Sequence[str], bins: Ints) -> SummaryActions:
    """One action per set of treatments: bit i is treatment i.

    `bins` (n_raw_actions, n_treatments) holds each raw action's dose bins, with 0 for none.
    """
    labels: list[Label] = [
        " + ".join(name for bit, name in enumerate(names) if code >> bit & 1) or "none"
        for code in range(2 ** len(names))
    ]
    return SummaryActions(labels, (bins > 0) @ 2 ** np.arange(len(names)))


SummaryAction = Literal["treatments", "first", "last", "most-common"]


def summarise(visits: Visits, action: Ints, n_actions: int, rule: SummaryAction) -> Ints:
    """Return each visit's action, given each row's. It is unknown where an unknown row decides it.

    `most-common` reads the known rows alone, and a tie goes to the action that came first.
    """
    if rule in ("first", "last"):
        return action[visits.row if rule == "first" else visits.row + visits.length - 1]
    rows, visit = visits.rows()
    known = action[rows] != UNKNOWN_ACTION
    if rule == "treatments":
        given = np.zeros(len(visits), int)
        np.bitwise_or.at(given, visit[known], action[rows[known]])
        has_gap = np.bincount(visit[~known], minlength=len(visits)) > 0
        return np.where(has_gap & (given != n_actions - 1), UNKNOWN_ACTION, given)
    pairs, first, count = np.unique(
        (visit * n_actions + action[rows])[known], return_index=True, return_counts=True
    )
    pairs = pairs[np.lexsort((first, -count))]
    seen, best = np.unique(pairs // n_actions, return_index=True)
    commonest = np.full(len(visits), UNKNOWN_ACTION)
    commonest[seen] = pairs[best] % n_actions
    return commonest
