"""The options of `find-dps`."""

from typing import Literal

from pydantic import Field

from dpcli.settings import SeededSettings

MIN_NEIGHBORS = 5
MIN_IDENTICAL = 3  # a precedent in the very same state says more than one in a similar state


class SupportSettings(SeededSettings):
    delta: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Least similarity of a neighbour. By default it is chosen so that the median "
        "state has 10 times --min-neighbors patients as neighbours.",
    )
    min_neighbors: int | None = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description="Distinct neighbouring patients who must have been given an action for it to "
        f"be safe. By default {MIN_NEIGHBORS}, or {MIN_IDENTICAL} where the data give a "
        "--delta of 1, so that neighbours are identical states.",
    )
    fallback: Literal["nearest", "all"] = Field(
        default="nearest",
        description="Safe set where no action has support: the nearest row's action, or all.",
    )
