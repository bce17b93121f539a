"""Whether the state is enough: do earlier rows still predict the action, or the outcome?

No verdict depends on these checks. They tell the user that a longer history may help.
"""

from dataclasses import dataclass

import numpy as np

from dpcli.evaluation.outcome import Outcome
from dpcli.evaluation.usual_care import UsualCare
from dpcli.runtime.arrays import Floats
from dpcli.stats.estimate import mean_by_patient

MOST_ROWS = 20_000
LEAST_ROWS = 100
# With many rows any misfit is significant, so an effect must also be this large to count.
MATERIAL_FOR_ACTIONS = 0.01
MATERIAL_FOR_OUTCOMES = 0.15


@dataclass(frozen=True)
class Memory:
    size: float = 0.0
    matters: bool = False


def action_memory(usual: UsualCare) -> Memory:
    """Measure the share of the choice model's held-out Brier score that two earlier rows remove."""
    from sklearn.linear_model import Ridge

    trajectories = usual.trajectories
    rows = np.flatnonzero((trajectories.step > 1) & trajectories.is_eligible)
    rows = rows[:: len(rows) // MOST_ROWS + 1]
    half = usual.fold[rows] % 2 == 0
    if min(half.sum(), (~half).sum()) < LEAST_ROWS:
        return Memory()

    def residual(back: int) -> Floats:
        chances = usual.propensities[rows - back]
        return (usual.action[rows - back, None] == np.arange(chances.shape[1])) - chances

    earlier = [usual.standardised(rows - 1), usual.standardised(rows - 2), residual(2)]
    past, now, left = np.hstack(earlier), residual(0), residual(0)
    for held_out in (half, ~half):
        ridge = Ridge(past.shape[1]).fit(past[~held_out], now[~held_out])
        left[held_out] -= ridge.predict(past[held_out]).reshape(-1, now.shape[1])
    brier = np.square(now).sum(1)
    saved = mean_by_patient(brier - np.square(left).sum(1), trajectories.patient[rows])
    share = max(0.0, saved.value / max(float(brier.mean()), 0.01))
    return Memory(share, share > MATERIAL_FOR_ACTIONS and saved.value > saved.margin())


def outcome_memory(usual: UsualCare, outcome: Outcome) -> Memory:
    """Measure the weight that the best forecast of the return puts on the previous row's.

    If the state is enough, the previous forecast is obsolete and the weight is 0. It is positive
    where measurements are noisy views of a condition that the table does not hold.
    """
    trajectories, residual = usual.trajectories, outcome.returns - outcome.prognosis
    ahead = trajectories.following(residual)
    revision = (residual - outcome.gamma * ahead) * trajectories.following(outcome.counts)
    if (spread := trajectories.totals(np.square(revision)).mean()) < 1e-12:
        return Memory()
    scores = -trajectories.totals(revision * ahead) / spread
    undone = mean_by_patient(scores, trajectories.patient[trajectories.is_first])
    size = min(max(undone.value, 0.0), 1.0)
    return Memory(size, size > MATERIAL_FOR_OUTCOMES and undone.value > undone.margin())
