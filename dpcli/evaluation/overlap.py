"""Positivity: whether enough patients were treated as the policy would have treated them."""

from dataclasses import dataclass

import numpy as np

from dpcli.evaluation.intervals import effective_share
from dpcli.evaluation.models import PolicyModels
from dpcli.evaluation.stays import Stays
from dpcli.runtime.arrays import Floats

LEAST_PATIENTS = 20
LARGEST_WEIGHT_SHARE = 0.2
LARGEST_UNSEEN_SHARE = 0.1


@dataclass(frozen=True)
class Overlap:
    ess: float  # effective number of patients
    ess_advised: float  # the same among those who followed the policy where it does not defer
    max_weight_share: float  # of the heaviest patient
    unsupported: float  # chance that a stay under the policy meets an action without precedent
    unobserved: float  # chance that it runs on past the step where the data stop

    @property
    def unseen(self) -> float:
        return min(1.0, self.unsupported + self.unobserved)

    def problem(self) -> str | None:
        """Say why no verdict may be given, if there is a reason."""
        if self.unsupported > LARGEST_UNSEEN_SHARE:
            return "poor overlap: it often picks an action that usual care hardly ever takes there"
        if self.unseen > LARGEST_UNSEEN_SHARE:
            return "too many stays are cut off before the horizon; try a shorter --horizon"
        if min(self.ess, self.ess_advised) < LEAST_PATIENTS:
            return "poor overlap: too few patients were treated as it advises"
        if self.max_weight_share > LARGEST_WEIGHT_SHARE:
            return "poor overlap: one patient carries much of the weight"
        return None


def measure_overlap(
    stays: Stays, policy: PolicyModels, weight: Floats, censoring: Floats
) -> Overlap:
    """Describe an estimator's `weight` per node."""
    weight = weight * stays.logged
    per_patient = stays.by_patient(stays.totals(weight))
    usual = stays.by_patient(stays.totals(stays.logged * 1.0))
    advised = stays.by_patient(stays.totals(weight * policy.advises))
    ess = stays.n_patients * min(
        effective_share(weight[stays.logged]), effective_share(per_patient / usual)
    )
    # Each stay's chance of at least one unsupported step, with steps weighted as the policy would.
    exposure = stays.totals(stays.logged * policy.state_weight * (1 - policy.support))
    complete = censoring[~stays.continues & ~stays.is_cut_off].sum() / stays.n_trajectories
    return Overlap(
        ess=ess,
        ess_advised=len(advised) * effective_share(advised),
        max_weight_share=float(per_patient.max() / (per_patient.sum() or 1.0)),
        unsupported=float(np.minimum(exposure, 1).mean()),
        unobserved=max(0.0, round(float(1 - complete), 9)),
    )
