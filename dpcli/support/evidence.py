"""Which rows show how clinicians decide."""

import numpy as np

from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Ints
from dpcli.sites.recording import is_recorded


def decisions(cohort: Cohort) -> Ints:
    """Return each row's action, or UNKNOWN_ACTION where it is no decision or cannot be trusted."""
    trajectories = cohort.trajectories
    counts = trajectories.is_eligible & is_recorded(cohort)
    return np.where(counts, trajectories.action, UNKNOWN_ACTION)


def counted_rows(cohort: Cohort) -> Bools:
    """Mark the decisions that describe practice, without letting one long stay stand for it."""
    return cohort.trajectories.is_representative & (decisions(cohort) != UNKNOWN_ACTION)
