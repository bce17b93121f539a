"""A short rule in clinical units for each cluster, and how well it fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.arrays import Bools, Floats, Ints

MAX_CONDITIONS = 3
MIN_IMPROVEMENT = 0.01  # in F1: a condition must earn its words
QUANTILES = np.linspace(0.01, 0.99, 99)
MAX_LEVELS = 16

Rule = dict[int, tuple[int, int]]  # feature: its lowest and highest bin


@dataclass(frozen=True)
class Description:
    text: str
    precision: float  # of the decision points that meet the rule, the share in the cluster
    recall: float  # of the cluster, the share that meets the rule
    features: list[str]


@dataclass(frozen=True, eq=False)
class _Scale:
    """Bin i of a feature holds the values above cuts[i - 1] and up to cuts[i]."""

    name: str
    cuts: Floats
    is_whole: bool
    is_flag: bool
    starts_at_zero: bool  # the first bin is "none", as with a dose

    def phrase(self, low: int, high: int) -> str:
        if self.is_flag or (self.starts_at_zero and high == 0):
            return self.name if low else f"no {self.name}"
        if low == 0:
            return f"{self.name} up to {_number(self.cuts[high])}"
        if high == len(self.cuts):
            return f"{self.name} above {_number(self.cuts[low - 1])}"
        first, last = _number(self.cuts[low - 1] + self.is_whole), _number(self.cuts[high])
        return f"{self.name} {first}" + (f" to {last}" if last != first else "")


def describe(
    states: Floats, names: Sequence[str], cluster: Ints, n_clusters: int, searched: Ints
) -> list[Description]:
    """Find for each cluster the ranges of up to three features that pick it out best, by F1.

    `states` (n_points, n_features) are the decision points. The search reads the rows `searched`;
    precision and recall are measured on all.
    """
    scales = [_scale(name, column) for name, column in zip(names, states.T, strict=True)]
    bins = np.array([np.searchsorted(s.cuts, x) for s, x in zip(scales, states.T, strict=True)])
    bins = bins.astype(np.uint8)
    descriptions = []
    for number in range(1, n_clusters + 1):
        inside = cluster == number
        rule = _search(bins[:, searched], inside[searched], [len(s.cuts) + 1 for s in scales])
        meets = _meets(bins, rule)
        phrases = [scales[feature].phrase(*rule[feature]) for feature in rule]
        descriptions.append(
            Description(
                text=", ".join(phrases) or "any decision point",
                precision=float((meets & inside).sum() / max(meets.sum(), 1)),
                recall=float((meets & inside).sum() / max(inside.sum(), 1)),
                features=[names[feature] for feature in rule],
            )
        )
    return descriptions


def _scale(name: str, values: Floats) -> _Scale:
    levels = np.unique(values)
    is_whole = bool((levels == levels.round()).all())
    if is_whole and len(levels) <= MAX_LEVELS:  # a score or a flag
        return _Scale(name, levels[:-1], True, levels.tolist() == [0, 1], starts_at_zero=False)
    # Rounded inner quantiles read well, and are not one patient's value as an extreme is.
    quantiles = np.quantile(values, QUANTILES).astype(float)
    spread = quantiles[-5] - quantiles[4] or float(values.std(dtype=float)) or 1.0
    decimals = 1 - int(np.floor(np.log10(spread / 2)))
    cuts = np.unique(quantiles.round(min(decimals, 0) if is_whole else decimals))
    cuts = cuts.astype(values.dtype)
    cuts = cuts[(cuts >= levels[0]) & (cuts < levels[-1])]
    return _Scale(name, cuts, is_whole, False, bool(len(cuts) and cuts[0] == levels[0] == 0))


def _number(value: np.floating) -> str:
    return np.format_float_positional(value + 0, trim="-")


def _meets(bins: Ints, rule: Rule) -> Bools:
    meets = np.ones(bins.shape[1], bool)
    for feature, (low, high) in rule.items():
        meets &= (bins[feature] >= low) & (bins[feature] <= high)
    return meets


def _search(bins: Ints, inside: Bools, n_bins: Sequence[int]) -> Rule:
    """Add the best condition at a time, and after each let the earlier ones move."""
    rule: Rule = {}
    score = 2 * inside.sum() / (inside.sum() + len(inside))
    while len(rule) < MAX_CONDITIONS:
        extended, new_score = _extend(bins, inside, n_bins, rule)
        for feature in rule:
            others = {other: ends for other, ends in extended.items() if other != feature}
            moved, moved_score = _extend(bins, inside, n_bins, others)
            if moved_score > new_score:
                extended, new_score = moved, moved_score
        if new_score < score + MIN_IMPROVEMENT:
            break
        rule, score = extended, new_score
    return dict(sorted(rule.items(), key=lambda item: _meets(bins, dict([item])).sum()))


def _extend(bins: Ints, inside: Bools, n_bins: Sequence[int], rule: Rule) -> tuple[Rule, float]:
    meets = _meets(bins, rule)
    best, best_score = rule, 0.0
    for feature, (codes, size) in enumerate(zip(bins, n_bins, strict=True)):
        if feature in rule or size == 1:
            continue
        hits, found = (
            np.r_[0, np.bincount(codes[rows], minlength=size).cumsum()]
            for rows in (meets & inside, meets)
        )
        low, high = np.triu_indices(size)
        f1 = 2 * (hits[high + 1] - hits[low]) / (found[high + 1] - found[low] + inside.sum() + 1e-9)
        n_bounds = (low > 0).astype(int) + (high < size - 1)
        pick = np.where(n_bounds > 0, f1 - n_bounds * MIN_IMPROVEMENT / 2, -np.inf).argmax()
        if f1[pick] > best_score:
            best, best_score = rule | {feature: (int(low[pick]), int(high[pick]))}, float(f1[pick])
    return best, best_score
