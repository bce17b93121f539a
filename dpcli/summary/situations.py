"""Finding the situations in which practice is divided.

A classification tree of the clinicians' choice is grown and pruned as in CART, and its divided
leaves are the situations. It reads the choices themselves and not the kernel, and cuts only at
round numbers, so that the earlier steps' random starts do not move it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import xlogy

from dpcli.io.containers import MIN_PATIENTS
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.summary.boxes import Bound
from dpcli.support.precedents import n_distinct
from dpcli.support.relevance import largest_z

MOST_SITUATIONS = 8
MOST_DEPTH, MOST_FEATURES = 6, 3  # of a situation, beside what is running
CUTS_TRIED, CHOICES_TESTED = 8, 12
SMALLEST_SHARE = 0.003  # of all rows, on either side of a cut
EVEN_SHARE = 0.2
# Of a cut. It is the best of hundreds, so the usual 2 would pass noise. The larger are for cohorts
# in which cuts that barely pass come and go.
LEAST_Z, STABLE = (4.0, 5.0, 6.0), 0.7
LEAST_DIFFERENCE = 0.1  # the share of choices that must differ between neighbouring situations
# Rows that are each treated one way, but not the same way, only look divided. So the model of
# disagreement must see this much of it too.
MODELLED_SHARE = 0.75
MANY_UNMEASURED = 0.05
MOST_CUTS = 250
NEARLY_BEST = 0.9  # the roundest cut with this share of the best one's gain is taken


@dataclass(frozen=True, eq=False)
class Axis:
    """One feature of the rows. Code i is for values above cuts[i - 1] and up to cuts[i]."""

    bound: Bound  # names the feature, with no limits
    cuts: Floats
    roundness: Floats
    codes: Ints
    is_filled: Bools

    @classmethod
    def of(cls, bound: Bound, values: Floats, is_filled: Bools) -> "Axis":
        cuts = round_cuts(values[~is_filled])
        if bound.kind == "running":
            cuts = np.union1d(cuts, [0])
        elif np.isin(values, [0, 1]).all():
            bound, cuts = replace(bound, kind="flag"), np.zeros(1)
        codes = np.searchsorted(cuts.astype(np.float32), values).astype(np.uint8)
        return cls(bound, cuts, roundness(cuts), codes, is_filled)


@dataclass(frozen=True, eq=False)
class Logged:
    """The rows that situations are found in."""

    axes: list[Axis]
    choice: Ints  # 0, 1, ...
    disagreement: Floats
    patient: Ints
    site: Ints


@dataclass(eq=False)
class _Node:
    rows: Ints
    bounds: dict[int, Bound]  # by axis
    counts: Floats  # of each choice
    is_divided: bool
    children: list["_Node"] = field(default_factory=list)
    is_fixed: bool = False  # it is cut by what is running, which the wording of a choice needs

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def situations(self) -> list["_Node"]:
        return [node for node in self.walk() if node.is_divided and not node.children]


@dataclass(frozen=True)
class Found:
    boxes: list[list[Bound]]
    telling: list[str]  # the numeric features, those that best describe the situations first
    stability: float | None


def find_situations(
    logged: Logged, least: float, most: int | None, n_trials: int, seed: int
) -> Found:
    """Return at most `most` situations in which at least a share `least` of the choices differ.

    Stability is the mean `agreement` with the situations found afresh in resamples of the patients.
    Where it is low and `most` is not given, coarser situations are tried.
    """
    seeds = [None, *np.random.default_rng(seed).integers(2**31, size=n_trials).tolist()]
    best = Found([], [], None)
    for z in LEAST_Z:
        trials = map_blocks(_trial, seeds, logged, least, most, z, title="Finding situations")
        (found, label), *resampled = trials
        if not found.boxes:
            break
        stability = float(np.mean([agreement(label, other) for _, other in resampled]))
        if best.stability is None or stability > best.stability:
            best = replace(found, stability=stability)
        if stability >= STABLE or most:
            break
    return best


def agreement(first: Ints, second: Ints) -> float:
    """Return the share of rows that keep their situation, when situations are best paired off.

    Rows that are in none in both are left out, since they would make any two look alike.
    """
    from scipy.optimize import linear_sum_assignment

    shape = (first.max() + 1, second.max() + 1)
    shared = np.bincount(first * shape[1] + second, minlength=np.prod(shape)).reshape(shape)[1:, 1:]
    kept = shared[linear_sum_assignment(shared, maximize=True)].sum()
    return float(kept / np.count_nonzero(first + second))


def round_cuts(values: Floats) -> Floats:
    """Return the multiples of 1 or 5 times a power of ten that divide the bulk of the values."""
    if not len(values):
        return np.zeros(0)
    bulk = values.astype(float).clip(*np.quantile(values, [SMALLEST_SHARE, 1 - SMALLEST_SHARE]))
    if (widest := bulk.std() / 4) < 1e-12:
        return np.zeros(0)
    decimals = -int(np.floor(np.log10(widest)))
    step = (5 if widest * 10.0**decimals >= 5 else 1) * 10.0**-decimals
    if (values == values.round()).all():
        step = max(step, 1)
    multiples = np.unique(np.ceil(bulk / step - 1e-4))[:-1]
    return (step * multiples[:: len(multiples) // MOST_CUTS + 1]).round(decimals) + 0.0


def roundness(cuts: Floats) -> Floats:
    """Return the largest of ..., 0.5, 1, 5, 10, ... that each cut is a multiple of."""
    units = np.outer(10.0 ** np.arange(-12, 16), [1, 5]).ravel()
    multiple = cuts[:, None] / units
    return (units * np.isclose(multiple, multiple.round(), rtol=1e-9, atol=0)).max(1)


def _trial(
    seed: int | None, logged: Logged, least: float, most: int | None, z: float
) -> tuple[Found, Ints]:
    """Find the situations in a resample of the patients; with no seed, in the rows given."""
    copies = np.ones(logged.patient.max() + 1)
    if seed is not None:
        copies = np.random.default_rng(seed).poisson(copies).astype(float)
    root = _Grower(logged, copies, least, z).grow(np.arange(len(logged.choice)), {}, 0)
    cut_on = [axis for node in root.walk() for axis in node.bounds]
    _prune(root, most)
    ranked = sorted(root.situations(), key=lambda node: node.counts.max() / node.counts.sum())
    label, boxes = np.zeros(len(logged.choice), int), []
    for number, node in enumerate(ranked[: most or MOST_SITUATIONS], 1):
        label[node.rows] = number
        boxes.append(
            [_worded(bound, logged.axes[n], node.rows) for n, bound in node.bounds.items()]
        )
    used = [axis for node in ranked for axis in node.bounds]
    apart = np.argsort([-_separation(axis, label > 0) for axis in logged.axes], kind="stable")
    bounds = [logged.axes[axis].bound for axis in dict.fromkeys([*used, *cut_on, *apart])]
    return Found(boxes, [bound.feature for bound in bounds if bound.kind != "flag"], None), label


def _separation(axis: Axis, inside: Bools) -> float:
    """Return how far a feature's mean in the situations is from its mean elsewhere, in spreads.

    It is scaled by the share of their rows that had it measured.
    """
    measured = ~axis.is_filled
    within, beyond = axis.codes[inside & measured], axis.codes[~inside & measured]
    if not len(within) or not len(beyond):
        return 0.0
    gap = abs(within.mean() - beyond.mean()) / (axis.codes[measured].std() + 1e-9)
    return float(gap * len(within) / inside.sum())


def _worded(bound: Bound, axis: Axis, rows: Ints) -> Bound:
    """Unmeasured rows followed their filled-in value. Say so, or if they are few, drop them."""
    return replace(bound, or_unmeasured=bool(axis.is_filled[rows].mean() >= MANY_UNMEASURED))


class _Grower:
    def __init__(self, logged: Logged, copies: Floats, least: float, least_z: float) -> None:
        self.logged, self.copies, self.least, self.least_z = logged, copies, least, least_z
        self.weight, self.n_choices = copies[logged.patient], int(logged.choice.max()) + 1
        self.smallest = max(SMALLEST_SHARE * self.weight.sum(), MIN_PATIENTS)

    def grow(self, rows: Ints, bounds: dict[int, Bound], depth: int) -> _Node:
        logged, weight = self.logged, self.weight[rows]
        counts = np.bincount(logged.choice[rows], weight, self.n_choices).astype(float)
        node = _Node(rows, bounds, counts, self._is_divided(rows, counts))
        split = self._by_running(node)
        node.is_fixed = split is not None
        might_be_divided = (logged.disagreement[rows] >= MODELLED_SHARE * self.least).any()
        if split is None and depth < MOST_DEPTH and might_be_divided:
            split, depth = self._best_split(node), depth + 1
        if split is not None:
            number, cut = split
            axis = logged.axes[number]
            bound, limit = bounds.get(number, axis.bound), float(axis.cuts[cut])
            is_low = axis.codes[rows] <= cut
            node.children = [
                self.grow(rows[is_low], bounds | {number: replace(bound, up_to=limit)}, depth),
                self.grow(rows[~is_low], bounds | {number: replace(bound, above=limit)}, depth),
            ]
        return node

    def _is_divided(self, rows: Ints, counts: Floats) -> bool:
        """Allow one standard error, or a small situation near the limit would come and go."""
        patient, total = self.logged.patient[rows], counts.sum()
        differs = self.logged.choice[rows] != counts.argmax()
        if n_distinct(patient[differs]) < MIN_PATIENTS or not total:
            return False
        share = 1 - counts.max() / total
        error = np.sqrt(self.copies @ np.bincount(patient, differs - share, len(self.copies)) ** 2)
        modelled = self.weight[rows] @ self.logged.disagreement[rows] / total
        return bool(share + error / total >= self.least and modelled >= MODELLED_SHARE * self.least)

    def _by_running(self, node: _Node) -> tuple[int, int] | None:
        for number, axis in enumerate(self.logged.axes):
            if axis.bound.kind == "running" and number not in node.bounds:
                cut = int(np.searchsorted(axis.cuts, 0))
                if 0 < np.count_nonzero(axis.codes[node.rows] <= cut) < len(node.rows):
                    return number, cut
        return None

    def _best_split(self, node: _Node) -> tuple[int, int] | None:
        """Only measured values count, so a feature gains nothing by showing who was charted."""
        axes, rows = self.logged.axes, node.rows[self.weight[node.rows] > 0]
        choice, weight, candidates = self.logged.choice[rows], self.weight[rows], set()
        is_full = sum(bound.kind != "running" for bound in node.bounds.values()) >= MOST_FEATURES
        for number, axis in enumerate(axes):
            if not len(axis.cuts) or (is_full and number not in node.bounds):
                continue
            cell = axis.codes[rows].astype(np.intp) * self.n_choices + choice
            size = (len(axis.cuts) + 1) * self.n_choices
            counts = np.bincount(cell, weight * ~axis.is_filled[rows], size)
            below = counts.reshape(-1, self.n_choices).cumsum(0)
            low, high = below[:-1], below[-1] - below[:-1]
            gain = _entropy(below[-1]) - _entropy(low) - _entropy(high)
            smaller = np.minimum(low.sum(1), high.sum(1))
            # The best cut may set a few odd patients apart and fail, so an even one is tried too.
            for least in (self.smallest, max(self.smallest, EVEN_SHARE * below[-1].sum())):
                gain[smaller < least] = 0
                cut = np.lexsort((gain, axis.roundness, gain >= NEARLY_BEST * gain.max()))[-1]
                candidates.add((gain[cut], number, int(cut)))
        for gain, number, cut in sorted(candidates, reverse=True)[:CUTS_TRIED]:
            measured = rows[~axes[number].is_filled[rows]]
            if gain > 0 and self._is_real(measured, axes[number].codes[measured] <= cut):
                return number, cut
        return None

    def _is_real(self, rows: Ints, is_low: Bools) -> bool:
        patient, site = self.logged.patient[rows], self.logged.site[rows]
        if min(n_distinct(patient[is_low]), n_distinct(patient[~is_low])) < MIN_PATIENTS:
            return False
        choice = self.logged.choice[rows]
        common = np.argsort(-np.bincount(choice), kind="stable")[:CHOICES_TESTED]
        chosen = choice[:, None] == common
        return largest_z(is_low[:, None], chosen, patient, site, self.copies) > self.least_z


def _entropy(counts: Floats) -> Floats:
    """In nats, summed over the rows. The last axis is the choices."""
    total = counts.sum(-1)
    return xlogy(total, total) - xlogy(counts, counts).sum(-1)


def _prune(root: _Node, most: int | None) -> None:
    """Undo the cuts that say too little, and then the weakest until few situations are left."""
    while twigs := [
        node
        for node in root.walk()
        if node.children and not node.is_fixed and not any(c.children for c in node.children)
    ]:
        idle = [
            node
            for node in twigs
            if not any(child.is_divided for child in node.children)
            or (most is None and _difference(node) < LEAST_DIFFERENCE)
        ]
        if not idle and len(root.situations()) <= (most or MOST_SITUATIONS):
            return
        # Joining two situations loses detail; any other cut's loss is of patients.
        joining = [node for node in twigs if all(child.is_divided for child in node.children)]
        for node in idle or [min(joining or twigs, key=_gain)]:
            node.children = []


def _difference(node: _Node) -> float:
    low, high = (child.counts / child.counts.sum() for child in node.children)
    return float(np.abs(low - high).sum() / 2)


def _gain(node: _Node) -> float:
    return float(_entropy(node.counts) - sum(_entropy(child.counts) for child in node.children))
