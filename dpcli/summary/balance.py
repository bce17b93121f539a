"""Comparing like with like inside a cluster, where the sicker patients get more treatment."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from dpcli.runtime.arrays import Floats

LARGEST_Z = 3.0
BALANCE_RIDGE = 1.0
PROGNOSIS_RIDGE = 30.0  # in visits: a smaller cluster has its slopes more than halved


def standardised(points: Floats) -> Floats:
    """Return features with mean 0 and a spread near 1, clipped so that no outlier leads."""
    spread = points.std(axis=0, dtype=float)
    z = (points - points.mean(axis=0, dtype=float)) / np.where(spread > 0, spread, 1)
    z = z.clip(-LARGEST_Z, LARGEST_Z)
    return z - z.mean(axis=0)


def balancing_weights(z: Floats) -> Floats:
    """Return weights, summing to 1, under which the standardised rows have a mean near 0.

    This is entropy balancing: w ∝ exp(λ · z), where λ minimises log Σ exp(λ · z) + |λ|² / 2n.
    The ridge keeps λ finite where no exact balance exists.
    """
    ridge = BALANCE_RIDGE / len(z)

    def loss(tilt: Floats) -> tuple[float, Floats]:
        gradient = softmax(z @ tilt) @ z + ridge * tilt
        return logsumexp(z @ tilt) + ridge * tilt @ tilt / 2, gradient

    tilt = np.zeros(z.shape[1])
    if z.any():
        tilt = minimize(loss, tilt, jac=True, method="L-BFGS-B", tol=1e-12).x
    return softmax(z @ tilt)


def prognosis(z: Floats, outcomes: Floats) -> Floats:
    """Return how far each standardised row's outcomes lie from the mean, by ridge regression."""
    return z @ np.linalg.solve(z.T @ z + PROGNOSIS_RIDGE * np.eye(z.shape[1]), z.T @ outcomes)
