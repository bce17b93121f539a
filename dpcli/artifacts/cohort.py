"""What `prepare` records."""

from dataclasses import dataclass

import polars as pl

from dpcli.artifacts.extract import Extracted
from dpcli.artifacts.record import Record
from dpcli.artifacts.simulated import Simulated
from dpcli.cohort.codebook import Doses
from dpcli.io.containers import Artifact
from dpcli.preparation import building
from dpcli.preparation.recipe import Recipe
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.tally import PrepareSummary


@dataclass(frozen=True, kw_only=True, eq=False)
class Prepared(Record):
    """A transition table, and the recipe that makes another like it."""

    KIND = "cohort"
    STEP = "prepare"

    simulated: Simulated | None = None
    extracted: Extracted | None = None  # has the columns' readable labels and units
    summary: PrepareSummary
    recipe: Recipe
    doses: Doses | None = None
    mortality: bool | None = None  # whether the reward is nothing but -1 for death and else +1

    @property
    def step_hours(self) -> float | None:
        return self.recipe.step_hours

    def follow(self, source: pl.DataFrame, settings: PrepareSettings | None = None) -> pl.DataFrame:
        """Return what `prepare --like` makes of these rows, without its messages."""
        return building.follow(source, self.recipe, settings or PrepareSettings()).frame


# Where a transition table came from. None: from another program.
Source = Prepared | Simulated | None


def source_of(artifact: Artifact) -> Source:
    return Prepared.carried_by(artifact) or Simulated.carried_by(artifact)
