"""The options of `evaluate`."""

from typing import Literal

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
    gamma: float | None = Field(
        default=None, gt=0, le=1, description="Discount per step.  [default: the policy's]"
    )
    horizon: int | None = Field(
        default=None,
        ge=1,
        le=LONGEST_HORIZON,
        description="Steps that count towards the return.  [default: the longest trajectory's]",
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
