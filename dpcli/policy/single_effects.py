"""Sparse Bayesian regression from sums of squares: SuSiE (Wang et al. 2020).

The coefficients are a sum of a few single effects, each of which averages over which term it is
and how large. A faint effect is thus shrunk and shared among its likely terms, not selected.
Many small effects are then fitted to what is left, by a ridge regression.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from dpcli.runtime.arrays import Floats

N_EFFECTS = 10
N_SWEEPS = 5
# An effect's prior standard deviation is one of these, in standard deviations of the noise.
SIZES = np.array([0.01, 0.03, 0.1, 0.3, 1.0, 3.0])


@dataclass(frozen=True, eq=False)
class Posterior:
    """Of `main` + Σ mean[j]·(term j - `centre[:, j]`), for main effects and candidate terms."""

    main: Floats
    main_variance: Floats
    mean: Floats
    variance: Floats
    information: Floats  # each candidate's sum of squares, over the noise
    centre: Floats  # (n_main, n_candidates): each candidate's regression on the main effects


def fit_single_effects(
    gram: Floats,
    score: Floats,
    noise: float,
    n_main: int,
    candidates: csr_array,
    prior: Floats,
    spread: Floats,
) -> Posterior:
    """Regress y on X, given X'X, X'y and the variance of y.

    The first `n_main` columns are main effects, which share one normal prior. Each row of
    `candidates` combines the other columns into a term, whose chance of being an effect is
    proportional to `prior`. About two single effects are expected not to be zero. Every
    term may also have a small effect, with a standard deviation in proportion to `spread`.
    """
    main, rest = slice(n_main), slice(n_main, None)
    centre = np.linalg.solve(gram[main, main] + 1e-3 * np.eye(n_main), gram[main, rest])
    within = gram[rest, rest] - gram[rest, main] @ centre
    products = candidates @ within
    information = np.maximum(candidates.multiply(products).sum(1), 0)
    scores = candidates @ (score[rest] - score[main] @ centre) / np.sqrt(noise)
    variance = 1 / (information + 1 / SIZES[:, None] ** 2)
    log_odds = (
        np.log(prior / prior.sum() / len(SIZES) * 2 / N_EFFECTS)
        + np.log(variance / SIZES[:, None] ** 2) / 2
    )
    means, squares, explained = np.zeros((3, N_EFFECTS, len(prior)))
    for effect in np.tile(np.arange(N_EFFECTS), N_SWEEPS):
        left = scores - explained.sum(0) + explained[effect]
        weight = _against_none(log_odds + variance * left**2 / 2)
        means[effect] = (weight * variance).sum(0) * left
        squares[effect] = (weight * variance * (1 + variance * left**2)).sum(0)
        explained[effect] = candidates @ (within @ (candidates.T @ means[effect]))
    mean, variance = means.sum(0), (squares - means**2).sum(0)
    dense = np.flatnonzero(spread)
    scale, left = spread[dense], (scores - explained.sum(0))[dense]
    small, doubt = _ridge(
        scale[:, None] * (candidates[dense] @ products[dense].T) * scale, scale * left
    )
    mean[dense] += scale * small
    variance[dense] += scale**2 * doubt
    main_mean, main_variance = _ridge(gram[main, main], score[main] / np.sqrt(noise))
    return Posterior(
        main_mean * np.sqrt(noise),
        main_variance * noise,
        mean * np.sqrt(noise),
        variance * noise,
        information / noise,
        (candidates @ centre.T).T,
    )


def _against_none(log_odds: Floats) -> Floats:
    """Turn alternatives' log odds against there being no effect into their probabilities."""
    most = log_odds.max(initial=0)
    odds = np.exp(log_odds - most)
    return odds / (odds.sum() + np.exp(-most))


def _ridge(gram: Floats, score: Floats) -> tuple[Floats, Floats]:
    """Return the posterior means and variances for unit noise, averaged over the prior's size.

    Beforehand, it is as likely as not that all are zero.
    """
    information, directions = np.linalg.eigh(gram)
    along = score @ directions
    variance = 1 / (information.clip(0) + 1 / SIZES[:, None] ** 2)
    evidence = (np.log(variance / SIZES[:, None] ** 2) + variance * along**2).sum(1) / 2
    variance = _against_none(evidence - np.log(len(SIZES))) @ variance
    # The labels' indicators add up to 1, a direction that no data inform and no advantage has.
    return directions @ (variance * along), directions**2 @ (variance * (information > 1e-3))
