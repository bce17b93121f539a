"""The lecture's robot in a room of 4 x 3 tiles.

y=3   .  .  .  +1
y=2   .  #  .  -1
y=1   S  .  .  .
    x=1  2  3  4
"""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from dpcli.simulators.finite import FiniteMdp

HORIZON = 100
MOVES = {"up": (0, 1), "right": (1, 0), "down": (0, -1), "left": (-1, 0)}
ACTIONS = list(MOVES)
TILES = [(x, y) for x in range(1, 5) for y in range(1, 4) if (x, y) != (2, 2)]
EXITS = {(4, 3): 1.0, (4, 2): -1.0}
START = (1, 1)
STEP_COST = 0.04


def states() -> pl.DataFrame:
    return pl.DataFrame(TILES, schema=["x", "y"], orient="row")


def mdp(slip: float) -> FiniteMdp:
    """A move slips to each side with probability `slip`, and a move into a wall stays put."""
    moves = np.zeros((len(TILES), len(MOVES), len(TILES)))
    for state, (x, y) in enumerate(TILES):
        for action, (dx, dy) in enumerate(MOVES.values()):
            ahead, left, right = (x + dx, y + dy), (x - dy, y + dx), (x + dy, y - dx)
            for tile, probability in ((ahead, 1 - 2 * slip), (left, slip), (right, slip)):
                moves[state, action, TILES.index(tile) if tile in TILES else state] += probability
    return FiniteMdp(
        transitions=csr_array(moves.reshape(-1, len(TILES))),
        entry_reward=np.array([EXITS.get(tile, 0.0) - STEP_COST for tile in TILES]),
        terminal=np.array([tile in EXITS for tile in TILES]),
        start=np.array([float(tile == START) for tile in TILES]),
        gamma=1.0,
    )
