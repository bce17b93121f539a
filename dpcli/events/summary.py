"""What became of the stays and events that were read."""

from dataclasses import dataclass, field

DECIDED = "_decided"  # ends the name of a dose that counts from its row's latest measurement
MOST_UNSEEN_DOSES = 0.1  # the largest `unseen_share` at which `evaluate` gives a verdict


@dataclass(frozen=True)
class Counts:
    """Of the rows `read`, those `dropped` by reason. The rest were used."""

    read: int = 0
    dropped: dict[str, int] = field(default_factory=dict)

    @property
    def used(self) -> int:
        return self.read - sum(self.dropped.values())

    def __add__(self, other: "Counts") -> "Counts":
        reasons = sorted(self.dropped | other.dropped)
        dropped = {why: self.dropped.get(why, 0) + other.dropped.get(why, 0) for why in reasons}
        return Counts(self.read + other.read, {why: n for why, n in dropped.items() if n})


@dataclass(frozen=True)
class ExtractSummary:
    n_rows: int
    n_trajectories: int
    n_patients: int
    stays: Counts
    events: dict[str, Counts]  # by variable
    unknown_rows: dict[str, int]  # by treatment or outcome
    silent_sites: dict[str, int]  # by treatment: how many sites never record it
    # Of the boluses and infusion starts that make up actions, the share that followed a
    # measurement which their row's state does not hold. None where there were none.
    unseen_share: float | None = None
