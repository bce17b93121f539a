"""The rows of evaluation.parquet and pooled.parquet."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar, get_args, get_type_hints

import polars as pl

from dpcli.evaluation.endpoints import Endpoint

DTYPES = {str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
AS_SURVIVAL = {
    "survival": "value",
    "survival_lower": "value_lower",
    "survival_upper": "value_upper",
    "usual_care_survival": "usual_care_value",
}


@dataclass(frozen=True, kw_only=True)
class Answer:
    """An estimate, and the question that it answers. Its numbers are None where it broke down."""

    policy: str
    estimator: str
    primary: bool  # false for other estimators and for sensitivity analyses
    outcome: str | None = None
    day: float | None = None  # only events up to this day count
    versus: str | None = None  # None: usual care
    by: str | None = None
    group: str | None = None  # None: everyone
    milder_than: str | None = None  # the policy that this one stands in for
    gain: float | None = None  # higher is better, where the outcome has a better direction
    gain_lower: float | None = None
    gain_upper: float | None = None
    standard_error: float | None = None
    p_value: float | None = None
    verdict: str = "inconclusive"
    reason: str = ""
    passes_checks: bool | None = None
    n_patients: int | None = None
    risk_difference: float | None = None
    risk_difference_lower: float | None = None
    risk_difference_upper: float | None = None
    risk_ratio: float | None = None
    risk_ratio_lower: float | None = None
    risk_ratio_upper: float | None = None
    # Patients treated for one event fewer; negative for one more. The ends belong to the gain's
    # lower and upper ends, so where their signs differ the interval runs through infinity.
    nnt: float | None = None
    nnt_at_lower: float | None = None
    nnt_at_upper: float | None = None

    @property
    def is_headline(self) -> bool:
        """Whether it is the primary estimate for everyone and the whole follow-up."""
        return self.primary and self.group is None and self.day is None

    def with_risk_difference(self, risk_per_value: float | None) -> Self:
        """Restate the gain as a change in risk, and as a number needed to treat."""
        if None in (gains := (self.gain, self.gain_lower, self.gain_upper)) or not risk_per_value:
            return self
        centre, low, high = (risk_per_value * (gain or 0.0) for gain in gains)
        nnt = [1 / averted if averted else None for averted in (centre, low, high)]
        return replace(
            self,
            risk_difference=0.0 - centre,
            risk_difference_lower=0.0 - high,
            risk_difference_upper=0.0 - low,
            nnt=nnt[0],
            nnt_at_lower=nnt[1],
            nnt_at_upper=nnt[2],
        )

    def with_risk_ratio(self, ratio: Sequence[float] | None) -> Self:
        if ratio is None:
            return self
        centre, low, high = ratio
        return replace(self, risk_ratio=centre, risk_ratio_lower=low, risk_ratio_upper=high)

    @classmethod
    def read(cls, frame: pl.DataFrame) -> list[Self]:
        """Columns that an older file lacks get their defaults."""
        names = [field.name for field in fields(cls) if field.name in frame.columns]
        return [cls(**row) for row in frame.select(names).iter_rows(named=True)]

    @classmethod
    def frame(cls, rows: Sequence[Self]) -> pl.DataFrame:
        schema: dict[str, Any] = {
            name: DTYPES[(*get_args(hint), hint)[0]] for name, hint in get_type_hints(cls).items()
        }
        return pl.DataFrame({name: [getattr(row, name) for row in rows] for name in schema}, schema)


@dataclass(frozen=True, kw_only=True)
class Finding(Answer):
    """A row of evaluation.parquet."""

    analysis: str | None = None  # what a sensitivity analysis changed
    cluster: int | None = None  # with `choice`, the effect of choosing it in that situation
    choice: str | None = None
    value: float | None = None
    value_lower: float | None = None
    value_upper: float | None = None
    usual_care_value: float | None = None
    band_lower: float | None = None  # of the gain, for all the rows compared at once
    band_upper: float | None = None
    risk: float | None = None
    risk_lower: float | None = None
    risk_upper: float | None = None
    reference_risk: float | None = None  # under usual care, or under `versus`
    interaction_p_value: float | None = None
    patients_needed: int | None = None  # to show a true gain of `gain_sought`
    gain_sought: float | None = None
    n_trajectories: int | None = None
    ess: float | None = None
    ess_advised: float | None = None
    max_weight_share: float | None = None
    share_agrees: float | None = None
    share_deviates: float | None = None
    share_defers: float | None = None
    share_unsupported: float | None = None
    share_extrapolated: float | None = None
    max_imbalance: float | None = None
    miscalibration: float | None = None
    markov_action: float | None = None
    markov_action_fails: bool | None = None
    markov_outcome: float | None = None
    markov_outcome_fails: bool | None = None
    sensitivity: float | None = None
    sensitivity_verdict: float | None = None
    max_patient_shift: float | None = None
    hangs_on_one_patient: bool | None = None


@dataclass(frozen=True, kw_only=True)
class PooledFinding(Answer):
    """A row of pooled.parquet: one hospital's answer, or that of all together."""

    hospital: str | None = None  # None: pooled
    weight: float | None = None  # a hospital's share of the random-effects estimate
    n_hospitals: int | None = None
    tau: float | None = None  # the standard deviation of the hospitals' true gains
    i_squared: float | None = None
    heterogeneity_p_value: float | None = None
    prediction_lower: float | None = None  # of the true gain in another hospital
    prediction_upper: float | None = None


Row = TypeVar("Row", bound=Answer)


def family_of(row: Answer, endpoints: Sequence[Endpoint]) -> tuple[str | bool | None, ...]:
    """Rows of one family share a 5% chance of a false verdict. The main outcome comes first."""
    if row.by or row.day is not None or row.outcome == endpoints[0].name:
        return row.by, row.outcome, row.day is None
    return (next(each.is_negative_control for each in endpoints if each.name == row.outcome),)


def heeding_controls(rows: Sequence[Row], endpoints: Sequence[Endpoint]) -> list[Row]:
    """Withhold every verdict on a policy that seems to change what it cannot."""
    controls = {endpoint.name for endpoint in endpoints if endpoint.is_negative_control}
    failed = {
        row.policy: row.outcome
        for row in rows
        if row.outcome in controls and row.is_headline and row.verdict != "inconclusive"
    }

    def heeding(row: Row) -> Row:
        if (policy := row.milder_than or row.policy) in failed:
            reason = f"it seems to change the negative control {failed[policy]}, a sign of bias"
            return replace(row, verdict="inconclusive", reason=reason, passes_checks=False)
        if row.outcome in controls and row.passes_checks and row.standard_error:
            shows = "no effect shows" if row.verdict == "inconclusive" else "an effect may show"
            return replace(row, verdict="inconclusive", reason=f"a negative control: {shows}")
        return row

    return [heeding(row) for row in rows]


def with_survival(frame: pl.DataFrame, outcome: str) -> pl.DataFrame:
    """Add the chance of survival to the rows of a reward that runs from -1 to 1."""
    is_meant = pl.col("outcome") == outcome
    return frame.with_columns(
        **{new: pl.when(is_meant).then((pl.col(old) + 1) / 2) for new, old in AS_SURVIVAL.items()}
    )
