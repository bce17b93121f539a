"""The true value of advice in a world: solved where it can be, and played out otherwise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.cohort.advice import Advice
from dpcli.runtime.arrays import Floats
from dpcli.simulators.finite import FiniteWorld
from dpcli.simulators.world import Decide, World, play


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


def exact_value(world: FiniteWorld, advice: Advice, *, gamma: float, horizon: int) -> TrueValue:
    """Solve for the value of advice that has a row for each live state."""

    def mean_value(policies: Floats) -> float:
        return float(np.mean([world.mdp.value(p, gamma=gamma, horizon=horizon) for p in policies]))

    advised, live = world.experts.copy(), ~world.mdp.terminal
    advised[:, live] = [advice.probabilities(expert[live]) for expert in world.experts]
    return TrueValue(mean_value(advised), mean_value(world.experts))


def rollout_value(
    world: World,
    decide: Decide,
    score: Callable[[pl.DataFrame], Floats],
    *,
    n_rollouts: int,
    horizon: int,
    seed: int,
) -> TrueValue:
    """Play the advice and usual care with the same luck, which makes the gain more precise.

    `score` returns each trajectory's return in a finished log.
    """
    # The second word keeps this luck apart from that of a table simulated with the same seed.
    advised, usual = (
        score(play(world, n_rollouts, horizon, np.random.default_rng([seed, 1]), rule))
        for rule in (decide, None)
    )
    value_error, gain_error = np.std([advised, advised - usual], axis=1, ddof=1) / len(usual) ** 0.5
    return TrueValue(
        float(advised.mean()), float(usual.mean()), float(value_error), float(gain_error), False
    )
