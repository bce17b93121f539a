"""Random-effects meta-analysis of independent estimates."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import chdtrc, stdtr, stdtrit

from dpcli.runtime.arrays import Floats
from dpcli.stats.estimate import ALPHA


@dataclass(frozen=True, eq=False)
class Average:
    value: float
    standard_error: float
    degrees_of_freedom: float
    weights: Floats  # they sum to 1
    tau: float = 0.0  # the standard deviation of the true values

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        margin = float(self.standard_error * stdtrit(self.degrees_of_freedom, 1 - alpha / 2))
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float:
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    @property
    def prediction(self) -> tuple[float, float]:
        """The interval for the true value in one more study."""
        error = float(np.hypot(self.standard_error, self.tau))
        return Average(self.value, error, len(self.weights) - 1, self.weights).interval()


def common_effect(values: Floats, errors: Floats) -> Average:
    """Weigh by precision. This estimates the average in these studies, however they differ."""
    weights = errors**-2
    mean = float(np.average(values, weights=weights))
    return Average(mean, float(weights.sum() ** -0.5), np.inf, weights / weights.sum())


def random_effects(values: Floats, errors: Floats) -> Average:
    """Estimate the mean of true values that vary between studies, with their spread by REML.

    Where three or more studies show a spread, the interval is Knapp and Hartung's, modified never
    to be narrower than the plain one. With two it would be 12.7 standard errors each way.
    """
    tau = _reml_spread(values, errors)
    total = np.hypot(errors, tau)
    plain = common_effect(values, total)
    if not tau or len(values) < 3:
        return Average(plain.value, plain.standard_error, np.inf, plain.weights, tau)
    freedom = len(values) - 1
    inflation = max(_cochran_q(values, total) / freedom, 1.0)
    return Average(plain.value, plain.standard_error * inflation**0.5, freedom, plain.weights, tau)


def heterogeneity(values: Floats, errors: Floats) -> tuple[float, float]:
    """Return I², the share of the variation that is beyond chance, and Cochran's p-value."""
    q, freedom = _cochran_q(values, errors), len(values) - 1
    return 1 - freedom / max(q, freedom), float(chdtrc(freedom, q))


def _cochran_q(values: Floats, errors: Floats) -> float:
    return float(np.square((values - common_effect(values, errors).value) / errors).sum())


def _reml_spread(values: Floats, errors: Floats) -> float:
    def deviance(tau: float) -> float:
        total = np.hypot(errors, tau)
        return float(
            2 * np.log(total).sum() + np.log((total**-2).sum()) + _cochran_q(values, total)
        )

    if not (widest := float(np.ptp(values))):
        return 0.0
    best = minimize_scalar(deviance, bounds=(0, widest), options={"xatol": widest * 1e-8})
    return float(best.x) if best.fun < deviance(0) - 1e-9 else 0.0
