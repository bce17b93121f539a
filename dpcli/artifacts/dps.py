"""What `find-dps` records."""

from dataclasses import dataclass
from typing import Any

from dpcli.artifacts.cohort import Source
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.artifacts.record import Record
from dpcli.support.rule import SupportRule


@dataclass(frozen=True, kw_only=True, eq=False)
class DecisionPoints(Record):
    """A table marked with safe actions. The kernel may have been learned on another."""

    KIND = "dps"
    STEP = "find_dps"

    similarity: LearnedKernel
    source: Source = None
    summary: dict[str, Any]
    support: SupportRule
