"""Algorithm 4: trajectories as sequences of visits to clusters."""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.trajectories import Trajectories
from dpcli.runtime.arrays import Bools, Floats, Ints

START = 0
CUT_OFF = "cut off"


@dataclass(frozen=True)
class Nodes:
    """The start of a trajectory is node 0, the clusters are 1 to K, and the end states follow."""

    n_clusters: int
    end_states: list[str]

    @property
    def first_end(self) -> int:
        return self.n_clusters + 1

    @property
    def count(self) -> int:
        return self.first_end + len(self.end_states)

    @property
    def cut_off(self) -> int | None:
        is_seen = CUT_OFF in self.end_states
        return self.first_end + self.end_states.index(CUT_OFF) if is_seen else None

    @property
    def states(self) -> list[str]:
        """Name the nodes after the start."""
        return [f"cluster {number}" for number in range(1, self.first_end)] + self.end_states


@dataclass(frozen=True, eq=False)
class Visits:
    """Arrays of shape (n_visits,), in the order of the rows.

    Each trajectory opens with a visit to the start, which spans any rows before its first cluster.
    """

    row: Ints  # its first
    length: Ints  # rows in the cluster; 0 at the start
    node: Ints
    next_node: Ints
    elapsed: Ints  # steps until the next visit, or the end
    reward: Floats  # over those steps, discounted to the first
    trajectory: Ints
    patient: Ints

    def __len__(self) -> int:
        return len(self.row)

    def subset(self, keep: Bools) -> "Visits":
        return Visits(**{name: values[keep] for name, values in vars(self).items()})

    def rows(self) -> tuple[Ints, Ints]:
        """Return the rows spent in clusters, and the visit that each belongs to."""
        visit = np.repeat(np.arange(len(self)), self.length)
        offset = np.arange(len(visit)) - (self.length.cumsum() - self.length)[visit]
        return self.row[visit] + offset, visit


def find_visits(trajectories: Trajectories, cluster: Ints, end_node: Ints, gamma: float) -> Visits:
    """Condense each run of rows in one cluster. `end_node` has one entry per trajectory.

    The thesis's pseudocode never updates the label that it compares with. As its prose says, a
    visit opens where the label differs from the previous row's, so a return to the same cluster
    after rows outside any is a new visit.
    """
    opens = (cluster > 0) & (trajectories.is_first | (cluster != np.roll(cluster, 1)))
    row = np.r_[np.flatnonzero(trajectories.is_first), np.flatnonzero(opens)]
    node = np.r_[np.full(len(end_node), START), cluster[opens]]
    order = np.lexsort((node, row))
    row, node = row[order], node[order]
    trajectory = trajectories.trajectory[row]
    elapsed = np.diff(row, append=len(trajectories))
    visit = np.repeat(np.arange(len(row)), elapsed)
    discounted = trajectories.reward * gamma ** (np.arange(len(trajectories)) - row[visit])
    following = np.append(node[1:], START)
    return Visits(
        row=row,
        length=np.bincount(visit[cluster > 0], minlength=len(row)),
        node=node,
        next_node=np.where(following == START, end_node[trajectory], following),
        elapsed=elapsed,
        reward=np.bincount(visit, discounted, len(row)).astype(float),
        trajectory=trajectory,
        patient=trajectories.patient[row],
    )
