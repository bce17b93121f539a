"""The options of `recommend`."""

from pydantic import Field

from dpcli.settings import Settings


class RecommendSettings(Settings):
    latest: bool = Field(default=False, description="Advise on each trajectory's last row only.")
    count_up_to: int = Field(
        default=100,
        ge=1,
        le=1_000_000,
        description="Stop counting an action's precedents at this many patients.",
    )
