"""The one learner of outcomes and of the clinicians' choice.

An additive spline model with site effects finds the smooth curves. Boosted trees (Friedman 2001),
shallow and then deeper, add the thresholds, interactions and repeated states that it missed. All
tuning is on patients held back from the training rows, and the result is plain arrays.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.stats.bins import Binned, bin_states
from dpcli.stats.cells import look_up
from dpcli.stats.folds import cross_fit, patient_folds
from dpcli.stats.splines import Additive, fit_additive
from dpcli.stats.trees import Forest, Growth, grow_tree, join, single_leaf

UNKNOWN_SITE = -1
MOST_ROWS = 100_000  # or an eighth of them, if that is more, so that the error still falls
ROWS_PER_TREE = 20_000
ROWS_PER_BLOCK = 20_000
CHECK_FOLDS = 6  # one of these is held back for tuning
DEPTHS = (3, 6, 20)
MOST_TREES = 60  # of each depth
PATIENCE = 5
LEARNING_RATE = 0.3
MIN_LEAF = 20
N_SITE_TRAITS = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a model may be fitted on or applied to."""

    states: Floats  # (n_rows, n_features), finite
    patient: Ints
    site: Ints  # from 0; all 0 without sites

    def with_columns(self, *columns: np.ndarray) -> "Sample":
        states = np.hstack([self.states, np.column_stack(columns)], dtype=np.float32)
        return replace(self, states=states)


@dataclass(frozen=True, eq=False)
class Model:
    additive: Additive
    site_traits: Floats  # (n_sites + 1, n_traits): the site effects, as features of the trees
    forest: Forest
    leaf_values: Floats  # (n_leaves, n_outputs)

    def predict(self, states: Floats, site: Ints | int = UNKNOWN_SITE) -> Floats:
        """Return (n_rows,) outcomes, or (n_rows, n_actions) probabilities.

        `site` is one for all rows or one per row. An unknown site is taken to be average.
        """
        sites = np.broadcast_to(site, len(states))
        found = np.empty((len(states), self.leaf_values.shape[1]), np.float32)
        for start in range(0, len(states), ROWS_PER_BLOCK):
            block = slice(start, start + ROWS_PER_BLOCK)
            cells = self.forest.cells(np.hstack([states[block], self.site_traits[sites[block]]]))
            scores = self.additive.scores(states[block], sites[block])
            found[block] = _mean((scores + look_up(cells, self.leaf_values)).T.copy()).T
        return found[:, 0] if found.shape[1] == 1 else found

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """The knots and thresholds are values of single patients, so store them as such."""
        parts = vars(self) | vars(self.additive) | vars(self.forest)
        return {prefix + k: array for k, array in parts.items() if isinstance(array, np.ndarray)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Self:
        def part(kind: Any) -> Any:
            return kind(*(arrays[prefix + field.name] for field in fields(kind)))

        traits, leaf_values = arrays[f"{prefix}site_traits"], arrays[f"{prefix}leaf_values"]
        return cls(part(Additive), traits, part(Forest), leaf_values)


def fit_outcome(sample: Sample, outcome: Floats, rows: Bools, rng: Rng) -> Model:
    """Fit the mean of `outcome` on the marked rows, of which there must be one."""
    drawn = _draw(rows, rng)
    return _fit(sample, drawn, outcome[drawn, None].astype(np.float32), rng)


def fit_choice(sample: Sample, action: Ints, n_actions: int, rows: Bools, rng: Rng) -> Model:
    """Fit the probability of each of two or more actions, numbered from 0, on the marked rows."""
    drawn = _draw(rows, rng)
    return _fit(sample, drawn, np.eye(n_actions, dtype=np.float32)[action[drawn]], rng)


def cross_fit_outcome(
    sample: Sample, outcome: Floats, rows: Bools, fold: Ints, seed: int
) -> Floats:
    """Return every row's expected outcome, as fitted on the marked rows of the other folds."""
    shared = (sample, rows, fit_outcome, outcome)
    return cross_fit(_held_out, fold, *shared, seed=seed, title="Modelling outcomes")


def cross_fit_choice(
    sample: Sample, action: Ints, n_actions: int, rows: Bools, fold: Ints, seed: int
) -> Floats:
    """Return (n_rows, n_actions) propensities, as fitted on the marked rows of the other folds."""
    if n_actions == 1:
        return np.ones((len(action), 1), np.float32)
    shared = (sample, rows, fit_choice, action, n_actions)
    return cross_fit(_held_out, fold, *shared, seed=seed, title="Modelling the clinicians' choice")


def _held_out(
    held_out: Bools, rng: Rng, sample: Sample, rows: Bools, fit: Any, *target: Any
) -> Floats:
    # Where one fold has all the rows, there is nothing else to learn from.
    model = fit(sample, *target, rows & ~held_out if (rows & ~held_out).any() else rows, rng)
    wanted = np.flatnonzero(held_out)
    blocks = np.split(wanted, range(ROWS_PER_BLOCK, len(wanted), ROWS_PER_BLOCK))
    return np.concatenate([model.predict(sample.states[at], sample.site[at]) for at in blocks])


def _draw(rows: Bools, rng: Rng) -> Ints:
    marked = np.flatnonzero(rows)
    most = max(MOST_ROWS, len(marked) // 8)
    return marked if len(marked) <= most else np.sort(rng.choice(marked, most, replace=False))


def _fit(sample: Sample, rows: Ints, target: Floats, rng: Rng) -> Model:
    is_check = patient_folds(sample.patient[rows], CHECK_FOLDS, rng) == 1
    order = np.argsort(is_check, kind="stable")
    rows, target, is_check = rows[order], target[order], is_check[order]
    states, site = sample.states[rows].astype(np.float32, copy=False), sample.site[rows]
    n_patients, n_sites = len(np.unique(sample.patient[rows])), int(sample.site.max()) + 1
    binned, checked = bin_states(states, 5000), target[is_check].T.copy()

    def loss(scores: Floats) -> float:
        return _loss(_mean(scores.T.copy()), checked)

    additive = fit_additive(states, binned, target, site, n_sites, n_patients, is_check, loss)
    effects = additive.intercepts - additive.intercepts[-1]
    directions = np.linalg.svd(effects, full_matrices=False)[2][: min(N_SITE_TRAITS, n_sites - 1)]
    traits = (effects @ directions.T).astype(np.float32)
    # A stay's rows share its outcome, so a leaf of outcomes needs several patients' worth.
    min_leaf = MIN_LEAF if target.shape[1] > 1 else max(MIN_LEAF, 4 * len(rows) // n_patients)
    trees, values = _boost(
        np.hstack([states, traits[site]]),
        binned.beside(bin_states(traits[site], 5000)),
        target.T.copy(),
        additive.scores(states, site).T.copy(),
        int((~is_check).sum()),
        min_leaf,
        rng,
    )
    return Model(additive, traits, join(trees), np.hstack(values).T.astype(np.float32))


def _boost(
    states: Floats,
    binned: Binned,
    target: Floats,
    scores: Floats,
    n_train: int,
    min_leaf: int,
    rng: Rng,
) -> tuple[list[Forest], list[Floats]]:
    """Add trees while loss falls on the rows after `n_train`. Arrays have a row per output."""
    trees = [single_leaf()]
    values: list[Floats] = [np.zeros((len(target), 1))]
    if n_train == len(states) or not states.shape[1]:
        return trees, values
    least = _loss(_mean(scores)[:, n_train:], target[:, n_train:])
    for depth in DEPTHS:
        trial, n_kept, fitted = scores, len(trees), _mean(scores)
        for _ in range(MOST_TREES):
            tree = _grow(binned, target[:, :n_train], fitted, Growth(min_leaf, depth), rng)
            leaf = tree.cells(states)[:, 0]
            step = _newton_step(leaf[:n_train], target[:, :n_train], fitted[:, :n_train], min_leaf)
            trial = trial + step.take(leaf, axis=1)
            fitted = _mean(trial)
            trees.append(tree)
            values.append(step)
            if (error := _loss(fitted[:, n_train:], target[:, n_train:])) < least * (1 - 1e-4):
                scores, least, n_kept = trial, error, len(trees)
            elif len(trees) - n_kept == PATIENCE:
                break
        del trees[n_kept:], values[n_kept:]
    return trees, values


def _grow(binned: Binned, target: Floats, fitted: Floats, growth: Growth, rng: Rng) -> Forest:
    """One tree serves all actions. It follows a random mixture of their residuals."""
    n_train = target.shape[1]
    rows = np.sort(rng.choice(n_train, min(ROWS_PER_TREE, -(-2 * n_train // 3)), replace=False))
    given = target.take(rows, axis=1)
    if len(target) > 2 and growth.max_depth == DEPTHS[-1]:  # too faint a guide in small leaves
        by_choice = replace(growth, feature_share=0.3, level=0.0, choice=1.0)
        return grow_tree(binned, rows, np.zeros(len(rows)), given.argmax(0), by_choice, rng)
    residual = given - fitted.take(rows, axis=1)
    if len(target) > 1:  # so that rare actions get trees too
        residual /= np.sqrt(np.square(residual).mean(1, keepdims=True) + 1e-4)
    return grow_tree(binned, rows, rng.normal(size=len(target)) @ residual, None, growth, rng)


def _newton_step(leaf: Ints, target: Floats, fitted: Floats, min_leaf: int) -> Floats:
    """Return each leaf's shrunken step, as (n_outputs, n_leaves)."""
    leaf = leaf.astype(np.intp)
    gradient = np.array([np.bincount(leaf, residual) for residual in target - fitted])
    if len(target) == 1:
        return (LEARNING_RATE * gradient / (np.bincount(leaf) + min_leaf)).astype(np.float32)
    curvature = np.array([np.bincount(leaf, spread) for spread in fitted * (1 - fitted)])
    step = gradient / (curvature * len(target) / (len(target) - 1) + 2)
    return (LEARNING_RATE * step.clip(-4, 4)).astype(np.float32)


def _mean(scores: Floats) -> Floats:
    """Turn (n_outputs, n_rows) scores into predictions: a softmax, if there are several."""
    if len(scores) == 1:
        return scores
    odds = np.exp(scores - scores.max(0))
    return odds / odds.sum(0)


def _loss(fitted: Floats, target: Floats) -> float:
    if len(target) == 1:
        return float(np.square(target - fitted).mean(dtype=np.float64))
    return float(-np.log((fitted * target).sum(0) + 1e-7).mean(dtype=np.float64))
