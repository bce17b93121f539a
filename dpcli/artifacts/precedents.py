"""What `precedents` records."""

from dataclasses import dataclass

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.record import Record


@dataclass(frozen=True, kw_only=True)
class PrecedentSummary:
    n_rows: int  # that were asked about
    n_ineligible: int  # of those; they get no precedents
    n_unsupported: int
    n_listed: int
    outside: dict[str, float]  # as in `SupportSummary`


@dataclass(frozen=True, kw_only=True, eq=False)
class Listed(Record):
    """The past patients most like given rows."""

    KIND = "precedents"
    STEP = "precedents"

    dps: DecisionPoints  # of the past patients
    summary: PrecedentSummary
