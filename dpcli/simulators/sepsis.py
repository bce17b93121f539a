"""The sepsis model of Oberst and Sontag (ICML 2019), as exact transition probabilities.

It is a toy, and its numbers have no clinical meaning. The quirks of the published model are kept,
so that values can be compared with other work.
"""

from functools import cache, reduce
from itertools import product
from typing import Literal

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from dpcli.runtime.arrays import Floats
from dpcli.simulators.finite import FiniteMdp

GAMMA = 0.98
HORIZON = 20
ACTIONS = list(range(8))  # 4 * antibiotics + 2 * ventilation + vasopressors
# A state's index counts through these levels, the last fastest.
LEVELS = {
    "diabetic": 2,
    "heart_rate": 3,
    "blood_pressure": 3,
    "oxygen": 2,
    "glucose": 5,
    "antibiotics": 2,
    "vasopressors": 2,
    "ventilation": 2,
}
NORMAL = {"heart_rate": 1, "blood_pressure": 1, "oxygen": 1, "glucose": 2}

Mode = Literal["given", "withdrawn", "idle"]
Moves = dict[tuple[int, int], float]  # (from, to): probability; the remainder stays


def _drift(n_levels: int, probability: float) -> Moves:
    pairs = product(range(n_levels), repeat=2)
    return {(old, new): probability for old, new in pairs if abs(old - new) == 1}


ANTIBIOTICS: dict[Mode, Moves] = {"given": {(2, 1): 0.5}, "withdrawn": {(1, 2): 0.1}, "idle": {}}
VENTILATION: dict[Mode, Moves] = {
    "given": {(0, 1): 0.7},
    "withdrawn": {(1, 0): 0.1},
    "idle": _drift(2, 0.1),
}
# Each of the following is indexed by `diabetic`.
VASOPRESSORS: list[dict[Mode, Moves]] = [
    {"given": {(0, 1): 0.7, (1, 2): 0.7}, "withdrawn": {(1, 0): 0.1, (2, 1): 0.1}, "idle": {}},
    {
        "given": {(0, 1): 0.5, (0, 2): 0.4, (1, 2): 0.9},
        "withdrawn": {(1, 0): 0.05, (2, 1): 0.05},
        "idle": {},
    },
]
GLUCOSE_ON_VASOPRESSORS: list[Moves] = [{}, {(level, level + 1): 0.5 for level in range(4)}]
# The published model caps a non-diabetic's upward move at level 1, which makes it a drop.
GLUCOSE_DRIFT: list[Moves] = [
    {(0, 1): 0.1, (1, 0): 0.1, (2, 1): 0.2, (3, 2): 0.1, (3, 1): 0.1, (4, 3): 0.1, (4, 1): 0.1},
    _drift(5, 0.3),
]
GLUCOSE_AT_START = np.array([[0.05, 0.15, 0.6, 0.15, 0.05], [0.01, 0.05, 0.15, 0.6, 0.19]])


def states() -> pl.DataFrame:
    """Return the eight variables of each of the 1,440 states."""
    levels = np.indices(tuple(LEVELS.values())).reshape(len(LEVELS), -1)
    return pl.DataFrame(dict(zip(LEVELS, levels, strict=True)))


@cache
def mdp() -> FiniteMdp:
    level = {column.name: column.to_numpy() for column in states()}
    n_abnormal = np.sum([level[name] != normal for name, normal in NORMAL.items()], axis=0)
    untreated = level["antibiotics"] + level["vasopressors"] + level["ventilation"] == 0
    dead, discharged = n_abnormal >= 3, (n_abnormal == 0) & untreated
    terminal = dead | discharged
    start = (
        np.array([0.8, 0.2])[level["diabetic"]]
        * np.array([0.25, 0.5, 0.25])[level["heart_rate"]]
        * np.array([0.25, 0.5, 0.25])[level["blood_pressure"]]
        * np.array([0.2, 0.8])[level["oxygen"]]
        * GLUCOSE_AT_START[level["diabetic"], level["glucose"]]
        * (untreated & ~terminal)
    )
    return FiniteMdp(_transitions(), 1.0 * discharged - dead, terminal, start / start.sum(), GAMMA)


def _transitions() -> csr_array:
    index = np.arange(len(states())).reshape(2, -1, 2, 2, 2)
    entries = []
    for diabetic, *before in product((0, 1), repeat=4):
        for action, (antibiotics, ventilation, vasopressors) in enumerate(np.ndindex(2, 2, 2)):
            after = (antibiotics, vasopressors, ventilation)  # the state's order, not the action's
            vitals = _vital_moves(diabetic, *map(_mode, before, after))
            old, new = vitals.nonzero()
            row = index[diabetic, old, *before] * len(ACTIONS) + action
            entries.append((vitals[old, new], row, index[diabetic, new, *after]))
    probability, row, column = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((probability, (row, column)), shape=(index.size * len(ACTIONS), index.size))


def _mode(was_on: int, is_on: int) -> Mode:
    return "given" if is_on else "withdrawn" if was_on else "idle"


def _vital_moves(diabetic: int, antibiotics: Mode, vasopressors: Mode, ventilation: Mode) -> Floats:
    """Return the 90 x 90 moves of the four vital signs, which are independent of each other."""
    heart_rate = _stages(3, _drift(3, 0.1) if antibiotics == "idle" else ANTIBIOTICS[antibiotics])
    blood_pressure = _stages(
        3,
        ANTIBIOTICS[antibiotics],
        VASOPRESSORS[diabetic][vasopressors],
        _drift(3, 0.1) if antibiotics == vasopressors == "idle" else {},
    )
    oxygen = _stages(2, VENTILATION[ventilation])
    glucose = GLUCOSE_ON_VASOPRESSORS if vasopressors == "given" else GLUCOSE_DRIFT
    return reduce(np.kron, [heart_rate, blood_pressure, oxygen, _stages(5, glucose[diabetic])])


def _stages(n_levels: int, *stages: Moves) -> Floats:
    """Return the matrix of one vital sign that goes through the stages in turn."""
    combined = np.eye(n_levels)
    for moves in stages:
        matrix = np.zeros((n_levels, n_levels))
        for pair, probability in moves.items():
            matrix[pair] = probability
        combined = combined @ (matrix + np.diag(1 - matrix.sum(axis=1)))
    return combined
