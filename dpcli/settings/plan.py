"""The options of `dpcli plan`."""

from pydantic import Field

from dpcli.settings import Settings


class PlanSettings(Settings):
    min_patients: int = Field(
        default=20, ge=1, description="Patients that an action needs in a cluster to be advised."
    )
    confidence: float = Field(
        default=0.9,
        ge=0.5,
        lt=1,
        description="How sure a gain must be in each cluster; 0.5 takes the best estimate.",
    )
