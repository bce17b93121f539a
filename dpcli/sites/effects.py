"""How much more often each group treats than its case mix predicts.

The model is a logit with a normal random effect for each group, on top of an offset that holds the
case mix. The effects' spread is integrated over a grid, each point by Laplace's approximation, so
that intervals stay honest with few groups. A patient's rows are not independent, so each group's
likelihood is tempered by its design effect.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, ndtri

from dpcli.runtime.arrays import Bools, Floats, Ints

SPREADS = np.geomspace(5, 0.01, 48)  # standard deviations of the groups' log odds ratios
PRIOR_SPREAD = 0.5  # the scale of their half-Cauchy prior
WIDE_SPREAD = 2.0  # hardly shrinks, but keeps the effect of a group that never treats finite
OFFSET_STEP = 0.25
MOST_ITERATIONS, TOLERANCE = 50, 1e-4


@dataclass(frozen=True, eq=False)
class Treated:
    """One entry per row."""

    group: Ints  # 0, 1, ...; each has a row
    unit: Ints  # rows of one unit, as a rule a patient, may be correlated
    is_treated: Bools
    offset: Floats  # the log odds of treatment, up to a constant


@dataclass(frozen=True)
class Interval:
    value: float
    lower: float
    upper: float


@dataclass(frozen=True, eq=False)
class Effects:
    """The arrays have one entry per group. All is relative to the typical group."""

    expected: Floats  # treated rows
    standard_error: Floats  # of observed less expected, were the group typical
    log_odds_ratio: Floats  # shrunken
    log_odds_ratio_error: Floats
    median_odds_ratio: Interval
    share_between: float  # of the variance in treating one and the same state


def group_effects(rows: Treated) -> Effects:
    """Estimate the effects of two or more groups, given both treated and untreated rows."""
    cells, units = _Cells(rows), _Units(rows)
    wide = cells.mode(WIDE_SPREAD, np.ones(cells.n_groups), np.zeros(cells.n_groups))[0]
    pooled, own = units.design_effects(expit(rows.offset + wide[rows.group]))
    fits, effect, design_effect = [], wide, np.maximum(pooled, own)
    for spread in SPREADS:
        effect, variance, log_likelihood = cells.mode(spread, design_effect, effect)
        fits.append((effect, variance, log_likelihood))
    effects, variances, log_posterior = map(np.array, zip(*fits, strict=True))
    log_posterior += np.log(SPREADS / (1 + (SPREADS / PRIOR_SPREAD) ** 2))
    posterior = np.exp(log_posterior - log_posterior.max())
    posterior /= posterior.sum()
    mean = posterior @ effects
    weight = _typical(mean, cells.precision(np.sqrt(posterior @ SPREADS**2), design_effect, mean))
    typical, relative = weight @ mean, effects - (effects @ weight)[:, None]
    variance = posterior @ (_of_contrast(variances, weight) + (relative - (mean - typical)) ** 2)

    chance = expit(rows.offset + typical)
    information = _sums(rows.group, chance * (1 - chance))
    # The larger of the two guards each tail: the model's where few are treated, and the units'
    # own where one of them accounts for the excess.
    noise = np.maximum(pooled * information, units.squares(rows.is_treated - chance))
    spreads = np.interp([0.5, 0.025, 0.975], (posterior.cumsum() - posterior / 2), SPREADS)
    return Effects(
        expected=_sums(rows.group, chance),
        standard_error=information * np.sqrt(_of_contrast(noise / information**2, weight)),
        log_odds_ratio=mean - typical,
        log_odds_ratio_error=np.sqrt(variance),
        median_odds_ratio=Interval(*(median_odds_ratio(spreads[i]) for i in (0, 2, 1))),
        share_between=cells.share_between(typical, spreads[0]),
    )


def median_odds_ratio(spread: float) -> float:
    """Return the median, over pairs of groups, of the keener one's odds ratio to the other."""
    return float(np.exp(np.sqrt(2) * ndtri(0.75) * spread))


def recalibrated(offset: Floats, is_treated: Bools, group: Ints, site: Ints | None) -> Floats:
    """Rescale a learned offset, and add the effect of `site`, each fitted beside the groups'.

    A learner shrinks, and what it leaves of the case mix would be credited to the groups.
    """
    factors = [group] if site is None else [site, group]
    effects = [np.zeros(factor.max() + 1) for factor in factors]
    centred, slope, score = offset - offset.mean(), 1.0, offset.astype(float)
    for _ in range(MOST_ITERATIONS):
        moved = 0.0
        for factor, effect in zip(factors, effects, strict=True):
            chance = expit(score)
            gradient = _sums(factor, is_treated - chance) - effect / WIDE_SPREAD**2
            curvature = _sums(factor, chance * (1 - chance)) + 1 / WIDE_SPREAD**2
            step = (gradient / curvature).clip(-1, 1)
            effect += step
            score += step[factor]
            moved = max(moved, np.abs(step).max())
        chance = expit(score)
        curvature = (chance * (1 - chance)) @ centred**2 + 1
        change = np.clip(((is_treated - chance) @ centred + 1 - slope) / curvature, -0.5, 0.5)
        slope, score = slope + change, score + change * centred
        if max(moved, abs(change)) < 10 * TOLERANCE:
            break
    return score - effects[-1][group]


def _sums(codes: Ints, values: Floats | Bools) -> Floats:
    return np.bincount(codes, values).astype(float, copy=False)


def _typical(effects: Floats, precision: Floats) -> Floats:
    """Return the weights of a mean over the middle third of the evidence.

    In a plain mean, one extreme group would make outliers of all the rest.
    """
    order, weight = np.argsort(effects, kind="stable"), np.empty(len(effects))
    thirds = 3 * precision[order].cumsum() / precision.sum()
    weight[order] = np.diff(thirds.clip(1, 2), prepend=1)
    return weight


def _of_contrast(variance: Floats, weight: Floats) -> Floats:
    """Return the variance of each independent estimate less their weighted mean.

    A group with over half of the weight is credited with half, as the weights were not fixed.
    """
    return variance * (1 - 2 * weight).clip(0) + (variance @ weight**2)[..., None]


class _Cells:
    """The rows of a group that have nearly the same offset count as one."""

    def __init__(self, rows: Treated) -> None:
        band = np.rint((rows.offset - rows.offset.min()) / OFFSET_STEP).astype(np.int64)
        cell, n_bands = rows.group * (band.max() + 1) + band, band.max() + 1
        size = np.bincount(cell)
        filled = np.flatnonzero(size)
        self.group, self.size = filled // n_bands, size[filled]
        self.offset = _sums(cell, rows.offset)[filled] / self.size
        self.n_treated = _sums(cell, rows.is_treated)[filled]
        self.n_groups = int(rows.group.max()) + 1

    def mode(
        self, spread: float, design_effect: Floats, effect: Floats
    ) -> tuple[Floats, Floats, float]:
        """Return the likeliest effects, their variances, and the log likelihood of the spread."""
        for _ in range(MOST_ITERATIONS):
            chance = expit(self.offset + effect[self.group])
            score = _sums(self.group, self.n_treated - self.size * chance) / design_effect
            information = _sums(self.group, self.size * chance * (1 - chance)) / design_effect
            kept = 1 / (1 + spread**2 * information)  # the prior's share in each effect
            mean = kept @ (information * effect + score) / (kept @ information)
            step = kept * (mean + spread**2 * (information * effect + score)) - effect
            effect = effect + step.clip(-1, 1)
            if np.abs(step).max() < TOLERANCE:
                break
        odds = self.offset + effect[self.group]
        fit = self.n_treated * log_expit(odds) + (self.size - self.n_treated) * log_expit(-odds)
        log_likelihood = (fit / design_effect[self.group]).sum() + 0.5 * (
            np.log(kept).sum()
            - np.log(kept @ information)
            - ((effect - mean) ** 2).sum() / spread**2
        )
        return effect, spread**2 * kept, float(log_likelihood)

    def precision(self, spread: float, design_effect: Floats, effect: Floats) -> Floats:
        """Return how much each group says about the mean of all."""
        chance = expit(self.offset + effect[self.group])
        information = _sums(self.group, self.size * chance * (1 - chance)) / design_effect
        return information / (1 + spread**2 * information)

    def share_between(self, typical: float, spread: float) -> float:
        """Split p(1 - p) of each state into the variance of the groups' chances, and the rest."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(21)
        chance = expit(self.offset[:, None] + typical + spread * nodes)
        mean, square = (chance**power @ (weights / weights.sum()) for power in (1, 2))
        return float(self.size @ (square - mean**2) / (self.size @ (mean * (1 - mean))))


class _Units:
    """Sums over each unit's rows within a group."""

    def __init__(self, rows: Treated) -> None:
        n_groups = int(rows.group.max()) + 1
        pair = rows.unit.astype(np.int64) * n_groups + rows.group
        pairs, self.place = np.unique(pair, return_inverse=True)
        self.group, self.is_treated = pairs % n_groups, rows.is_treated

    def squares(self, residual: Floats) -> Floats:
        return _sums(self.group, _sums(self.place, residual) ** 2)

    def design_effects(self, chance: Floats) -> tuple[float, Floats]:
        """Return how many rows make one row's worth of evidence: overall, and in each group.

        Each is the units' variance about their own group's fit, over that of independent rows.
        """
        residual = _sums(self.place, self.is_treated - chance)
        information = _sums(self.place, chance * (1 - chance))
        total = _sums(self.group, information)
        leverage = information / total[self.group]
        residual -= leverage * _sums(self.group, residual)[self.group]
        seen = _sums(self.group, residual**2)
        independent = total * (1 - _sums(self.group, leverage**2)) + 1e-9
        return max(1.0, float(seen.sum() / independent.sum())), seen / independent
