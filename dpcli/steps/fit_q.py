"""`fit-q`: learn a policy from a table with safe actions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer
from pydantic import Field

from dpcli.artifacts.cohort import Prepared
from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.policy import FittedPolicy, PolicySummary, PolicyTerms
from dpcli.artifacts.policy_summary import count_advice
from dpcli.artifacts.stored_policy import StateActionSpace, choose, short_strategy
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.atomic import write_bytes
from dpcli.io.columns import label_texts
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_table
from dpcli.io.toml import read_toml
from dpcli.kernel.similarity import squared_radius
from dpcli.policy.bellman import Bellman
from dpcli.policy.cautious import N_FOLDS, Candidate, CautiousPolicy
from dpcli.policy.learning import Regressor, iterate_policy
from dpcli.policy.rules import ActionMasks, DecisionRule
from dpcli.policy.safety import ERROR_RATE, SafetyTest
from dpcli.policy.short_rules import Sampled, distil
from dpcli.policy.strategy import Learned, Strategy, StrategyRule
from dpcli.policy.usual_care import NO_FOLD
from dpcli.runtime.arrays import Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks
from dpcli.runtime.progress import note
from dpcli.runtime.settings import DiscountedSettings
from dpcli.steps.options import Output, Rules, TableArgument
from dpcli.support.columns import safe_mask
from dpcli.support.evidence import decisions
from dpcli.support.precedents import Precedents
from dpcli.support.rule import safe_sets

Method = Literal["cautious", "fqi", "fqi-mask", "safe-fqi", "safe-fqi-mask", "bcq", "spibb", "dprl"]
RegressorName = Literal["auto", "extra-trees", "tabular", "kernel"]


class PolicySettings(DiscountedSettings):
    method: Method = Field(
        default="cautious",
        description="How an action is chosen. cautious leaves usual care only for a clear gain "
        "with precedent; the others are baselines.",
    )
    regressor: RegressorName = Field(
        default="auto",
        description="How Q is fitted. auto is cautious's own learner, and for the baselines a "
        "blend of several models.",
    )
    margin: float = Field(
        default=0.25, ge=0, description="Standard errors that cautious takes off each advantage."
    )
    gate: bool = Field(
        default=True,
        description="Keep only the advice of cautious that passes a safety test on the final "
        "outcomes of held-out patients.",
    )
    strict_gate: bool = Field(
        default=False,
        description="Never let a gain in the next state lower what that test asks of outcomes.",
    )
    cross_fit: bool = Field(
        default=False,
        description="Learn from every patient, and keep for each a policy that never saw them, "
        "so that evaluate can score all. A split of your own is still honoured.",
    )
    min_odds: float = Field(
        default=0.125,
        ge=0,
        le=1,
        description="Advise only what clinicians do at least this often, as a share of their "
        "commonest choice. Rarer advice is hard to evaluate. For cautious.",
    )
    min_propensity: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Least estimated probability of an action under usual care: 0.03 for "
        "cautious; for bcq 0.3, as a share of the commonest action's.",
    )
    iterations: int | None = Field(
        default=None, ge=1, description="Run exactly this many iterations, starting from Q = 0."
    )
    learning_rate: float = Field(
        default=1.0, ge=0.01, le=1, description="Move Q by this share of each update (Q-learning)."
    )

    @property
    def is_gated(self) -> bool:
        return self.method == "cautious" and self.gate

    @property
    def iterates(self) -> bool:
        """Whether the policy comes from fitted Q iteration, and not from the default learner."""
        is_default = self.method == "cautious" and self.regressor == "auto"
        return not is_default or self.iterations is not None or self.learning_rate < 1


MIN_PROPENSITY = {"cautious": 0.03, "bcq": 0.3}
ROWS_FOR_RULES = 10_000
TOO_LITTLE = "too few patients, or too few actions, to test any advice"


@dataclass(frozen=True, eq=False)
class _Task:
    """The rows to learn from, and the limits on what may be advised there."""

    whole: Cohort
    cohort: Cohort
    space: StateActionSpace
    bellman: Bellman
    is_cross_fitted: bool


def fit_q(
    dps: Table,
    settings: PolicySettings,
    rules: Mapping[str, Any] | None = None,
    *,
    regressor: Regressor | None = None,
) -> Archive:
    """Learn a policy from the train rows. `rules` is a parsed TOML file of contraindications.

    `regressor` is a `shared_regressor` of the same rows, which saves fitting another.
    """
    task = _task(dps, settings, rules)
    regressor = regressor or _regressor(task, settings)
    candidate = regressor.candidate() if settings.is_gated or not settings.iterates else None
    if candidate is None and task.is_cross_fitted:
        return fit_q(dps, settings.model_copy(update={"cross_fit": False}), rules)
    space, bellman, precedents = task.space, task.bellman, task.space.dps.precedents(task.whole)
    arms = candidate.random_arms(space.dps.support.min_neighbors) if candidate else []
    masks, rule = _masks(task, precedents).with_arms(arms), _rule(settings)
    test = doubt = None
    if settings.is_gated:
        test = _safety_test(task, candidate, masks, rule, settings) if candidate else None
        doubt = test.doubt if test else TOO_LITTLE
        rule = replace(rule, may_deviate=doubt is None)
    prints = task.cohort.fingerprints(space.names)
    arrays = precedents.to_arrays() | {"trained_on": np.sort(prints)}
    strategies: list[tuple[Strategy, float]] = []
    solution = None
    if candidate is None or settings.iterates:
        schedule = {"n_iterations": settings.iterations, "learning_rate": settings.learning_rate}
        fitted, solution, choices = iterate_policy(regressor, rule, masks, **schedule)  # type: ignore[arg-type]
        arrays |= fitted.to_arrays()
    else:
        policy = candidate.passed(test, keeps_folds=task.is_cross_fitted)
        choices = choose(policy, bellman.inputs, bellman.n_features, masks, rule)
        strategies = _short_strategies(task, policy, candidate.fold, masks, rule, settings.seed)
        arrays |= policy.to_arrays()
        if task.is_cross_fitted:
            arrays["trained_fold"] = candidate.fold[bellman.trajectories.is_first][prints.argsort()]
            arrays["precedent_fold"] = candidate.fold[task.cohort.is_train]
    short, coverage = strategies[-1] if strategies and strategies[-1][0].rules else (None, None)
    summary = PolicySummary(
        method=rule.method,
        regressor=regressor.name,
        gamma=bellman.gamma,
        converged=solution.converged if solution else True,
        n_iterations=solution.n_iterations if solution else 0,
        last_change=solution.last_change if solution else 0.0,
        doubt=doubt,
        is_cross_fitted=task.is_cross_fitted,
        trust=candidate.trust if candidate and not solution else None,
        safety_test=test,
        rules_coverage=coverage,
        **count_advice(bellman.trajectories, space, masks, choices, rule),
    )
    least, most = (bound if np.isfinite(bound) else None for bound in bellman.value_range)
    record = FittedPolicy(
        dps=space.dps,
        summary=summary,
        labels=space.labels,
        contraindications=space.contraindications,
        policy=PolicyTerms(rule, bellman.gamma, (least, most), arms),
        doses=space.doses,
        short_strategy=short,
        fold_strategies=[strategy for strategy, _ in strategies[:-1]],
    )
    _describe(record)
    return record.archive(arrays, settings, {"table": dps})


def shared_regressor(dps: Table, settings: PolicySettings) -> Regressor:
    """Fit the part of `fit_q` that is the same for every n, and for every δ unless the regressor
    is `kernel`. What other methods need is added when they first ask."""
    regressor = _regressor(_task(dps, settings, None), settings)
    if settings.iterates:
        regressor.smoother()
    else:
        regressor.candidate()
    return regressor


def _task(dps: Table, settings: PolicySettings, rules: Mapping[str, Any] | None) -> _Task:
    dps.require("dps", "clusters")
    whole, record = read_cohort(dps), DecisionPoints.of(dps)
    whole.train.require("action", "reward")
    is_default_split = (
        isinstance(record.source, Prepared) and not record.source.summary.has_own_split
    )
    is_cross_fitted = (
        settings.cross_fit and not settings.iterates and (is_default_split or whole.is_train.all())
    )
    cohort, labels = whole if is_cross_fitted else whole.train, whole.train.labels
    cohort.require("reward")
    space = StateActionSpace(record, labels, whole.doses, []).with_rules(rules)
    action = np.where(decisions(cohort) < 0, -1, cohort.action_codes(labels))
    trajectories = replace(cohort.trajectories, action=action, n_actions=len(labels))
    gamma = settings.gamma or trajectories.default_gamma
    bellman = Bellman(trajectories, space.inputs(cohort), len(space.names), gamma)
    if not len(bellman.with_action(bellman.rows())):
        raise InputError(
            "no train row has both a known action and an end or a next state, so there is nothing "
            "to learn from; check the column 'terminal'"
        )
    return _Task(whole, cohort, space, bellman, bool(is_cross_fitted))


def _masks(task: _Task, precedents: Precedents) -> ActionMasks:
    cohort, space, inputs = task.cohort, task.space, task.bellman.inputs
    safe = safe_mask(cohort, space.labels)
    is_supported = cohort.column("is_supported").to_numpy()
    if len(inputs) > len(cohort):  # explicit next states have no row, and so no safe set yet
        more = safe_sets(precedents, space.points(inputs)[len(cohort) :], space.dps.support)
        safe, is_supported = np.concatenate([safe, more[0]]), np.append(is_supported, more[1])
    return ActionMasks(safe, is_supported, space.forbidden(inputs))


def _regressor(task: _Task, settings: PolicySettings) -> Regressor:
    space, bellman = task.space, task.bellman
    radius, forbidden = squared_radius(space.dps.support.delta), space.forbidden(bellman.inputs)
    return Regressor(
        settings.regressor, bellman, space.treatments, forbidden, radius, settings.seed
    )


def _rule(settings: PolicySettings) -> DecisionRule:
    least = settings.min_propensity
    least = MIN_PROPENSITY.get(settings.method, 0.0) if least is None else least
    return DecisionRule(settings.method, settings.margin, least, min_odds=settings.min_odds)


def _safety_test(
    task: _Task,
    candidate: Candidate,
    masks: ActionMasks,
    rule: DecisionRule,
    settings: PolicySettings,
) -> SafetyTest:
    doses = task.space.doses
    names = doses.names if doses and candidate.policy.treatments.are_doses else ["action"]
    return candidate.test(task.bellman, masks, rule, names, strict=settings.strict_gate)


def _short_strategies(
    task: _Task,
    policy: CautiousPolicy,
    fold: Ints,
    masks: ActionMasks,
    rule: DecisionRule,
    seed: int,
) -> list[tuple[Strategy, float]]:
    """Return each fold's strategy if cross-fitted, and last the policy's, with their coverage."""
    if not len(policy.advised):
        return []
    trajectories = task.bellman.trajectories
    rows = np.flatnonzero(trajectories.is_eligible & trajectories.is_representative)
    rows = np.random.default_rng(seed).permutation(rows)
    numbers = [*range(N_FOLDS * task.is_cross_fitted), NO_FOLD]
    blocks = [(number, rows[fold[rows] != number][:ROWS_FOR_RULES]) for number in numbers]
    found = map_blocks(
        _distil, blocks, task, policy, masks, rule, title="Writing rules", local=True
    )
    learned = Learned.on(task.whole, all_rows=task.is_cross_fitted)
    return [(replace(strategy, learned=learned), coverage) for strategy, coverage in found]


def _distil(
    block: tuple[int, Ints],
    task: _Task,
    policy: CautiousPolicy,
    masks: ActionMasks,
    rule: DecisionRule,
) -> tuple[Strategy, float]:
    (number, rows), space = block, task.space
    features, masks = task.bellman.inputs[rows, : len(space.names)], masks[rows]
    names = space.dps.features.clinical or space.names
    named = features[:, [space.names.index(name) for name in names]]
    sampled = Sampled(named, names, task.bellman.trajectories.patient[rows], masks.forbidden)
    doses = space.doses if policy.treatments.are_doses else None
    choices = policy.choose(features, masks, rule, number)
    labels = label_texts(space.labels)
    rules, coverage = distil(sampled, choices, rule, policy.treatments, labels, doses)
    return Strategy(rules), coverage


def _describe(record: FittedPolicy) -> None:
    summary, test = record.summary, record.summary.safety_test
    if summary.n_iterations:
        outcome = "converged" if summary.converged else "had NOT converged"
        note(
            f"Q {outcome} after {summary.n_iterations} iterations (--method {summary.method}, "
            f"--regressor {summary.regressor}, --gamma {summary.gamma:g}; last change "
            f"{summary.last_change:.2g})."
        )
    if summary.n_cut_off or summary.n_unknown_action:
        note(
            f"{summary.n_cut_off:,} cut-off rows gave no target, and "
            f"{summary.n_unknown_action:,} rows have no known action."
        )
    if summary.n_contraindicated:
        note(f"The rules forbid an action in {summary.n_contraindicated:,} rows.")
    if record.policy.random_arms:
        note("The choice does not depend on the state, so every common action has precedent.")
    if summary.doubt:
        note(f"The policy defers to usual care everywhere: {summary.doubt}.")
        return
    if test:
        how = (
            "final outcomes"
            if test.error_rate == ERROR_RATE
            else "next states, and not yet final outcomes,"
        )
        note(f"Held-out patients' {how} support the advice (outcomes: p = {test.p_value:.2g}).")
        if dropped := [part.name for part in test.parts if not part.is_kept]:
            note(f"Advice on {' and '.join(dropped)} lacked support of its own, and was dropped.")
    note(
        f"Of {summary.n_rows:,} rows it defers in {summary.share_deferred:.1%}, "
        f"allows what was given in {summary.share_agrees:.1%} and advises something else in "
        f"{summary.share_changed:.1%}. `dpcli evaluate` says how much that gains."
    )
    if record.short_strategy:
        note(
            f"{len(record.short_strategy.rules)} short rule(s) keep about "
            f"{summary.rules_coverage:.0%} of its expected gain."
        )


def command(
    table: TableArgument,
    output: Output,
    settings: PolicySettings,
    rules: Rules = None,
    strategy_out: Annotated[
        Path | None,
        typer.Option(help="Also write short rules that approximate the policy, if it has any."),
    ] = None,
) -> None:
    """Example: dpcli fit-q dps.parquet -o policy.npz"""

    if strategy_out and strategy_out.resolve() in (output.resolve(), rules and rules.resolve()):
        raise InputError("--strategy-out must name another file than -o and --rules")
    document = None if rules is None else read_toml(rules)
    policy = fit_q(read_table(table), settings, document)
    if strategy_out:
        strategy = short_strategy(policy)
        if strategy is None:
            note("The policy has no short rules, so the strategy file defers everywhere.")
        text = (strategy or Strategy([StrategyRule()])).to_toml()
        write_bytes(strategy_out, text.encode(), policy.origins)
    storage.write(policy, output)
