"""Whether the advantages are real enough to leave usual care for.

Each check uses rows of patients whom the model had not seen. `predicted` is the advantage that it
gave the logged action, and `td_residual` is how far its target beat the state's value.
Sums are taken by patient, so each z counts patients and not rows.
"""

from dataclasses import dataclass

import numpy as np

from dpcli.policy.bellman import Bellman
from dpcli.runtime.arrays import Floats, Ints

# The blend is chosen on the same held-out rows, so chance alone gives a z of 1 or 2.
LEAST_Z = 3.0
SIGNIFICANT_Z = 2.5
HALF = 0.5
SLIGHT_HABIT = 0.05
STRONG_HABIT = 1 / 3
ROWS_FOR_RECORDS = 50_000


@dataclass(frozen=True)
class Evidence:
    z: float  # that the predicted advantages came true at the next step
    strength: float  # their correlation with the TD residuals
    outcome_z: float  # that they came true in the final return
    lasting: float  # the share of them that did
    lasting_z: float  # that this share differs from 1
    recorded: float  # how far some feature is a record of the last action, from 0 to 1
    habit: float  # how far a patient's actions are all better or all worse, from -1 to 1
    habit_z: float
    spillover: float  # the share of an advantage that also shows in each of the later steps

    @property
    def doubt(self) -> str | None:
        """Say why the policy should defer everywhere, if it should."""
        if self.z < LEAST_Z:
            return "no action's advantage held up on patients left out of the fit"
        # The next state proves less where a record of past doses stands in for severity, or where
        # the state plainly lacks something.
        has_habit = self.habit > SLIGHT_HABIT and self.habit_z > SIGNIFICANT_Z
        unconfirmed = (self.recorded > HALF or has_habit) and self.outcome_z < SIGNIFICANT_Z
        if unconfirmed or (self.lasting < HALF and self.lasting_z < -SIGNIFICANT_Z):
            return "the advantages seen in the next state did not show in the final outcomes"
        # A trait tied to the outcome as closely as to the choice would give a strength of `habit`.
        explains_it = self.habit > max(self.strength, STRONG_HABIT) or (
            self.spillover > HALF and self.lasting_z > SIGNIFICANT_Z
        )
        if has_habit and explains_it:
            return (
                "the choices follow something about each patient that the table lacks, and it "
                "could account for the apparent gain"
            )
        return None


def weigh_evidence(
    bellman: Bellman, rows: Ints, predicted: Floats, td_residual: Floats
) -> Evidence:
    """`predicted` has an entry for each of `rows`, and `td_residual` for every logged row."""
    trajectories = bellman.trajectories

    def by_patient(values: Floats) -> Floats:
        return np.bincount(trajectories.patient, values).astype(float)

    def z(values: Floats) -> float:
        return _ratio(values.sum(), np.sqrt(np.square(values).sum()))

    advantage = np.zeros(len(trajectories))
    advantage[rows] = predicted
    squares = by_patient(np.square(advantage))
    # Taking off the later actions' own advantages leaves what this action should not predict.
    unexplained = td_residual - advantage
    later = bellman.sum_ahead(unexplained) - unexplained
    next_step, afterwards = by_patient(advantage * td_residual), by_patient(advantage * later)
    n_later = bellman.sum_ahead(np.ones(len(trajectories))) - 1
    agreeing = np.square(by_patient(advantage)) - squares
    habit = _ratio(agreeing.sum(), (np.square(by_patient(np.abs(advantage))) - squares).sum())
    return Evidence(
        z=z(next_step),
        strength=_ratio(next_step.sum(), np.sqrt(squares.sum() * np.square(td_residual).sum())),
        outcome_z=z(next_step + afterwards),
        lasting=_ratio(next_step.sum() + afterwards.sum(), squares.sum()),
        lasting_z=z(afterwards),
        recorded=_recorded(bellman),
        habit=habit,
        habit_z=z(agreeing),
        spillover=_ratio(afterwards.sum(), (1 - habit) * float(np.square(advantage) @ n_later)),
    )


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else 0.0


def _recorded(bellman: Bellman) -> float:
    """Return the largest share of a feature's next value, given its last, that the action sets."""
    trajectories = bellman.trajectories
    rows = bellman.with_action(np.flatnonzero(trajectories.next_state >= 0))
    rows = rows[:: len(rows) // ROWS_FOR_RECORDS + 1]
    action = trajectories.action[rows]
    n_given = np.bincount(action).clip(1)
    if len(rows) <= 2 * len(n_given):
        return 0.0

    def unexplained(before: Floats, after: Floats) -> float:
        return float(after @ after) - _ratio(float(before @ after) ** 2, float(before @ before))

    shares = []
    for column in bellman.inputs.T[: bellman.n_features]:
        pair = [column[at].astype(np.float64) for at in (rows, trajectories.next_state[rows])]
        alone = unexplained(*(x - x.mean() for x in pair))
        given = unexplained(*(x - (np.bincount(action, x) / n_given)[action] for x in pair))
        # A fixed trait leaves only rounding error to explain.
        shares.append(_ratio(alone - given, alone + 1e-9 * len(rows) * pair[1].var()))
    return max(shares)
