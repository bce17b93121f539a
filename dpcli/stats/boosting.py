"""Gradient boosting for squared error, small enough to store in an artifact."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Floats, Ints, Rng
from dpcli.stats.bins import Binned
from dpcli.stats.cells import look_up
from dpcli.stats.trees import Forest, Growth, grow_tree, join, single_leaf

LEARNING_RATE = 0.15
MOST_TREES = 120
PATIENCE = 8
ROWS_PER_TREE = 20_000
PRIOR_ROWS = 20.0
SHALLOW = Growth(min_leaf=20, max_depth=4, feature_share=1)


@dataclass(frozen=True, eq=False)
class Boosted:
    forest: Forest
    leaf_values: Floats  # (n_leaves, 1)

    def predict(self, states: Floats) -> Floats:
        blocks = np.split(states, range(ROWS_PER_TREE, len(states), ROWS_PER_TREE))
        sums = [look_up(self.forest.cells(block), self.leaf_values) for block in blocks]
        return np.concatenate(sums)[:, 0]


def constant(value: float) -> Boosted:
    return Boosted(single_leaf(), np.array([[value]]))


def average(models: Sequence[Boosted]) -> Boosted:
    leaf_values = np.concatenate([model.leaf_values for model in models]) / len(models)
    return Boosted(join([model.forest for model in models]), leaf_values)


def boost(
    states: Floats, binned: Binned, target: Floats, train: Ints, check: Ints, rng: Rng
) -> Boosted:
    """Fit `target` on the `train` rows, for as long as the error on the `check` rows falls."""
    check = rng.permutation(check)[:ROWS_PER_TREE]
    train = rng.permutation(train)[: 4 * ROWS_PER_TREE]
    rows = np.concatenate([train, check])
    states, mean = states[rows], target[train].mean()
    residual = target[rows] - mean
    trees = [single_leaf()]
    values = [np.array([mean])]
    errors = [np.square(residual[len(train) :]).sum()]
    while len(trees) < min(MOST_TREES, int(np.argmin(errors)) + PATIENCE):
        drawn = rng.choice(len(train), min(ROWS_PER_TREE, -(-len(train) // 2)), replace=False)
        tree = grow_tree(binned, train[drawn], residual[drawn], None, SHALLOW, rng)
        leaf = tree.cells(states)[:, 0]
        sums = np.bincount(leaf[: len(train)], residual[: len(train)], tree.n_cells)
        value = LEARNING_RATE * sums / (np.bincount(leaf[: len(train)]) + PRIOR_ROWS)
        residual -= value[leaf]
        trees.append(tree)
        values.append(value)
        errors.append(np.square(residual[len(train) :]).sum())
    kept = int(np.argmin(errors)) + 1
    return Boosted(join(trees[:kept]), np.concatenate(values[:kept])[:, None])
