"""How easily a gain could be undone: by hidden confounding, or by a single patient."""

import numpy as np
from scipy.optimize import brentq

from dpcli.runtime.arrays import Floats
from dpcli.stats.estimate import Estimate

STRONGEST = 100.0


def confounding_to_erase(gain: float, exposure: Floats, residual: Floats) -> float:
    """Return the least Λ of the marginal sensitivity model that brings `gain` to zero.

    A hidden factor may multiply the odds of following the policy by anything from 1/Λ to Λ, at
    each step anew. A row that followed stands in for an `exposure` of others that
    did not, and its `residual` is then reweighted by that factor. The factors must average 1, so
    the worst case puts Λ on the lowest 1/(1 + Λ) of the residuals and 1/Λ on the rest. The fitted
    models are held fixed, which makes it a first-order answer. It is capped at STRONGEST.
    """
    if not gain:
        return 1.0
    residual = (np.sign(gain) * residual)[exposure > 0]
    order = np.argsort(residual, kind="stable")
    exposure = exposure[exposure > 0][order]
    mass = np.r_[0.0, np.cumsum(exposure)]
    total = np.r_[0.0, np.cumsum(exposure * residual[order])]

    def remaining(strength: float) -> float:
        lowest = np.interp(mass[-1] / (1 + strength), mass, total)
        return float(abs(gain) + strength * lowest + (total[-1] - lowest) / strength - total[-1])

    return STRONGEST if remaining(STRONGEST) > 0 else float(brentq(remaining, 1.0, STRONGEST))


def without_each_patient(gain: Estimate) -> tuple[Floats, Floats]:
    """Return the gain and its standard error with each patient left out, models held fixed."""
    influence, n_left = gain.influence, len(gain.influence) - 1
    squares = np.square(influence).sum() - np.square(influence) * (1 + 1 / n_left)
    return gain.value - influence / n_left, np.sqrt(squares.clip(0) / n_left / max(n_left - 1, 1))
