"""What `simulate` records."""

from dataclasses import dataclass
from typing import Any

from dpcli.artifacts.record import Record


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulated(Record):
    """A synthetic table. Only the world outlasts `prepare`."""

    KIND = "table"
    STEP = "simulate"

    summary: dict[str, Any] | None = None
    simulation: dict[str, Any]
