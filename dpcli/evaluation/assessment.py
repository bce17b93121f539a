"""From fitted models to one policy's estimates, intervals, verdicts and diagnostics."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dpcli.evaluation.estimators import Estimate, doubly_robust, estimate_all
from dpcli.evaluation.intervals import (
    ALPHA,
    Uncertain,
    clustered_variance,
    patients_behind_variance,
    phantom_variance,
)
from dpcli.evaluation.models import PolicyModels, UsualCare
from dpcli.evaluation.names import PRIMARY
from dpcli.evaluation.overlap import Overlap, measure_overlap
from dpcli.evaluation.robustness import confounding_to_erase, without_each_patient
from dpcli.evaluation.stays import Stays
from dpcli.runtime.arrays import Floats

CORRECTED_BY = {"is": "dr", "pdis": "dr", "wis": "wdr", "fqe": PRIMARY}
HOPELESS_ESS = 3.0
HOPELESS_UNSEEN = 0.5
# Over several steps the data also choose the weights' memory and the credit, which no sum shows.
# The error is widened by this factor, calibrated on simulated worlds.
ALLOWANCE = 1.1


@dataclass(frozen=True, eq=False)
class Baseline:
    """What the policies are compared with, and how many of them there are."""

    stays: Stays
    models: UsualCare
    possible: tuple[float, float]
    n_comparisons: int

    @cached_property
    def usual(self) -> Estimate:
        return doubly_robust(self.stays, self.models.value, self.models.censoring)

    @cached_property
    def usual_value(self) -> float:
        return float(np.clip(self.usual.value, *self.possible))

    @cached_property
    def spread(self) -> float:
        """The standard deviation of a return, or half their range if none differed."""
        least, most = self.possible
        observed = float(self.usual.influence.std())
        return observed if observed > 1e-6 * (most - least) else (most - least) / 2

    @cached_property
    def surprise(self) -> float:
        """How far from the mean an extreme return lies."""
        return max(float(np.quantile(np.abs(self.usual.influence), 0.99)), self.spread)


@dataclass(frozen=True)
class Finding:
    """One estimator's answer about one policy."""

    value: Uncertain
    gain: Uncertain
    overlap: Overlap
    objection: str | None  # why it may give no verdict, whatever its interval


@dataclass(frozen=True)
class Robustness:
    """Of the primary estimator's gain."""

    sensitivity: float
    sensitivity_verdict: float | None
    max_patient_shift: float
    hangs_on_one_patient: bool


def verdict(gain: Uncertain, objection: str | None, n_comparisons: int) -> tuple[str, str]:
    """Return `better`, `worse` or `inconclusive`, and the reason."""
    if objection:
        return "inconclusive", objection
    if gain.p_value() >= ALPHA:
        return "inconclusive", "the interval of the gain includes zero"
    if gain.p_value(n_comparisons) >= ALPHA:
        return "inconclusive", "the gain could be chance, given the number of policies compared"
    word, side = ("better", "above") if gain.estimate > 0 else ("worse", "below")
    return word, f"the interval of the gain lies {side} zero"


def assess(baseline: Baseline, policy: PolicyModels) -> tuple[dict[str, Finding], Robustness]:
    models = baseline.models
    estimates = estimate_all(baseline.stays, policy, models.value, models.censoring)
    refits = estimate_all(baseline.stays, policy.refitted or policy, models.value, models.censoring)
    findings = {
        name: _finding(
            baseline, policy, name, found, _model_variance(baseline, name, estimates, refits)
        )
        for name, found in estimates.items()
    }
    primary = estimates[PRIMARY]
    assert primary is not None
    return findings, _robustness(baseline, policy, primary, findings[PRIMARY])


def _model_variance(
    baseline: Baseline,
    name: str,
    estimates: dict[str, Estimate | None],
    refits: dict[str, Estimate | None],
) -> float:
    """Return the error of the fitted models that a sum over patients does not show.

    Each patient also shapes the other folds' models, so the noise of those models counts once
    more. An estimator that trusts a single model adds its distance from the one that corrects it.
    """
    found, refitted = estimates[name], refits[name]
    if found is None or refitted is None:
        return 0.0
    noise = clustered_variance(found.influence - refitted.influence, baseline.stays.patient)
    corrected = estimates.get(CORRECTED_BY.get(name, "")) or found
    return noise + (found.value - corrected.value) ** 2


def _finding(
    baseline: Baseline,
    policy: PolicyModels,
    name: str,
    found: Estimate | None,
    model_variance: float,
) -> Finding:
    stays, usual = baseline.stays, baseline.usual
    found = found or replace(usual, weight=np.zeros(len(stays)))
    overlap = measure_overlap(stays, policy, found.weight, baseline.models.censoring)
    # Where the data are silent, the outcome model may be off by as much as returns vary.
    model_variance += (overlap.unseen * baseline.spread) ** 2
    if overlap.ess < min(HOPELESS_ESS, stays.n_patients) or overlap.unseen > HOPELESS_UNSEEN:
        model_variance += np.ptp(baseline.possible) ** 2
    allowance = ALLOWANCE if stays.horizon > 1 and policy.advises.any() else 1.0

    def uncertain(estimate: float, influence: Floats, weight: Floats) -> Uncertain:
        variance = clustered_variance(influence, stays.patient) + model_variance
        variance += phantom_variance(stays, weight, baseline.surprise)
        freedom = min(overlap.ess - 1, 1 + patients_behind_variance(influence, stays.patient))
        return Uncertain(estimate, allowance * float(variance**0.5), max(freedom, 1.0))

    possible = float(np.clip(found.value, *baseline.possible))
    value = uncertain(possible, found.influence, found.weight)
    if not policy.advises.any():
        value = replace(value, estimate=baseline.usual_value)
        return Finding(value, Uncertain(0.0, 0.0), overlap, "it always defers to usual care")
    extra_weight = found.weight - usual.weight
    gain = uncertain(
        possible - baseline.usual_value, found.influence - usual.influence, extra_weight
    )
    objection = "not adjusted for confounding" if name == "observed" else overlap.problem()
    if not np.ptp(baseline.possible):
        objection = "every stay has the same return"
    return Finding(value, gain, overlap, objection)


def _robustness(
    baseline: Baseline, policy: PolicyModels, primary: Estimate, finding: Finding
) -> Robustness:
    stays, gain, n_comparisons = baseline.stays, finding.gain, baseline.n_comparisons
    weight = baseline.models.censoring * policy.state_weight * stays.discount
    exposure = weight * (policy.ratio - 1) / stays.n_trajectories
    # A hidden factor may act on the final outcome, not only on the next state.
    later = stays.backward(stays.residual(baseline.models.value), stays.gamma)
    residual = stays.residual(policy.value) + stays.gamma * stays.following(later)
    decided = verdict(gain, finding.objection, n_comparisons)[0] != "inconclusive"
    nearest_zero = gain.estimate - np.sign(gain.estimate) * gain.margin(n_comparisons)
    influence = primary.influence - baseline.usual.influence
    gains, errors = without_each_patient(gain, influence, stays.patient)
    critical = replace(gain, error=1.0).margin(n_comparisons)
    signs = np.sign(gains) * (np.abs(gains) > critical * errors)
    changes = signs != np.sign(gain.estimate) * decided
    return Robustness(
        sensitivity=confounding_to_erase(gain.estimate, exposure, residual),
        sensitivity_verdict=(
            confounding_to_erase(nearest_zero, exposure, residual) if decided else None
        ),
        max_patient_shift=float(np.abs(gains - gain.estimate).max()),
        hangs_on_one_patient=not finding.objection and bool(changes.any()),
    )
