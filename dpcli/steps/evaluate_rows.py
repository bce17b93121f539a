"""The rows and columns of evaluation.parquet."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from dpcli.evaluation.assessment import Baseline, assess, verdict
from dpcli.evaluation.intervals import Uncertain
from dpcli.evaluation.models import PolicyModels
from dpcli.evaluation.names import PRIMARY

if TYPE_CHECKING:
    from dpcli.steps.true_value import TrueValue

Row = dict[str, Any]

COLUMNS = {
    "policy": pl.String,
    "estimator": pl.String,
    "primary": pl.Boolean,
    **dict.fromkeys(("value", "value_lower", "value_upper", "usual_care_value"), pl.Float64),
    **dict.fromkeys(("gain", "gain_lower", "gain_upper", "p_value"), pl.Float64),
    "verdict": pl.String,
    "reason": pl.String,
    **dict.fromkeys(("ess", "ess_advised", "max_weight_share"), pl.Float64),
    **dict.fromkeys(("n_patients", "n_trajectories"), pl.Int64),
    **dict.fromkeys(("share_agrees", "share_deviates", "share_defers"), pl.Float64),
    **dict.fromkeys(("share_unsupported", "share_extrapolated"), pl.Float64),
    "markov_action": pl.Float64,
    "markov_action_fails": pl.Boolean,
    "markov_outcome": pl.Float64,
    "markov_outcome_fails": pl.Boolean,
    **dict.fromkeys(("sensitivity", "sensitivity_verdict", "max_patient_shift"), pl.Float64),
    "hangs_on_one_patient": pl.Boolean,
}
AS_SURVIVAL = {
    "survival": "value",
    "survival_lower": "value_lower",
    "survival_upper": "value_upper",
    "usual_care_survival": "usual_care_value",
}


def estimated_rows(name: str, baseline: Baseline, policy: PolicyModels) -> list[Row]:
    findings, robustness = assess(baseline, policy)
    stays, logged = baseline.stays, baseline.stays.logged
    shared = asdict(robustness) | {
        "policy": name,
        "n_patients": stays.n_patients,
        "n_trajectories": stays.n_trajectories,
        "share_agrees": (policy.advises & (policy.ratio > 0))[logged].mean(),
        "share_deviates": (policy.ratio == 0)[logged].mean(),
        "share_defers": 1 - policy.advises[logged].mean(),
        "share_unsupported": 1 - policy.support[logged].mean(),
        "share_extrapolated": findings[PRIMARY].overlap.unseen,
        "markov_action": baseline.models.action_memory.size,
        "markov_action_fails": baseline.models.action_memory.matters,
        "markov_outcome": baseline.models.outcome_memory.size,
        "markov_outcome_fails": not policy.is_markov,
    }
    return [
        shared
        | _answer(found.value, found.gain, baseline.usual_value, baseline.possible)
        | _decision(found.gain, found.objection, baseline.n_comparisons)
        | {
            "estimator": estimator,
            "primary": estimator == PRIMARY,
            "ess": found.overlap.ess,
            "ess_advised": found.overlap.ess_advised,
            "max_weight_share": found.overlap.max_weight_share,
        }
        for estimator, found in findings.items()
    ]


def simulated_row(name: str, truth: "TrueValue", n_comparisons: int) -> Row:
    value = Uncertain(truth.value, truth.value_error)
    gain = Uncertain(round(truth.gain, 12), truth.gain_error)  # rounding error is no gain
    return (
        {"policy": name, "estimator": "simulator", "primary": True}
        | _answer(value, gain, truth.usual_care, (-np.inf, np.inf))
        | _decision(gain, None, n_comparisons)
    )


def _answer(value: Uncertain, gain: Uncertain, usual: float, possible: tuple[float, float]) -> Row:
    least, most = possible
    values, gains = value.within(least, most), gain.within(least - usual, most - usual)
    names = ("value", "value_lower", "value_upper", "gain", "gain_lower", "gain_upper")
    return dict(zip(names, values + gains, strict=True)) | {"usual_care_value": usual}


def _decision(gain: Uncertain, objection: str | None, n_comparisons: int) -> Row:
    word, reason = verdict(gain, objection, n_comparisons)
    return {"verdict": word, "reason": reason, "p_value": gain.p_value(n_comparisons)}


def as_frame(rows: list[Row], *, is_survival: bool) -> pl.DataFrame:
    frame = pl.DataFrame({name: [row.get(name) for row in rows] for name in COLUMNS}, COLUMNS)
    if not is_survival:
        return frame
    return frame.with_columns(**{new: (pl.col(old) + 1) / 2 for new, old in AS_SURVIVAL.items()})
