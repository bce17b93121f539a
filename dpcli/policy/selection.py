"""Choosing the blend of partitions, and its smoothing, by cross-validation over patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, nnls

from dpcli.policy.bellman import Bellman
from dpcli.policy.families import Family, everyone, forests, merge, similar_states
from dpcli.policy.iteration import SMOOTH, iterate
from dpcli.policy.model import StateCells
from dpcli.policy.smoother import CellCounts, Smoother, Weights
from dpcli.runtime.arrays import Floats, Ints, Rng
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.bins import Binned, bin_states
from dpcli.stats.boosting import Boosted, average, boost
from dpcli.stats.cells import look_up
from dpcli.stats.folds import patient_folds

N_FOLDS = 4
PRIOR_PATIENTS = (3.0, 30.0, 300.0)
ROWS_TO_WEIGH = 10_000  # per fold; the advantages, being faint, are weighed on all rows
LOG_WEIGHTS = (-8.0, 2.0)


@dataclass(frozen=True, eq=False)
class _Fold:
    """What was grown without the patients of the `held_out` rows."""

    train: Ints
    held_out: Ints
    forests: list[Family]
    offset: Boosted
    offset_values: Floats
    # Of some held-out rows: the target, and by family the parts of its prediction.
    target: Floats
    mass: Floats
    level: Floats
    choice: Floats


def cross_validate(bellman: Bellman, rng: Rng) -> Smoother:
    """Return the blend of all folds' partitions."""
    trajectories = bellman.trajectories
    # With so few patients no action has precedent; their rows still give Q a smoothing.
    few = trajectories.n_patients < 2 * N_FOLDS
    fold = (
        rng.permutation(len(trajectories)) % N_FOLDS
        if few
        else patient_folds(trajectories.patient, N_FOLDS, rng)
    )
    shared = [everyone(bellman), similar_states(bellman, rng)]
    binned = bin_states(bellman.inputs[: len(trajectories), : bellman.n_features])
    splits = [
        (bellman.rows(fold != number), bellman.rows(fold == number), fold_rng)
        for number, fold_rng in enumerate(rng.spawn(N_FOLDS))
    ]
    splits = [split for split in splits if len(split[0])] or [(bellman.rows(), bellman.rows(), rng)]
    folds = map_blocks(_grow, splits, bellman, binned, shared, title="Growing trees")
    level, choice = _weigh_states(folds)
    unweighed = Weights(level, choice, np.zeros((len(level), len(PRIOR_PATIENTS))), PRIOR_PATIENTS)
    tests = map_blocks(_predict, folds, bellman, shared, unweighed, title="Weighing advantages")
    td_residual = np.zeros(len(trajectories))
    td_residual[np.concatenate([fold.held_out for fold in folds])] = np.concatenate(
        [t[0] for t in tests]
    )
    rows = np.concatenate([bellman.with_action(fold.held_out) for fold in folds])
    candidates = np.concatenate([test[1] for test in tests])
    blend = nnls(candidates, td_residual[rows])[0] if len(rows) else np.zeros(candidates.shape[1])
    weights = Weights(level, choice, blend[:-1].reshape(len(level), -1), PRIOR_PATIENTS, blend[-1])
    grown = [merge(same) for same in zip(*(fold.forests for fold in folds), strict=True)]
    offset_values = np.mean([fold.offset_values for fold in folds], axis=0)
    counts = CellCounts(bellman, shared + grown, bellman.rows())
    offset = average([fold.offset for fold in folds])
    return Smoother(counts, weights, offset, offset_values)


def _grow(
    split: tuple[Ints, Ints, Rng], bellman: Bellman, binned: Binned, shared: list[Family]
) -> _Fold:
    train, held_out, rng = split
    offset = boost(bellman.inputs, binned, bellman.returns, train, held_out, rng)
    offset_values = offset.predict(bellman.inputs)
    target = bellman.target(offset_values)
    grown = forests(bellman, binned, train, target, target - offset_values[: len(target)], rng)
    counts = CellCounts(bellman, shared + grown, train)
    rows = rng.permutation(bellman.with_action(held_out))[:ROWS_TO_WEIGH]
    cells, by_family = counts.cells[rows], counts.row_weights(np.eye(len(counts.families)))
    taken = bellman.trajectories.action[rows, None]
    same_action = (by_family[cells] * counts.n_by_action[cells, taken][:, :, None]).sum(1)
    mass, level = (look_up(cells, by_family * s) for s in (counts.n_rows, counts.sums(target)))
    return _Fold(
        train, held_out, grown, offset, offset_values, target[rows], mass, level, same_action
    )


def _weigh_states(folds: Sequence[_Fold]) -> tuple[Floats, Floats]:
    """Return the families' weights that best predict a held-out value, and a held-out action."""
    target, mass, level, choice = (
        np.concatenate([getattr(fold, part) for fold in folds], dtype=np.float64)
        for part in ("target", "mass", "level", "choice")
    )

    def best(part: Floats, loss: Callable[[Floats], float]) -> Floats:
        logs = np.zeros(mass.shape[1])
        if len(mass):
            bounds = [LOG_WEIGHTS] * len(logs)
            logs = minimize(
                lambda w: loss(part @ np.exp(w) / (mass @ np.exp(w))), logs, bounds=bounds
            ).x
        return np.exp(logs) / np.exp(logs).sum()

    return (
        best(level, lambda predicted: np.log(np.square(predicted - target).mean() + 1e-300)),
        best(choice, lambda probability: -np.log(probability + 1e-4).mean()),
    )


def _predict(
    fold: _Fold, bellman: Bellman, shared: list[Family], weights: Weights
) -> tuple[Floats, Floats]:
    """Return the held-out rows' TD residuals, and each candidate's advantage for their actions."""
    counts = CellCounts(bellman, shared + fold.forests, fold.train)
    smoother = Smoother(counts, weights, fold.offset, fold.offset_values)
    target = iterate(bellman, smoother.usual, fold.offset_values, SMOOTH).target
    td_residual = target - smoother.usual(target)[: len(target)]
    rows = bellman.with_action(fold.held_out)
    held_out = StateCells(smoother.located.model, counts.cells[rows], fold.offset_values[rows])
    taken = np.arange(len(rows)), bellman.trajectories.action[rows]
    contrasts = counts.contrasts(td_residual)
    shrunk = [contrasts * counts.n_patients / (counts.n_patients + p) for p in weights.priors]
    candidates = [
        held_out.contrast(table * share[:, None])[taken]
        for share in counts.shares.T
        for table in shrunk
    ]
    spread = np.sqrt(held_out.mean(smoother.fit(target).variance))
    candidates.append(held_out.commonness[taken] * spread)
    return td_residual[fold.held_out], np.column_stack(candidates).astype(np.float64)
