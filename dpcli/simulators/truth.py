"""The true value of advice in a world: solved where it can be, and played out otherwise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.runtime.arrays import Bools, Floats
from dpcli.simulators.finite import FiniteWorld
from dpcli.simulators.world import World, play


@dataclass(frozen=True)
class TrueValue:
    """Expected discounted returns. The errors are standard errors, and 0 where it is exact."""

    value: float
    usual_care: float
    value_error: float = 0.0
    gain_error: float = 0.0
    is_exact: bool = True

    @property
    def gain(self) -> float:
        return self.value - self.usual_care


def follow(chosen: Bools, usual_care: Floats) -> Floats:
    """Return the probabilities of the actions under advice; all of shape (n_states, n_actions).

    No mark defers to usual care. Several marks share in usual-care proportions, or equally where
    usual care takes none of them.
    """
    weight = usual_care * chosen
    weight = np.where(weight.any(axis=1, keepdims=True), weight, chosen)
    weight = np.where(chosen.any(axis=1, keepdims=True), weight, usual_care)
    return weight / weight.sum(axis=1, keepdims=True)


def exact_value(world: FiniteWorld, chosen: Bools, *, gamma: float, horizon: int) -> TrueValue:
    """Solve for the value of advice that marks the `chosen` actions of each state."""

    def mean_value(policies: list[Floats]) -> float:
        return float(np.mean([world.mdp.value(p, gamma=gamma, horizon=horizon) for p in policies]))

    advised = [follow(chosen, expert) for expert in world.experts]
    return TrueValue(mean_value(advised), mean_value(list(world.experts)))


def rollout_value(
    world: World,
    choose: Callable[[pl.DataFrame], Bools],
    score: Callable[[pl.DataFrame], Floats],
    *,
    n_rollouts: int,
    horizon: int,
    seed: int,
) -> TrueValue:
    """Play the advice and usual care with the same luck, which makes the gain more precise.

    `choose` marks actions for each trajectory's latest step in a log. `score` returns each
    trajectory's return in a finished log.
    """

    def decide(log: pl.DataFrame, usual_care: Floats) -> Floats:
        return follow(choose(log), usual_care)

    # The second word keeps this luck apart from that of a table simulated with the same seed.
    advised, usual = (
        score(play(world, n_rollouts, horizon, np.random.default_rng([seed, 1]), rule))
        for rule in (decide, None)
    )
    value_error, gain_error = np.std([advised, advised - usual], axis=1, ddof=1) / n_rollouts**0.5
    return TrueValue(
        float(advised.mean()), float(usual.mean()), float(value_error), float(gain_error), False
    )
