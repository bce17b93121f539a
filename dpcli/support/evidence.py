"""Which rows show how clinicians decide."""

import numpy as np

from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Ints
from dpcli.sites.recording import is_recorded

LONG_STAY_QUANTILE = 0.9


def decisions(cohort: Cohort) -> Ints:
    """Return each row's action, or UNKNOWN_ACTION where it is no decision or cannot be trusted."""
    trajectories = cohort.trajectories
    counts = trajectories.is_eligible & is_recorded(cohort)
    return np.where(counts, trajectories.action, UNKNOWN_ACTION)


def counted_rows(cohort: Cohort) -> Bools:
    """Mark the decisions that describe practice, without letting one long stay stand for it."""
    return thinned(cohort.trajectories.patient, decisions(cohort) != UNKNOWN_ACTION)


def thinned(patient: Ints, marked: Bools) -> Bools:
    """Keep, evenly spaced, at most twice as many rows of a patient as nine in ten patients have."""
    if not marked.any():
        return marked
    n_rows = np.bincount(patient[marked], minlength=patient.max() + 1)
    most = 2 * int(np.quantile(n_rows[n_rows > 0], LONG_STAY_QUANTILE, method="lower"))
    rows = np.flatnonzero(marked & (n_rows > most)[patient])
    rows = rows[np.argsort(patient[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(patient[rows], patient[rows])
    kept = marked.copy()
    kept[rows] = rank * most % n_rows[patient[rows]] < most
    return kept
