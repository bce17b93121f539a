"""From estimates to rows: comparisons, their verdicts as a family, and their checks."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from dpcli.evaluation.assessment import Assessment, assess, contrast, verdict
from dpcli.evaluation.comparisons import bonferroni, patients_needed, risk_ratio, simultaneous
from dpcli.evaluation.emulation import Emulation, Regime, Reward
from dpcli.evaluation.endpoints import Endpoint
from dpcli.evaluation.findings import Finding
from dpcli.evaluation.names import PRIMARY
from dpcli.evaluation.outcome_columns import Measured
from dpcli.evaluation.wording import direction
from dpcli.runtime.arrays import Bools
from dpcli.stats.estimate import Estimate

# Of the range of possible values: one point of risk. No study is sized for less than this.
LEAST_GAIN_SOUGHT = 0.01
IS_REFERENCE = "it is what the others are compared with"


@dataclass(frozen=True, eq=False)
class Comparison:
    """A policy against usual care or against another, before the verdict."""

    question: Finding  # without numbers
    endpoint: Endpoint
    found: Assessment  # against usual care
    gain: Estimate
    objection: str | None
    is_broken: bool

    @classmethod
    def of(cls, question: Finding, endpoint: Endpoint, found: Assessment) -> "Comparison":
        return cls(question, endpoint, found, found.gain, found.objection, found.is_broken)

    def asking(self, **changes: object) -> "Comparison":
        return replace(self, question=replace(self.question, **changes))  # type: ignore[arg-type]


def compare(
    models: tuple[Emulation, Reward],
    outcome: Measured,
    regimes: Mapping[str, Regime],
    versus: str | None = None,
    stays: Bools | None = None,
    *,
    repeat: bool = False,
) -> list[Comparison]:
    """Compare each policy on one outcome, among the marked trajectories or all."""
    emulation, reward = models
    trajectories = emulation.trajectories
    patient = trajectories.patient[trajectories.is_first][slice(None) if stays is None else stays]
    regimes = {name: replace(regime, stays=stays) for name, regime in regimes.items()}
    found = {name: assess(emulation, one, reward, repeat=repeat) for name, one in regimes.items()}
    comparisons = []
    for name, own in found.items():
        question = Finding(
            policy=name,
            estimator=PRIMARY,
            primary=True,
            outcome=outcome.endpoint.name,
            day=outcome.day,
            versus=versus,
            n_patients=len(np.unique(patient)),
            n_trajectories=len(patient),
        )
        comparison = Comparison.of(question, outcome.endpoint, own)
        if versus is not None:
            reference = found[versus]
            paired = replace(regimes[name], versus=regimes[versus])
            gain, objection = (
                (own.gain * 0, IS_REFERENCE)
                if name == versus
                else contrast(emulation, paired, reward, own, reference)
            )
            comparison = replace(
                comparison,
                gain=gain,
                objection=objection,
                is_broken=own.is_broken or reference.is_broken,
            )
        comparisons.append(comparison)
    return comparisons


def decide(family: Sequence[Comparison], *, are_paired: bool = True) -> list[Finding]:
    """Give verdicts such that the chance of any false one among them is 5%."""
    gains = [each.gain * (not each.is_broken) for each in family]
    # The draws only integrate a known distribution, so --seed has no say in them.
    joint = simultaneous(gains, np.random.default_rng(0)) if are_paired else bonferroni(gains)
    return [
        _row(each, joint.alpha, p_value)
        for each, p_value in zip(family, joint.p_values, strict=True)
    ]


def _row(comparison: Comparison, alpha: float, p_value: float) -> Finding:
    found, gain, endpoint = comparison.found, comparison.gain, comparison.endpoint
    word, reason = verdict(gain, comparison.objection, alpha)
    is_unchanged = not (comparison.is_broken or gain.value or gain.standard_error)
    row = replace(
        _with_checks(comparison.question, found),
        verdict=word if word == "inconclusive" else direction(gain.value, endpoint),
        reason=reason,
        passes_checks=comparison.objection is None or is_unchanged,
        usual_care_value=found.usual.value,
    )
    if comparison.is_broken:
        return row
    (least, most), value = found.possible, found.value
    reference = value - gain
    values = np.clip([value.value, *value.interval()], least, most).tolist()
    gains = [gain.value, *gain.interval(), *gain.interval(alpha)]
    base = np.clip(reference.value, least, most)
    gains = np.clip(gains, least - base, most - base).tolist()
    row = replace(
        row,
        value=values[0],
        value_lower=values[1],
        value_upper=values[2],
        gain=gains[0],
        gain_lower=gains[1],
        gain_upper=gains[2],
        band_lower=gains[3],
        band_upper=gains[4],
        standard_error=gain.standard_error,
        p_value=p_value,
    )
    is_open = word == "inconclusive" and not (comparison.objection or endpoint.is_negative_control)
    if row.primary and is_open and row.n_patients:
        sought = max(abs(gain.value), LEAST_GAIN_SOUGHT * (most - least))
        if (needed := patients_needed(gain, row.n_patients, sought) or 0) > row.n_patients:
            row = replace(row, patients_needed=needed, gain_sought=sought)
    if (scale := endpoint.risk_per_value) is None:
        return row
    risk, reference_risk = (
        Estimate(scale * (1 - each.value), -scale * each.influence) for each in (value, reference)
    )
    row = replace(
        row,
        risk=scale * (1 - values[0]),
        risk_lower=scale * (1 - values[2]),
        risk_upper=scale * (1 - values[1]),
        reference_risk=scale * (1 - float(base)),
    )
    return row.with_risk_difference(scale).with_risk_ratio(risk_ratio(risk, reference_risk))


def _with_checks(row: Finding, found: Assessment) -> Finding:
    if row.n_patients is None:  # a simulator's truth needs none
        return row
    overlap, balance = found.overlap, found.balance
    return replace(
        row,
        ess=row.ess if row.ess is not None else overlap.ess if overlap else row.n_patients,
        ess_advised=overlap.ess_advised if overlap else 0.0,
        max_weight_share=overlap.max_weight_share if overlap else 1 / row.n_patients,
        share_agrees=found.share_agrees,
        share_deviates=found.share_advised - found.share_agrees,
        share_defers=1 - found.share_advised,
        share_unsupported=overlap.unsupported_rows if overlap else 0.0,
        share_extrapolated=found.share_extrapolated,
        max_imbalance=float(np.abs(balance.after).max(initial=0)) if balance else None,
        miscalibration=balance.miscalibration if balance else None,
        **(asdict(found.robustness) if found.robustness and row.versus is None else {}),
    )
