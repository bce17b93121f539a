from typing import Literal

from pydantic import Field

from dpcli.io.containers import MIN_PATIENTS
from dpcli.runtime.settings import SeededSettings


class ReportSettings(SeededSettings):
    title: str = Field(
        default="Where clinicians disagree, and what follows", description="Heading of the page."
    )
    min_count: int = Field(
        default=MIN_PATIENTS,
        ge=0,
        description="Hide whatever rests on fewer patients than this; 0 shows everything.",
    )
    label: list[str] = Field(
        default=[],
        description="What to call a feature, dose or action, as 'map_mmhg=MAP' (repeatable).",
    )
    unit: list[str] = Field(
        default=[], description="The unit of a feature or dose, as 'map_mmhg=mmHg' (repeatable)."
    )
    box_plot: list[str] = Field(
        default=[],
        description="Draw box plots of these features (name or glob; repeatable) instead of the "
        "12 that matter most.",
    )
    figure_format: Literal["pdf", "png", "svg"] | None = Field(
        default=None, description="Save the figures in this format alone, instead of all three."
    )
