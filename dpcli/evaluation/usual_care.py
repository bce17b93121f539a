"""The models that every policy shares. Each row's predictions come from other patients' rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.stats.folds import patient_folds
from dpcli.stats.learner import Sample, cross_fit_choice

N_FOLDS = 5
MOST_ROWS_FOR_SCALING = 20_000
FARTHEST = 5.0  # standard deviations
# Nobody stands in for more than twenty others lost at one step. Beyond that the outcome model does.
LEAST_CHANCE_OF_FOLLOW_UP = 0.05


@dataclass(frozen=True, eq=False)
class FollowUp:
    """One way of losing sight of a patient, which may depend on the state and the action."""

    is_lost: Bools
    is_kept: Bools  # at risk of it, and not lost
    chance: Floats  # of being kept; 1 where there is no risk

    @cached_property
    def weight(self) -> Floats:
        return ~self.is_lost / self.chance.clip(LEAST_CHANCE_OF_FOLLOW_UP)


@dataclass(frozen=True, eq=False)
class UsualCare:
    """Arrays have one entry per row."""

    trajectories: Trajectories
    sample: Sample
    fold: Ints
    seed: int
    action: Ints  # `n_actions` stands for an unknown one
    propensities: Floats  # (n_rows, n_actions), with one more column if any action is unknown
    logged_propensity: Floats | None  # of the logged action, where the table states it
    unobserved: FollowUp  # what came of the row's action is not known
    cut_off: FollowUp  # the stay went on, but the table does not

    @cached_property
    def log_follow_up_weight(self) -> Floats:
        """How many rows each stands for, had nobody been lost before it."""
        weight = (self.unobserved.weight * self.cut_off.weight).clip(1)
        return self.trajectories.forward(self.trajectories.preceding(np.log(weight), 0.0), 1.0)

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats]:
        states = self.sample.states[self._typical_rows]
        return states.mean(0), np.where(np.ptp(states, axis=0) > 0, states.std(0), np.inf)

    @cached_property
    def _typical_rows(self) -> Ints:
        rows = np.flatnonzero(self.trajectories.is_representative)
        return rows[:: len(rows) // MOST_ROWS_FOR_SCALING + 1]

    def standardised(self, rows: Ints | slice, columns: Ints | slice = slice(None)) -> Floats:
        """Return states for linear models, clipped so that one outlier cannot steer them."""
        centre, scale = self._scaling
        states = self.sample.states
        if isinstance(rows, slice) or isinstance(columns, slice):
            states = states[rows, columns] - centre[columns]
        else:
            states = states[np.ix_(rows, columns)] - centre[columns]
        states /= scale[columns]
        return states.clip(-FARTHEST, FARTHEST, out=states)

    def most_related(self, values: Floats, most: int) -> Ints:
        """Return the columns of the state that are most correlated with one value per row."""
        rows = self._typical_rows
        related = (values[rows] - values[rows].mean()) @ self.standardised(rows)
        return np.argsort(-np.abs(related), kind="stable")[:most]


def fit_usual_care(
    trajectories: Trajectories, sample: Sample, seed: int, logged_propensity: Floats | None = None
) -> UsualCare:
    """Model the clinicians' choice, and loss to follow-up, on `with_history`'s `sample`."""
    fold = patient_folds(trajectories.patient, N_FOLDS, np.random.default_rng(seed))
    action = np.where(trajectories.action < 0, trajectories.n_actions, trajectories.action)
    n_choices = max(trajectories.n_actions, int(action.max()) + 1)
    rows = trajectories.is_eligible & trajectories.is_representative
    rows |= ~rows.any()
    propensities = cross_fit_choice(sample, action, n_choices, rows, fold, seed)

    def follow_up(is_lost: Bools, at_risk: Bools) -> FollowUp:
        # A step that nobody gets past says nothing about who is lost at the others.
        is_open = (np.bincount(trajectories.step, at_risk & ~is_lost) > 0)[trajectories.step]
        chance = np.where(at_risk & ~is_open, 0, 1).astype(np.float32)
        if (is_lost & is_open).any():
            rows, given = at_risk & is_open, after_action(sample, action)
            chance[rows] = cross_fit_choice(given, is_lost * 1, 2, rows, fold, seed)[rows, 0]
        return FollowUp(is_lost, at_risk & ~is_lost, chance)

    goes_on = trajectories.is_observed & ~trajectories.terminal
    unobserved = follow_up(~trajectories.is_observed, np.ones(len(action), bool))
    cut_off = follow_up(goes_on & trajectories.is_last, goes_on)
    return UsualCare(
        trajectories,
        sample,
        fold,
        seed,
        action,
        propensities,
        logged_propensity,
        unobserved,
        cut_off,
    )


def after_action(sample: Sample, action: Ints) -> Sample:
    return sample.with_columns(action[:, None] == np.flatnonzero(np.bincount(action)))
