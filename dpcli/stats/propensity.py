"""How likely usual care was to act as a policy advises, from models that never saw the patient."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, logit, softmax

from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.bins import Binned
from dpcli.stats.cells import cell_sums, look_up
from dpcli.stats.shrinkage import shrunk_means
from dpcli.stats.trees import Forest, Growth, grow_tree, join

MOST_ROWS_PER_FIT = 25_000
N_TREES = 6  # per fold
GROWTH = Growth(min_leaf=5, feature_share=0.3, level=0.0, choice=1.0)
# Light shrinkage keeps sharp protocols and repeated states; heavy shrinkage suits gradual habits.
PRIOR_ROWS = (5.0, 100.0)
FOLLOWERS_PER_BIN = 100
SMALLEST = 1e-4


@dataclass(frozen=True, eq=False)
class Propensity:
    """Arrays of shape (n_states,). Both are 1 where the policy defers."""

    probability: Floats  # that usual care takes an advised action; never below the floor
    support: Floats  # 1, falling to 0 as that probability falls from the floor to nothing


def action_probabilities(
    states: Floats, binned: Binned, action: Ints, fold: Ints, logged: Bools, seed: int
) -> Floats:
    """Return (n_models, n_states, n_actions) cross-fitted probabilities: a logit, and a forest
    under light and heavy shrinkage.

    `states` are standardised and start with a constant. Only `logged` rows are fitted on.
    """
    folds = np.unique(fold).tolist()
    # A tree grown on half of the folds serves each of the others.
    halves = list(combinations(folds, len(folds) // 2))
    halves *= -(-N_TREES // sum(folds[0] not in half for half in halves))
    shared = (binned, action, fold, logged, seed)
    trees = map_blocks(_grow_on, list(enumerate(halves)), *shared, title="Growing action trees")
    usable = [
        (held_out, join([t for t, half in zip(trees, halves, strict=True) if held_out not in half]))
        for held_out in folds
    ]
    parts = map_blocks(
        _predict_fold, usable, states, action, fold, logged, title="Modelling usual care's actions"
    )
    stacked = np.empty((len(parts[0]), len(states), action.max() + 1), np.float32)
    for held_out, part in zip(folds, parts, strict=True):
        stacked[:, fold == held_out] = part
    return stacked


def _grow_on(
    block: tuple[int, tuple[int, ...]],
    binned: Binned,
    action: Ints,
    fold: Ints,
    logged: Bools,
    seed: int,
) -> Forest:
    number, half = block
    rng = np.random.default_rng([seed, number, 3])
    rows = np.sort(
        rng.permutation(np.flatnonzero(logged & np.isin(fold, half)))[:MOST_ROWS_PER_FIT]
    )
    return grow_tree(binned, rows, np.zeros(len(rows)), action[rows], GROWTH, rng)


def _predict_fold(
    block: tuple[int, Forest], states: Floats, action: Ints, fold: Ints, logged: Bools
) -> list[Floats]:
    held_out, forest = block
    train, test = np.flatnonzero(logged & (fold != held_out)), np.flatnonzero(fold == held_out)
    n_actions = int(action.max()) + 1
    # At random, because a stride could pick the same step of every stay.
    drawn = np.sort(np.random.default_rng(held_out).permutation(train)[:MOST_ROWS_PER_FIT])
    linear = softmax(states[test] @ _fit_logit(states[drawn], action[drawn], n_actions), axis=1)
    cells = forest.cells(states)
    counts = cell_sums(cells, forest.n_cells, train, None, action[train], n_actions)
    shares = (shrunk_means(forest, counts, counts.sum(axis=1), prior) for prior in PRIOR_ROWS)
    return [linear, *(look_up(cells[test], table) / len(forest.roots) for table in shares)]


def _fit_logit(states: Floats, action: Ints, n_actions: int) -> Floats:
    """Return the (n_features, n_actions) coefficients of a ridge multinomial logit."""
    n_features = states.shape[1]
    taken = np.eye(n_actions, dtype=np.float32)[action]
    counts = taken.sum(axis=0) + 0.5
    penalty = np.r_[0.0, np.full(n_features - 1, 2.0)]
    # Whitening by the curvature at the start makes a dozen steps enough.
    gram = (states.T @ states).astype(np.float64) / len(states) + np.eye(n_features) * 0.02
    whiten = np.linalg.inv(np.linalg.cholesky(gram)).T
    start = np.zeros((n_features, n_actions))
    start[0] = np.log(counts)

    def unpack(flat: Floats) -> Floats:
        return start + whiten @ flat.reshape(start.shape) / np.sqrt(counts + 2)

    def loss(flat: Floats) -> tuple[float, Floats]:
        coefficients = unpack(flat)
        shares = softmax(states @ coefficients.astype(np.float32), axis=1)
        shrink = penalty[:, None] * coefficients
        fit = np.log(shares[np.arange(len(action)), action] + 1e-30).sum(dtype=np.float64)
        slope = whiten.T @ (states.T @ (shares - taken) + shrink) / np.sqrt(counts + 2)
        return (shrink * coefficients).sum() / 2 - fit, slope.ravel()

    options = {"maxiter": 25, "ftol": 1e-5}
    best = minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return unpack(best.x).astype(np.float32)


def calibrated(candidates: Floats, followed: Bools, fitted_on: Bools, floor: float) -> Propensity:
    """Blend (n_models, n_states) cross-fitted probabilities of `followed`, and calibrate the blend.

    Afterwards followed / probability averages 1 at every level of the probability, which is what
    inverse weights need. Only the `fitted_on` rows are used, and the rest are interpolated.
    """
    scores = logit(candidates.astype(np.float64).clip(SMALLEST, 1 - SMALLEST)).T
    blend = expit(_stack(scores, followed, fitted_on)).clip(SMALLEST)
    order = np.flatnonzero(fitted_on)[np.argsort(blend[fitted_on], kind="stable")]
    levels, level, n_rows = np.unique(blend[order], return_inverse=True, return_counts=True)
    n_followed = np.bincount(level, followed[order])
    frequency = isotonic_regression(n_followed / n_rows, weights=n_rows).x
    support = (frequency / floor).clip(max=1)
    if not n_followed.any():
        return Propensity(np.full(len(blend), floor), np.zeros(len(blend)))
    n_bins = max(1, int(n_followed.sum() // FOLLOWERS_PER_BIN))
    before = np.cumsum(n_followed) - n_followed
    in_bin = (before * n_bins // n_followed.sum()).astype(int).clip(max=n_bins - 1)
    in_bin = np.unique(in_bin, return_inverse=True)[1]
    # The few largest weights are mostly the models' noise, so they are cut down to the next.
    least = max(floor, levels[np.searchsorted(np.cumsum(n_followed), n_followed.sum() ** 0.5 / 4)])
    weights = np.bincount(in_bin, n_followed / levels.clip(least))
    scale = weights / np.bincount(in_bin, n_rows * support)
    probability = (blend.clip(least) * np.interp(blend, levels, scale[in_bin])).clip(floor, 1)
    return Propensity(probability, np.interp(blend, levels, support))


def _stack(scores: Floats, followed: Bools, fitted_on: Bools) -> Floats:
    """Return the log odds of a logistic regression on `scores`, drawn towards their mean."""
    scores = np.c_[np.ones(len(scores)), scores]
    prior = np.r_[0.0, np.full(scores.shape[1] - 1, 1 / (scores.shape[1] - 1))]
    penalty = np.r_[0.1, np.full(scores.shape[1] - 1, 4.0)]
    seen, outcome = scores[fitted_on], followed[fitted_on]

    def loss(coefficients: Floats) -> tuple[float, Floats]:
        odds, shrink = seen @ coefficients, penalty * (coefficients - prior)
        misfit = (np.logaddexp(0, odds) - outcome * odds).sum()
        return misfit + shrink @ (coefficients - prior) / 2, seen.T @ (
            expit(odds) - outcome
        ) + shrink

    return scores @ minimize(loss, prior, jac=True, method="L-BFGS-B").x
