"""Standard errors by patient, intervals, and the verdicts that follow from them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from dpcli.evaluation.stays import Stays
from dpcli.runtime.arrays import Floats, Ints

ALPHA = 0.05
PHANTOMS = 2


@dataclass(frozen=True)
class Uncertain:
    """An estimate whose error, divided by `error`, is about Student's t."""

    estimate: float
    error: float
    freedom: float = np.inf

    def margin(self, n_comparisons: int = 1) -> float:
        """Return the half-width of the 95% interval, simultaneous over that many comparisons."""
        return float(self.error * stdtrit(self.freedom, 1 - ALPHA / 2 / n_comparisons))

    def within(self, least: float, most: float) -> tuple[float, float, float]:
        """Return the estimate and its 95% interval, cut to what is possible."""
        margin = self.margin()
        return self.estimate, max(self.estimate - margin, least), min(self.estimate + margin, most)

    def p_value(self, n_comparisons: int = 1) -> float:
        """Return the two-sided p-value against zero, with Bonferroni's correction."""
        if not self.error:
            return float(not self.estimate)
        tail = stdtr(self.freedom, -abs(self.estimate) / self.error)
        return min(1.0, float(2 * n_comparisons * tail))


def clustered_variance(influence: Floats, patient: Ints) -> float:
    """Return the variance of the mean of `influence`, when only patients are independent."""
    sums = np.bincount(patient, influence - influence.mean())
    return float(np.square(sums).sum() / len(influence) ** 2 * len(sums) / max(len(sums) - 1, 1))


def effective_share(weight: Floats) -> float:
    """Return Kish's effective sample size as a share of the actual one."""
    if not weight.any():
        return 0.0
    weight = weight / weight.max()
    return float(weight.sum() ** 2 / np.square(weight).sum() / len(weight))


def patients_behind_variance(influence: Floats, patient: Ints) -> float:
    """Return how many patients the variance really rests on: few, if some of them dominate it."""
    squares = np.square(np.bincount(patient, influence - influence.mean()))
    return len(squares) * effective_share(squares) if squares.any() else np.inf


def mean_by_patient(scores: Floats, patient: Ints) -> Uncertain:
    error = clustered_variance(scores, patient) ** 0.5
    return Uncertain(float(scores.mean()), error, max(int(patient.max()), 1))


def phantom_variance(stays: Stays, weight: Floats, surprise: float) -> float:
    """Return what two more patients of typical weight would add, had their outcome been extreme.

    Otherwise a few heavily weighted patients who all happened to survive would look like
    certainty. It plays the part of the added successes and failures in Agresti and Coull's
    interval, and fades as 1/n².
    """
    weight = weight[stays.logged & (weight > 0)]
    if not len(weight):
        return 0.0
    typical = (weight**3).sum() / np.square(weight).sum()  # of the rows that make the variance
    return float(PHANTOMS * (typical * surprise / stays.n_trajectories) ** 2)
