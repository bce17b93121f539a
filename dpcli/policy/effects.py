"""How each treatment's effect varies with the state: an R-learner (Nie and Wager 2021).

A residual outcome is regressed on residual treatments, what was given less what was expected,
each multiplied by a few ramps in single features. All rows inform the same coefficients, whatever
the hour and whatever else was given.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import block_diag, csr_array

from dpcli.policy.single_effects import fit_single_effects
from dpcli.runtime.arrays import Floats, Ints

MOST_COLUMNS = 900  # of the regression: ramps times contrasts
SEGMENTS = (6, 4, 3, 2)  # per feature, as the columns allow
TAIL = 0.01  # the share of rows beyond each outer knot
MOST_TERMS = 60
LEAST_Z = 0.05  # a term smaller than this many of its standard errors is dropped


@dataclass(frozen=True, eq=False)
class Ramps:
    """Term j rises from 0 to 1 as feature `column[j]` goes from `low[j]` to `high[j]`."""

    column: Ints
    low: Floats
    high: Floats

    def terms(self, states: Floats) -> Floats:
        terms = states.take(self.column, axis=1) - self.low
        terms /= self.high - self.low
        return np.clip(terms, 0, 1, out=terms)


@dataclass(frozen=True, eq=False)
class Effects(Ramps):
    """Each contrast's effect, as an intercept plus ramps. A ramp is best known at its `centre`."""

    centre: Floats
    mean: Floats  # (1 + n_terms, n_contrasts); the first row holds the intercepts
    variance: Floats  # the same shape

    def mean_at(self, states: Floats) -> Floats:
        """Return the (n_states, n_contrasts) effects."""
        return self.mean[0] + self.terms(states) @ self.mean[1:]

    def variance_at(self, states: Floats) -> Floats:
        terms = self.terms(states) - self.centre
        return self.variance[0] + np.square(terms) @ self.variance[1:]

    def plus(self, other: "Effects", factor: float) -> "Effects":
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(self, name), getattr(other, name)])

        def summed(ours: Floats, theirs: Floats) -> Floats:
            return np.vstack([ours[0] + theirs[0], ours[1:], theirs[1:]])

        return Effects(
            joined("column"),
            joined("low"),
            joined("high"),
            joined("centre"),
            summed(self.mean, factor * other.mean),
            summed(self.variance, factor**2 * other.variance),
        )


@dataclass(frozen=True, eq=False)
class Design:
    """The regression's columns: each contrast alone, then each `modified` one times each ramp."""

    segments: Ramps
    n_contrasts: int
    modified: Ints
    relevance: Floats  # (len(modified), n_features): how likely each is to modify each effect

    @classmethod
    def choose(cls, states: Floats, information: Floats, expected: Floats) -> "Design":
        """Place knots at quantiles of `states`. `information` ranks the contrasts.

        The last contrast is never modified. Nor are the least informed, if columns run short.
        `expected` has each contrast's expectation in those states, and last the outcome's.
        """
        ranked = np.argsort(-information[:-1], kind="stable")
        for n_segments in SEGMENTS:
            quantiles = np.linspace(TAIL, 1 - TAIL, n_segments + 1)
            knots = np.quantile(states, quantiles, axis=0, method="nearest").T
            ends = [(j, *pair) for j, k in enumerate(knots) for pair in pairwise(np.unique(k))]
            if len(ends) * len(ranked) <= MOST_COLUMNS:
                break
        ends = ends or [(0, 0, 1)]  # with every feature constant, any ramp will do
        column, low, high = np.array(ends, np.float32).T
        segments = Ramps(column.astype(np.int32), low, high)
        modified = ranked[: max(1, MOST_COLUMNS // len(ends))]
        # A feature is likelier to modify an effect if it guides that treatment, or the prognosis.
        shares = _shares(segments, states, expected[:, [*modified, -1]])
        relevance = (1 + states.shape[1] * (shares[:-1] + shares[-1])) / 3
        return cls(segments, len(information), modified, relevance)

    @property
    def n_columns(self) -> int:
        return self.n_contrasts + len(self.modified) * len(self.segments.column)

    def columns(self, terms: Floats, residual: Floats) -> Floats:
        """`terms` are of `segments`, and `residual` is (n_rows, n_contrasts)."""
        products = residual[:, self.modified, None] * terms[:, None, :]
        return np.hstack([residual, products.reshape(len(terms), -1)])

    def scores(self, terms: Floats, residual: Floats, target: Floats) -> Floats:
        """Return `target @ columns(terms, residual)` without building the columns."""
        weighted = residual * target.astype(np.float32)[:, None]
        return np.r_[weighted.sum(0, np.float64), (weighted[:, self.modified].T @ terms).ravel()]

    def fit(self, gram: Floats, score: Floats, noise: float) -> Effects:
        first, last, *candidates = self._candidates
        found = fit_single_effects(gram, score, noise, self.n_contrasts, *candidates)
        z = np.abs(found.mean) * np.sqrt(found.information)
        kept = np.argsort(-z, kind="stable")[: min(MOST_TERMS, int((z > LEAST_Z).sum()))]
        which, term = np.divmod(kept, len(first))
        contrast, first, last = self.modified[which], first[term], last[term]
        is_its = contrast[:, None] == np.arange(self.n_contrasts)
        intercept = found.main - found.centre[:, kept] @ found.mean[kept]
        return Effects(
            self.segments.column[first],
            self.segments.low[first],
            self.segments.high[last],
            found.centre[contrast, kept].astype(np.float32),
            np.vstack([intercept, is_its * found.mean[kept, None]], dtype=np.float32),
            np.vstack([found.main_variance, is_its * found.variance[kept, None]], dtype=np.float32),
        )

    @cached_property
    def _candidates(self) -> tuple[Ints, Ints, csr_array, Floats, Floats]:
        """A candidate is one ramp from any knot to a later one: a step, a hinge or a line."""
        column, width = self.segments.column, self.segments.high - self.segments.low
        first, last = np.nonzero(np.triu(column[:, None] == column))
        place = np.arange(len(column))
        shares = width * ((first[:, None] <= place) & (place <= last[:, None]))
        shares = csr_array(shares / shares.sum(1, keepdims=True), dtype=np.float64)
        relevance, n_ramps = self.relevance[:, column[first]], np.bincount(column)[column[first]]
        prior = relevance / np.bincount(column[first])[column[first]]
        spread = np.sqrt(relevance) * (last - first + 1 == n_ramps)  # small effects are lines
        candidates = block_diag([shares] * len(self.modified), "csr")
        return first, last, candidates, prior.ravel(), spread.ravel()


def _shares(segments: Ramps, states: Floats, targets: Floats) -> Floats:
    """Return (n_targets, n_features) shares of the spread, in an additive fit to each target."""
    terms = segments.terms(states)
    terms -= terms.mean(0)
    gram = (terms.T @ terms).astype(np.float64)
    slopes = np.linalg.solve(gram + 1e-3 * len(terms) * np.eye(len(gram)), terms.T @ targets)
    own = slopes * ((gram * (segments.column[:, None] == segments.column)) @ slopes)
    squares = np.array([np.bincount(segments.column, part, states.shape[1]) for part in own.T])
    spread = np.sqrt(squares.clip(0))
    return spread / (spread.sum(1, keepdims=True) + 1e-30)
