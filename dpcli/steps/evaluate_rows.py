"""The rows and columns of evaluation.parquet."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from dpcli.evaluation.assessment import assess, cross_check, verdict
from dpcli.evaluation.emulation import Emulation, Regime, Reward
from dpcli.evaluation.markov import action_memory, outcome_memory
from dpcli.evaluation.names import PRIMARY
from dpcli.stats.estimate import ALPHA, Estimate

if TYPE_CHECKING:
    from dpcli.artifacts.true_value import TrueValue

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
    **dict.fromkeys(("max_imbalance", "miscalibration"), pl.Float64),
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


def estimated_rows(
    name: str, emulation: Emulation, regime: Regime, reward: Reward, n_comparisons: int
) -> list[Row]:
    found, trajectories = assess(emulation, regime, reward), emulation.trajectories
    of_actions = action_memory(emulation.usual())
    of_outcomes = outcome_memory(emulation.usual(), emulation.outcome(reward))
    overlap, balance = found.overlap, found.balance
    shared = (asdict(found.robustness) if found.robustness else {}) | {
        "policy": name,
        "n_patients": trajectories.n_patients,
        "n_trajectories": trajectories.is_first.sum(),
        "share_agrees": found.share_agrees,
        "share_deviates": found.share_advised - found.share_agrees,
        "share_defers": 1 - found.share_advised,
        "share_unsupported": overlap.unsupported_rows if overlap else 0.0,
        "share_extrapolated": found.share_extrapolated,
        "ess_advised": overlap.ess_advised if overlap else 0.0,
        "max_weight_share": overlap.max_weight_share if overlap else 1 / trajectories.n_patients,
        "max_imbalance": balance and np.abs(balance.after).max(initial=0),
        "miscalibration": balance and balance.miscalibration,
        "markov_action": of_actions.size,
        "markov_action_fails": of_actions.matters,
        "markov_outcome": of_outcomes.size,
        "markov_outcome_fails": of_outcomes.matters,
    }
    answers = cross_check(emulation, regime, reward, found)
    answers[PRIMARY] = found, overlap.ess if overlap else trajectories.n_patients
    return [
        shared
        | {
            "estimator": estimator,
            "primary": estimator == PRIMARY,
            "ess": ess,
            "usual_care_value": found.usual.value,
        }
        | (
            {}
            if one.is_broken
            else _answer(one.value, one.gain, one.usual.value, one.possible, n_comparisons)
        )
        | dict(
            zip(
                ("verdict", "reason"),
                verdict(one.gain, one.objection, ALPHA / n_comparisons),
                strict=True,
            )
        )
        for estimator, (one, ess) in answers.items()
    ]


def simulated_row(name: str, truth: "TrueValue", n_comparisons: int) -> Row:
    value = Estimate.from_error(truth.value, truth.value_error)
    gain = Estimate.from_error(round(truth.gain, 12), truth.gain_error)  # rounding error is no gain
    word, reason = verdict(gain, None, ALPHA / n_comparisons)
    row = {
        "policy": name,
        "estimator": "simulator",
        "primary": True,
        "verdict": word,
        "reason": reason,
    }
    return row | _answer(value, gain, truth.usual_care, (-np.inf, np.inf), n_comparisons)


def _answer(
    value: Estimate, gain: Estimate, usual: float, possible: tuple[float, float], n_comparisons: int
) -> Row:
    least, most = possible
    values = np.clip([value.value, *value.interval()], least, most)
    gains = np.clip([gain.value, *gain.interval()], least - usual, most - usual)
    names = ("value", "value_lower", "value_upper", "gain", "gain_lower", "gain_upper")
    row = dict(zip(names, [*values, *gains], strict=True))
    return row | {"usual_care_value": usual, "p_value": min(1.0, gain.p_value * n_comparisons)}


def as_frame(rows: list[Row], *, is_survival: bool) -> pl.DataFrame:
    frame = pl.DataFrame({name: [row.get(name) for row in rows] for name in COLUMNS}, COLUMNS)
    if not is_survival:
        return frame
    return frame.with_columns(**{new: (pl.col(old) + 1) / 2 for new, old in AS_SURVIVAL.items()})
