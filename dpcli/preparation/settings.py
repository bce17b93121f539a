"""The options of `prepare`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from dpcli.io.settings import ReadingSettings
from dpcli.runtime.settings import FeatureSettings, SeededSettings, Settings, flag


class _RoleSettings(Settings):
    id: str | None = Field(default=None, description="Column naming the trajectory (the stay).")
    time: str | None = Field(default=None, description="Column ordering a trajectory's rows.")
    patient: str | None = Field(default=None, description="Column grouping a patient's stays.")
    site: str | None = Field(
        default=None,
        description="Column naming the hospital, unit or clinician. Effects are adjusted for it.",
    )
    action: str | None = Field(default=None, description="Column of action labels.")
    dose: list[str] = Field(
        default=[], description="Column of doses to bin into actions (repeatable)."
    )
    reward: str | None = Field(default=None, description="Column of rewards.")
    death: str | None = Field(
        default=None, description="Column saying who died: reward -1 or +1 on the last row."
    )


class PrepareSettings(SeededSettings, ReadingSettings, FeatureSettings, _RoleSettings):
    bins: int = Field(
        default=3, ge=1, le=100, description="Quantile bins per dose, besides 'none'."
    )
    edges: list[str] = Field(
        default=[], description="Bin edges of a dose, as fluid_ml=250,500 (repeatable)."
    )
    missing_dose: Literal["none", "unknown"] | None = Field(
        default=None, description="What an empty dose means. Unknown, if the column has zeros."
    )
    missing_reward: Literal["zero"] | None = Field(
        default=None, description="Read an empty reward as 0."
    )
    in_range: list[str] = Field(
        default=[],
        description="Reward a next measurement within limits, as map=65:100 or map=65: "
        "(repeatable).",
    )
    range_weight: float | None = Field(
        default=None,
        gt=0,
        description="Reward per step in range: 1 alone, 0.02 beside --death or --reward.",
    )
    lag: int | None = Field(
        default=None,
        ge=0,
        le=1,
        description="1: measurements come from the previous row (default with --dose). "
        "0: they precede their row's action.",
    )
    history: int = Field(
        default=0,
        ge=0,
        le=100,
        description="Add this many earlier states and actions to the state, and any dose totals.",
    )
    previous_action: bool = Field(
        default=True,
        description="Make what is already running part of the state: the previous doses or action.",
    )
    dose_totals: bool = Field(
        default=False, description="Add each dose's total so far, and of late, to the state."
    )
    recent_steps: int = Field(default=8, ge=1, description="Steps in a recent dose total.")
    category: list[str] = Field(
        default=[], description="Read this column as categories, not numbers (repeatable)."
    )
    carry: list[str] = Field(
        default=[], description="Copy this column to the output, not as a feature (repeatable)."
    )
    max_steps: int | None = Field(
        default=None, ge=1, description="Keep only this many rows of each trajectory."
    )
    truncated: Literal["outcome", "cut-off"] = Field(
        default="outcome",
        description="Whether a stay shortened by --max-steps keeps its --death outcome.",
    )
    test_share: float = Field(
        default=0.25, ge=0, le=1, description="Share of patients held out for evaluation."
    )
    next_step: bool = Field(
        default=False,
        description="With --like: add a row for each trajectory's next step, to advise on.",
    )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for one, other in (("action", "dose"), ("reward", "death")):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"give {flag(one)} or {flag(other)}, not both")
        for name in ("edges", "dose_totals"):
            if getattr(self, name) and not self.dose:
                raise ValueError(f"{flag(name)} needs --dose")
        return self
