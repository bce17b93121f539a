"""`dpcli evaluate`: is a policy or a strategy better than usual care, and can the data tell?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from dpcli.artifacts import candidates
from dpcli.artifacts.answering import answer, true_rows
from dpcli.artifacts.candidates import Entrant, Scorable
from dpcli.artifacts.cohort import Prepared, source_of
from dpcli.artifacts.evaluation import Evaluation, EvaluationSummary, Protocol
from dpcli.artifacts.evaluation_notes import describe
from dpcli.cohort.conditions import parse_conditions, tidied
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.evaluation.endpoints import Endpoint, event_name
from dpcli.evaluation.findings import Finding, with_survival
from dpcli.evaluation.outcome_columns import Timing, read_outcomes
from dpcli.evaluation.settings import EvaluateSettings
from dpcli.evaluation.study import Study
from dpcli.events.summary import MOST_UNSEEN_DOSES
from dpcli.io import storage
from dpcli.io.containers import MIN_PATIENTS, Artifact, Table
from dpcli.io.sources import read_table
from dpcli.io.toml import read_toml
from dpcli.preparation.study import follow_up_steps
from dpcli.runtime.errors import GateError, InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import flag
from dpcli.steps.options import Output

NEED_A_TABLE = ("by", "outcome", "negative_control", "free_of", "day", "sensitivity", "choices")


def evaluate(
    table: Table | None,
    policies: Mapping[str, Scorable],
    settings: EvaluateSettings,
    shared: dict[Any, Any] | None = None,
) -> Table:
    """Score `policies` by name, and the rules in `settings`.

    A policy is one from `fit_q`, a plan, or a strategy file as `tomllib` reads it. `table` may be
    None with `settings.simulator`. `require_verdict` applies `settings.require`. Calls that are
    given the same empty dictionary as `shared` fit their models once; the results are the same.
    """
    _require_sense(table, settings)
    cohort = read_cohort(table) if table else None
    if cohort:
        cohort.require("action", "reward")
    entrants = candidates.gather(cohort, policies, settings)
    inputs: dict[str, Artifact] = {
        f"policy {each.candidate.name}": each.archive for each in entrants if each.archive
    }
    inputs |= {"table": table} if table else {}
    source = source_of(table or next(iter(inputs.values()), Artifact()))
    prepared = source if isinstance(source, Prepared) else None
    gamma = candidates.discount(entrants, settings)
    gamma = gamma or (cohort.trajectories.default_gamma if cohort else None)
    protocol = _protocol(prepared, gamma, settings)
    main = protocol.outcomes[0]
    summary = EvaluationSummary(
        gamma=gamma,
        horizon=settings.horizon,
        is_survival=main.kind == "mortality",
        n_comparisons=len(entrants) - (settings.versus is not None),
        adjustment="multiplier bootstrap",
        protocol=protocol,
        candidates=[each.candidate for each in entrants],
    )
    rows: list[Finding] = []
    if cohort:
        shared = {} if shared is None else shared
        rows, summary = _from_table(cohort, entrants, prepared, summary, settings, shared)
    if settings.simulator:
        rows = _with_truth(rows, entrants, table, summary, main, settings)
    for line in describe(rows, summary):
        note(line)
    frame = Finding.frame(rows)
    frame = with_survival(frame, main.name) if summary.is_survival else frame
    is_tiny = (summary.n_patients or MIN_PATIENTS) < MIN_PATIENTS
    rare = ["the outcomes of very few patients"] * is_tiny
    return Evaluation(source=source, summary=summary).table(frame, settings, inputs, rare)


def require_verdict(evaluation: Table, settings: EvaluateSettings) -> None:
    """Raise GateError unless each policy's main verdict is the one required, if any is."""
    if settings.require is None:
        return
    rows = [row for row in Finding.read(evaluation.frame) if row.is_headline and not row.choice]
    unmet = [
        f"{row.policy} is {row.verdict} ({row.reason})"
        for row in rows
        if row.outcome == rows[0].outcome
        and row.policy != row.versus
        and row.verdict != settings.require
    ]
    if unmet:
        raise GateError(f"--require {settings.require} was not met: {'; '.join(unmet)}")


def _require_sense(table: Table | None, settings: EvaluateSettings) -> None:
    if table is None and not settings.simulator:
        raise InputError("give a transition table to evaluate on, or --simulator")
    if settings.simulator and settings.policy_column:
        raise InputError("--simulator cannot follow a --policy-column to states outside the table")
    if table is None and (asked := [name for name in NEED_A_TABLE if getattr(settings, name)]):
        raise InputError(f"{flag(asked[0])} needs a transition table")


def _protocol(
    prepared: Prepared | None, gamma: float | None, settings: EvaluateSettings
) -> Protocol:
    protocol = Protocol(
        outcomes=[Endpoint("reward", "reward")],
        steps_per_day=settings.steps_per_day,
        horizon=settings.horizon,
        gamma=gamma,
        versus=settings.versus,
    )
    if prepared is None:
        return protocol
    asked = prepared.recipe.settings
    if prepared.mortality and gamma in (1, None):
        main = Endpoint(event_name(asked.death), "mortality")
    else:
        main = Endpoint(asked.reward or "reward", "reward")
    include, start_when, decide_when = (
        list(map(str, tidied(parse_conditions(texts))))
        for texts in (asked.include, asked.start_when, asked.decide_when)
    )
    known = 24 / prepared.step_hours if prepared.step_hours else None
    if known and settings.steps_per_day and not np.isclose(known, settings.steps_per_day):
        raise InputError(f"--steps-per-day: the table's own times make it {known:g}")
    return replace(
        protocol,
        outcomes=[main],
        include=include,
        start_when=start_when,
        decide_when=decide_when,
        in_range=sorted(asked.in_range),
        follow_up=asked.follow_up,
        max_steps=asked.max_steps,
        steps_per_day=settings.steps_per_day or known,
    )


def _timing(prepared: Prepared | None, protocol: Protocol) -> Timing:
    if prepared is None:
        return Timing(protocol.steps_per_day)
    asked = prepared.recipe.settings
    limits = filter(None, (asked.max_steps, follow_up_steps(asked, prepared.step_hours)))
    death = event_name(asked.death) if asked.death else None
    return Timing(
        protocol.steps_per_day, min(limits, default=np.inf), death, prepared.summary.death_is_dated
    )


def _unseen_doses(prepared: Prepared | None) -> float:
    if prepared is None or prepared.extracted is None:
        return 0.0
    share = prepared.extracted.unseen_share(prepared.step_hours)
    return share if share > MOST_UNSEEN_DOSES else 0.0


def _from_table(
    whole: Cohort,
    entrants: Sequence[Entrant],
    prepared: Prepared | None,
    summary: EvaluationSummary,
    settings: EvaluateSettings,
    shared: dict[Any, Any],
) -> tuple[list[Finding], EvaluationSummary]:
    keep, n_left_out = candidates.scored_rows(whole, entrants, settings)
    if len(np.unique(whole.trajectories.patient[keep])) < 2:
        if settings.simulator:
            return [], summary
        raise InputError(_too_few(bool(keep.any()), n_left_out))
    scored = whole.subset(keep)
    scored.require("action")
    advice = [each.adviser.advise(scored).over(scored.labels, len(scored)) for each in entrants]
    is_recorded = candidates.recorded_rows(whole, scored, advice)
    if len(np.unique(scored.trajectories.patient[is_recorded])) < 2:
        raise InputError("none of the sites that are scored records all the doses in question")
    cohort, protocol = scored.subset(is_recorded), summary.protocol
    assert protocol and summary.gamma
    timing, trajectories = _timing(prepared, protocol), cohort.trajectories
    study = Study(
        cohort,
        candidates.adjusted_for(whole, entrants, settings),
        read_outcomes(cohort, protocol.outcomes[0], timing, settings),
        settings.seed,
        summary.gamma,
        settings.horizon or int(trajectories.step.max()) + 1,
        knows_deaths=timing.death is not None,
        unseen_doses=_unseen_doses(prepared),
        shared=shared,
    )
    regimes = {
        each.candidate.name: study.regime(advice.pop(0).at(is_recorded)) for each in entrants
    }
    rows, tested = answer(study, entrants, regimes, settings)
    is_lost = trajectories.is_last & ~trajectories.terminal
    if not study.knows_deaths:
        is_lost &= trajectories.step + trajectories.is_observed < study.horizon
    return rows, replace(
        summary,
        horizon=study.horizon,
        n_patients=trajectories.n_patients,
        n_trajectories=int(trajectories.is_first.sum()),
        n_rows=int((trajectories.step < study.horizon).sum()),
        n_left_out=n_left_out,
        n_cut_off=int(is_lost.sum()),
        n_open_at_horizon=int((trajectories.step == study.horizon).sum()),
        features=study.features,
        propensities="known" if "propensity" in cohort else "estimated",
        n_sites=len(np.unique(trajectories.site)),
        n_unrecorded=int((scored.trajectories.is_first & ~is_recorded).sum()),
        is_held_out=not keep.all(),
        protocol=replace(protocol, outcomes=study.endpoints),
        candidates=tested,
    )


def _too_few(any_left: bool, n_left_out: int) -> str:
    if any_left:
        return "an interval needs at least 2 patients to evaluate on, and the table has 1"
    return (
        f"all {n_left_out} trajectories are of patients that a policy was trained on; run `dpcli "
        "prepare` to split the table before training, or evaluate on another table"
    )


def _with_truth(
    rows: Sequence[Finding],
    entrants: Sequence[Entrant],
    table: Table | None,
    summary: EvaluationSummary,
    main: Endpoint,
    settings: EvaluateSettings,
) -> list[Finding]:
    """Put each policy's true value after its estimate, and in its place as the primary row."""
    from dpcli.artifacts.true_value import true_value

    assert settings.simulator
    truths = {
        each.candidate.name: true_value(
            settings.simulator,
            each.adviser,
            each.archive or table or Artifact(),
            gamma=summary.gamma,
            horizon=summary.horizon,
            seed=settings.seed,
        )
        for each in entrants
    }
    exact = {row.policy: row for row in true_rows(truths, main, settings.versus)}
    combined = []
    for row in rows:
        if row.is_headline and row.outcome == main.name and row.policy in exact:
            combined += [replace(row, primary=False), exact.pop(row.policy)]
        else:
            combined.append(row)
    return combined + list(exact.values())


def command(
    output: Output,
    settings: EvaluateSettings,
    table: Annotated[
        Path | None,
        typer.Argument(
            metavar="TABLE",
            help="Transition table, or - for standard input. Optional with --simulator.",
        ),
    ] = None,
    policy: Annotated[
        list[Path] | None, typer.Option(help="Policy or plan to score (repeatable).")
    ] = None,
    strategy: Annotated[
        list[Path] | None, typer.Option(help="TOML file of treatment rules to score (repeatable).")
    ] = None,
) -> None:
    """Example: dpcli evaluate cohort.parquet --strategy early.toml -o evaluation.parquet"""

    paths = [*(policy or []), *(strategy or [])]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--policy or --strategy names the same file twice")
    documents = [read_toml(path) for path in strategy or []]
    rows = read_table(table) if table else None
    archives = [storage.read_archive(path, "policy", "plan") for path in policy or []]
    policies: list[Scorable] = [*archives, *documents]
    evaluation = evaluate(rows, dict(zip(_names(paths), policies, strict=True)), settings)
    storage.write(evaluation, output)
    require_verdict(evaluation, settings)


def _names(paths: list[Path]) -> list[str]:
    """Name policies after their files, and number namesakes: an artifact holds no paths."""
    stems = [path.stem for path in paths]
    return [
        stem if stems.count(stem) == 1 else f"{stem} ({stems[: position + 1].count(stem)})"
        for position, stem in enumerate(stems)
    ]
