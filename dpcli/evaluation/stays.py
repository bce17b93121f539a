"""Logged trajectories up to a horizon, laid out so that no estimator needs padding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.cohort.trajectories import NO_STATE, UNKNOWN_ACTION, Trajectories
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.stats.recurrence import recurrence


@dataclass(frozen=True, eq=False)
class Stays:
    """Arrays with one entry per node, sorted by trajectory and time.

    A node is a logged row or, after the last row of a stay that had not ended, the state that
    the stay was left in. So the successor of a node that `continues` is always the next node.
    """

    state: Ints  # the node's row in the state matrix; for a logged node, also its table row
    logged: Bools
    continues: Bools
    trajectory: Ints
    step: Ints
    action: Ints
    reward: Floats
    patient: Ints  # one per trajectory, from 0
    gamma: float
    horizon: int

    def __len__(self) -> int:
        return len(self.state)

    @property
    def n_trajectories(self) -> int:
        return len(self.patient)

    @cached_property
    def n_patients(self) -> int:
        return int(self.patient.max()) + 1

    @cached_property
    def is_first(self) -> Bools:
        return self.step == 0

    @cached_property
    def is_cut_off(self) -> Bools:
        """The nodes from which a stay has to be extrapolated to the horizon."""
        return ~self.logged & (self.step < self.horizon)

    @cached_property
    def discount(self) -> Floats:
        return self.gamma**self.step

    def following(self, values: Floats | Bools) -> Floats:
        """Return each node's successor's value, or 0 where there is none."""
        return np.where(self.continues, np.roll(values, -1), 0.0)

    def preceding(self, values: Floats, first: float) -> Floats:
        return np.where(self.is_first, first, np.roll(values, 1))

    def residual(self, value: Floats) -> Floats:
        """Return the temporal difference r + γ V(s') - V(s) of each logged node, else 0."""
        return self.logged * (self.reward + self.gamma * self.following(value) - value)

    def totals(self, values: Floats) -> Floats:
        """Return each trajectory's discounted sum."""
        return np.bincount(self.trajectory, self.discount * values).astype(float)

    def by_patient(self, per_trajectory: Floats) -> Floats:
        return np.bincount(self.patient, per_trajectory).astype(float)

    def by_step(self, values: Floats | Bools) -> Floats:
        return np.bincount(self.step, values).astype(float)

    def forward(self, offset: Floats, factor: Floats | float) -> Floats:
        """Solve x[t] = offset[t] + factor[t] x[t-1] within each stay."""
        return recurrence(offset, factor * ~self.is_first)

    def backward(self, offset: Floats, factor: Floats | float) -> Floats:
        """Solve x[t] = offset[t] + factor[t] x[t+1] within each stay."""
        return recurrence(offset[::-1], (factor * self.continues)[::-1])[::-1]

    @cached_property
    def possible_returns(self) -> tuple[float, float]:
        """The least and greatest return that the rewards seen here can add up to."""
        ending = self.reward[self.logged & ~self.continues]
        ongoing = self.reward[self.continues]
        if not len(ongoing):
            return float(ending.min()), float(ending.max())
        bounds = []
        for pick in (np.min, np.max):
            # The return is monotone in the length of a stay, so the extremes are at its ends.
            returns = [pick(ongoing) * self._annuity(self.horizon)]
            for n_before in (0, self.horizon - 1) if len(ending) else ():
                last = pick(ending) * self.gamma**n_before
                returns.append(pick(ongoing) * self._annuity(n_before) + last)
            bounds.append(float(pick(returns)))
        return bounds[0], bounds[1]

    def _annuity(self, n_steps: int) -> float:
        return n_steps if self.gamma == 1 else (1 - self.gamma**n_steps) / (1 - self.gamma)


def lay_out(trajectories: Trajectories, gamma: float, horizon: int) -> Stays:
    """Drop the rows beyond the horizon, and close each unfinished stay with its next state.

    Where the table has no next state, the last one seen stands in for it.
    """
    rows = np.flatnonzero(trajectories.step < horizon)
    is_last = trajectories.is_last[rows] | (trajectories.step[rows] == horizon - 1)
    row = np.repeat(rows, 1 + (is_last & ~trajectories.terminal[rows]))
    logged = np.diff(row, prepend=-1) != 0
    next_state = trajectories.next_state[row]
    return Stays(
        state=np.where(logged | (next_state == NO_STATE), row, next_state),
        logged=logged,
        continues=logged & ~trajectories.terminal[row],
        trajectory=trajectories.trajectory[row],
        step=trajectories.step[row] + ~logged,
        action=np.where(logged, trajectories.action[row], UNKNOWN_ACTION),
        reward=np.where(logged, trajectories.reward[row], 0.0),
        patient=np.unique(trajectories.patient[trajectories.is_first], return_inverse=True)[1],
        gamma=gamma,
        horizon=horizon,
    )
