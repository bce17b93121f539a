"""The Bellman equations that logged trajectories pose, at one discount."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dpcli.cohort.trajectories import NO_STATE, Trajectories
from dpcli.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Bellman:
    trajectories: Trajectories
    inputs: Floats  # (n_states, width): the features, then the state's point under the kernel
    n_features: int
    gamma: float

    def target(self, value: Floats) -> Floats:
        """Return each row's r + γ·V(s'), or r alone where there is no next state."""
        return self.trajectories.reward + self.discount * value[self.trajectories.next_state]

    @cached_property
    def discount(self) -> Floats:
        return np.where(self.trajectories.next_state == NO_STATE, 0.0, self.gamma)

    def rows(self, among: Bools | bool = True) -> Ints:
        """Return the rows that give a Bellman target."""
        return np.flatnonzero(self.trajectories.has_target & among)

    def with_action(self, rows: Ints) -> Ints:
        return rows[self.trajectories.action[rows] >= 0]

    @cached_property
    def returns(self) -> Floats:
        """Each row's discounted reward from there to the end of its logged trajectory."""
        return self.trajectories.backward(self.trajectories.reward, self.gamma)

    @cached_property
    def informs_value(self) -> Bools:
        """All rows but the decisions of unknown action, whose patients may fare quite otherwise."""
        return (self.trajectories.action >= 0) | ~self.trajectories.is_eligible

    def without_points(self) -> "Bellman":
        return replace(self, inputs=self.inputs[:, : self.n_features])

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The least and greatest return that the logged rewards allow; may be infinite."""
        trajectories = self.trajectories
        final = trajectories.reward[trajectories.terminal]
        passing = trajectories.reward[trajectories.has_target & ~trajectories.terminal]
        steps = 1 / (1 - self.gamma) if self.gamma < 1 else np.inf

        def most(sign: int) -> float:
            each = (sign * passing).max(initial=0)
            return float((sign * final).max(initial=0) + (each * steps if each else 0))

        return -most(-1), most(1)
