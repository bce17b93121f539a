"""Running sums along trajectories, without a loop over rows."""

import numpy as np

from dpcli.runtime.arrays import Bools, Floats


def recurrence(offset: Floats | Bools, factor: Floats | Bools) -> Floats:
    """Solve x[i] = offset[i] + factor[i] x[i-1], doubling the reach at each pass."""
    solved, factor, reach = offset.astype(np.float64), factor.astype(np.float64), 1
    while reach < len(solved) and factor.any():
        solved[reach:] += factor[reach:] * solved[:-reach]
        factor[reach:] = factor[reach:] * factor[:-reach]
        reach *= 2
    return solved
