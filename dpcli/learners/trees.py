"""Trees as partitions of the state space.

A forest here holds no predictions, only the leaf of each state. Whoever uses it averages a target
within those leaves (`dpcli.learners.cells`), as often as the target changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.arrays import Floats, Ints, Rng
from dpcli.compiled import compiled
from dpcli.learners.bins import N_BINS, Binned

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
    rows = rows.astype(np.int32)
    action = np.zeros(len(rows), np.int32) if action is None else action.astype(np.int32)
    spread = float(target.std()) if len(rows) else 0.0
    scaled = (target / (spread or 1.0)).astype(np.float64)
    n_features = len(binned.codes)
    most_nodes = 2 * min(len(rows) // growth.min_leaf, 2**growth.max_depth) + 1
    feature = np.full(most_nodes, LEAF, np.int32)
    cut, child = np.zeros((2, most_nodes), np.int32)
    n_nodes = _grow(
        binned.codes,
        rows,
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
    histogram = np.zeros((N_BINS, n_actions, 2))  # count and sum
    total = np.zeros((n_actions, 2))
    order = np.arange(len(codes))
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
        best = 1e-9
        for tried in range(len(order)):
            if tried >= n_tried and feature[node] != LEAF:
                break
            n_draws += 1
            swap = tried + int(uniform[n_draws % len(uniform)] * (len(order) - tried))
            order[tried], order[swap] = order[swap], order[tried]
            column, filled = codes[order[tried]], 0
            for i in range(start, stop):
                code = column[rows[i]]
                histogram[code, action[i], 0] += 1.0
                histogram[code, action[i], 1] += target[i]
                filled |= 1 << code
            gain, code = _best_cut(histogram, filled, total, stop - start, min_leaf, weights)
            if gain > best:
                best, feature[node], cut[node] = gain, order[tried], code
        if feature[node] == LEAF:
            continue
        column, middle = codes[feature[node]], start
        for i in range(start, stop):
            if column[rows[i]] <= cut[node]:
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
    histogram: Floats, filled: int, total: Floats, n_rows: int, min_leaf: int, weights: Floats
) -> tuple[float, int]:
    """Return the best gain and its bin, and empty the histogram. `filled` marks the used bins."""
    best, best_code, previous, n_left, sum_left = 0.0, 0, -1, 0.0, 0.0
    for code in range(N_BINS):
        if not (filled >> code) & 1:
            continue
        n_right = n_rows - n_left
        allowed = n_left >= min_leaf and n_right >= min_leaf
        gain = weights[0] * sum_left**2 * n_rows / (n_left * n_right) if allowed else 0.0
        balance, expected = weights[2] * n_rows / (n_left * n_right), n_left / n_rows
        for a in range(len(total)):
            if total[a, 0] == 0.0:
                continue
            n_left += histogram[code, a, 0]
            sum_left += histogram[code, a, 1]
            if previous < 0:
                continue
            count, amount = histogram[previous, a, 0], histogram[previous, a, 1]
            histogram[code, a, 0] += count
            histogram[code, a, 1] += amount
            histogram[previous, a, 0] = histogram[previous, a, 1] = 0.0
            if allowed:
                gain += balance * (count - expected * total[a, 0]) ** 2
                if weights[1]:
                    left, right = count + EFFECT_PRIOR_ROWS, total[a, 0] - count + EFFECT_PRIOR_ROWS
                    gain += weights[1] * amount**2 * (left + right) / (left * right)
        if gain > best:
            best, best_code = gain, (previous + code - 1) // 2  # midway across empty bins
        previous = code
    for a in range(len(total)):
        histogram[previous, a, 0] = histogram[previous, a, 1] = 0.0
    return best, best_code
