"""Logged trajectories as plain arrays: what the algorithms work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng

UNKNOWN_ACTION = -1
NO_STATE = -1
THESIS_GAMMA = 0.98


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Arrays of shape (n_rows,), sorted by trajectory and then by time.

    Row i is in state i. A state matrix has `n_states` rows: those states, then any explicit next
    states that are not simply the following row.
    """

    trajectory: Ints  # 0, 1, ...
    patient: Ints  # 0, 1, ...
    action: Ints  # below n_actions, or UNKNOWN_ACTION
    n_actions: int
    reward: Floats
    terminal: Bools
    next_state: Ints  # NO_STATE on terminal rows, and on cut-off rows that lack one

    def __len__(self) -> int:
        return len(self.trajectory)

    @cached_property
    def n_states(self) -> int:
        return max(len(self), int(self.next_state.max()) + 1)

    @cached_property
    def n_patients(self) -> int:
        return int(self.patient.max()) + 1

    @cached_property
    def is_first(self) -> Bools:
        return np.diff(self.trajectory, prepend=-1) != 0

    @cached_property
    def is_last(self) -> Bools:
        return np.append(self.is_first[1:], True)

    @cached_property
    def step(self) -> Ints:
        """Each row's position in its trajectory, from 0."""
        return np.arange(len(self)) - np.flatnonzero(self.is_first)[self.trajectory]

    @cached_property
    def has_target(self) -> Bools:
        """Rows that give a Bellman target: all but those cut off without a next state."""
        return self.terminal | (self.next_state != NO_STATE)

    @property
    def default_gamma(self) -> float:
        """1 where all reward comes on the last row, so that a later death is no gain."""
        return THESIS_GAMMA if self.reward[~self.is_last].any() else 1.0

    def folds(self, n_folds: int, rng: Rng) -> Ints:
        """Give each row a fold, keeping each patient's rows together."""
        return (rng.permutation(self.n_patients) % n_folds)[self.patient]
