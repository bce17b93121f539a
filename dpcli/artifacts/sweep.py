"""What `sweep` records."""

from dataclasses import dataclass

import polars as pl

from dpcli.artifacts.cohort import Source
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.artifacts.record import Record


@dataclass(frozen=True)
class SweepSummary:
    n_seeds: int
    n_cells: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Swept(Record):
    """A grid of policies' values, with the table and the kernel if they were given."""

    KIND = "sweep"
    STEP = "sweep"

    source: Source = None
    similarity: LearnedKernel | None = None
    summary: SweepSummary


def seed_means(frame: pl.DataFrame) -> pl.DataFrame:
    """Average a sweep over its seeds, with the extremes of the value beside its mean."""
    axis = "delta" if frame["radius"].has_nulls() else "radius"
    return frame.group_by(axis, "min_neighbors", "method", maintain_order=True).agg(
        pl.col("share_decision_points", "share_unsupported", "usual_care_value").mean(),
        # The seeds that gave an estimate are not a fair sample of them all.
        pl.when(~pl.col("value").has_nulls()).then(
            pl.col("value", "value_lower", "value_upper").mean()
        ),
        least=pl.col("value").min(),
        most=pl.col("value").max(),
    )
