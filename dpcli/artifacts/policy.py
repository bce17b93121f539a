"""What `fit-q` records."""

from dataclasses import dataclass
from typing import Any

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.record import Record


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedPolicy(Record):
    """A learned policy."""

    KIND = "policy"
    STEP = "fit_q"

    dps: DecisionPoints
    summary: dict[str, Any]
    labels: list[Any]
    contraindications: list[dict[str, Any]]
    policy: dict[str, Any]
