"""Checks of the weights: overlap, covariate balance and the calibration of the propensities."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from dpcli.cohort.trajectories import Trajectories
from dpcli.evaluation.adherence import Adherence
from dpcli.evaluation.usual_care import UsualCare
from dpcli.runtime.arrays import Bools, Floats
from dpcli.stats.estimate import ALPHA, effective_size, mean_by_patient

LEAST_PATIENTS = 20
LARGEST_WEIGHT_SHARE = 0.2
LARGEST_UNSEEN_SHARE = 0.1
LARGEST_IMBALANCE = 0.1  # the customary limit of a standardised difference
LARGEST_MISCALIBRATION = 0.25  # in log odds
N_CALIBRATION_GROUPS = 5
MOST_ROWS = 100_000
IMPOSSIBLE_Z = 4.0


@dataclass(frozen=True)
class Overlap:
    ess: float  # effective number of patients
    ess_advised: float  # the same among those who followed the policy where it does not defer
    max_weight_share: float  # of the heaviest patient
    unsupported_rows: float  # share of rows whose advice usual care hardly ever follows
    unsupported_stays: float  # chance that a stay under the policy meets such a row


@dataclass(frozen=True, eq=False)
class Balance:
    """Standardised differences between the rows that followed the advice and those that did not."""

    before: Floats  # one for each column of the sample
    after: Floats  # under overlap weights (Li, Morgan and Zaslavsky 2018)
    is_balanced: bool
    miscalibration: float  # the largest error of the log odds of following, in five groups of rows
    is_calibrated: bool


def measure_overlap(
    trajectories: Trajectories, adherence: Adherence, weight: Floats, stays: Bools
) -> Overlap:
    """`weight` is what the estimator adds to each advised row's weight of 1 in usual care.

    `stays` marks the trajectories whose gain it is.
    """
    rows, n = adherence.rows, trajectories.n_patients
    patient, n_stays = (
        trajectories.patient[rows],
        np.bincount(trajectories.patient[trajectories.is_first], stays),
    )
    total = 1 + np.bincount(patient, weight, n)[n_stays > 0] / n_stays[n_stays > 0]
    followed = np.bincount(patient, np.abs(weight) * adherence.follows, n)
    is_strict = np.isinf(adherence.odds)  # a nudge asks for nothing that is never done
    lacking = (1 - _support(adherence)) * is_strict
    # A row just after a departure may be one that the policy never reaches: a drug that it would
    # not have started is hardly ever stopped.
    departs = np.zeros(len(trajectories), bool)
    departs[rows] = ~adherence.follows
    reached = ~trajectories.preceding(departs, False)[rows].astype(bool)
    exposure = np.bincount(trajectories.trajectory[rows], lacking * reached)
    is_needed = is_strict.any() and not adherence.follows.all()
    return Overlap(
        ess=float(len(total) / (1 + total.var())),
        ess_advised=effective_size(followed) if is_needed else float(len(np.unique(patient))),
        max_weight_share=float(np.abs(total).max() / (np.abs(total).sum() or 1.0)),
        unsupported_rows=float(lacking.sum() / stays[trajectories.trajectory].sum()),
        unsupported_stays=float(exposure.clip(max=1).sum() / n_stays.sum()),
    )


def _support(adherence: Adherence) -> Floats:
    """Return 1, falling to 0 as the share of like rows that followed falls below the floor."""
    _, level, n_rows = np.unique(adherence.chance.round(4), return_inverse=True, return_counts=True)
    shares = np.bincount(level, adherence.follows) / n_rows
    frequency = isotonic_regression(shares, weights=n_rows).x[level]
    # By design a stated chance is real however small it is, so only never following counts.
    return frequency > 0 if adherence.is_known else (frequency / adherence.floor).clip(max=1)


def measure_balance(usual: UsualCare, adherence: Adherence) -> Balance:
    """A check fails only if the error is beyond its limit by more than chance can explain."""
    drawn = slice(None, None, len(adherence.rows) // MOST_ROWS + 1)
    follows, chance = adherence.follows[drawn], adherence.chance[drawn]
    residual, weight = adherence.residual[drawn], adherence.variance[drawn]
    states = usual.standardised(adherence.rows[drawn])

    def differences(columns: Floats, residual: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Return each column's weighted difference between the two groups, and its error."""
        total = weight.sum() + 1e-9
        spread = np.sqrt(weight @ np.square(columns) / total).clip(1e-6)
        error = np.sqrt((np.square(residual) + weight) / 2 @ np.square(columns))
        return residual @ columns / total / spread, error / total / spread

    def centred(columns: Floats, weight: Floats) -> Floats:
        return columns - (weight @ columns / (weight.sum() + 1e-9)).astype(np.float32)

    def is_within(limit: float, found: Floats, error: Floats) -> bool:
        return bool((np.abs(found) + ndtri(ALPHA / 2 / max(len(found), 1)) * error <= limit).all())

    flat = np.full(len(follows), follows.var())
    before = differences(centred(states, flat), follows - follows.mean(), flat)[0]
    states = centred(states, weight)
    # Distance from the middle too, since a feature may be dangerous at both ends.
    after, error = differences(np.c_[states, centred(np.abs(states), weight)], residual, weight)
    order = np.argsort(chance, kind="stable")
    mass = np.cumsum(weight[order]) - weight[order] / 2
    group = (mass * N_CALIBRATION_GROUPS // (weight.sum() + 1e-9)).astype(int)
    sizes = np.bincount(group, weight[order]) + 1
    off = np.bincount(group, residual[order]) / sizes
    return Balance(
        before,
        after[: len(before)],
        is_within(LARGEST_IMBALANCE, after, error),
        float(np.abs(off).max()),
        is_within(LARGEST_MISCALIBRATION, off, sizes**-0.5),
    )


def contradicts_actions(usual: UsualCare, stated: Floats) -> bool:
    """Say whether `stated` cannot be the probabilities of the logged actions.

    If they are, then in any state the rows of one action, weighted by 1 / stated, are no more than
    all rows. Nor do they leave more probability over than the other actions' rows do.
    """
    drawn = np.flatnonzero(usual.trajectories.action >= 0)
    drawn = drawn[:: len(drawn) // MOST_ROWS + 1]
    stated, patient = stated[drawn], usual.trajectories.patient[drawn]
    for action in np.unique(usual.action[drawn]):
        taken, modelled = usual.action[drawn] == action, usual.propensities[drawn, action]
        for excess in (taken / stated - 1, (1 - stated) * (2 * taken - 1)):
            for where in (1.0, modelled, 1 - modelled):
                found = mean_by_patient(excess * where, patient)
                if found.value > IMPOSSIBLE_Z * found.standard_error + 0.005:  # and any rounding
                    return True
    return False
