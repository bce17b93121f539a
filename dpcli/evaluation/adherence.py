"""Where usual care followed a piece of advice, and how likely it was to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from dpcli.evaluation.usual_care import UsualCare
from dpcli.runtime.arrays import Bools, Floats, Ints

MOST_CALIBRATION_ROWS = 200_000
SMALLEST = 1e-4


@dataclass(frozen=True, eq=False)
class Adherence:
    """Arrays have one entry per advised row."""

    rows: Ints
    follows: Bools
    chance: Floats  # that usual care follows the advice
    residual: Floats  # about follows - chance; its mean is 0 in every state
    odds: Floats  # what the policy multiplies the odds of following by; infinite if it is strict
    pattern: Ints  # numbers the different sets of allowed actions, the commonest first
    is_known: bool  # whether the table's own propensities were used

    @cached_property
    def floor(self) -> float:
        """A chance below this would let one row outweigh the sampling error of all the others."""
        return min(0.05, max(len(self.rows), 1) ** -0.5)

    @cached_property
    def variance(self) -> Floats:
        """Of the residual, in each state."""
        return self.chance * (1 - self.chance)

    @cached_property
    def denominator(self) -> Floats:
        return self.chance + (1 - self.chance) / self.odds

    @cached_property
    def shortfall(self) -> Floats:
        """Return how much less each row followed than the policy would have, on average.

        Under a nudge the policy's own chance depends on usual care's. The last term corrects for
        that being estimated (Kennedy 2019).
        """
        return self.chance / self.denominator - self.follows + self.correction

    @cached_property
    def correction(self) -> Floats:
        return self.residual / (self.odds * self.denominator**2)

    @cached_property
    def ratio(self) -> Floats:
        """The policy's probability of what was done, over usual care's."""
        weight = self.residual * (1 - 1 / self.odds) / self.denominator + 1
        return np.where(self.follows | np.isfinite(self.odds), weight.clip(0, 1 / self.floor), 0.0)


def adherence(usual: UsualCare, allowed: Bools, odds: Floats | None = None) -> Adherence:
    """`allowed` is (n_rows, n_actions or more), with no mark where the policy defers.

    Columns beyond the table's actions are actions that were never taken. Rows that are not
    eligible, or where every action is allowed, are left to usual care. So is the rest of a stay
    that has run for twice as long as 99% of them.
    """
    trajectories = usual.trajectories
    n_actions, is_free = trajectories.n_actions, allowed[:, : trajectories.n_actions].all(1)
    # Or the thousands of rows of one very long stay would outweigh all the other patients.
    longest = 2 * np.quantile(np.bincount(trajectories.trajectory), 0.99, method="lower")
    is_decision = trajectories.is_eligible & (trajectories.step < longest)
    rows = np.flatnonzero(allowed.any(1) & ~is_free & is_decision)
    allowed, action = allowed[rows, :n_actions], trajectories.action[rows]
    follows = allowed[np.arange(len(rows)), action] & (action >= 0)
    modelled = (usual.propensities[rows, :n_actions] * allowed).sum(1, dtype=np.float64)
    chance = _calibrated(modelled, follows)
    residual = follows - chance
    is_known = usual.logged_propensity is not None and bool((allowed.sum(1) == 1).all())
    if usual.logged_propensity is not None:
        # Only the followers' own chance is stated. It is enough to give the residual mean 0.
        stated = chance * (follows / usual.logged_propensity[rows] - 1)
        residual = np.where(allowed.sum(1) == 1, stated, residual)
    odds = np.full(len(rows), np.inf) if odds is None else odds[rows]
    return Adherence(rows, follows, chance, residual, odds, _patterns(allowed), is_known)


def _calibrated(modelled: Floats, follows: Bools) -> Floats:
    """Platt's scaling, with a slope of its own for the chances below a half."""
    from sklearn.linear_model import LogisticRegression

    log_odds = logit(modelled.clip(SMALLEST, 1 - SMALLEST))
    scores = np.c_[log_odds, log_odds.clip(max=0)]
    drawn = np.random.default_rng(0).permutation(len(follows))[:MOST_CALIBRATION_ROWS]
    if follows[drawn].all() or not follows[drawn].any():
        return np.full(len(follows), 1 - SMALLEST if follows[drawn].all() else SMALLEST)
    fit = LogisticRegression(solver="newton-cholesky").fit(scores[drawn], follows[drawn])
    return expit(scores @ fit.coef_[0] + fit.intercept_).clip(SMALLEST, 1 - SMALLEST)


def _patterns(allowed: Bools) -> Ints:
    keys = allowed @ np.random.default_rng(0).random(allowed.shape[1])
    _, number, counts = np.unique(keys.round(12), return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-counts, kind="stable"))[number]
