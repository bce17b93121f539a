"""The thesis's continuous gridworld (5.2.1), with its layout rebuilt from the text."""

import numpy as np
import polars as pl

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.simulators.world import State

# Squares of side 1, centred on whole coordinates. The agent starts at (0, 0), top left.
LAYOUT = (
    ".~~~~~~~~~",
    ".~~~~~~~~~",
    ".~~~~~~~~~",
    ".~~~~~~~~~",
    ".........G",
    ".~~~~~~~~~",
    ".~~~~~~~~~",
    ".........Y",
    ".~~~~~~~~~",
    "B~~~~~~~~~",
)
SQUARES = {".": 0.0, "~": -10.0, "G": 10.0, "Y": 5.0, "B": 1.0}
REWARD = np.array([[SQUARES[square] for square in row] for row in LAYOUT])
EDGE = len(LAYOUT) - 1
FORKS = {4: 0.1, 7: 0.3}  # row: probability of stepping right there (equation 5.2)
NOISE_SD = 3.0


class Gridworld:
    gamma = 0.98
    horizon = 100
    actions = pl.DataFrame({"action": ["down", "right"]})
    charts_after_action = False

    def start(self, n_trajectories: int, rng: Rng) -> State:
        return _at(np.zeros(n_trajectories), np.zeros(n_trajectories), rng)

    def chart(self, state: State) -> pl.DataFrame:
        return pl.DataFrame(state)

    def usual_care(self, state: State) -> Floats:
        row, column = _square(state)
        at_fork = np.select([row == fork for fork in FORKS], list(FORKS.values()))
        right = np.where(column > 0, 1.0, at_fork)
        return np.column_stack([1 - right, right])

    def step(self, state: State, action: Ints, rng: Rng) -> tuple[State, Floats, Bools]:
        length = rng.random(len(action))
        right, down = length * (action == 1), length * (action == 0)
        after = _at(state["horizontal"] + right, state["vertical"] + down, rng)
        row, column = _square(after)
        return after, REWARD[row, column], (row == EDGE) | (column == EDGE)

    def export(self, log: pl.DataFrame) -> pl.DataFrame:
        return log


def _at(horizontal: Floats, vertical: Floats, rng: Rng) -> State:
    noise = rng.normal(0, NOISE_SD, len(horizontal))
    return {"horizontal": horizontal, "vertical": vertical, "noise": noise}


def _square(state: State) -> Ints:
    return np.rint([state["vertical"], state["horizontal"]]).astype(int).clip(0, EDGE)
