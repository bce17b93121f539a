"""Whether the state is enough: do earlier rows still predict the action, or the outcome?"""

from dataclasses import dataclass

import numpy as np

from dpcli.evaluation.intervals import mean_by_patient
from dpcli.evaluation.stays import Stays
from dpcli.runtime.arrays import Floats, Ints

MOST_ROWS = 40_000
LEAST_ROWS = 100
# With many rows any misfit is significant, so an effect must also be this large to count.
MATERIAL_FOR_ACTIONS = 0.01
MATERIAL_FOR_OUTCOMES = 0.15
PROBE_FADING = 0.5
# Strict, because a chance finding would add the very noise that raised it to the estimate.
LEAST_DELAYED_Z = 3.0


@dataclass(frozen=True)
class Memory:
    size: float = 0.0
    matters: bool = False


def action_memory(stays: Stays, states: Floats, probabilities: Floats, fold: Ints) -> Memory:
    """Measure the share of the held-out Brier score of the action that history removes.

    Two ridge regressions correct the action model: one sees the current row, and one also the
    previous state and action, and how the stay's earlier actions differed from the model's.
    """
    rows = np.flatnonzero((stays.action >= 0) & ~stays.is_first)
    if len(rows) < LEAST_ROWS:
        return Memory()
    rows = rows[:: len(rows) // MOST_ROWS + 1]
    predicted = probabilities.mean(axis=0)
    taken = (stays.action[:, None] == np.arange(predicted.shape[1])).astype(np.float32)
    surprise = (taken - predicted) * (stays.action >= 0)[:, None]
    running = np.cumsum(surprise, axis=0, dtype=np.float64) - surprise
    habit = (running[rows] - running[rows - stays.step[rows]]) / np.sqrt(stays.step[rows, None])
    now = np.hstack([states[rows], *(3 * probabilities[:, rows])])
    past = np.hstack([states[rows - 1, 1:], taken[rows - 1], habit], dtype=np.float32)
    without, with_history = (
        _held_out_errors(predictors, surprise[rows], fold[rows] % 2)
        for predictors in (now, np.hstack([now, past]))
    )
    saved = mean_by_patient(without - with_history, stays.patient[stays.trajectory[rows]])
    share = max(0.0, saved.estimate / max(float(without.mean()), 0.01))
    return Memory(share, share > MATERIAL_FOR_ACTIONS and saved.estimate > saved.margin())


def _held_out_errors(predictors: Floats, target: Floats, half: Ints) -> Floats:
    errors = np.zeros(len(target))
    for held_out in (half == 0, half == 1):
        seen = predictors[~held_out]
        gram = seen.T @ seen + np.eye(seen.shape[1]) * seen.shape[1]
        coefficients = np.linalg.solve(gram, seen.T @ target[~held_out]).astype(np.float32)
        errors[held_out] = np.square(target[held_out] - predictors[held_out] @ coefficients).sum(1)
    return errors


def outcome_memory(stays: Stays, value: Floats) -> Memory:
    """Measure the weight that the best forecast of the return puts on the previous row's.

    If the state is enough, the previous forecast is obsolete and the weight is 0. It is positive
    where measurements are noisy views of a condition that the table does not hold.
    """
    residual = stays.residual(value)
    ahead = stays.following(stays.backward(residual, stays.gamma))
    revision = np.where(stays.following(stays.logged), residual, 0.0)
    spread = stays.totals(np.square(revision)).mean()
    if not spread:
        return Memory()
    undone = mean_by_patient(-stays.totals(revision * ahead) / spread, stays.patient)
    size = min(max(undone.estimate, 0.0), 1.0)
    return Memory(size, size > MATERIAL_FOR_OUTCOMES and undone.estimate > undone.margin())


def forgotten(stays: Stays, state_weight: Floats, ratio: Floats, fading: float) -> Floats:
    """Return a fading sum, per node, of the weight that averaging over earlier rows discarded.

    Each term w[t-1] ρ[t-1] - w[t] has mean zero given the state. So if the state is enough, the
    sum is unrelated to later outcomes; if not, their product is what marginal weights miss.
    """
    discarded = stays.preceding(state_weight * ratio, 1.0) - state_weight
    return stays.forward(fading * discarded, fading)


def has_delayed_effects(
    stays: Stays, state_weight: Floats, ratio: Floats, residual: Floats
) -> bool:
    """Test whether following the policy predicts the `residual` of the next few steps."""
    scores = stays.totals(forgotten(stays, state_weight, ratio, PROBE_FADING) * residual)
    delayed = mean_by_patient(scores, stays.patient)
    return abs(delayed.estimate) > LEAST_DELAYED_Z * delayed.error + 1e-12
