"""An additive model of straight segments and site effects: the smooth part of every learner."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.linalg import solve_triangular

from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.stats.bins import Binned
from dpcli.stats.screening import screen

KNOTS = (0.002, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.998)  # quantiles
MOST_CURVES = 8
PATIENTS_PER_CURVE = 50
MOST_SITES = 250  # the smallest of any more share one effect
# Of a coefficient's prior: tried in turn for as long as the held-back patients' loss falls.
PRIOR_VARIANCES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
NARROWEST_PRIOR = 0.1  # of a feature that seems unrelated, beside the most related one's
GATED_PRIOR = 0.5
MOST_ITERATIONS = 15
ROWS_FOR_PRIOR = 20_000
MOST_GATES = 2
MOST_GATED_CURVES = 3
ROWS_PER_GATED_CURVE = 5000


@dataclass(frozen=True, eq=False)
class Additive:
    """Term j is feature `column[j]`, held between `low[j]` and `high[j]` and scaled to 0 to 1.

    After those come the products of the terms in `pairs`.
    """

    column: Ints
    low: Floats
    high: Floats
    pairs: Ints  # (n_pairs, 2)
    coefficients: Floats  # (n_terms, n_outputs)
    intercepts: Floats  # (n_sites + 1, n_outputs); the last is for an unknown site

    def terms(self, states: Floats) -> Floats:
        terms = states[:, self.column].astype(np.float32, copy=False)
        np.clip(terms, self.low, self.high, out=terms)
        terms -= self.low
        terms /= self.high - self.low
        return np.hstack([terms, terms[:, self.pairs[:, 0]] * terms[:, self.pairs[:, 1]]])

    def scores(self, states: Floats, site: Ints) -> Floats:
        return self.terms(states) @ self.coefficients + self.intercepts[site]


def fit_additive(
    states: Floats,
    binned: Binned,
    target: Floats,
    site: Ints,
    n_sites: int,
    n_patients: int,
    is_check: Bools,
    loss: Callable[[Floats], float],
) -> Additive:
    """Fit a ridge regression to one column of `target`, or a ridge logit to several one-hot ones.

    The features most related to the target get curves and wide priors, and the others straight
    lines and narrow ones (an adaptive ridge). The rows of
    `is_check` are not fitted on: `loss` of their scores chooses the penalty.
    """
    train, n_outputs = ~is_check, target.shape[1]
    ranked, strength = screen(binned.codes[train], target[train])
    n_curves = min(MOST_CURVES, 1 + n_patients // PATIENTS_PER_CURVE, int((strength > 0).sum()))
    column, low, high = _segments(states[train][:: train.sum() // 10_000 + 1], ranked, n_curves)
    # Outcomes repeat within a patient, so their rows overstate how much they can bear.
    n_gated = (len(states) if n_outputs > 1 else n_patients) // ROWS_PER_GATED_CURVE
    pairs = _gated(column, ranked[: min(n_curves, 1 + min(MOST_GATED_CURVES, n_gated))])
    counts = np.bincount(site[train], minlength=n_sites)
    fitted_sites = np.argsort(-counts, kind="stable")[: MOST_SITES * (n_sites > 1)]
    shape = Additive(column, low, high, pairs, np.zeros(0), np.zeros(0))
    design = np.hstack([site[:, None] == fitted_sites, shape.terms(states)], dtype=np.float32)
    slopes: Floats = np.zeros((design.shape[1], n_outputs))
    intercept = target[train].mean(0)
    if n_outputs > 1:
        intercept = np.log(intercept + 0.5 / train.sum())
    if design.shape[1] and is_check.any() and np.ptp(target[train], axis=0).any():
        scale = np.sqrt(strength).clip(NARROWEST_PRIOR)[column]
        centre = design.mean(0, dtype=np.float64)
        design -= centre.astype(np.float32)
        whiten = _whitening(design[train], len(fitted_sites))
        whiten *= np.r_[np.ones(len(fitted_sites)), scale, np.full(len(pairs), GATED_PRIOR)]
        design = design @ whiten.astype(np.float32)
        slopes, intercept = _ridge_path(design, target, is_check, loss, intercept)
        slopes = whiten @ slopes
        intercept = intercept - centre @ slopes
    intercepts = np.tile(intercept, (n_sites + 1, 1))
    intercepts[fitted_sites] += slopes[: len(fitted_sites)]
    intercepts[-1] = counts @ intercepts[:-1] / counts.sum()
    coefficients = slopes[len(fitted_sites) :].astype(np.float32)
    return Additive(column, low, high, pairs, coefficients, intercepts.astype(np.float32))


def _segments(states: Floats, ranked: Ints, n_curves: int) -> tuple[Ints, Floats, Floats]:
    """Return the feature and the two ends of each term, the curves' first."""
    quantiles = np.quantile(states, KNOTS, axis=0, method="nearest").astype(np.float32)
    terms = []
    for rank, feature in enumerate(ranked):
        knots = np.unique(quantiles[:, feature] if rank < n_curves else quantiles[[0, -1], feature])
        if len(knots) == 1:  # a rare flag
            knots = np.unique(np.quantile(states[:, feature], [0, 1]).astype(np.float32))
        terms += [(feature, *ends) for ends in pairwise(knots)]
    column, low, high = np.reshape(terms, (-1, 3)).T
    return column.astype(np.int32), low.astype(np.float32), high.astype(np.float32)


def _gated(column: Ints, curves: Ints) -> Ints:
    """Pair a few terms of the first curve with all of the others', so that those can vary with it.

    What clinicians do at a given pressure depends on what is already running.
    """
    first = np.flatnonzero(np.isin(column, curves[:1]))
    gates = [part[len(part) // 2] for part in np.array_split(first, MOST_GATES) if len(part)]
    gated = np.flatnonzero(np.isin(column, curves[1:]))
    return np.array(list(product(gates, gated)), np.int32).reshape(-1, 2)


def _whitening(design: Floats, n_sites: int) -> Floats:
    """Return the matrix that makes each column independent of those before it, and of size 1.

    The optimiser then needs few steps. Columns that hardly vary are left smaller than that.
    """
    gram = (design.T @ design).astype(np.float64) / len(design)
    floor = np.where(np.arange(len(gram)) < n_sites, 0.05, 0.005)
    root = np.linalg.cholesky(gram + np.diag(floor))
    return solve_triangular(root, np.eye(len(gram)), lower=True).T


def _ridge_path(
    design: Floats, target: Floats, is_check: Bools, loss: Callable[[Floats], float], flat: Floats
) -> tuple[Floats, Floats]:
    """Return the slopes and intercepts under the best penalty; no slopes if none helps."""
    from sklearn.linear_model import LogisticRegression, Ridge

    # The search is cut short on purpose. A context manager would not be safe among threads.
    warnings.filterwarnings("ignore", "lbfgs failed to converge", module="sklearn")
    seen, checked, known = design[~is_check], design[is_check], target[~is_check]
    logit = LogisticRegression(max_iter=MOST_ITERATIONS, warm_start=True)

    def fit(variance: float, rows: slice | Ints) -> tuple[Floats, Floats]:
        if len(flat) == 1:
            ridge = Ridge(1 / variance, solver="cholesky").fit(seen[rows], known[rows, 0])
            return ridge.coef_[:, None], np.atleast_1d(ridge.intercept_)
        logit.set_params(C=variance).fit(seen[rows], known[rows].argmax(1))
        given = logit.classes_[-len(logit.coef_) :]  # of two classes, the first is the zero
        slopes = np.zeros((design.shape[1], len(flat)))
        intercept = np.full(len(flat), -np.log(2 * len(seen)))
        intercept[logit.classes_] = 0
        slopes[:, given], intercept[given] = logit.coef_.T, logit.intercept_
        return slopes, intercept

    # A logit's prior is chosen on a sample, which also gives the whole fit a good start.
    sample: slice | Ints = slice(None)
    if len(flat) > 1 and len(seen) > ROWS_FOR_PRIOR:
        one_of_each = known.argmax(0)  # a warm start needs the same actions
        sample = np.union1d(np.arange(0, len(seen), len(seen) // ROWS_FOR_PRIOR + 1), one_of_each)
    best: tuple[Floats, Floats] = np.zeros((design.shape[1], len(flat))), flat
    chosen = None
    least = loss(checked @ best[0] + flat)
    for variance in PRIOR_VARIANCES[len(flat) > 1 :]:
        slopes, intercept = fit(variance, sample)
        if (error := loss(checked @ slopes + intercept)) < least:
            best, least, chosen = (slopes, intercept), error, variance
        elif chosen:
            break
    return fit(chosen, slice(None)) if chosen and not isinstance(sample, slice) else best
