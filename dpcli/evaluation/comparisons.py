"""What follows from estimates alone: joint intervals, interaction, ratios and sample sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, ndtr, ndtri

from dpcli.runtime.arrays import Rng
from dpcli.stats.estimate import ALPHA, Estimate

N_DRAWS = 100_000
MOST_SIMULATED = 50
POWER = 0.8


@dataclass(frozen=True)
class Simultaneous:
    alpha: float  # intervals at this level all hold together with chance 95%
    p_values: list[float]  # each allows for the others


def bonferroni(estimates: Sequence[Estimate]) -> Simultaneous:
    n = max(sum(estimate.standard_error > 0 for estimate in estimates), 1)
    return Simultaneous(ALPHA / n, [min(n * estimate.p_value, 1.0) for estimate in estimates])


def simultaneous(estimates: Sequence[Estimate], rng: Rng) -> Simultaneous:
    """Allow for several comparisons on the same patients, by the multiplier bootstrap.

    As in Kennedy (2019), the largest standardised error is simulated by giving each patient's
    influence a random multiplier. With normal multipliers those errors are exactly normal, with
    the influences' correlation, so they are drawn as such. Like estimates, such as neighbouring
    thresholds, then cost much less than Bonferroni's correction, and never more. Very many, such
    as hospitals, get his.
    """
    own = np.array([estimate.p_value for estimate in estimates])
    varying = [estimate.influence for estimate in estimates if estimate.standard_error]
    if not 2 <= (n := len(varying)) <= MOST_SIMULATED:
        return bonferroni(estimates)
    errors = rng.multivariate_normal(np.zeros(n), np.corrcoef(varying), N_DRAWS, method="eigh")
    least_p = np.sort(2 * ndtr(-np.abs(errors).max(axis=1)))
    alpha = np.clip(np.quantile(least_p, ALPHA), ALPHA / n, ALPHA)
    joint = np.clip(np.searchsorted(least_p, own) / N_DRAWS, own, np.minimum(n * own, 1))
    return Simultaneous(float(alpha), joint.tolist())


def interaction_p_value(estimates: Sequence[Estimate]) -> float | None:
    """Test that separate groups of patients have the same gain.

    This is Welch's test, which allows for each group's variance being estimated. Cochran's Q
    rejects too often among many small groups, such as hospitals.
    """
    estimates = [estimate for estimate in estimates if estimate.standard_error]
    if (n := len(estimates)) < 2:
        return None
    values, errors, freedom = np.array(
        [(each.value, each.standard_error, each.degrees_of_freedom) for each in estimates]
    ).T
    weights = errors**-2
    spread = weights @ np.square(values - np.average(values, weights=weights)) / (n - 1)
    unsteadiness = (np.square(1 - weights / weights.sum()) / freedom).sum() / (n**2 - 1)
    return float(fdtrc(n - 1, 1 / (3 * unsteadiness), spread / (1 + 2 * (n - 2) * unsteadiness)))


def risk_ratio(risk: Estimate, reference: Estimate) -> tuple[float, float, float] | None:
    """Return the ratio and its interval, made on the log scale. None if a risk is not above 0."""
    if min(risk.value, reference.value) <= 0:
        return None
    ratio = risk / reference
    if (spread := ratio.margin() / ratio.value) > math.log(1e6):
        return None
    return ratio.value, ratio.value * math.exp(-spread), ratio.value * math.exp(spread)


def patients_needed(gain: Estimate, n_patients: int, effect: float) -> int | None:
    """Return how many patients like these would show a true gain of `effect` four times in five.

    The standard error falls with the square root of their number. It is rounded to two digits.
    """
    if not (effect and gain.standard_error):
        return None
    ratio = (ndtri(1 - ALPHA / 2) + ndtri(POWER)) * gain.standard_error / effect
    return int(float(f"{min(n_patients * ratio**2, 1e15):.2g}"))
