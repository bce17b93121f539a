"""Actions as combinations of treatments, so that each treatment is learned and advised alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Treatments:
    """Either drugs, whose levels are ordered from 0 for none, or one choice among labels."""

    levels: Ints  # (n_actions, n_treatments)
    are_doses: bool

    @classmethod
    def of_labels(cls, n_actions: int) -> "Treatments":
        return cls(np.arange(n_actions)[:, None], are_doses=False)

    def __len__(self) -> int:
        return self.levels.shape[1]

    @cached_property
    def contrasts(self) -> Floats:
        """(n_actions, n_contrasts): the ways in which actions differ, each from 0 to 1.

        A drug has its level, which all its doses inform, and then each step to a higher level.
        """
        if not self.are_doses:
            return np.eye(len(self.levels), dtype=np.float32)[:, int(len(self.levels) == 2) :]
        trends = self.levels / self.levels.max(0).clip(1)
        steps = [level >= k for level in self.levels.T for k in range(1, level.max())]
        return np.column_stack([trends, *steps]).astype(np.float32)

    def span(self, actions: Bools) -> tuple[Ints, Ints]:
        """Return each treatment's lowest and highest level among the marked actions."""
        return self.levels[actions].min(0), self.levels[actions].max(0)

    def options(self, treatment: int) -> Bools:
        """Return what may be advised, as (n_options, n_actions) masks.

        That is a single label, or any range of a drug's levels short of all of them.
        """
        level = self.levels[:, treatment]
        low, high = np.triu_indices(level.max() + 1)
        is_option = high - low < level.max() if self.are_doses else high == low
        low, high = low[is_option, None], high[is_option, None]
        return (low <= level) & (level <= high)
