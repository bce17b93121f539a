"""Marking the states of a cohort: which actions are safe, and where there is a decision."""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.arrays import Bools, Floats
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, safe_sets


@dataclass(frozen=True, eq=False)
class Marks:
    """One entry per state: a cohort's rows, then any explicit next states."""

    safe: Bools  # (n_states, n_actions)
    is_supported: Bools
    is_decision_point: Bools


@dataclass(frozen=True, eq=False)
class Marker:
    """All that `find-dps` needs to mark any cohort."""

    kernel: Kernel
    rule: SupportRule
    precedents: Precedents

    def mark(self, cohort: Cohort) -> Marks:
        safe, is_supported = safe_sets(self.precedents, points_of(cohort, self.kernel), self.rule)
        return Marks(safe, is_supported, is_supported & (safe.sum(1) > 1))


def points_of(cohort: Cohort, kernel: Kernel) -> Floats:
    return kernel.embed(cohort.states(kernel.features))


def training_precedents(cohort: Cohort, kernel: Kernel) -> Precedents:
    """Return the cohort's train rows as precedents, whose actions index `cohort.labels`."""
    rows = np.flatnonzero(cohort.is_train)
    points, action = points_of(cohort, kernel)[rows], cohort.trajectories.action[rows]
    return Precedents(points, action, cohort.train.trajectories.patient, len(cohort.labels))
