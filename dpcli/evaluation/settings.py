"""The options of `evaluate`."""

from typing import Annotated, Literal

from pydantic import Field

from dpcli.runtime.settings import FeatureSettings, SeededSettings
from dpcli.simulators.settings import WorldName

LONGEST_HORIZON = 10**7


class EvaluateSettings(SeededSettings, FeatureSettings):
    always: list[str] = Field(
        default=[], description="Also score the rule of always taking this action (repeatable)."
    )
    policy_column: list[str] = Field(
        default=[],
        description="Also score the advice in this column, where null defers (repeatable).",
    )
    rules_only: bool = Field(
        default=False, description="Score each --policy's short rules in its place."
    )
    choices: bool = Field(
        default=False,
        description="On the output of `cluster`: give each choice's effect in each situation.",
    )
    versus: str | None = Field(
        default=None, description="Compare with this one of the policies, not with usual care."
    )
    by: list[str] = Field(
        default=[],
        description="Also give the gain in the groups of this baseline column or condition, or of "
        "`site` (repeatable).",
    )
    outcome: list[str] = Field(
        default=[],
        description="Also compare this outcome: a column, COLUMN@TIME_COLUMN or a condition "
        "(repeatable).",
    )
    negative_control: list[str] = Field(
        default=[],
        description="An outcome that no treatment can change. An effect on it withholds the "
        "verdict (repeatable).",
    )
    free_of: list[str] = Field(
        default=[],
        description="Also compare the days alive and free of this dose or action (repeatable).",
    )
    free_days: float = Field(default=28, gt=0, le=36_500, description="Days that --free-of counts.")
    day: list[Annotated[float, Field(gt=0, le=36_500)]] = Field(
        default=[], description="Also give each event's risk by this day (repeatable)."
    )
    steps_per_day: float | None = Field(
        default=None, gt=0, le=86_400, description="24 for hourly rows.  [default: from `prepare`]"
    )
    sensitivity: bool = Field(
        default=False, description="Repeat the main estimate under other choices of analysis."
    )
    gamma: float | None = Field(
        default=None, gt=0, le=1, description="Discount per step.  [default: the policy's]"
    )
    horizon: int | None = Field(
        default=None,
        ge=1,
        le=LONGEST_HORIZON,
        description="Steps for which the policy is followed, and over which a reward without "
        "deaths is summed.  [default: all]",
    )
    all_rows: bool = Field(
        default=False,
        description="Score on train rows too, except those that a policy was trained on.",
    )
    require: Literal["better"] | None = Field(
        default=None, description="Exit with status 3 unless every policy gets this verdict."
    )
    simulator: WorldName | None = Field(
        default=None, description="Give each policy's true value in this world."
    )
