"""The fitted Q loop (Algorithm 3 of the thesis, with an end to each episode)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dpcli.policy.bellman import Bellman
from dpcli.runtime.arrays import Floats
from dpcli.runtime.progress import stage

REMEMBERED_STEPS = 6


@dataclass(frozen=True)
class Schedule:
    most_iterations: int
    tolerance: float  # on the root mean square change of V, as a share of that of the returns
    accelerated: bool = False
    stops_early: bool = True
    learning_rate: float = 1.0


SMOOTH = Schedule(most_iterations=150, tolerance=1e-4, accelerated=True)
# Exact cell means have loops that would keep any value that acceleration overshot to.
EXACT = Schedule(most_iterations=1000, tolerance=1e-5)


@dataclass(frozen=True, eq=False)
class Solution:
    target: Floats  # the regression on it is the fitted Q
    n_iterations: int
    converged: bool
    last_change: float


def iterate(
    bellman: Bellman, value_of: Callable[[Floats], Floats], start: Floats, schedule: Schedule
) -> Solution:
    """Repeat V ← `value_of`(r + γ·V(s')), which regresses on that target and applies a rule.

    The regressions are linear in the target, so damping the target by the learning rate α is
    Q-learning's Q ← Q + α·(target - Q), from Q = 0.
    """
    enough = schedule.tolerance * _size(bellman.returns)
    value: Floats = start.astype(np.float64)
    target = np.zeros(len(bellman.trajectories))
    extrapolate, n_iterations = _Anderson(), 0
    with stage("Iterating Q") as advance:
        while n_iterations < schedule.most_iterations:
            target = target + schedule.learning_rate * (bellman.target(value) - target)
            updated = value_of(target).clip(*bellman.value_range).astype(np.float64)
            change, n_iterations = _size(updated - value), n_iterations + 1
            advance()
            if change <= enough and schedule.stops_early:
                break
            value = extrapolate(value, updated) if schedule.accelerated else updated
            value = value.clip(*bellman.value_range)
    return Solution(target, n_iterations, change <= enough, change)


def _size(values: Floats) -> float:
    return float(np.sqrt(np.square(values).mean()))


class _Anderson:
    """Anderson acceleration: mix recent updates in the proportions that cancel their changes.

    Plain iteration passes a reward back one step at a time, which on long stays takes hundreds.
    """

    def __init__(self) -> None:
        self.updates: list[Floats] = []
        self.changes: list[Floats] = []

    def __call__(self, value: Floats, updated: Floats) -> Floats:
        change = updated - value
        went_wrong = bool(self.changes) and _size(change) > 2 * _size(self.changes[-1])
        kept = slice(0) if went_wrong else slice(1 - REMEMBERED_STEPS, None)
        self.updates = [*self.updates[kept], updated]
        self.changes = [*self.changes[kept], change]
        products = np.array([[a @ b for a in self.changes] for b in self.changes])
        products += 1e-6 * np.diag(np.diag(products)) + 1e-300 * np.eye(len(products))
        mix = np.linalg.solve(products, np.ones(len(products)))
        return (mix / mix.sum()) @ np.stack(self.updates)
