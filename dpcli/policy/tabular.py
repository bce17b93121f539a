"""The lecture's two ways to fill a table of action values: with a model, and without one."""

import numpy as np
from scipy.sparse import csr_array

from dpcli.arrays import Bools, Floats, Ints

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


def q_learning(
    state: Ints,
    action: Ints,
    reward: Floats,
    next_state: Ints,
    terminal: Bools,
    *,
    learning_rate: float,
    gamma: float,
    n_sweeps: int,
) -> Floats:
    """Return Q after repeating Q(s, a) += learning_rate * (r + gamma * max_b Q(s', b) - Q(s, a)).

    The arrays hold one logged move each; states and actions count from 0. Q starts at 0 and has
    shape (n_states, n_actions). As in the lecture, a sweep updates every pair at once. A pair
    logged several times moves by its mean error, so the order of the log does not matter. A pair
    never logged is NaN and is left out of the maximum; a state with no logged action is worth 0.
    """
    next_state = np.where(terminal, state, next_state)
    shape = (int(max(state.max(), next_state.max())) + 1, int(action.max()) + 1)
    pair = np.ravel_multi_index((state, action), shape)
    count = np.bincount(pair, minlength=shape[0] * shape[1])
    q = np.where(count > 0, 0.0, np.nan)
    for _ in range(n_sweeps):
        value = np.nan_to_num(np.fmax.reduce(q.reshape(shape), axis=1))
        error = reward + gamma * np.where(terminal, 0.0, value[next_state]) - q[pair]
        q += learning_rate * np.bincount(pair, error, len(q)) / np.maximum(count, 1)
    return q.reshape(shape)


def greedy_actions(q: Floats) -> Ints:
    """Return each state's best action. Ties go to the lowest, whatever the rounding."""
    return (q >= np.fmax.reduce(q, axis=1, keepdims=True) - TIE).argmax(axis=1)
