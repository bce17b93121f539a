"""Solving a known, finite MDP. Without a model, see the learning rate in `iteration.py`."""

import numpy as np
from scipy.sparse import csr_array

from dpcli.runtime.arrays import Floats, Ints

TOLERANCE = 1e-12
TIE = 1e-9


def value_iteration(
    continuation: csr_array | Floats, reward: Floats, *, gamma: float, max_sweeps: int = 10_000
) -> Floats:
    """Return Q after repeating Q(s, a) = r(s, a) + gamma * sum_t P(t | s, a) max_b Q(t, b).

    `reward` and the result have shape (n_states, n_actions). `continuation` has shape
    (n_states * n_actions, n_states) and leaves out the moves that end the episode, so a row sums
    to at most 1. Q starts at 0, and the sweeps stop early once nothing changes.
    """
    q = np.zeros_like(reward)
    for _ in range(max_sweeps):
        previous, q = q, reward + gamma * (continuation @ q.max(axis=1)).reshape(reward.shape)
        if np.abs(q - previous).max() <= TOLERANCE:
            break
    return q


def greedy_actions(q: Floats) -> Ints:
    """Return each state's best action. Ties go to the lowest, whatever the rounding."""
    return (q >= q.max(axis=1, keepdims=True) - TIE).argmax(axis=1)
