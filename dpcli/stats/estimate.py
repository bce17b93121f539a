"""An estimate that keeps each patient's influence, so that contrasts are arithmetic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from dpcli.runtime.arrays import Floats, Ints

ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class Estimate:
    """The error of `value` is about the mean of `influence`, whose entries are independent.

    Estimates can be added and subtracted if their patients are the same and in the same order.
    """

    value: float
    influence: Floats  # one entry per patient, with mean zero

    @classmethod
    def from_error(cls, value: float, standard_error: float) -> "Estimate":
        """Return one with a normal error and no patients, such as the mean of many simulations."""
        signs = np.tile([-1.0, 1.0], 5000)
        return cls(value, signs * standard_error * np.sqrt(len(signs) - 1))

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, self.influence + other.influence)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.influence * factor)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """Return the ratio, by the delta method."""
        ratio = self.value / other.value
        return Estimate(ratio, (self.influence - ratio * other.influence) / other.value)

    def widened(self, variance: float) -> "Estimate":
        """Add the variance of an error that the patients' own influences do not show."""
        factor = np.sqrt(1 + max(variance, 0) / (self.standard_error**2 or np.inf))
        return Estimate(self.value, self.influence * factor)

    @cached_property
    def standard_error(self) -> float:
        n = len(self.influence)
        return float(np.sqrt(np.square(self.influence).sum() / n / max(n - 1, 1)))

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, for a variance that is itself estimated: few if few patients make it."""
        n, squares = len(self.influence), np.square(self.influence)
        if not squares.any():
            return max(n - 1, 1)
        unsteadiness = (squares / squares.mean()).var()
        return float(max(min(n - 1, 2 * n / max(unsteadiness, 1e-12)), 1))

    def margin(self, alpha: float = ALPHA) -> float:
        """Return the half-width of the two-sided interval that misses with chance `alpha`."""
        return float(self.standard_error * stdtrit(self.degrees_of_freedom, 1 - alpha / 2))

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        return self.value - self.margin(alpha), self.value + self.margin(alpha)

    @property
    def p_value(self) -> float:
        """Two-sided, against a value of zero."""
        if not self.standard_error:
            return float(not self.value)
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))


def mean_by_patient(scores: Floats, patient: Ints, n_patients: int | None = None) -> Estimate:
    """Return the mean of `scores`, of which only those of different patients are independent.

    `patient` counts from 0. Give `n_patients` if the last of them may have no score.
    """
    mean = float(scores.mean())
    sums = np.bincount(patient, scores - mean, n_patients or 0)
    return Estimate(mean, sums * (len(sums) / len(scores)))


def effective_size(weight: Floats | Ints) -> float:
    """Return Kish's effective sample size: how many equal weights would be as precise."""
    if not weight.any():
        return 0.0
    weight = weight / np.abs(weight).max()
    return float(np.abs(weight).sum() ** 2 / np.square(weight).sum())
