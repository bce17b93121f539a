"""What `simulate` records."""

from dataclasses import dataclass

from dpcli.artifacts.record import Record
from dpcli.simulators.settings import WorldName, WorldSettings


@dataclass(frozen=True)
class Simulation:
    world: WorldName
    options: WorldSettings


@dataclass(frozen=True)
class SimulateSummary:
    n_rows: int
    n_trajectories: int
    n_cut_off: int
    gamma: float
    mean_return: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulated(Record):
    """A synthetic table. Only the world outlasts `prepare`."""

    KIND = "table"
    STEP = "simulate"

    summary: SimulateSummary | None = None
    simulation: Simulation
