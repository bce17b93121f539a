"""What `extract` records."""

from dataclasses import dataclass

import polars as pl

from dpcli.artifacts.record import Record
from dpcli.events.summary import DECIDED, ExtractSummary


@dataclass(frozen=True)
class Label:
    """A column in a clinician's words."""

    text: str
    unit: str | None = None


@dataclass(frozen=True)
class ExtractRoles:
    """What `prepare` would otherwise need flags for.

    The stay is `trajectory_id`, the patient `patient_id`, and the time `step`, which counts from 0
    without gaps. A row's measurements precede its doses, so nothing is to be lagged.
    """

    doses: list[str]  # the treatments that make up the action
    death: str | None
    site: str | None
    features: list[str]  # the only columns that are known when a row's step begins
    treatments: list[str]  # every column of doses, whether or not it is part of the action
    rates: list[str]  # the treatments that are averaged over a step; the others are summed
    totals: list[str]  # the measurements that are summed over the step before, such as urine
    lag: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Extracted(Record):
    """One row per stay and time step, made from event tables."""

    KIND = "extract"
    STEP = "extract"

    summary: ExtractSummary
    roles: ExtractRoles
    step_hours: float
    column_labels: dict[str, Label]  # a policy's header already uses the key "labels"

    @property
    def labels(self) -> dict[str, Label]:
        return self.column_labels

    def unseen_share(self, step_hours: float | None = None) -> float:
        """Return the share of treatment changes that answer a measurement which their row lacks.

        Where `prepare` joined rows into a longer step, only the first of them counts as seen.
        """
        seen = 1 - (self.summary.unseen_share or 0.0)
        return 1 - seen * min(1.0, self.step_hours / (step_hours or self.step_hours))

    def with_decided_doses(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Put in each treatment's column what was given in answer to the row's measurements."""
        decided = {n + DECIDED: n for n in self.roles.treatments if n + DECIDED in frame.columns}
        return frame.drop(decided.values(), strict=False).rename(decided)
