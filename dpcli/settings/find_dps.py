"""The options of `find-dps`."""

from typing import Literal

from pydantic import Field

from dpcli.settings import SeededSettings


class SupportSettings(SeededSettings):
    delta: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Least similarity of a neighbour. By default it is chosen so that the median "
        "state has 10 times --min-neighbors patients as neighbours.",
    )
    min_neighbors: int = Field(
        default=5,
        ge=1,
        le=1_000_000,
        description="Distinct neighbouring patients who must have been given an action for it to "
        "be safe.",
    )
    fallback: Literal["nearest", "all"] = Field(
        default="nearest",
        description="Safe set where no action has support: the nearest row's action, or all.",
    )
