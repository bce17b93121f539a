"""Putting features on one scale, in a way that outliers cannot wreck."""

import numpy as np

from dpcli.kernel.similarity import BLOCK_ROWS
from dpcli.runtime.arrays import Bools, Floats

OUTLIER_DEVIATIONS = 10  # typical deviations: 6.7 standard deviations of a normal variable
LARGEST_INPUT = 10


def robust_scale(states: Floats, is_filled: Bools | None = None) -> tuple[Floats, Floats]:
    """Return each column's median, and its standard deviation without outliers.

    The typical deviation is the median distance from the median among the values that differ
    from it, so it also suits doses that are mostly zero and labs that are mostly imputed. The
    scale is at least half of it, or a rare flag would put its rows far from all others. A
    constant column has scale 1. Values that were only filled in do not count.
    """
    center, scale = np.zeros(states.shape[1]), np.ones(states.shape[1])
    for position in range(states.shape[1]):
        values = states[:, position].astype(np.float64)
        if is_filled is not None and not is_filled[:, position].all():
            values = values[~is_filled[:, position]]
        center[position] = np.median(values)
        deviation = np.abs(values - center[position])
        if deviation.any():
            typical = np.median(deviation[deviation > 0])
            ordinary = values[deviation <= OUTLIER_DEVIATIONS * typical]
            scale[position] = max(ordinary.std(), typical / 2)
    return center, scale


def standardise(states: Floats, center: Floats, scale: Floats) -> Floats:
    """Return float32 inputs for training, clipped because a gradient grows with its input."""
    standard = np.empty(states.shape, np.float32)
    for start in range(0, len(states), BLOCK_ROWS):
        block = (states[start : start + BLOCK_ROWS] - center) / scale
        standard[start : start + BLOCK_ROWS] = block.clip(-LARGEST_INPUT, LARGEST_INPUT)
    return standard
