"""The options of `sweep`."""

from typing import Annotated

from pydantic import Field

from dpcli.settings import FeatureSettings
from dpcli.settings.find_dps import MIN_NEIGHBORS
from dpcli.settings.fit_q import Method, RegressorName
from dpcli.settings.simulate import SampleSettings, WorldName


class SweepSettings(SampleSettings, FeatureSettings):
    delta: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        default=[],
        description="Least similarity of a neighbour (repeatable). By default, five radii from a "
        "quarter to four times the one chosen from the data.",
    )
    min_neighbors: list[Annotated[int, Field(ge=1, le=1_000_000)]] = Field(
        default=[MIN_NEIGHBORS],
        min_length=1,
        description="Neighbouring patients that make an action safe (repeatable).",
    )
    method: list[Method] = Field(
        default=["cautious"], min_length=1, description="Method of `fit-q` (repeatable)."
    )
    regressor: RegressorName = Field(default="auto", description="Regressor of `fit-q`.")
    gamma: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Discount per step. By default the simulator's, or else that of `fit-q`.",
    )
    seeds: int = Field(
        default=3, ge=1, le=1000, description="Repeat with this many seeds, from --seed on."
    )
    simulator: WorldName | None = Field(
        default=None,
        description="Score by true value in this world. Without a table, each seed simulates one.",
    )
    rollouts: int = Field(
        default=2000, ge=2, le=1_000_000, description="Trajectories per value that is not exact."
    )
