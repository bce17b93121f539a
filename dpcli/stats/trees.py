"""Trees as partitions of the state space.

A forest here holds no predictions, only the leaf of each state. Whoever uses it averages a target
within those leaves (`dpcli.stats.cells`), as often as the target changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Floats, Ints, Rng
from dpcli.runtime.compiled import compiled
from dpcli.stats.bins import N_BINS, Binned

LEAF = -1
# Rows of a rare action count for little in a split until there are about this many.
EFFECT_PRIOR_ROWS = 5.0


@dataclass(frozen=True, eq=False)
class Forest:
    """Nodes of all trees, flat. A state goes to `child` if at most `threshold`, else `child + 1`.

    At a leaf `feature` is LEAF and `child` is the leaf's number, unique within the forest.
    """

    roots: Ints
    feature: Ints
    threshold: Floats
    child: Ints

    @property
    def n_cells(self) -> int:
        return int((self.feature == LEAF).sum())

    def cells(self, states: Floats) -> Ints:
        """Return the (n_states, n_trees) leaves of a (n_states, n_features) matrix."""
        leaves = np.empty((len(states), len(self.roots)), np.int32)
        states = np.ascontiguousarray(states, np.float32)
        _descend(states, self.roots, self.feature, self.threshold, self.child, leaves)
        return leaves


@dataclass(frozen=True)
class Growth:
    """When to split, and what a split should separate: the three weights add up its gains."""

    min_leaf: int
    max_depth: int = 40
    feature_share: float = 0.5  # tried at each node
    level: float = 1.0  # the target's mean, in units of its variance
    effect: float = 0.0  # the target's mean under each action, likewise
    choice: float = 0.0  # the frequencies of the actions (Gini)


def grow_tree(
    binned: Binned, rows: Ints, target: Floats, action: Ints | None, growth: Growth, rng: Rng
) -> Forest:
    """Grow one tree on `rows`. `target` and `action` (known, from 0) have one entry per row."""
    action = np.zeros(len(rows), np.int32) if action is None else action.astype(np.int32)
    spread = float(target.std()) if len(rows) else 0.0
    scaled = (target / (spread or 1.0)).astype(np.float64)
    n_features = binned.codes.shape[1]
    most_nodes = 2 * min(len(rows) // growth.min_leaf, 2**growth.max_depth) + 1
    feature = np.full(most_nodes, LEAF, np.int32)
    cut, child = np.zeros((2, most_nodes), np.int32)
    n_nodes = _grow(
        binned.codes[rows],
        binned.n_bins,
        np.arange(len(rows), dtype=np.int32),
        scaled,
        action,
        int(action.max(initial=0)) + 1,
        growth.min_leaf,
        growth.max_depth,
        int(np.ceil(growth.feature_share * n_features)),
        np.array([growth.level, growth.effect, growth.choice], np.float64),
        rng.random(2**12 + 1),
        feature,
        cut,
        child,
    )
    feature, cut, child = feature[:n_nodes], cut[:n_nodes], child[:n_nodes]
    is_leaf = feature == LEAF
    child[is_leaf] = np.arange(is_leaf.sum())
    threshold = np.zeros(n_nodes, np.float32)
    threshold[~is_leaf] = binned.edges[feature[~is_leaf], cut[~is_leaf]]
    return Forest(np.zeros(1, np.int32), feature, threshold, child)


def single_leaf() -> Forest:
    """Return the partition that puts every state in one cell."""
    first = np.zeros(1, np.int32)
    return Forest(first, np.full(1, LEAF, np.int32), np.zeros(1, np.float32), first)


def join(forests: Sequence[Forest]) -> Forest:
    """Put trees side by side, numbering their leaves on from one another."""
    roots, children, n_nodes, n_leaves = [], [], 0, 0
    for forest in forests:
        roots.append(forest.roots + n_nodes)
        children.append(forest.child + np.where(forest.feature == LEAF, n_leaves, n_nodes))
        n_nodes, n_leaves = n_nodes + len(forest.feature), n_leaves + forest.n_cells
    return Forest(
        np.concatenate(roots, dtype=np.int32),
        np.concatenate([forest.feature for forest in forests]),
        np.concatenate([forest.threshold for forest in forests]),
        np.concatenate(children, dtype=np.int32),
    )


@compiled()
def _descend(
    states: Floats, roots: Ints, feature: Ints, threshold: Floats, child: Ints, leaves: Ints
) -> None:
    for row in range(len(states)):
        at = leaves[row]
        for tree in range(len(roots)):
            at[tree] = roots[tree]
        moving = True
        while moving:  # all trees step together, so that their memory reads overlap
            moving = False
            for tree in range(len(roots)):
                node = at[tree]
                if feature[node] != LEAF:
                    at[tree] = child[node] + (states[row, feature[node]] > threshold[node])
                    moving = True
        for tree in range(len(roots)):
            at[tree] = child[at[tree]]


@compiled(error_model="numpy")
def _grow(
    codes: Ints,
    bins: Ints,
    rows: Ints,
    target: Floats,
    action: Ints,
    n_actions: int,
    min_leaf: int,
    max_depth: int,
    n_tried: int,
    weights: Floats,
    uniform: Floats,
    feature: Ints,
    cut: Ints,
    child: Ints,
) -> int:
    """Split nodes breadth first. A node owns a stretch of `rows`, `target` and `action`."""
    span = np.zeros((len(feature), 3), np.int64)  # start, stop, depth
    span[0, 1] = len(rows)
    histogram = np.zeros((n_actions, n_tried, N_BINS, 2), np.float32)  # count and sum
    total = np.zeros((n_actions, 2))
    scratch = np.zeros((7, N_BINS))
    order = np.arange(codes.shape[1])
    node, n_nodes, n_draws = -1, 1, 0
    while node + 1 < n_nodes:
        node += 1
        start, stop, depth = span[node, 0], span[node, 1], span[node, 2]
        if stop - start < 2 * min_leaf or depth == max_depth:
            continue
        for a in range(n_actions):
            total[a, 0] = total[a, 1] = 0.0
        for i in range(start, stop):
            total[action[i], 0] += 1.0
            total[action[i], 1] += target[i]
        for i in range(start, stop):  # so that no split is credited with an action's main effect
            target[i] -= total[action[i], 1] / total[action[i], 0]
        for at in range(len(order)):
            n_draws += 1
            swap = at + int(uniform[n_draws % len(uniform)] * (len(order) - at))
            order[at], order[swap] = order[swap], order[at]
        best, first = 1e-6, 0
        while feature[node] == LEAF and first < len(order):  # more features, if these were no use
            tried = order[first : first + n_tried]
            first += n_tried
            for i in range(start, stop):
                row, counts, value = codes[rows[i]], histogram[action[i]], np.float32(target[i])
                for at in range(len(tried)):
                    code = row[np.uint32(tried[at])]
                    counts[at, code, 0] += np.float32(1)
                    counts[at, code, 1] += value
            for at in range(len(tried)):
                n_bins = bins[tried[at]]
                gain, code = _best_cut(histogram, at, n_bins, total, min_leaf, weights, scratch)
                if gain > best:
                    best, feature[node], cut[node] = gain, tried[at], code
        if feature[node] == LEAF:
            continue
        middle = start
        for i in range(start, stop):
            if codes[rows[i], feature[node]] <= cut[node]:
                rows[i], rows[middle] = rows[middle], rows[i]
                target[i], target[middle] = target[middle], target[i]
                action[i], action[middle] = action[middle], action[i]
                middle += 1
        child[node] = n_nodes
        span[n_nodes, 0], span[n_nodes, 1], span[n_nodes, 2] = start, middle, depth + 1
        span[n_nodes + 1, 0], span[n_nodes + 1, 1], span[n_nodes + 1, 2] = middle, stop, depth + 1
        n_nodes += 2
    return n_nodes


@compiled(error_model="numpy")
def _best_cut(
    histogram: Floats,
    at: int,
    n_bins: int,
    total: Floats,
    min_leaf: int,
    weights: Floats,
    scratch: Floats,
) -> tuple[float, int]:
    """Return the best gain of feature `at` and the last bin on its left; empty its histogram.

    Each action adds its terms to all the bins in one loop, which the compiler vectorises.
    """
    count, amount, n_left, sum_left = scratch[0], scratch[1], scratch[2], scratch[3]
    effect, squares, products = scratch[4], scratch[5], scratch[6]
    for code in range(n_bins):
        n_left[code] = sum_left[code] = effect[code] = squares[code] = products[code] = 0
    n_rows, total_squares, prior = 0.0, 0.0, EFFECT_PRIOR_ROWS
    for a in range(len(total)):
        if total[a, 0] == 0:
            continue
        n_given, n_so_far, sum_so_far = total[a, 0], 0.0, 0.0
        n_rows, total_squares = n_rows + total[a, 0], total_squares + total[a, 0] ** 2
        for code in range(n_bins):
            n_so_far += histogram[a, at, code, 0]
            sum_so_far += histogram[a, at, code, 1]
            count[code], amount[code] = n_so_far, sum_so_far
            histogram[a, at, code, 0] = histogram[a, at, code, 1] = 0
        for code in range(n_bins):
            n_left[code] += count[code]
            sum_left[code] += amount[code]
            left, right = count[code] + prior, n_given - count[code] + prior
            effect[code] += amount[code] * amount[code] * (left + right) / (left * right)
            squares[code] += count[code] * count[code]
            products[code] += count[code] * n_given
    best, first, last = 0.0, 0, 0
    for code in range(n_bins):
        if n_left[code] < min_leaf or n_rows - n_left[code] < min_leaf:
            continue
        share = n_left[code] / n_rows
        choice = squares[code] - 2 * share * products[code] + share * share * total_squares
        gain = (weights[0] * sum_left[code] ** 2 + weights[2] * choice) / (
            n_left[code] * (1 - share)
        )
        gain += weights[1] * effect[code]
        if gain > best:
            best, first, last = gain, code, code
        elif n_left[code] == n_left[first]:
            last = code
    return best, (first + last) // 2  # midway across empty bins
