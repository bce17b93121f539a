"""What a world is, and how its trajectories are played out and logged."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng

# Everything about a batch of trajectories, hidden or not: one value per trajectory under each name.
State = dict[str, NDArray[Any]]
# Takes the running trajectories' log, whose latest step awaits its actions, and what usual care
# would do there. Returns the probability of each action, of shape (n_running, n_actions).
Decide = Callable[[pl.DataFrame, Floats], Floats]


class World(Protocol):
    @property
    def gamma(self) -> float: ...

    @property
    def horizon(self) -> int: ...

    @property
    def actions(self) -> pl.DataFrame:
        """One row per action, in the columns under which it is logged."""

    @property
    def charts_after_action(self) -> bool:
        """Whether a row's measurements already show the effect of that row's action."""

    def start(self, n_trajectories: int, rng: Rng) -> State: ...

    def chart(self, state: State) -> pl.DataFrame:
        """Return the part of the state that is written down."""

    def usual_care(self, state: State) -> Floats:
        """Return the behaviour policy's probabilities, of shape (n_trajectories, n_actions)."""

    def step(self, state: State, action: Ints, rng: Rng) -> tuple[State, Floats, Bools]:
        """Return the next state, the reward and whether the episode has ended.

        What is drawn from `rng` must not depend on the actions, so that two policies can be
        given the same luck.
        """

    def export(self, log: pl.DataFrame) -> pl.DataFrame:
        """Turn a log into the table that a user of this world starts from."""


def play(
    world: World, n_trajectories: int, horizon: int, rng: Rng, decide: Decide | None = None
) -> pl.DataFrame:
    """Log trajectories under usual care, or under `decide`, in order of trajectory and step."""
    state = world.start(n_trajectories, rng)
    running = np.ones(n_trajectories, bool)
    steps: list[pl.DataFrame] = []
    while running.any() and len(steps) < horizon:
        probability = world.usual_care(state)
        if decide is not None:
            so_far = _awaiting_action(world, steps, world.chart(state), running)
            probability[running] = decide(so_far, probability[running])
        action = draw(probability, rng)
        after, reward, terminal = world.step(state, action, rng)
        chart = world.chart(after if world.charts_after_action else state)
        propensity = probability[np.arange(n_trajectories), action]
        rows = log_rows(world, len(steps), chart, action, reward, terminal, propensity)
        steps.append(rows.filter(running))
        state, running = after, running & ~terminal
    return pl.concat(steps).sort("trajectory_id", "step")


def log_rows(
    world: World,
    step: int,
    chart: pl.DataFrame,
    action: Ints,
    reward: Floats | float = 0.0,
    terminal: Bools | bool = False,
    propensity: Floats | float = 1.0,
) -> pl.DataFrame:
    """Return one step of the log, with a trajectory for each row of `chart`."""
    n_rows = len(chart)
    keys = pl.DataFrame({"trajectory_id": np.arange(n_rows), "step": np.full(n_rows, step)})
    results = {"reward": reward, "terminal": terminal, "propensity": propensity}
    after = pl.DataFrame({name: np.full(n_rows, value) for name, value in results.items()})
    return pl.concat([keys, chart, world.actions[action], after], how="horizontal")


def _awaiting_action(
    world: World, steps: list[pl.DataFrame], chart: pl.DataFrame, running: Bools
) -> pl.DataFrame:
    # No feature may depend on its own row's action, so any action can hold the place.
    pending = log_rows(world, len(steps), chart, np.zeros(len(chart), int))
    log = pl.concat([*steps, pending])
    return log.filter(running[log["trajectory_id"].to_numpy()])


def draw(probability: Floats, rng: Rng) -> Ints:
    """Return one column per row, in proportion to its entries."""
    total = probability.cumsum(axis=1)
    return (total <= rng.random((len(total), 1)) * total[:, -1:]).sum(axis=1)
