"""What the stages of `prepare` note down as they work, for the summary."""

from dataclasses import dataclass, field

from dpcli.cohort.trajectories import Trajectories


@dataclass(frozen=True)
class FlowStep:
    """One line of the cohort flow: a criterion in words, and who is left after it."""

    criterion: str
    n_trajectories: int
    n_patients: int


@dataclass(eq=False)
class Ledger:
    dropped_rows: dict[str, int] = field(default_factory=dict)  # by reason
    left_out: dict[str, list[str]] = field(default_factory=dict)  # reason: columns
    implausible: dict[str, int] = field(default_factory=dict)  # column: values made missing
    irregular: dict[str, int] = field(default_factory=dict)  # what was done about time
    flow: list[FlowStep] = field(default_factory=list)
    rare: list[str] = field(default_factory=list)  # what the recipe holds of too few patients
    death_is_dated: bool = False

    def drop(self, reason: str, n_rows: int) -> None:
        if n_rows:
            self.dropped_rows[reason] = self.dropped_rows.get(reason, 0) + int(n_rows)

    def leave_out(self, reason: str, name: str) -> None:
        self.left_out.setdefault(reason, []).append(name)

    def start_flow(self, trajectories: Trajectories) -> None:
        n_trajectories = int(trajectories.is_first.sum())
        self.flow.append(FlowStep("In the extract", n_trajectories, trajectories.n_patients))
