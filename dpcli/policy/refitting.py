"""Algorithm 3 of the thesis as printed: a regressor is fitted afresh at every iteration.

It is the reference for `fit-q`, which grows its trees once and only re-averages their leaves.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dpcli.cohort.trajectories import UNKNOWN_ACTION, Trajectories
from dpcli.runtime.arrays import Bools, Floats, Ints


def safe_fitted_q_iteration(
    states: Floats,
    logged: Trajectories,
    safe: Bools,
    regressor: Any,
    *,
    gamma: float,
    n_iterations: int,
) -> Callable[[Floats], Floats]:
    """Return Q, which maps (n, n_features) states to their (n, n_actions) values.

    `regressor` is any scikit-learn regressor. `safe` (n_states, n_actions) marks at least one
    action in each state; all true gives plain FQI. We depart from the thesis in one way: a row
    that ends its episode has no next state, so its target is its reward alone.
    """
    from sklearn.base import clone

    regressor, n_actions = clone(regressor), logged.n_actions
    rows = np.flatnonzero(logged.has_target & (logged.action != UNKNOWN_ACTION))
    next_state, discount = logged.next_state[rows], gamma * ~logged.terminal[rows]

    def inputs(x: Floats, action: Ints) -> Floats:
        return np.c_[x, np.eye(n_actions, dtype=x.dtype)[action]]

    def fitted_q(x: Floats) -> Floats:
        by_action = (inputs(x, np.full(len(x), action)) for action in range(n_actions))
        return np.column_stack([regressor.predict(pairs) for pairs in by_action])

    q: Floats = np.zeros(safe.shape)
    for _ in range(n_iterations):
        best_safe = np.where(safe, q, -np.inf).max(axis=1)
        target = logged.reward[rows] + discount * best_safe[next_state]
        regressor.fit(inputs(states[rows], logged.action[rows]), target)
        q = fitted_q(states)
    return fitted_q
