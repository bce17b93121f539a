"""The regressors that can be asked for by name, in place of the cross-validated blend."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpcli.policy.bellman import Bellman
from dpcli.policy.families import (
    MOST_DISTINCT_STATES,
    Family,
    everyone,
    family,
    forest,
    identical_states,
)
from dpcli.policy.model import with_action
from dpcli.policy.smoother import CellCounts, Smoother, Weights
from dpcli.runtime.arrays import Floats, Rng
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.bins import bin_states
from dpcli.stats.boosting import constant
from dpcli.stats.cells import cell_sums
from dpcli.stats.prototypes import Prototypes, find_prototypes
from dpcli.stats.trees import LEAF, Forest, Growth, join
from dpcli.support.tiles import distinct_rows

FALLBACK_WEIGHT = 1e-9
MOST_LANDMARKS = 2000
EXTRA_TREES = (10, 50)
MOST_PAIR_CELLS = 2e7  # states times actions times trees: the work of one iteration
MOST_ROWS_PER_EXTRA_TREE = 50_000


def tabular(bellman: Bellman) -> Smoother:
    """Q is the mean target of the rows with the very same state and action."""
    states = identical_states(bellman)
    if states is None:
        raise InputError(
            f"--regressor tabular takes at most {MOST_DISTINCT_STATES:,} distinct states, and "
            "these features give more; use --regressor auto"
        )
    return Smoother(*_plain_means(bellman, states))


def kernel(bellman: Bellman, squared_radius: float, rng: Rng) -> Smoother:
    """Kernel-based RL: Q is the mean target of an action's rows, weighted by their similarity.

    The kernel's overall scale is arbitrary, so it is sharpened until a row at the edge of the
    neighbourhood weighs exp(-2). Past MOST_LANDMARKS distinct points, each moves to a landmark.
    """
    is_point = np.arange(bellman.inputs.shape[1]) >= bellman.n_features
    distinct, _ = distinct_rows(np.ascontiguousarray(bellman.inputs[:, is_point]))
    landmarks = Prototypes(is_point.astype(np.float64), bellman.inputs[distinct])
    if landmarks.n_cells > MOST_LANDMARKS:
        landmarks = find_prototypes(bellman.inputs, landmarks.stretch, MOST_LANDMARKS, rng)
    from scipy.spatial.distance import pdist, squareform

    distance = squareform(pdist(landmarks.centres[:, is_point], "sqeuclidean"))
    blur = np.eye(landmarks.n_cells + 1)
    blur[1:, 1:] = np.exp(-np.minimum(distance * max(1, 2 / (squared_radius + 1e-30)), 60))
    return Smoother(*_plain_means(bellman, family("landmarks", landmarks, bellman), blur))


class ExtraTrees(Smoother):
    """The thesis's regressor: fully grown extremely randomised trees on state and action.

    They are grown once, on the logged returns, and each iteration re-averages their leaves. A
    small forest on the states alone gives the value of usual care and the propensities.
    """

    def __init__(self, bellman: Bellman, rng: Rng) -> None:
        trajectories = bellman.trajectories
        binned = bin_states(bellman.inputs[: len(trajectories), : bellman.n_features])
        growth = Growth(min_leaf=10, choice=2)
        states = forest(
            "small leaves", bellman, binned, bellman.rows(), bellman.returns, growth, 8, rng
        )
        super().__init__(*_plain_means(bellman, states))
        affordable = MOST_PAIR_CELLS / (len(bellman.inputs) * trajectories.n_actions)
        n_trees = int(np.clip(affordable, *EXTRA_TREES))
        pairs = join(map_blocks(_extra_tree, rng.spawn(n_trees), bellman, title="Growing trees"))
        self.located = replace(self.located.model, pairs=pairs).locate(bellman.inputs)
        assert self.located.pair_cells is not None
        rows = self.counts.acted
        self._pairs = (
            self.located.pair_cells,
            pairs.n_cells,
            rows * trajectories.n_actions + trajectories.action[rows],
        )
        self._divisor = n_trees * cell_sums(*self._pairs)

    def _advantage(self, target: Floats, td_residual: Floats) -> Floats:
        return cell_sums(*self._pairs, target[self.counts.acted]) / self._divisor


def _plain_means(bellman: Bellman, states: Family, blur: Floats | None = None) -> tuple[Any, ...]:
    """Return the arguments of a `Smoother` that takes one family's means as they are."""
    weight = np.array([FALLBACK_WEIGHT, 1])
    weights = Weights(weight, weight, np.array([[0.0], [1.0]]), priors=[0])
    counts = CellCounts(bellman, [everyone(bellman), states], bellman.rows(), blur)
    return counts, weights, constant(0), np.zeros(len(bellman.inputs), np.float32)


def _extra_tree(rng: Rng, bellman: Bellman) -> Forest:
    from sklearn.tree import ExtraTreeRegressor

    trajectories = bellman.trajectories
    rows = rng.permutation(bellman.with_action(bellman.rows()))[:MOST_ROWS_PER_EXTRA_TREE]
    states = bellman.inputs[rows, : bellman.n_features]
    pairs = with_action(states, trajectories.action[rows], trajectories.n_actions)
    # Rows with equal returns may differ in later targets, so the jitter keeps the tree splitting.
    returns = bellman.returns[rows] / (bellman.returns.std() or 1) + 1e-3 * rng.normal(
        size=len(rows)
    )
    regressor = ExtraTreeRegressor(random_state=int(rng.integers(2**31)))
    return _as_forest(regressor.fit(pairs, returns).tree_)


def _as_forest(tree: Any) -> Forest:
    """Renumber a scikit-learn tree so that each node's children are neighbours."""
    splits = np.flatnonzero(tree.children_left >= 0)
    left = 1 + 2 * np.arange(len(splits))
    place = np.zeros(tree.node_count, np.int64)
    place[tree.children_left[splits]], place[tree.children_right[splits]] = left, left + 1
    feature = np.full(tree.node_count, LEAF, np.int32)
    threshold, child = np.zeros(tree.node_count, np.float32), np.zeros(tree.node_count, np.int32)
    exact = tree.threshold[splits]
    rounded = exact.astype(np.float32)
    feature[place[splits]], child[place[splits]] = tree.feature[splits], left
    threshold[place[splits]] = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)
    child[feature == LEAF] = np.arange(tree.node_count - len(splits))
    return Forest(np.zeros(1, np.int32), feature, threshold, child)
