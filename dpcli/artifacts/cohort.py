"""What `prepare` records."""

from dataclasses import dataclass
from typing import Any

from dpcli.artifacts.record import Record
from dpcli.artifacts.simulated import Simulated
from dpcli.io.containers import Artifact
from dpcli.preparation.recipe import Recipe


@dataclass(frozen=True, kw_only=True, eq=False)
class Prepared(Record):
    """A transition table, and the recipe that makes another like it."""

    KIND = "cohort"
    STEP = "prepare"

    simulated: Simulated | None = None
    summary: dict[str, Any]
    recipe: Recipe
    doses: dict[str, Any] | None = None
    mortality: bool | None = None


# Where a transition table came from. None: from another program.
Source = Prepared | Simulated | None


def source_of(artifact: Artifact) -> Source:
    return Prepared.carried_by(artifact) or Simulated.carried_by(artifact)
