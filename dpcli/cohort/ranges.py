"""Where a column's training values lay, to tell a changed unit from an unusual patient."""

from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Ints

SAMPLE_SIZE = 50_000
# One or two very sick patients can be far out; this many, with hardly anyone in range, cannot.
MIN_TRAJECTORIES = 5


@dataclass(frozen=True)
class Range:
    """Quantiles of the training values, rounded so that they are no patient's measurement."""

    low: float  # 1st and 99th percentiles of the nonzero values: zero is the same in any unit
    high: float
    smallest: float  # 1st percentile of the nonzero magnitudes
    floor: float  # beyond these a value has no precedent
    ceiling: float

    @classmethod
    def fit(cls, values: Floats) -> "Range":
        """Summarise the values that are not NaN."""
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(0.0, 0.0, 0.0, 0.0, 0.0)
        least, most = float(values.min()), float(values.max())
        margin = max(most - least, 0.001 * max(abs(least), abs(most)))
        nonzero = values[values != 0] if values.any() else values
        sample = nonzero[:: len(nonzero) // SAMPLE_SIZE + 1].astype(np.float64)
        bounds = (*np.quantile(sample, [0.01, 0.99]), np.quantile(np.abs(sample), 0.01))
        floor = max(least - margin, least / 10) if least > 0 else least - margin
        return cls(*(float(f"{x:.4g}") for x in (*bounds, floor, most + margin)))

    def is_outside(self, values: Floats) -> Bools:
        """Mark the values further from the training range than it is wide, or tenfold below."""
        return (values < self.floor) | (values > self.ceiling)

    def is_rescaled(self, values: Floats, trajectory: Ints) -> bool:
        """Say whether the column as a whole is on another scale, as after a change of unit."""
        informative = ~np.isnan(values) & (values != 0)
        if not self.smallest or not informative.any():
            return False
        n_trajectories = np.count_nonzero(np.diff(trajectory[informative])) + 1
        values = values[informative]
        size, largest = np.abs(values), max(abs(self.low), abs(self.high))
        if n_trajectories < MIN_TRAJECTORIES:
            absurd = (size > 50 * largest) | (size < self.smallest / 50)
            everyone = n_trajectories == trajectory[-1] + 1
            return bool(everyone and len(values) >= MIN_TRAJECTORIES and absurd.all())
        margin = max(self.high - self.low, 0.25 * largest)
        far = (values > self.high + margin) | (values < self.low - margin)
        return bool((far | (size < self.smallest / 3)).mean() >= 0.8)
