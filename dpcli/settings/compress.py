"""The options of `dpcli compress`."""

from typing import Literal

from pydantic import Field

from dpcli.settings import DiscountedSettings

Rule = Literal["treatments", "first", "last", "most-common"]


class CompressSettings(DiscountedSettings):
    summary_action: Rule | None = Field(
        default=None,
        description="How a visit's actions become one. By default treatments (which were given "
        "at all) where actions came from doses, and otherwise first.",
    )
    balance: bool = Field(
        default=True,
        description="For planning, weight the visits so that the actions of a cluster are "
        "compared on like patients.",
    )
    resamples: int = Field(
        default=200, ge=20, le=2000, description="Resamples of the patients to keep for `plan`."
    )
