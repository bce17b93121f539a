"""What `compare` records."""

from dataclasses import dataclass

from dpcli.artifacts.clusters import Clustered
from dpcli.artifacts.cohort import Source
from dpcli.artifacts.record import Record
from dpcli.sites.effects import Interval


@dataclass(frozen=True, kw_only=True)
class Variation:
    """How the groups differ in one treatment. The estimates are None where none can be made."""

    treatment: str
    event: str  # what counts as treated, such as "norepi > 0"
    cluster: int | None  # None: all rows
    n_rows: int
    n_patients: int
    n_groups: int  # that were compared
    n_not_recording: int
    n_outliers: int
    outlier_limit: float  # in standard errors of observed less expected
    crude_median_odds_ratio: Interval | None = None
    median_odds_ratio: Interval | None = None  # for like patients
    share_between: float | None = None  # of the disagreement; the rest is within groups


@dataclass(frozen=True, kw_only=True)
class CompareSummary:
    by: str  # the column that names the groups
    n_groups: int
    within_sites: bool  # other groups than sites were compared within each site
    case_mix: list[str]  # the features adjusted for
    variations: list[Variation]


@dataclass(frozen=True, kw_only=True, eq=False)
class Compared(Record):
    """How sites, or other groups, treat like patients."""

    KIND = "sites"
    STEP = "compare"

    clustered: Clustered | None = None
    source: Source = None
    summary: CompareSummary
