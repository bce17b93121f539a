"""`dpcli pool`: combine the answers of hospitals that cannot share their rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from pydantic import Field
from scipy.special import ndtri

from dpcli.artifacts.evaluation import (
    Candidate,
    Evaluation,
    EvaluationSummary,
    Pooled,
    PoolSummary,
    Protocol,
)
from dpcli.evaluation.endpoints import Endpoint
from dpcli.evaluation.findings import Answer, Finding, PooledFinding, family_of, heeding_controls
from dpcli.evaluation.groups import OTHER
from dpcli.evaluation.pooling import common_effect, heterogeneity, random_effects
from dpcli.evaluation.wording import direction, gain_text, question_text
from dpcli.io import storage
from dpcli.io.columns import SITE, quoted
from dpcli.io.containers import Table
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import Settings, flag
from dpcli.stats.estimate import ALPHA
from dpcli.steps.options import Output

ESTIMATORS = {"random-effects": random_effects, "common-effect": common_effect}
QUESTION = ("policy", "outcome", "day", "versus", "by", "group")


class PoolSettings(Settings):
    name: list[str] = Field(
        default=[],
        description="Each hospital's name, in the order of the files (repeatable).  "
        "[default: what tells their paths apart]",
    )


def pool(evaluations: Mapping[str, Table], settings: PoolSettings) -> Table:
    """Combine evaluations, by hospital, that asked the same question of different patients."""
    names = settings.name or list(evaluations)
    if len(evaluations) < 2:
        raise InputError("give the evaluations of at least two hospitals")
    if len(set(names)) != len(names) or len(names) != len(evaluations):
        raise InputError(f"give {len(evaluations)} different --name, one for each file")
    tables = dict(zip(names, evaluations.values(), strict=True))
    protocol, candidates = _shared_question(tables)
    by_question: dict[tuple[object, ...], dict[str, Finding]] = {}
    for hospital, table in tables.items():
        for row in Finding.read(table.frame):
            if _is_shared(row):
                question = tuple(getattr(row, name) for name in QUESTION)
                by_question.setdefault(question, {})[hospital] = row
    endpoints = {endpoint.name: endpoint for endpoint in protocol.outcomes}
    asked = [next(iter(found.values())) for found in by_question.values()]
    families = [family_of(row, protocol.outcomes) for row in asked]
    rows = [
        row
        for found, first, family in zip(by_question.values(), asked, families, strict=True)
        for row in _pooled_rows(found, endpoints[str(first.outcome)], families.count(family))
    ]
    rows = heeding_controls(rows, protocol.outcomes)
    for _, same in groupby(rows, attrgetter(*QUESTION)):
        if (answers := list(same))[0].is_headline:
            for line in _describe(answers, endpoints[str(answers[0].outcome)]):
                note(line)
    record = Pooled(summary=PoolSummary(hospitals=names, protocol=protocol, candidates=candidates))
    inputs = {f"evaluation {name}": table for name, table in tables.items()}
    return record.table(PooledFinding.frame(rows), settings, inputs)


def _is_shared(row: Finding) -> bool:
    """Sites, situations and left-over groups are each hospital's own."""
    is_local = row.choice is not None or row.by == SITE or row.group == OTHER
    return row.primary and row.policy != row.versus and not is_local


def _shared_question(tables: Mapping[str, Table]) -> tuple[Protocol, list[Candidate]]:
    asked = {}
    cohorts: dict[str, str] = {}
    for name, table in tables.items():
        table.require("evaluation", name=repr(name))
        summary = Evaluation.of(table).summary
        if summary.protocol is None:
            raise InputError(f"{name!r} does not record its question; run `dpcli evaluate` again")
        if "simulator" in table.frame["estimator"]:
            raise InputError(
                f"{name!r} holds true values from a simulator, not a hospital's answer"
            )
        if (other := cohorts.setdefault(table.header.inputs["table"], name)) != name:
            raise InputError(f"{other!r} and {name!r} are of the same patients, who count once")
        asked[name] = summary.protocol, _definitions(summary)
    (first, (protocol, candidates)), *others = asked.items()
    for name, (theirs, tested) in others:
        differing = [
            "the outcomes" if part.name == "outcomes" else flag(part.name)
            for part in fields(Protocol)
            if getattr(protocol, part.name) != getattr(theirs, part.name)
        ]
        if unlike := sorted(n for n in candidates | tested if candidates.get(n) != tested.get(n)):
            differing.append(f"the policy {quoted(unlike)}")
        if differing:
            raise InputError(
                f"{first!r} and {name!r} asked different questions, so they cannot be pooled: "
                f"they differ in {', '.join(differing)}"
            )
    return protocol, list(candidates.values())


def _definitions(summary: EvaluationSummary) -> dict[str, Candidate]:
    """Strip from each policy what depends on the hospital, or only on how its file is worded."""
    return {
        each.name: Candidate(
            name=each.name,
            kind=each.kind,
            digest=each.digest,
            strategy=each.strategy and each.strategy.canonical(),
        )
        for each in summary.candidates
        if each.milder_than is None
    }


def _pooled_rows(
    found: Mapping[str, Finding], outcome: Endpoint, n_compared: int
) -> list[PooledFinding]:
    """Return the pooled rows, then each hospital's. One that failed its checks has no weight."""
    used = {name: row for name, row in found.items() if row.passes_checks and row.standard_error}
    question = {name: getattr(next(iter(found.values())), name) for name in QUESTION}
    weights, rows = {}, []
    if len(used) < 2:
        reason = "fewer than two hospitals have an estimate that passed its checks"
        rows.append(
            PooledFinding(**question, estimator="random-effects", primary=True, reason=reason)
        )
    else:
        gains, errors = np.array([(row.gain, row.standard_error) for row in used.values()]).T
        i_squared, heterogeneity_p_value = heterogeneity(gains, errors)
        for estimator, combine in ESTIMATORS.items():
            average, is_primary = combine(gains, errors), combine is random_effects
            low, high = average.interval()
            p_value = min(average.p_value * n_compared, 1.0)
            row = PooledFinding(
                **question,
                estimator=estimator,
                primary=is_primary,
                gain=average.value,
                gain_lower=low,
                gain_upper=high,
                standard_error=average.standard_error,
                p_value=p_value,
                verdict=direction(average.value, outcome) if p_value < ALPHA else "inconclusive",
                reason="the interval excludes zero" if p_value < ALPHA else "it may be chance",
                n_patients=sum(row.n_patients or 0 for row in used.values()),
                passes_checks=True,
                n_hospitals=len(used),
                i_squared=i_squared,
                heterogeneity_p_value=heterogeneity_p_value,
            ).with_risk_difference(outcome.risk_per_value)
            row = row.with_risk_ratio(_ratio(list(used.values()), estimator))
            if is_primary:
                weights = dict(zip(used, average.weights.tolist(), strict=True))
                low, high = average.prediction
                row = replace(row, tau=average.tau, prediction_lower=low, prediction_upper=high)
            rows.append(row)
    for name, own in found.items():
        shared = {part.name: getattr(own, part.name) for part in fields(Answer)}
        row = PooledFinding(**shared, hospital=name, weight=weights.get(name))
        rows.append(replace(row, primary=False))
    return rows


def _ratio(rows: Sequence[Finding], estimator: str) -> tuple[float, ...] | None:
    """Pool the risk ratios on the log scale, if every hospital has one."""
    if any(row.risk_ratio is None for row in rows):
        return None
    logs, uppers = np.log(np.array([(row.risk_ratio, row.risk_ratio_upper) for row in rows])).T
    average = ESTIMATORS[estimator](logs, (uppers - logs) / ndtri(1 - ALPHA / 2))
    return tuple(np.exp([average.value, *average.interval()]).tolist())


def _describe(rows: Sequence[PooledFinding], outcome: Endpoint) -> Iterator[str]:
    first = rows[0]
    yield f"{question_text(first)}: {first.verdict} ({first.reason})."
    titles = {"random-effects": "Hospitals like these", "common-effect": "These hospitals"}
    for row in rows:
        if row.hospital is not None and row.weight is None:
            yield f"  {row.hospital}: not pooled ({row.reason})."
        elif row.gain is not None:
            yield f"  {row.hospital or titles[row.estimator]}: {gain_text(row, outcome)}."
    if first.i_squared is not None:
        yield (
            f"  Differences between hospitals: I² {first.i_squared:.0%}, "
            f"p = {first.heterogeneity_p_value:.2g}."
        )


def command(
    evaluations: Annotated[
        list[Path], typer.Argument(metavar="EVALUATION...", help="Each hospital's evaluation.")
    ],
    output: Output,
    settings: PoolSettings,
) -> None:
    """Example: dpcli pool north/e.parquet south/e.parquet -o pooled.parquet"""

    tables = []
    for path in evaluations:
        (table := storage.read(path)).require("evaluation", name=str(path))
        assert isinstance(table, Table)
        tables.append(table)
    storage.write(pool(dict(zip(_names(evaluations), tables, strict=True)), settings), output)


def _names(paths: Sequence[Path]) -> list[str]:
    """Name hospitals after their files or else their folders: an artifact holds no paths."""
    for names in ([path.stem for path in paths], [path.resolve().parent.name for path in paths]):
        if len(set(names)) == len(paths):
            return names
    return [f"hospital {number}" for number in range(1, len(paths) + 1)]
