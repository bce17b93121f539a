"""`dpcli evaluate`: is a policy better than usual care, and can the data tell?"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from dpcli.artifacts.cohort import Prepared
from dpcli.cohort.advice import Adviser
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.evaluation.emulation import Regime, Reward, emulate
from dpcli.evaluation.settings import EvaluateSettings
from dpcli.io import storage
from dpcli.io.containers import Archive, Artifact, Table, provenance
from dpcli.io.sources import read_table
from dpcli.runtime.errors import GateError, InputError
from dpcli.steps import evaluate_inputs as inputs
from dpcli.steps.evaluate_notes import describe
from dpcli.steps.evaluate_rows import Row, as_frame, estimated_rows, simulated_row
from dpcli.steps.options import Output


def evaluate(
    table: Table | None, policies: Mapping[str, Archive], settings: EvaluateSettings
) -> Table:
    """Score `policies` (by name) and the rules in `settings`, with a row per policy and estimator.

    `table` may be None with `settings.simulator`. `require_verdict` applies `settings.require`.
    """
    if table is None and not settings.simulator:
        raise InputError("give a transition table to evaluate on, or --simulator")
    if settings.simulator and settings.policy_column:
        raise InputError("--simulator cannot follow a --policy-column to states outside the table")
    cohort = read_cohort(table) if table else None
    if cohort:
        cohort.require("action", "reward")
        inputs.check_features(cohort, policies)
    advisers = inputs.gather_advisers(cohort, policies, settings)
    gamma = inputs.discount(advisers, settings)
    rows: list[Row] = []
    summary: dict[str, Any] = {"gamma": gamma, "horizon": settings.horizon, "is_survival": False}
    if cohort:
        rows, found = _from_table(cohort, advisers, policies, gamma, settings)
        summary |= found
    if settings.simulator:
        rows = _with_truth(rows, advisers, policies, table, summary, settings)
    summary |= {"n_comparisons": len(advisers), "adjustment": "bonferroni"}
    sources: dict[str, Artifact] = {f"policy {name}": one for name, one in policies.items()}
    sources |= {"table": table} if table else {}
    frame = as_frame(rows, is_survival=summary["is_survival"])
    describe(frame, summary)
    made = provenance("evaluation", settings, sources, step="evaluate", summary=summary)
    return Table(frame, **made)


def require_verdict(evaluation: Table, settings: EvaluateSettings) -> None:
    """Raise GateError unless every policy's primary verdict is the one required, if any is."""
    if settings.require is None:
        return
    primary = evaluation.frame.filter("primary").select("policy", "verdict", "reason")
    unmet = [f"{p} is {v} ({why})" for p, v, why in primary.iter_rows() if v != settings.require]
    if unmet:
        raise GateError(f"--require {settings.require} was not met: {'; '.join(unmet)}")


def _from_table(
    whole: Cohort,
    advisers: Mapping[str, Adviser],
    policies: Mapping[str, Archive],
    gamma: float | None,
    settings: EvaluateSettings,
) -> tuple[list[Row], dict[str, Any]]:
    keep, n_left_out = inputs.held_out(whole, advisers, settings)
    if len(np.unique(whole.trajectories.patient[keep])) < 2:
        if settings.simulator:
            return [], {}
        raise InputError(_too_few(bool(keep.any()), n_left_out))
    cohort = whole.subset(keep)
    cohort.require("action")
    features = inputs.adjusted_for(whole, policies, settings)
    longest = int(cohort.trajectories.step.max()) + 1
    trajectories, gamma = cohort.trajectories, gamma or whole.trajectories.default_gamma
    known, doses = inputs.known_propensities(cohort), cohort.doses
    emulation = emulate(
        trajectories,
        cohort.states(features),
        settings.seed,
        levels=np.array([doses.levels[str(a)] for a in cohort.labels]) if doses else None,
        logged_propensity=known,
        realigned_states=cohort.other_alignment(features),
    )
    prepared = Prepared.carried_by(whole.table)
    is_survival, horizon = bool(prepared and prepared.mortality), settings.horizon or longest
    if is_survival:  # the policy ends at the horizon, and the outcome is still the real one
        reward = Reward(trajectories.reward, gamma, None, (-1.0, 1.0))
    else:
        knows_deaths = bool(prepared and prepared.recipe.settings.death)
        reward = Reward(trajectories.reward, gamma, horizon, ignores_deaths=not knows_deaths)
    rows = []
    for name, adviser in advisers.items():
        advice = adviser.advise(cohort).over(cohort.labels, len(cohort))
        regime = Regime(advice.chosen & (trajectories.step < horizon)[:, None], advice.odds)
        rows += estimated_rows(name, emulation, regime, reward, len(advisers))
    is_lost = trajectories.is_last & ~trajectories.terminal
    return rows, {
        "gamma": gamma,
        "horizon": horizon,
        "is_survival": is_survival and gamma == 1,
        "n_patients": trajectories.n_patients,
        "n_trajectories": int(trajectories.is_first.sum()),
        "n_rows": int((trajectories.step < horizon).sum()),
        "n_left_out": n_left_out,
        "n_cut_off": int((is_lost & (is_survival | (trajectories.step < horizon - 1))).sum()),
        "n_open_at_horizon": int((trajectories.step == horizon).sum()),
        "features": features,
        "propensities": "estimated" if known is None else "known",
    }


def _too_few(any_left: bool, n_left_out: int) -> str:
    if any_left:
        return "an interval needs at least 2 patients to evaluate on, and the table has 1"
    return (
        f"all {n_left_out} trajectories are of patients that a policy was trained on; run `dpcli "
        "prepare` to split the table before training, or evaluate on another table"
    )


def _with_truth(
    rows: list[Row],
    advisers: Mapping[str, Adviser],
    policies: Mapping[str, Archive],
    table: Table | None,
    summary: Mapping[str, Any],
    settings: EvaluateSettings,
) -> list[Row]:
    """Add each policy's true value, which then is its primary row."""
    from dpcli.artifacts.true_value import true_value

    assert settings.simulator
    combined = []
    for name, adviser in advisers.items():
        truth = true_value(
            settings.simulator,
            adviser,
            policies.get(name) or table or Artifact(),
            gamma=summary["gamma"],
            horizon=summary["horizon"],
            seed=settings.seed,
        )
        combined += [row | {"primary": False} for row in rows if row["policy"] == name]
        combined.append(simulated_row(name, truth, len(advisers)))
    return combined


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
) -> None:
    """Example: dpcli evaluate cohort.parquet --policy policy.npz -o evaluation.parquet"""

    paths = policy or []
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--policy names the same file twice")
    rows = read_table(table) if table else None
    archives = [storage.read_archive(path, "policy", "plan") for path in paths]
    evaluation = evaluate(rows, dict(zip(_names(paths), archives, strict=True)), settings)
    storage.write(evaluation, output)
    require_verdict(evaluation, settings)


def _names(paths: list[Path]) -> list[str]:
    """Name policies after their files, and number namesakes: an artifact holds no paths."""
    stems = [path.stem for path in paths]
    return [
        stem if stems.count(stem) == 1 else f"{stem} ({stems[: position + 1].count(stem)})"
        for position, stem in enumerate(stems)
    ]
