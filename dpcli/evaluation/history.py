"""What a stay's past adds to its state. Every estimate is adjusted for it."""

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.runtime.arrays import Floats, Ints
from dpcli.stats.bins import bin_states
from dpcli.stats.learner import Sample
from dpcli.stats.screening import screen

MOST_ACTIONS_RECALLED = 25
MOST_TRENDS = 6
MOST_SCREENING_ROWS = 20_000


def with_history(trajectories: Trajectories, states: Floats, levels: Ints | None = None) -> Sample:
    """Add the step, each treatment's previous level and running total, and the main trends.

    `states` has a row per row. `levels` is (n_actions, n_doses), each action's level of each dose.
    Without it every action is a treatment of its own.
    """
    if trajectories.is_first.all():
        return Sample(states, trajectories.patient, trajectories.site)
    action, known = trajectories.action, trajectories.action >= 0
    if levels is None:
        counts = np.bincount(action[known], minlength=trajectories.n_actions)
        commonest = np.argsort(-counts, kind="stable")[:MOST_ACTIONS_RECALLED]
        levels = (np.arange(len(counts))[:, None] == commonest).astype(np.int8)
    treatments = [np.where(known, column[action], 0) for column in levels.T]
    treatments += [] if known.all() else [~known * 1]
    trends = _telling_trends(trajectories, states)
    n_own, n_added = states.shape[1], 1 + 2 * len(treatments) + len(trends)
    matrix = np.empty((len(states), n_own + n_added), np.float32)
    matrix[:, :n_own], added = states, iter(matrix.T[n_own:])
    next(added)[:] = np.log1p(trajectories.step)
    for given in treatments:
        before = trajectories.preceding(given.astype(np.float32), 0.0)
        next(added)[:] = before
        next(added)[:] = trajectories.forward(before, 1.0)
    for feature in trends:
        next(added)[:] = np.diff(states[:, feature], prepend=0) * ~trajectories.is_first
    return Sample(matrix, trajectories.patient, trajectories.site)


def _telling_trends(trajectories: Trajectories, states: Floats) -> Ints:
    """Return the features whose change since the last row says most about the action."""
    rows = np.flatnonzero(~trajectories.is_first & (trajectories.action >= 0))
    rows = rows[:: len(rows) // MOST_SCREENING_ROWS + 1]
    if not len(rows):
        return rows
    changes, action = states[rows] - states[rows - 1], trajectories.action[rows]
    taken = (action[:, None] == np.unique(action)).astype(np.float32)
    ranked = screen(bin_states(changes).codes, taken)[0]
    return ranked[changes[:, ranked].any(axis=0)][:MOST_TRENDS]
