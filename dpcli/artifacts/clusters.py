"""What `cluster` records."""

from dataclasses import dataclass
from typing import Any

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.record import Record


@dataclass(frozen=True, kw_only=True, eq=False)
class Clustered(Record):
    """A table whose decision points are grouped into situations."""

    KIND = "clusters"
    STEP = "cluster"

    dps: DecisionPoints
    summary: dict[str, Any]
    clusters: dict[str, Any]
