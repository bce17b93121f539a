"""`fit-q`: learn a policy from a table with safe actions."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from pydantic import Field

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.policy import Change, FittedPolicy, PolicySummary, PolicyTerms
from dpcli.artifacts.stored_policy import StateActionSpace
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import label_texts
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_table
from dpcli.io.toml import read_toml
from dpcli.kernel.similarity import squared_radius
from dpcli.policy.bellman import Bellman
from dpcli.policy.learning import Learned, Regressor, build_regressor, learn_policy
from dpcli.policy.rules import DEFER, REASONS, ActionMasks, DecisionRule
from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import DiscountedSettings
from dpcli.steps.find_dps import safe_mask
from dpcli.steps.options import Output, Rules, TableArgument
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
        description="How Q is fitted. auto blends several models by cross-validation.",
    )
    margin: float = Field(
        default=0.25, ge=0, description="Standard errors that cautious takes off each advantage."
    )
    gate: bool = Field(
        default=True,
        description="Let cautious leave usual care only if its advantages hold up on held-out "
        "patients, and hidden confounding could not plainly explain them.",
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


MIN_PROPENSITY = {"cautious": 0.03, "bcq": 0.3}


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
    train, space, bellman = _training_data(dps, settings, rules)
    points = np.ascontiguousarray(space.points(bellman.inputs)[: len(train)])
    trajectories = train.trajectories
    precedents = Precedents(
        points, trajectories.action, trajectories.patient, trajectories.n_actions
    )
    masks = _masks(train, bellman.inputs, space, precedents)
    regressor = regressor or _regressor(bellman, space, settings)
    learned = learn_policy(
        regressor,
        _rule(regressor, settings),
        masks,
        n_iterations=settings.iterations,
        learning_rate=settings.learning_rate,
    )
    summary = _summarise(train, space, masks, regressor, learned, bellman.gamma)
    _describe(summary)
    least, most = (bound if np.isfinite(bound) else None for bound in bellman.value_range)
    record = FittedPolicy(
        dps=DecisionPoints.of(dps),
        summary=summary,
        labels=space.labels,
        contraindications=space.contraindications,
        policy=PolicyTerms(learned.policy.rule, bellman.gamma, (least, most)),
    )
    arrays = learned.policy.to_arrays() | precedents.to_arrays()
    arrays["trained_on"] = np.sort(train.fingerprints(space.features.names))
    return record.archive(arrays, settings, {"table": dps})


def shared_regressor(dps: Table, settings: PolicySettings) -> Regressor:
    """Fit the part of `fit_q` that is the same for every method and n, and for every δ unless the
    regressor is `kernel`."""
    _, space, bellman = _training_data(dps, settings, None)
    return _regressor(bellman, space, settings)


def _training_data(
    dps: Table, settings: PolicySettings, rules: Mapping[str, Any] | None
) -> tuple[Cohort, StateActionSpace, Bellman]:
    dps.require("dps", "clusters")
    train = read_cohort(dps).train
    train.require("action", "reward")
    space = StateActionSpace.of(DecisionPoints.of(dps), train.labels).with_rules(rules)
    gamma = settings.gamma or train.trajectories.default_gamma
    bellman = Bellman(train.trajectories, space.inputs(train), len(space.features.names), gamma)
    if not len(bellman.with_action(bellman.rows())):
        raise InputError(
            "no train row has both a known action and an end or a next state, so there is nothing "
            "to learn from; check the column 'terminal'"
        )
    return train, space, bellman


def _masks(
    train: Cohort, inputs: Floats, space: StateActionSpace, precedents: Precedents
) -> ActionMasks:
    safe = safe_mask(train, space.labels)
    is_supported = train.column("is_supported").to_numpy()
    if len(inputs) > len(train):  # explicit next states have no row, and so no safe set yet
        more = safe_sets(precedents, space.points(inputs)[len(train) :], space.support)
        safe, is_supported = np.concatenate([safe, more[0]]), np.append(is_supported, more[1])
    return ActionMasks(safe, is_supported, space.forbidden(inputs))


def _regressor(bellman: Bellman, space: StateActionSpace, settings: PolicySettings) -> Regressor:
    radius, rng = squared_radius(space.support.delta), np.random.default_rng(settings.seed)
    return build_regressor(
        settings.regressor, bellman, radius, rng, with_evidence=settings.is_gated
    )


def _rule(regressor: Regressor, settings: PolicySettings) -> DecisionRule:
    least = settings.min_propensity
    least = MIN_PROPENSITY.get(settings.method, 0.0) if least is None else least
    is_doubted = settings.is_gated and regressor.evidence is not None and regressor.evidence.doubt
    return DecisionRule(settings.method, settings.margin, least, may_deviate=not is_doubted)


def _summarise(
    train: Cohort,
    space: StateActionSpace,
    masks: ActionMasks,
    regressor: Regressor,
    learned: Learned,
    gamma: float,
) -> PolicySummary:
    trajectories, rule, solution = train.trajectories, learned.policy.rule, learned.solution
    reason = rule.reasons(learned.action, masks, np.zeros(len(learned.action), bool))
    n_by_reason = np.bincount(reason[: len(train)], minlength=len(REASONS)).tolist()
    advised = learned.action[: len(train)]
    defers = advised == DEFER
    agrees = ~defers & (advised == trajectories.action)
    evidence = regressor.evidence
    return PolicySummary(
        gamma=gamma,
        method=rule.method,
        regressor=regressor.name,
        converged=solution.converged,
        n_iterations=solution.n_iterations,
        last_change=solution.last_change,
        n_rows=len(train),
        n_cut_off=int((~trajectories.has_target).sum()),
        n_unknown_action=int((trajectories.action < 0).sum()),
        share_deferred=float(defers.mean()),
        share_agrees=float(agrees.mean()),
        share_changed=float((~defers & ~agrees).mean()),
        reasons={name: n for name, n in zip(REASONS, n_by_reason, strict=True) if n},
        changes=_changes(train, advised, label_texts(space.labels)),
        n_contraindicated=int(masks.forbidden[: len(train)].any(1).sum()),
        evidence=None if evidence is None else asdict(evidence),
        doubt=evidence.doubt if evidence and not rule.may_deviate else None,
    )


def _changes(train: Cohort, advised: Ints, labels: list[str]) -> list[Change]:
    """Count the rows and patients of each switch from a logged action, the commonest first."""
    trajectories = train.trajectories
    rows = (advised != DEFER) & (trajectories.action >= 0) & (advised != trajectories.action)
    switch = trajectories.action[rows] * len(labels) + advised[rows]
    n_rows = np.bincount(switch)
    once_each = np.unique(switch * trajectories.n_patients + trajectories.patient[rows])
    n_patients = np.bincount(once_each // trajectories.n_patients)
    return [
        Change(
            labels[code // len(labels)],
            labels[code % len(labels)],
            int(n_rows[code]),
            int(n_patients[code]),
        )
        for code in np.argsort(-n_rows, kind="stable")[: np.count_nonzero(n_rows)]
    ]


def _describe(summary: PolicySummary) -> None:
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
    if summary.doubt:
        note(f"The policy defers to usual care everywhere: {summary.doubt}.")
        return
    note(
        f"Of {summary.n_rows:,} train rows it defers in {summary.share_deferred:.1%}, "
        f"advises what was given in {summary.share_agrees:.1%} and something else in "
        f"{summary.share_changed:.1%}. `dpcli evaluate` says whether that is a gain."
    )


def command(
    table: TableArgument, output: Output, settings: PolicySettings, rules: Rules = None
) -> None:
    """Example: dpcli fit-q dps.parquet -o policy.npz"""

    document = None if rules is None else read_toml(rules)
    storage.write(fit_q(read_table(table), settings, document), output)
