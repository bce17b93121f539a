"""The regression behind every outcome model: grown once, then cheap for each new target."""

from dataclasses import dataclass

import numpy as np

from dpcli.arrays import Floats, Ints, Rng
from dpcli.learners.bins import Binned, bin_states
from dpcli.learners.cells import cell_sums, look_up
from dpcli.learners.trees import Growth, grow_tree, join

N_TREES = 8
MOST_ROWS_PER_TREE = 25_000
FARTHEST = 5.0  # standard deviations: one outlier must not steer a linear model
MIN_LEAF = 10
PRIOR_ROWS = 3.0


@dataclass(frozen=True, eq=False)
class Design:
    """Predictors per node: a constant, then standardised columns."""

    matrix: Floats
    binned: Binned

    def with_columns(self, *columns: Floats) -> "Design":
        extra = _standardised(np.column_stack(columns))
        more = bin_states(extra)
        codes = np.concatenate([self.binned.codes, more.codes])
        edges = np.concatenate([self.binned.edges, more.edges])
        return Design(np.hstack([self.matrix, extra]), Binned(codes, edges))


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
    behind; the leaves find thresholds, interactions and repeated states. Nodes of weight 0 are
    predicted and never fitted on.
    """

    def __init__(
        self, predictors: Design, weight: Floats, rows: Ints, guide: Floats, rng: Rng
    ) -> None:
        """Grow the forest on `rows`, to separate what the line misses of `guide`."""
        self.matrix, self.weight = predictors.matrix, weight.astype(np.float32)
        self.rows = np.flatnonzero(weight)
        # Uneven weights make each row worth less, so leaves and priors grow to match.
        dilution = float(np.square(weight).sum() / weight.sum())
        rooted = self.matrix[self.rows] * np.sqrt(self.weight[self.rows, None])
        penalty = np.r_[1e-6, np.full(rooted.shape[1] - 1, dilution * rooted.shape[1] / 4)]
        self.inverse = np.linalg.inv(rooted.T @ rooted + np.diag(penalty))
        missed = weight * (guide - self._line(guide))
        growth = Growth(min_leaf=round(MIN_LEAF * max(1.0, dilution)), feature_share=0.4)
        size = min(MOST_ROWS_PER_TREE, -(-len(rows) // 2))
        samples = (np.sort(rng.choice(rows, size, replace=False)) for _ in range(N_TREES))
        forest = join(
            [grow_tree(predictors.binned, s, missed[s], None, growth, rng) for s in samples]
        )
        self.cells = forest.cells(self.matrix)
        mass = cell_sums(self.cells, forest.n_cells, self.rows, weight[self.rows])
        self.divisor = N_TREES * (mass + PRIOR_ROWS * dilution)

    def __call__(self, target: Floats) -> Floats:
        """Return every node's fitted value."""
        line = self._line(target)
        missed = (self.weight * (target - line))[self.rows]
        sums = cell_sums(self.cells, len(self.divisor), self.rows, missed)
        return line + look_up(self.cells, sums / self.divisor)[:, 0]

    def _line(self, target: Floats) -> Floats:
        coefficients = self.inverse @ ((self.weight * target).astype(np.float32) @ self.matrix)
        return self.matrix @ coefficients.astype(np.float32)
