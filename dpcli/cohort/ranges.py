"""Where a column's training values lay, to tell a changed unit from an unusual patient."""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.io.containers import MIN_PATIENTS
from dpcli.runtime.arrays import Bools, Floats, Ints

SAMPLE_SIZE = 50_000
# One or two very sick patients can be far out; this many, with hardly anyone in range, cannot.
MIN_TRAJECTORIES = 5
# With fewer patients than this, the 11th from each end would lie within the quartiles.
MANY_PATIENTS = 4 * MIN_PATIENTS


@dataclass(frozen=True)
class Range:
    """Every shareable file carries these, so they say nothing of the most extreme ten patients."""

    low: float  # 1st and 99th percentiles of the nonzero values: zero is the same in any unit
    high: float
    smallest: float  # 1st percentile of the nonzero magnitudes
    floor: float  # beyond these a value has no precedent
    ceiling: float

    @classmethod
    def fit(cls, values: Floats, trajectories: Trajectories) -> "Range":
        """Summarise the values that are not NaN, given one for each row."""
        present, nonzero = ~np.isnan(values), np.abs(values) > 0
        if ((values == 1) == nonzero).all():
            is_set = float(nonzero.any())
            return cls(is_set, is_set, is_set, 0.0, is_set)
        n_nonzero = trajectories.count_patients(nonzero)
        if n_nonzero < MIN_PATIENTS <= trajectories.n_patients:
            return cls(0.0, 0.0, 0.0, 0.0, 0.0)
        least, most = _extremes(values, present, trajectories)
        margin = max(2 * (most - least), 0.001 * max(abs(least), abs(most)))
        floor = max(least - margin, least / 10) if least > 0 else least - margin
        low, high = _bulk(values, nonzero, trajectories)
        if (smallest := low) <= 0:
            smallest = np.exp(_bulk(np.log(np.abs(values) + ~nonzero), nonzero, trajectories)[0])
        return cls(*(float(f"{x:.4g}") for x in (low, high, smallest, floor, most + margin)))

    def is_outside(self, values: Floats) -> Bools:
        """Mark the values far beyond the training range, or tenfold below it."""
        return (values < self.floor) | (values > self.ceiling)

    def is_rescaled(self, values: Floats, trajectory: Ints) -> bool:
        """Say whether the column as a whole is on another scale, as after a change of unit."""
        if self._is_recoded(values[~np.isnan(values)]):
            return True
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

    def _is_recoded(self, values: Floats) -> bool:
        """Say whether a flag of 0 and 1 has become one of 1 and 2, or the other way round."""
        if (self.low, self.high) == (1, 1) and self.floor <= 0:
            return bool((values == 2).any() and np.isin(values, (1, 2)).all())
        if (self.low, self.high) == (1, 2) and self.floor > 0:
            return bool((values == 0).any() and np.isin(values, (0, 1)).all())
        return False


def _sample(values: Floats, rows: Bools, trajectories: Trajectories) -> Floats:
    usual = rows & trajectories.is_representative
    chosen = values[usual if usual.any() else rows]
    return chosen[:: len(chosen) // SAMPLE_SIZE + 1].astype(np.float64)


def _extremes(values: Floats, rows: Bools, trajectories: Trajectories) -> tuple[float, float]:
    """Return the 11th lowest and highest patient's extreme; for few, the mean and 2 SD each way."""
    starts, among = np.flatnonzero(trajectories.is_first), np.where(rows, values, np.nan)
    lowest, highest = np.full((2, trajectories.n_patients), np.nan)
    for extreme, pick in ((lowest, np.fmin), (highest, np.fmax)):
        pick.at(extreme, trajectories.patient[starts], pick.reduceat(among, starts))
    lowest, highest = (np.sort(extreme[~np.isnan(extreme)]) for extreme in (lowest, highest))
    if len(lowest) >= MANY_PATIENTS:
        return lowest[MIN_PATIENTS - 1], highest[-MIN_PATIENTS]
    sample = _sample(values, rows, trajectories)
    return sample.mean() - 2 * sample.std(), sample.mean() + 2 * sample.std()


def _bulk(values: Floats, rows: Bools, trajectories: Trajectories) -> tuple[float, float]:
    least, most = _extremes(values, rows, trajectories)
    if trajectories.count_patients(rows) < MANY_PATIENTS:
        return least, most
    low, high = np.quantile(_sample(values, rows, trajectories), [0.01, 0.99]).clip(least, most)
    return low, high
