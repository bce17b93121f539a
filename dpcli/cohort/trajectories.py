"""Logged trajectories as plain arrays: the one layout that the algorithms work on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dpcli.runtime.arrays import Bools, Floats, Ints

UNKNOWN_ACTION = -1
NO_STATE = -1
THESIS_GAMMA = 0.98

Values = TypeVar("Values", bound=NDArray[Any])


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Arrays of shape (n_rows,), sorted by trajectory and then by time.

    Row i is in state i. A state matrix has `n_states` rows: those states, then any explicit next
    states that are not simply the following row.

    A last row is one of three things. It is `terminal`; or it is not `is_observed`, because the
    patient was lost to follow-up or the outcome is missing; or it completed its step, and the
    trajectory was cut off after it.
    """

    trajectory: Ints  # 0, 1, ...
    patient: Ints  # 0, 1, ...
    site: Ints  # 0, 1, ...; all 0 without sites
    action: Ints  # below n_actions, or UNKNOWN_ACTION
    n_actions: int
    reward: Floats  # 0 where not observed
    terminal: Bools
    next_state: Ints  # NO_STATE on terminal rows, and on cut-off rows that lack one
    is_eligible: Bools  # the rows that are decisions; the others stay under usual care
    is_observed: Bools  # whether what followed the row's action is known

    def __len__(self) -> int:
        return len(self.trajectory)

    @cached_property
    def n_states(self) -> int:
        return max(len(self), int(self.next_state.max()) + 1)

    @cached_property
    def n_patients(self) -> int:
        return int(self.patient.max()) + 1

    @cached_property
    def n_sites(self) -> int:
        return int(self.site.max()) + 1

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

    @cached_property
    def is_representative(self) -> Bools:
        """The rows to take quantiles from, so that one very long stay cannot set them.

        A stay more than twice as long as 99% of them is thinned evenly to that length.
        """
        length = np.bincount(self.trajectory)
        most = 2 * int(np.quantile(length, 0.99, method="lower"))
        if length.max() <= most:
            return np.ones(len(self), bool)
        return self.step * most % length[self.trajectory] < most

    @property
    def default_gamma(self) -> float:
        """1 where all reward comes on the last row, so that a later death is no gain."""
        return THESIS_GAMMA if self.reward[~self.is_last].any() else 1.0

    def count_patients(self, rows: Bools) -> int:
        """Count the patients who have any of the marked rows."""
        has_any = np.logical_or.reduceat(rows, np.flatnonzero(self.is_first))
        return len(np.unique(self.patient[self.is_first][has_any]))

    def following(self, values: Values) -> Values:
        """Return each row's successor's value (or row of values), and 0 on last rows."""
        shifted: Any = np.roll(values, -1, axis=0)
        shifted[self.is_last] = 0
        return shifted

    def preceding(self, values: Values, first: float) -> Values:
        """Return each row's predecessor's value (or row of values), and `first` on first rows."""
        shifted: Any = np.roll(values, 1, axis=0)
        shifted[self.is_first] = first
        return shifted

    def forward(self, offset: Floats | Bools, factor: Floats | Bools | float) -> Floats:
        """Solve x[t] = offset[t] + factor[t] x[t-1] within each trajectory."""
        from dpcli.cohort.recurrence import recurrence  # numba is slow to import

        return recurrence(offset, np.where(self.is_first, 0.0, factor))

    def backward(self, offset: Floats | Bools, factor: Floats | Bools | float) -> Floats:
        """Solve x[t] = offset[t] + factor[t] x[t+1] within each trajectory."""
        from dpcli.cohort.recurrence import recurrence

        return recurrence(offset[::-1], np.where(self.is_last, 0.0, factor)[::-1])[::-1]

    def totals(self, values: Floats | Bools) -> Floats:
        """Return each trajectory's sum, undiscounted."""
        return np.bincount(self.trajectory, values).astype(float, copy=False)
