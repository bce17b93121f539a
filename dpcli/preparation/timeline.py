"""Looking back along a trajectory, and never forward or into the one before."""

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.runtime.arrays import Bools, Floats, Ints


def earlier(
    values: Floats, trajectories: Trajectories, steps: int, before_start: Floats | float
) -> Floats:
    """Return each row's value from `steps` rows back, or `before_start` where there is none."""
    return np.where(trajectories.step >= steps, np.roll(values, steps), before_start)


def carried_forward(values: Floats, trajectories: Trajectories) -> Floats:
    """Replace NaN with the trajectory's latest value, if it has one yet."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    position = np.where(missing & ~trajectories.is_first, 0, np.arange(len(values)))
    return values[np.maximum.accumulate(position)]


def count_so_far(marked: Bools, trajectories: Trajectories) -> Ints:
    """Count each trajectory's marked rows up to and including each row."""
    count = np.cumsum(marked)
    return count - (count - marked)[trajectories.is_first][trajectories.trajectory]


def steps_since(marked: Bools, trajectories: Trajectories) -> Ints:
    """Count the rows since the trajectory's latest marked one: 0 on it, and -1 before any."""
    row = np.arange(len(marked))
    since = row - np.maximum.accumulate(np.where(marked, row, -1))
    return np.where(since <= trajectories.step, since, -1)


def total_so_far(values: Floats, trajectories: Trajectories) -> Floats:
    """Sum each trajectory's values up to and including each row.

    Each is summed apart, so that one patient's rounding error never reaches another's total.
    """
    starts = np.flatnonzero(trajectories.is_first)[1:]
    return np.concatenate([part.cumsum() for part in np.split(values, starts)])
