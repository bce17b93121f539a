"""Running sums along trajectories."""

import numpy as np

from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.compiled import compiled


def recurrence(offset: Floats | Bools, factor: Floats | Bools) -> Floats:
    """Solve x[i] = offset[i] + factor[i] x[i-1]. A factor of 0 stops even NaN from passing on."""
    solved = np.array(offset, np.float64)
    _accumulate(solved, np.array(factor, np.float64))
    return solved


@compiled()
def _accumulate(solved: Floats, factor: Floats) -> None:
    for i in range(1, len(solved)):
        if factor[i] != 0:
            solved[i] += factor[i] * solved[i - 1]
