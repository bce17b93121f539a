"""The checks behind a verdict."""

from dataclasses import dataclass

from dpcli.evaluation.findings import Finding
from dpcli.report.results import Results
from dpcli.report.suppression import Count

FRAGILE = 1.5  # an odds ratio that an unrecorded bedside impression could well reach


@dataclass(frozen=True)
class Checks:
    """None marks a figure that is hidden, or that the evaluation does not have."""

    passed: bool | None
    effective_patients: Count | None
    heaviest_patient: float | None  # share of the weight
    extrapolated: float | None
    imbalance: float | None  # the largest standardised difference after weighting
    miscalibration: float | None
    history_predicts: list[str]
    hangs_on_one_patient: bool | None
    erases_estimate: float | None  # how far an unrecorded factor must shift the odds of treatment
    erases_verdict: float | None
    deviates: float | None  # shares of the rows
    defers: float | None
    agrees: float | None

    @property
    def is_fragile(self) -> bool:
        return (self.erases_verdict or FRAGILE) < FRAGILE


def check(results: Results, row: Finding) -> Checks:
    hide = results.suppression
    shares = [share or 0.0 for share in (row.share_deviates, row.share_defers, row.share_agrees)]
    # Where a share of the rows is less than a few patients' worth, it may be a few patients.
    deviates, defers, agrees = hide.shares(shares, [s * (row.n_patients or 0) for s in shares])
    effective = row.ess if row.ess_advised is None else row.ess_advised
    history = {"treatment": row.markov_action_fails, "outcome": row.markov_outcome_fails}
    return Checks(
        passed=row.passes_checks,
        effective_patients=None if effective is None else hide.count(max(round(effective), 1)),
        heaviest_patient=row.max_weight_share,
        extrapolated=row.share_extrapolated,
        imbalance=row.max_imbalance,
        miscalibration=row.miscalibration,
        history_predicts=[what for what, fails in history.items() if fails],
        hangs_on_one_patient=row.hangs_on_one_patient,
        erases_estimate=row.sensitivity if row.gain is not None else None,
        erases_verdict=row.sensitivity_verdict,
        deviates=deviates,
        defers=defers,
        agrees=agrees,
    )
