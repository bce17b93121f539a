"""A short rule in clinical units for each cluster, and how well it fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpcli.io.columns import MEASURED_SUFFIX
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng

N_SEARCHED = 5000
ROWS_PER_OUTSIDER = 4
MAX_CONDITIONS = 3
MIN_IMPROVEMENT = 0.02  # in F1: a condition must earn its words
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
    firsts: Floats | None = None  # each bin's lowest value, where the values are whole
    starts_at_zero: bool = False  # the first bin is "none", as with a dose

    def phrase(self, low: int, high: int) -> str:
        name = self.name
        if self.firsts is not None and self.firsts.tolist() == [0, 1]:
            is_noun = "=" not in name and not name.endswith(MEASURED_SUFFIX)
            return name if low else f"no {name}" if is_noun else f"not {name}"
        if high == len(self.cuts):
            return f"{name} above {_number(self.cuts[low - 1])}"
        last = _number(self.cuts[high])
        if self.starts_at_zero and high == 0:
            return f"no {name}"
        if self.firsts is not None and self.firsts[low] == self.cuts[high]:
            return f"{name} {last}"
        if low == 0:
            return f"{name} up to {last}"
        if self.firsts is not None:
            return f"{name} {_number(self.firsts[low])} to {last}"
        first = "above 0" if self.starts_at_zero and low == 1 else _number(self.cuts[low - 1])
        return f"{name} {first} to {last}"


def describe(states: Floats, names: Sequence[str], cluster: Ints, rng: Rng) -> list[Description]:
    """Find for each cluster the ranges of up to three features that pick it out best, by F1.

    The search reads a sample of the clusters' rows and a few from outside, without which it would
    say "map above 59" of a cluster that ends at 64. Precision and recall count the clusters' rows.
    """
    if not cluster.any():
        return []
    rows, outside = np.flatnonzero(cluster), np.flatnonzero(cluster == 0)
    outside = rng.permutation(outside)[: min(len(rows), N_SEARCHED) // ROWS_PER_OUTSIDER]
    searched = np.r_[rng.permutation(rows)[:N_SEARCHED], outside]
    scales = [_scale(name, x) for name, x in zip(names, states[searched].T, strict=True)]
    sample, bins, label = (
        _bins(states[searched], scales),
        _bins(states[rows], scales),
        cluster[rows],
    )
    descriptions = []
    for number in range(1, cluster.max() + 1):
        rule = _search(sample, cluster[searched] == number, [len(s.cuts) + 1 for s in scales])
        meets, inside = _meets(bins, rule), label == number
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


def _bins(states: Floats, scales: Sequence[_Scale]) -> Ints:
    columns = zip(scales, states.T, strict=True)
    return np.array([np.searchsorted(scale.cuts, x).astype(np.uint8) for scale, x in columns])


def _scale(name: str, values: Floats) -> _Scale:
    levels = np.unique(values)
    is_whole = bool((levels == levels.round()).all())
    if is_whole and len(levels) <= MAX_LEVELS:  # a score or a flag
        return _Scale(name, levels[:-1], levels)
    # Rounded inner quantiles read well, and are not one patient's value as an extreme is.
    quantiles = np.quantile(values, QUANTILES).astype(float)
    spread = quantiles[-5] - quantiles[4] or float(values.std(dtype=float)) or 1.0
    decimals = 1 - int(np.floor(np.log10(spread / 2)))
    cuts = np.unique(quantiles.round(min(decimals, 0) if is_whole else decimals))
    cuts = cuts.astype(values.dtype)
    cuts = cuts[(cuts >= levels[0]) & (cuts < levels[-1])]
    firsts = np.r_[levels[0], cuts + 1] if is_whole else None
    return _Scale(name, cuts, firsts, bool(len(cuts) and cuts[0] == levels[0] == 0))


def _number(value: np.floating) -> str:
    return np.format_float_positional(value + 0, trim="-")


def _meets(bins: Ints, rule: Rule) -> Bools:
    meets = np.ones(bins.shape[1], bool)
    for feature, (low, high) in rule.items():
        meets &= (bins[feature] >= low) & (bins[feature] <= high)
    return meets


def _f1(bins: Ints, inside: Bools, rule: Rule) -> float:
    meets = _meets(bins, rule)
    return 2 * (meets & inside).sum() / max(meets.sum() + inside.sum(), 1)


def _without(rule: Rule, feature: int) -> Rule:
    return {other: ends for other, ends in rule.items() if other != feature}


def _search(bins: Ints, inside: Bools, n_bins: Sequence[int]) -> Rule:
    """Add the best condition at a time, letting the earlier ones move, then drop the idle ones."""
    score = partial(_f1, bins, inside)
    rule: Rule = {}
    for _ in range(MAX_CONDITIONS):
        earlier, rule = rule, _extend(bins, inside, n_bins, rule)
        for feature in earlier:
            rule = max(rule, _extend(bins, inside, n_bins, _without(rule, feature)), key=score)
    for feature in reversed(list(rule)):
        if score(_without(rule, feature)) > score(rule) - MIN_IMPROVEMENT:
            rule = _without(rule, feature)
    return dict(sorted(rule.items(), key=lambda item: _meets(bins, dict([item])).sum()))


def _extend(bins: Ints, inside: Bools, n_bins: Sequence[int], rule: Rule) -> Rule:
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
        pick = np.where(n_bounds > 0, f1 - n_bounds * MIN_IMPROVEMENT / 4, -np.inf).argmax()
        if f1[pick] > best_score:
            best, best_score = rule | {feature: (int(low[pick]), int(high[pick]))}, float(f1[pick])
    return best
