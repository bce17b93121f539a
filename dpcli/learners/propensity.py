"""How likely usual care was to act as a policy advises, from models that never saw the patient."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, logit, softmax

from dpcli.arrays import Bools, Floats, Ints
from dpcli.learners.bins import Binned
from dpcli.learners.cells import cell_sums, look_up
from dpcli.learners.shrinkage import shrunk_means
from dpcli.learners.trees import Growth, grow_tree, join
from dpcli.parallel import map_blocks

MOST_ROWS_PER_FIT = 30_000
N_TREES = 8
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
    shared = (states, binned, action, fold, logged, seed)
    parts = map_blocks(_predict_fold, folds, *shared, title="Modelling usual care's actions")
    stacked = np.empty((len(parts[0]), len(states), action.max() + 1), np.float32)
    for held_out, part in zip(folds, parts, strict=True):
        stacked[:, fold == held_out] = part
    return stacked


def _predict_fold(
    held_out: int,
    states: Floats,
    binned: Binned,
    action: Ints,
    fold: Ints,
    logged: Bools,
    seed: int,
) -> list[Floats]:
    rng = np.random.default_rng([seed, held_out])
    train, test = np.flatnonzero(logged & (fold != held_out)), np.flatnonzero(fold == held_out)
    n_actions = int(action.max()) + 1
    drawn = np.sort(rng.permutation(train)[:MOST_ROWS_PER_FIT])
    linear = softmax(states[test] @ _fit_logit(states[drawn], action[drawn], n_actions), axis=1)
    size = min(MOST_ROWS_PER_FIT, -(-len(train) * 2 // 3))
    samples = (np.sort(rng.choice(train, size, replace=False)) for _ in range(N_TREES))
    forest = join([grow_tree(binned, s, np.zeros(size), action[s], GROWTH, rng) for s in samples])
    cells = forest.cells(states)
    counts = cell_sums(cells, forest.n_cells, train, None, action[train], n_actions)
    shares = (shrunk_means(forest, counts, counts.sum(axis=1), prior) for prior in PRIOR_ROWS)
    return [linear, *(look_up(cells[test], table) / N_TREES for table in shares)]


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
    weights = np.bincount(in_bin, n_followed / levels.clip(floor))
    scale = weights / np.bincount(in_bin, n_rows * support)
    probability = (blend.clip(floor) * np.interp(blend, levels, scale[in_bin])).clip(floor, 1)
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
