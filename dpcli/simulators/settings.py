"""The options of `simulate`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from dpcli.runtime.settings import SeededSettings, Settings

WorldName = Literal["gridworld", "sepsis", "robot-room", "hypotension", "hospital"]
Behavior = Literal["optimal", "epsilon-greedy", "mixture"]
LOG_DOSES = ("hypotension", "hospital")
MAX_TRAJECTORIES = 1_000_000


class WorldSettings(Settings):
    """The variants of a world. An option that the world does not have is refused."""

    behavior: Behavior = Field(
        default="epsilon-greedy", description="Usual care in sepsis and robot-room."
    )
    epsilon: float = Field(
        default=0.2, ge=0, le=1, description="How often epsilon-greedy acts uniformly at random."
    )
    expert_seed: int = Field(
        default=0,
        ge=0,
        lt=2**31,
        description="Seed of the mistakes of the mixture's experts, or of the hospitals' habits.",
    )
    show_diabetes: bool = Field(
        default=False, description="In sepsis, log the diabetes flag that the clinicians see."
    )
    slip: float = Field(
        default=0.1, ge=0, le=0.5, description="In robot-room, how often a move slips to each side."
    )
    effect: float = Field(
        default=1.0,
        ge=0,
        le=10,
        description="In hospital, the size of treatment's effects; at 0 only the chart responds.",
    )
    spread: float = Field(
        default=1.0, ge=0, le=10, description="In hospital, how far the sites' habits differ."
    )


class SampleSettings(WorldSettings, SeededSettings):
    trajectories: int = Field(
        default=1000, ge=1, le=MAX_TRAJECTORIES, description="Trajectories to simulate."
    )


class LogSettings(SampleSettings):
    horizon: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="Cut trajectories off after this many steps (default: the world's own).",
    )
    propensity: bool = Field(
        default=False, description="Add the true probability of each logged action."
    )


class SimulateSettings(LogSettings):
    world: WorldName = Field(description="The world to simulate.")

    @model_validator(mode="after")
    def _propensity_is_meaningful(self) -> Self:
        if self.propensity and (self.world in LOG_DOSES or self.behavior == "mixture"):
            raise ValueError(
                "--propensity needs one policy and an action column, "
                "so it goes with none of hypotension, hospital and --behavior mixture"
            )
        return self
