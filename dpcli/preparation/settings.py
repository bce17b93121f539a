"""The options of `prepare`."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from dpcli.io.settings import ReadingSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import FeatureSettings, SeededSettings, Settings

HOURS_IN = {"m|min|minutes?": 1 / 60, "h|hr|hours?": 1.0, "d|days?": 24.0, "w|weeks?": 168.0}


def hours(option: str, text: str) -> float:
    """Read a length of time such as 30min, 4h, 2d or 1w."""
    for unit, length in HOURS_IN.items():
        match = re.fullmatch(rf"(\d+\.?\d*)?\s*(?:{unit})", text.strip().lower())
        if match and (count := float(match[1] or 1)):
            return count * length
    raise InputError(f"{option} {text!r} must be a length of time such as 30min, 4h, 2d or 1w")


@dataclass(frozen=True)
class Limits:
    """A column and the limits that it should stay within, both included."""

    name: str
    low: float
    high: float

    @classmethod
    def parse(cls, option: str, text: str) -> "Limits":
        name, _, limits = text.rpartition("=")
        try:
            low, high = limits.split(":")
            parsed = cls(name, float(low or "-inf"), float(high or "inf"))
        except ValueError:
            parsed = None
        if parsed is None or not name or limits == ":" or not parsed.low <= parsed.high:
            raise InputError(f"{option} {text!r} must look like map=65:100, map=65: or map=:100")
        return parsed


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
        default=None,
        description="Column saying who died: reward -1 or +1 on the last row. With --reward, "
        "it makes sure that dying never pays.",
    )
    rename: list[str] = Field(
        default=[], description="Read a column under another name, as MeanBP=map (repeatable)."
    )


class _StudySettings(Settings):
    include: list[str] = Field(
        default=[],
        description="Keep the stays that meet this at time zero, as 'age >= 18' (repeatable).",
    )
    start_when: list[str] = Field(
        default=[],
        description="Time zero is the first row that meets this, as 'map < 65' (repeatable).",
    )
    decide_when: list[str] = Field(
        default=[],
        description="Only rows that meet this are decisions; the rest stay under usual care "
        "(repeatable).",
    )
    follow_up: str | None = Field(
        default=None, description="Keep the rows within this long of time zero, as 48h or 7d."
    )
    step: str | None = Field(
        default=None, description="Merge rows into steps of this length, as 4h."
    )
    time_unit: str | None = Field(
        default=None,
        description="What 1 means in a --time column of numbers, as 1h. Read from a name such "
        "as hour or day.",
    )
    gaps: Literal["fill", "split", "ignore"] | None = Field(
        default=None,
        description="Where rows skip steps: add empty rows, also begin a new trajectory after a "
        "long gap, or take each row as one step. By default a few short gaps are filled, and "
        "others refused.",
    )
    rate: list[str] = Field(
        default=[], description="With --step: average this dose, not add it up (repeatable)."
    )
    summed: list[str] = Field(
        default=[], description="With --step: add up this measurement, as urine (repeatable)."
    )
    plausible: list[str] = Field(
        default=[],
        description="Read values outside these limits as missing, as map=20:200 (repeatable).",
    )


class PrepareSettings(
    SeededSettings, ReadingSettings, FeatureSettings, _StudySettings, _RoleSettings
):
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
    missing_death: Literal["alive", "unknown"] | None = Field(
        default=None, description="What an empty --death means. Unknown, if some stays say alive."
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
        description="Whether a stay shortened by --follow-up or --max-steps keeps its outcome.",
    )
    test_share: float = Field(
        default=0.25, ge=0, le=1, description="Share of patients held out for evaluation."
    )
    next_step: bool = Field(
        default=False,
        description="With --like: add a row for each trajectory's next step, to advise on.",
    )

    @property
    def role_columns(self) -> list[str]:
        """The columns that are never features."""
        named = (self.id, self.time, self.patient, self.site, self.action, self.reward, self.death)
        return [*filter(None, named), *self.dose, *self.carry]

    @property
    def has_rewards(self) -> bool:
        return bool(self.reward or self.death or self.in_range) and not self.next_step

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.action and self.dose:
            raise ValueError("give --action or --dose, not both")
        return self
