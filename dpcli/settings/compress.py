"""The options of `dpcli compress`."""

from typing import Literal

from pydantic import Field

from dpcli.settings import SeededSettings

Rule = Literal["treatments", "first", "last", "most-common"]


class CompressSettings(SeededSettings):
    summary_action: Rule | None = Field(
        default=None,
        description="How a visit's actions become one. By default treatments (which were given "
        "at all) where actions came from doses, and otherwise first.",
    )
    gamma: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Discount per step. By default 1 where all reward comes on the last row, "
        "and otherwise 0.98.",
    )
    balance: bool = Field(
        default=True,
        description="For planning, weight the visits so that the actions of a cluster are "
        "compared on like patients.",
    )
    resamples: int = Field(
        default=200, ge=20, le=2000, description="Resamples of the patients to keep for `plan`."
    )
