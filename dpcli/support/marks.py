"""Marking the states of a cohort: which actions are safe, and where there is a decision."""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError
from dpcli.stats.learner import Sample
from dpcli.support.disagreement import Practice, fit_practice
from dpcli.support.evidence import counted_rows, decisions
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, safe_sets
from dpcli.support.running import changes


@dataclass(frozen=True, eq=False)
class Marks:
    """One entry per state: a cohort's rows, then any explicit next states."""

    safe: Bools  # (n_states, n_actions)
    is_supported: Bools
    is_decision_point: Bools
    disagreement: Floats | None  # NaN on a row that is not eligible


@dataclass(frozen=True, eq=False)
class Marker:
    """All that `find-dps` needs to mark any cohort."""

    kernel: Kernel
    rule: SupportRule
    precedents: Precedents
    practice: Practice | None = None

    def mark(self, cohort: Cohort, disagreement: Floats | None = None) -> Marks:
        """`disagreement` replaces the model's, for the rows that it was fitted on."""
        safe, is_supported = safe_sets(self.precedents, points_of(cohort, self.kernel), self.rule)
        eligible = np.r_[cohort.trajectories.is_eligible, np.ones(len(safe) - len(cohort), bool)]
        is_supported &= eligible
        is_decision_point = is_supported & (safe.sum(1) > 1)
        if disagreement is None and self.practice is not None:
            disagreement = self.practice.disagreement(cohort.states(self.practice.features))
        if disagreement is not None:
            is_decision_point &= disagreement >= self.rule.min_disagreement
            disagreement = np.where(eligible, disagreement, np.nan)
        return Marks(safe, is_supported, is_decision_point, disagreement)


def points_of(cohort: Cohort, kernel: Kernel) -> Floats:
    return kernel.embed(cohort.states(kernel.features))


def training_precedents(cohort: Cohort, kernel: Kernel) -> Precedents:
    """Return the cohort's train rows as precedents, whose actions index `cohort.labels`."""
    rows, train = np.flatnonzero(cohort.is_train), cohort.train
    action = np.where(decisions(train) < 0, -1, cohort.trajectories.action[rows])
    logged = train.trajectories
    if not (logged.is_representative & (action >= 0)).any():
        raise InputError(
            "no train row is both eligible and of known action, so none is a precedent"
        )
    points = points_of(cohort, kernel)[rows]
    return Precedents(points, action, logged.patient, len(cohort.labels), logged.is_representative)


def learn_practice(cohort: Cohort, names: list[str], seed: int) -> tuple[Practice, Floats]:
    """Model the train rows' choices; return also each state's disagreement, never from its own."""
    train = cohort.train
    states, logged = cohort.states(names), train.trajectories
    is_train = np.r_[cohort.is_train, np.zeros(len(states) - len(cohort), bool)]
    unseen, states = states[~is_train], states if is_train.all() else states[is_train]
    sample = Sample(states, logged.patient, logged.site)
    practice, held_out = fit_practice(
        names, sample, changes(train, names), counted_rows(train), seed
    )
    disagreement = np.empty(len(is_train), np.float32)
    disagreement[is_train], disagreement[~is_train] = held_out, practice.disagreement(unseen)
    return practice, disagreement
