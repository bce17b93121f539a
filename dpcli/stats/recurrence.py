"""Moved to `dpcli.cohort.recurrence`; `Trajectories.forward` and `.backward` wrap it."""

from dpcli.cohort.recurrence import recurrence

__all__ = ["recurrence"]
