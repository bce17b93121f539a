"""The artifacts of one analysis, gathered and checked to belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io.containers import TRANSITION_KINDS, Archive, Table
from dpcli.io.storage import digest
from dpcli.report.glossary import Glossary
from dpcli.report.settings import ReportSettings
from dpcli.report.suppression import Suppression
from dpcli.runtime.errors import InputError
from dpcli.support.precedents import n_distinct

CHAIN = ("table", "cohort", "kernel", "dps", "policy", "evaluation", "clusters", "mdp", "plan")


@dataclass(frozen=True, eq=False)
class Results:
    artifacts: dict[str, Table | Archive]  # by kind, in the order of the chain
    settings: ReportSettings

    @cached_property
    def suppression(self) -> Suppression:
        return Suppression(self.settings.min_count)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Every step's summary. Files carry those of the steps before, so few files say much."""
        return {k: v for each in self._by_authority for k, v in each.header.summary.items()}

    @cached_property
    def fitted(self) -> dict[str, Any]:
        return {k: v for each in self._by_authority for k, v in each.header.fitted.items()}

    @cached_property
    def cohort(self) -> Cohort | None:
        """The rows of the table that has been through most steps."""
        tables = [self.artifacts[kind] for kind in TRANSITION_KINDS if kind in self.artifacts]
        return read_cohort(tables[-1]) if tables and isinstance(tables[-1], Table) else None

    @cached_property
    def n_training_patients(self) -> int | None:
        if self.cohort is not None:
            return n_distinct(self.cohort.trajectories.patient[self.cohort.is_train])
        if "compress" in self.summary:
            return self.summary["compress"]["n_patients"]
        return self.summary.get("find_dps", {}).get("n_precedent_patients")

    @cached_property
    def glossary(self) -> Glossary:
        columns = [
            *self.fitted.get("features", {}).get("names", []),
            *self.fitted.get("doses", {}).get("names", []),
        ]
        actions = [
            *self.arrays("mdp").get("actions", []),
            *(self.cohort.labels if self.cohort else []),
        ]
        return Glossary.parse(self.settings.label, columns, [str(action) for action in actions])

    def patients_behind(self, share_of_rows: float) -> float:
        """Judge a share of the rows whose patients were not counted: how many patients' worth."""
        return share_of_rows * (self.n_training_patients or 0)

    def arrays(self, kind: str) -> dict[str, np.ndarray]:
        """Return an archive's arrays, or none if it was not given."""
        artifact = self.artifacts.get(kind)
        return artifact.arrays if isinstance(artifact, Archive) else {}

    def frame(self, kind: str) -> pl.DataFrame:
        artifact = self.artifacts.get(kind)
        return artifact.frame if isinstance(artifact, Table) else pl.DataFrame()

    @property
    def _by_authority(self) -> list[Table | Archive]:
        """An evaluation may describe another cohort, so it yields to every other file."""
        return sorted(self.artifacts.values(), key=lambda each: each.header.kind != "evaluation")


def gather(artifacts: Sequence[Table | Archive], settings: ReportSettings) -> Results:
    if not artifacts:
        raise InputError("there is nothing to report on; give the files that `dpcli run` wrote")
    by_kind: dict[str, Table | Archive] = {}
    for artifact in artifacts:
        kind = artifact.header.kind
        if kind not in CHAIN:
            raise InputError(f"a report has no place for a {kind} file; leave it out")
        if digest(by_kind.setdefault(kind, artifact)) != digest(artifact):
            raise InputError(f"two different {kind} files were given; a report takes one of a kind")
    ordered = {kind: by_kind[kind] for kind in CHAIN if kind in by_kind}
    for earlier, later in combinations(ordered.values(), 2):
        if _contradict(earlier, later):
            raise InputError(
                f"the {earlier.header.kind} file and the {later.header.kind} file come from "
                "different analyses; rerun the later steps, or leave one of the two out"
            )
    results = Results(ordered, settings)
    is_downstream = ordered.keys() & {"policy", "mdp", "plan"}
    found = results.summary.get("find_dps") if is_downstream else None
    if found and results.cohort is not None and len(results.cohort) != found["n_rows"]:
        raise InputError(
            f"the table has {len(results.cohort)} rows, but the other files were made from one of "
            f"{found['n_rows']}; give that table, or none"
        )
    return results


def _contradict(earlier: Table | Archive, later: Table | Archive) -> bool:
    """Compare what two files say of the steps that they share.

    Digests alone would refuse too much: clusters that were edited name the unedited ones as input.
    """
    first, second = earlier.header, later.header
    kinds = {first.kind, second.kind}
    if "evaluation" in kinds:
        evaluation, other = (earlier, later) if first.kind == "evaluation" else (later, earlier)
        step = {"policy": "fit_q", "plan": "plan"}.get(other.header.kind)
        scored = evaluation.header.inputs.values()
        return step in evaluation.header.summary and digest(other) not in scored
    if kinds == {"mdp", "plan"}:
        return second.inputs["mdp"] != digest(earlier)
    steps = first.summary.keys() & second.summary.keys()
    if "kernel" in kinds:  # it may have been learned on another table
        steps &= {"learn_kernel"}
    if "cluster" in steps and first.fitted.get("clusters") != second.fitted.get("clusters"):
        return True
    return any(first.summary[step] != second.summary[step] for step in steps)
