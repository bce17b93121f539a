"""The regression behind every outcome model: grown once, then cheap for each new target."""

from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.stats.bins import Binned, bin_states
from dpcli.stats.cells import cell_sums, look_up
from dpcli.stats.shrinkage import shrunk_means
from dpcli.stats.trees import Forest, Growth, grow_tree, join

N_TREES = 6
N_DRAFT_TREES = 1
MOST_ROWS_PER_TREE = 20_000
FARTHEST = 5.0  # standard deviations: one outlier must not steer a linear model
ROWS_TO_TRY_ALL_FEATURES = 20  # the share tried falls with the rows, to one feature per split
MIN_LEAF = 8
LARGEST_MIN_LEAF = 250
PRIOR_ROWS = (3.0, 12.0, 50.0, 200.0, 1000.0, 1e6)


@dataclass(frozen=True, eq=False)
class Design:
    """Predictors per node: a constant, then standardised columns."""

    matrix: Floats
    binned: Binned

    def with_columns(self, *columns: Floats) -> "Design":
        extra = _standardised(np.column_stack(columns))
        more = bin_states(extra)
        return Design(np.hstack([self.matrix, extra]), self.binned.beside(more))


def design(states: Floats) -> Design:
    matrix = np.hstack([np.ones((len(states), 1), np.float32), _standardised(states)])
    return Design(matrix, bin_states(matrix))


def _standardised(states: Floats) -> Floats:
    scaled = np.empty(states.shape[::-1], np.float32)
    for position, column in enumerate(states.T):
        column = column.astype(np.float64)
        # Scale by the bulk, so that clipping leaves it its resolution; a rare flag has no bulk.
        bulk = column.clip(*np.quantile(column[:: len(column) // 20_000 + 1], [0.005, 0.995]))
        spread = bulk.std() if np.ptp(bulk) else column.std()
        scaled[position] = ((column - bulk.mean()) / (spread or 1.0)).clip(-FARTHEST, FARTHEST)
    return np.ascontiguousarray(scaled.T)


class Smoother:
    """Weighted ridge regression, plus the mean of its residuals within the leaves of a forest.

    The line carries trends into thinly sampled regions, where leaves alone leave confounding
    behind; the leaves find thresholds, interactions and repeated states.
    """

    def __init__(
        self,
        predictors: Design,
        weight: Floats,
        train: Bools,
        guide: Floats,
        rng: Rng,
        n_trees: int = N_TREES,
    ) -> None:
        """Grow the forest on the `train` nodes, to separate what the line misses of `guide`.

        The other nodes of positive `weight` only choose how far the leaves are shrunk.
        """
        self.matrix, self.weight = predictors.matrix, (weight * train).astype(np.float32)
        self.rows = np.flatnonzero(self.weight)
        # Uneven weights make each row worth less, so leaves and priors grow to match.
        dilution = float(np.square(weight[self.rows]).sum() / weight[self.rows].sum())
        rooted = self.matrix[self.rows] * np.sqrt(self.weight[self.rows, None])
        penalty = np.r_[1e-6, np.full(rooted.shape[1] - 1, dilution * rooted.shape[1] / 4)]
        self.inverse = np.linalg.inv(rooted.T @ rooted + np.diag(penalty))
        missed = guide - self._line(guide)
        held_out = np.flatnonzero(weight * ~train)
        # A first deep tree shows how much detail there is to find, so the others can stop sooner.
        trees = [_grow(predictors.binned, self.rows, weight * missed, MIN_LEAF, rng)]
        self._plant(trees, missed, weight, held_out, dilution)
        min_leaf = int(np.clip(self.prior / 16, MIN_LEAF, LARGEST_MIN_LEAF))
        for _ in range(n_trees - 1):
            trees.append(_grow(predictors.binned, self.rows, weight * missed, min_leaf, rng))
        if n_trees > 1:
            self._plant(trees, missed, weight, held_out, dilution)

    def _plant(
        self, trees: list[Forest], missed: Floats, weight: Floats, held_out: Ints, dilution: float
    ) -> None:
        self.forest = join(trees)
        self.cells = self.forest.cells(self.matrix)
        self.mass = self._sums(np.ones(len(missed)))[:, 0]
        sums, cells = self._sums(missed), self.cells[held_out]
        errors = [
            weight[held_out] @ np.square(missed[held_out] - self._leaves(cells, sums, dilution * k))
            for k in PRIOR_ROWS
        ]
        self.prior = dilution * PRIOR_ROWS[np.argmin(errors)]

    def __call__(self, target: Floats) -> Floats:
        """Return every node's fitted value."""
        line = self._line(target)
        return line + self._leaves(self.cells, self._sums(target - line), self.prior)

    def _sums(self, values: Floats) -> Floats:
        weighted = (self.weight * values)[self.rows]
        return cell_sums(self.cells, self.forest.n_cells, self.rows, weighted)

    def _leaves(self, cells: Ints, sums: Floats, prior: float) -> Floats:
        means = shrunk_means(self.forest, sums, self.mass, prior)
        return look_up(cells, means / len(self.forest.roots))[:, 0]

    def _line(self, target: Floats) -> Floats:
        coefficients = self.inverse @ ((self.weight * target).astype(np.float32) @ self.matrix)
        return self.matrix @ coefficients.astype(np.float32)


def _grow(binned: Binned, rows: Ints, target: Floats, min_leaf: int, rng: Rng) -> Forest:
    size = min(MOST_ROWS_PER_TREE, -(-len(rows) // 2))
    drawn = np.sort(rng.choice(rows, size, replace=False))
    growth = Growth(min_leaf, feature_share=min(0.35, ROWS_TO_TRY_ALL_FEATURES / len(binned.codes)))
    return grow_tree(binned, drawn, target[drawn], None, growth, rng)
