"""The artifacts of one analysis as typed records, checked to belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from dpcli.artifacts.clusters import Clustered
from dpcli.artifacts.cohort import Prepared
from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.evaluation import Candidate, Evaluation, EvaluationSummary, Pooled
from dpcli.artifacts.extract import Extracted
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.artifacts.mdp import Compressed
from dpcli.artifacts.plan import Planned
from dpcli.artifacts.policy import FittedPolicy
from dpcli.artifacts.record import Record
from dpcli.artifacts.simulated import Simulated
from dpcli.artifacts.sites import Compared
from dpcli.cohort.codebook import Codebook
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.evaluation.endpoints import event_name
from dpcli.evaluation.findings import Finding
from dpcli.io.cells import as_numbers
from dpcli.io.containers import TRANSITION_KINDS, Archive, Table
from dpcli.io.storage import digest
from dpcli.report.glossary import Glossary, parse_names
from dpcli.report.settings import ReportSettings
from dpcli.report.suppression import Suppression
from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError

Kind = TypeVar("Kind", bound=Record)
File = Table | Archive
SHOWN = (
    Simulated,
    Prepared,
    LearnedKernel,
    DecisionPoints,
    FittedPolicy,
    Evaluation,
    Clustered,
    Compared,
    Compressed,
    Planned,
    Pooled,
)
STEP_OF = {record.KIND: record.STEP.replace("_", "-") for record in SHOWN}
# These may be of other patients, such as an external cohort's, and several may be given.
TESTS = (Evaluation.KIND, Pooled.KIND)


@dataclass(frozen=True)
class Scored:
    """An evaluation file."""

    summary: EvaluationSummary
    rows: list[Finding]
    table: str | None  # the digest of the patients' table


@dataclass(frozen=True, eq=False)
class Results:
    files: list[File]  # in the order of the steps
    settings: ReportSettings
    _nameable: dict[str, bool] = field(default_factory=dict, init=False)

    def file(self, kind: str) -> File | None:
        return next((each for each in self.files if each.header.kind == kind), None)

    def arrays(self, kind: str) -> dict[str, np.ndarray]:
        """Return an archive's arrays, or none if it was not given."""
        file = self.file(kind)
        return file.arrays if isinstance(file, Archive) else {}

    def carriers(self, record: type[Kind]) -> list[tuple[File, Kind]]:
        """List the files that speak for a step of this analysis: its own and its descendants."""
        own = [each for each in self.files if each.header.kind not in TESTS]
        if record is not LearnedKernel:  # a kernel may have been learned on another table
            own = [each for each in own if each.header.kind != LearnedKernel.KIND]
        found = ((file, record.carried_by(file)) for file in own)
        return [(file, carried) for file, carried in found if carried is not None]

    def record(self, record: type[Kind]) -> Kind | None:
        return next((carried for _, carried in self.carriers(record)), None)

    @cached_property
    def kernel(self) -> LearnedKernel | None:
        return self.record(LearnedKernel)

    @cached_property
    def dps(self) -> DecisionPoints | None:
        return self.record(DecisionPoints)

    @cached_property
    def clustered(self) -> Clustered | None:
        return self.record(Clustered)

    @cached_property
    def mdp(self) -> Compressed | None:
        return self.record(Compressed)

    @cached_property
    def prepared(self) -> Prepared | None:
        """How the columns were made. Failing the analysis's own, any file's recipe names them."""
        others = (Prepared.carried_by(file) for file in self.files)
        return self.record(Prepared) or next(filter(None, others), None)

    @cached_property
    def evaluations(self) -> list[Scored]:
        tables = [each for each in self.files if isinstance(each, Table)]
        return [_scored(table) for table in tables if table.header.kind == Evaluation.KIND]

    @cached_property
    def is_simulated(self) -> bool:
        return any(Simulated.carried_by(file) for file in self.files)

    @cached_property
    def cohort(self) -> Cohort | None:
        """The rows of the table that has been through most steps."""
        tables = [table for kind in TRANSITION_KINDS if isinstance(table := self.file(kind), Table)]
        return read_cohort(tables[-1]) if tables else None

    @cached_property
    def codebook(self) -> Codebook:
        return self.cohort.codebook if self.cohort else Codebook.of(self.files[-1].header)

    @cached_property
    def features(self) -> list[str]:
        if self.kernel:
            return self.kernel.features.names
        if self.prepared:
            return self.prepared.recipe.feature_names
        return list(dict.fromkeys(n for each in self.evaluations for n in each.summary.features))

    @property
    def is_mortality(self) -> bool:
        return bool(self.prepared and self.prepared.mortality)

    @cached_property
    def event(self) -> str:
        """What `prepare --death` counted: death, or another event by its name."""
        column = self.prepared.recipe.settings.death if self.prepared else None
        return self.glossary.feature(event_name(column))

    @cached_property
    def suppression(self) -> Suppression:
        return Suppression(self.settings.min_count)

    @cached_property
    def glossary(self) -> Glossary:
        extracted = self.prepared.extracted if self.prepared else None
        stored = extracted.labels if extracted else {}
        doses = self.codebook.doses.names if self.codebook.doses else []
        sources = self.prepared.recipe.columns if self.prepared else []
        derived = [dose + suffix for dose in doses for suffix in ("_previous", "_total")]
        columns = {*self.features, *doses, *derived, *stored}
        columns |= {self.codebook.describe(name).source for name in self.features}
        actions = [*self.arrays("mdp").get("actions", []), *self.arrays("plan").get("actions", [])]
        actions += self.cohort.labels if self.cohort else []
        known = {*columns, *sources, *map(str, actions)}
        return Glossary(
            labels={name: _in_a_sentence(label.text) for name, label in stored.items()}
            | parse_names("--label", self.settings.label, known),
            units={name: label.unit for name, label in stored.items() if label.unit}
            | parse_names("--unit", self.settings.unit, known),
            columns=columns - {"action"},
            doses=doses,
            running=self.clustered.summary.running if self.clustered else (),
            flags=set(filter(self._is_flag, self.features)),
            step_hours=self.prepared.step_hours if self.prepared else None,
        )

    def measured(self, name: str) -> Floats:
        """Return a column of the cohort, NaN where it was only filled in."""
        assert self.cohort is not None
        values = as_numbers(self.cohort.column(name)).to_numpy().astype(np.float32)
        values[self.cohort.is_filled(name)] = np.nan
        return values

    def may_name(self, feature: str) -> bool:
        """A category's level is named only if enough patients are known to have it."""
        if "=" not in feature or self.settings.min_count <= 1:
            return True
        if self.cohort is None or feature not in self.cohort:
            return any(entry.startswith(f"{feature}=") for entry in self.settings.label)
        if feature not in self._nameable:
            patients = self.cohort.trajectories.count_patients(self.measured(feature) == 1)
            self._nameable[feature] = bool(self.suppression.is_enough(patients))
        return self._nameable[feature]

    def _is_flag(self, name: str) -> bool:
        if self.codebook.describe(name).kind in ("previous", "total", "recent"):
            return "=" in name
        if self.cohort is not None and name in self.cohort:
            values = as_numbers(self.cohort.table.frame[name]).cast(float)
            return bool(((values == 0) | (values == 1)).all())
        seen = self.kernel.features.ranges.get(name) if self.kernel else None
        return seen is not None and seen.low == seen.high == 1


def gather(
    artifacts: Sequence[File], settings: ReportSettings, steps: Sequence[str] = ()
) -> Results:
    """Put the files in the order of `steps`, and refuse those of different analyses."""
    if not artifacts:
        raise InputError("there is nothing to report on; give the files that `dpcli run` wrote")
    files = list({digest(artifact): artifact for artifact in artifacts}.values())
    kinds = [file.header.kind for file in files]
    for kind in kinds:
        if kind not in STEP_OF:
            raise InputError(f"a report has no place for a {kind} file; leave it out")
        if kinds.count(kind) > 1 and kind not in (*TESTS, Compared.KIND):
            raise InputError(f"two different {kind} files were given; a report takes one of a kind")
    order = {step: place for place, step in enumerate(steps or STEP_OF.values())}
    order[STEP_OF[Simulated.KIND]] = -1  # the table comes first, whoever made it
    files.sort(key=lambda file: (order[STEP_OF[file.header.kind]], digest(file)))
    results = Results(files, settings)
    _require_one_analysis(results)
    return results


def _require_one_analysis(results: Results) -> None:
    """Digests alone would refuse too much: edited clusters name the unedited ones as input."""
    for record in (Extracted, *SHOWN):
        carriers = results.carriers(record)
        for file, carried in carriers[1:]:
            if _identity(carried) != _identity(carriers[0][1]):
                _refuse(carriers[0][0].header.kind, file.header.kind)
    mdp, plan = results.file("mdp"), results.file("plan")
    if mdp and plan and plan.header.inputs["mdp"] != digest(mdp):
        _refuse("mdp", "plan")
    tested = [each for scored in results.evaluations for each in scored.summary.candidates]
    for kind, candidates in {"policy": ("policy", "rules"), "plan": ("plan",)}.items():
        digests = [each.digest for each in tested if each.kind in candidates]
        if digests and (given := results.file(kind)) and digest(given) not in digests:
            _refuse(kind, "evaluation")
    clusters = results.file("clusters")
    tables = [digest(clusters)] if clusters else list(mdp.header.inputs.values()) if mdp else []
    for scored in results.evaluations:
        if tables and scored.table not in tables and any(row.choice for row in scored.rows):
            _refuse("clusters", "evaluation")
    cohort, dps = results.cohort, results.dps
    if (
        cohort
        and dps
        and len(cohort) != dps.summary.n_rows
        and not DecisionPoints.carried_by(cohort.table)
    ):
        raise InputError(
            f"the table has {len(cohort)} rows, but the other files were made from one of "
            f"{dps.summary.n_rows}; give that table, or none"
        )


def _identity(record: Record) -> object:
    if isinstance(record, Clustered):
        return record.summary, record.clusters.names, record.clusters.descriptions
    if isinstance(record, Compared):
        return None  # one analysis may compare its sites and its years
    if isinstance(record, Simulated):
        return record.simulation
    return getattr(record, "summary", None)


def _refuse(first: str, second: str) -> None:
    raise InputError(
        f"the {first} file and the {second} file come from different analyses; "
        "rerun the later steps, or leave one of the two out"
    )


def _scored(table: Table) -> Scored:
    summary, rows = Evaluation.of(table).summary, Finding.read(table.frame)
    if summary.protocol is None:  # version 0.1 named its policies only among its inputs
        is_plan = Planned.carried_by(table) is not None and not FittedPolicy.carried_by(table)
        digests = {row.policy: table.header.inputs.get(f"policy {row.policy}") for row in rows}
        candidates = [
            Candidate(
                name=name,
                kind="column" if not made else "plan" if is_plan or name == "plan" else "policy",
                digest=made,
            )
            for name, made in digests.items()
        ]
        summary = replace(summary, candidates=candidates)
    return Scored(summary, rows, table.header.inputs.get("table"))


def _in_a_sentence(label: str) -> str:
    """Lower the capital of "Lactate", but not those of "SpO2" or "Glasgow Coma Scale"."""
    return label.lower() if label[1:] == label[1:].lower() else label
