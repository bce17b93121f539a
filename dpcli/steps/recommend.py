"""`recommend`: apply a policy or a strategy to states, and say why it advises or defers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer
from pydantic import Field

from dpcli.artifacts.cohort import Prepared, Source, source_of
from dpcli.artifacts.policy import AdviceSummary, Recommended
from dpcli.artifacts.stored_policy import StateActionSpace, StoredPolicy
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import UNFAMILIAR, Label, as_text
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_table
from dpcli.io.toml import read_toml
from dpcli.policy.rules import DEFER, REASONS, ActionMasks, Choices
from dpcli.policy.strategy import Strategy, parse_strategy
from dpcli.runtime.arrays import Bools, Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import Settings
from dpcli.steps.options import Output, Rules, TableArgument
from dpcli.support.columns import label_lists
from dpcli.support.rule import precedent_counts

Columns = dict[str, Any]


class RecommendSettings(Settings):
    latest: bool = Field(default=False, description="Advise on each trajectory's last row only.")
    count_up_to: int = Field(
        default=100,
        ge=1,
        le=1_000_000,
        description="Stop counting an action's precedents at this many patients.",
    )


def recommend(
    table: Table,
    policy: Archive | Strategy | Mapping[str, Any],
    settings: RecommendSettings,
    rules: Mapping[str, Any] | None = None,
) -> Table:
    """Advise on each row, in the table's order.

    `policy` is from `fit_q`, or is a strategy or its parsed TOML file. `rules` adds to a fitted
    policy's contraindications.
    """
    cohort, source = read_cohort(table), source_of(table)
    rows = np.flatnonzero(cohort.trajectories.is_last | (not settings.latest))
    rows = rows[np.argsort(cohort.rows[rows])]
    barred = {
        "stay has ended": _has_died(cohort)[rows] & _is_about_now(table, source, settings),
        "not eligible": ~cohort.trajectories.is_eligible[rows],
    }
    inputs: dict[str, Table | Archive] = {"table": table}
    record = None
    if isinstance(policy, Archive):
        stored = StoredPolicy.read(policy, rules)
        inputs["policy"], record = policy, stored.record
        _require_same_alignment(source, record.dps.source)
        columns = _by_policy(stored, cohort, rows, barred, settings)
    elif rules is not None:
        raise InputError("--rules is for a fitted policy; in a strategy, put such rules first")
    else:
        strategy = policy if isinstance(policy, Strategy) else parse_strategy(policy)
        columns = _by_strategy(strategy, cohort, rows, barred)
    keys = [
        cohort.column(name).gather(rows) for name in ("trajectory_id", "step") if name in cohort
    ]
    frame = pl.DataFrame({key.name: key for key in keys} | columns)
    reasons = dict(frame["reason"].value_counts().sort("reason").iter_rows())
    summary = AdviceSummary(len(rows), frame["allowed_actions"].count(), reasons)
    listed = ", ".join(f"{name} {n:,}" for name, n in reasons.items())
    note(f"Advised on {summary.n_advised:,} of {len(rows):,} rows. Reasons: {listed}.")
    made = Recommended(source=source, fitted_policy=record, summary=summary)
    return made.table(frame, settings, inputs)


def _is_about_now(table: Table, source: Source, settings: RecommendSettings) -> bool:
    """Say whether the rows stand for the present, and refuse new ones that only seem to."""
    if not isinstance(source, Prepared):
        return False
    if source.summary.next_step:
        return True
    is_about_now = settings.latest and "like" in table.header.inputs
    if source.recipe.settings.lag:
        remedy = "for advice on what to do now, prepare the extract with --like and --next-step"
        if is_about_now:
            raise InputError(
                "each stay's last row is a decision already made, and lacks the latest "
                f"measurements; {remedy}"
            )
        note(f"These rows are decisions already made; {remedy}.")
    return is_about_now


def _has_died(cohort: Cohort) -> Bools:
    if "outcome" not in cohort:
        return np.zeros(len(cohort), bool)
    is_dead = (as_text(cohort.column("outcome")) == "dead").fill_null(False).to_numpy()
    return (cohort.trajectories.totals(is_dead) > 0)[cohort.trajectory]


def _require_same_alignment(*sources: Source) -> None:
    if len({one.recipe.settings.lag for one in sources if isinstance(one, Prepared)}) > 1:
        raise InputError(
            "the table's measurements are aligned otherwise than the policy's (--lag); "
            "prepare the extract with --like"
        )


def _by_policy(
    stored: StoredPolicy,
    cohort: Cohort,
    rows: Ints,
    barred: Mapping[str, Bools],
    settings: RecommendSettings,
) -> Columns:
    space, (inputs, is_open) = stored.space, stored.states(cohort)
    inputs, is_open, support = inputs[rows], is_open[rows], space.dps.support
    masks, choices = stored.decide(inputs, is_open & ~barred["stay has ended"])
    action, names = choices.action, pl.Series(space.labels)
    reason = stored.record.policy.rule.reasons(
        action, masks, {**barred, "unfamiliar state": ~is_open}
    )
    limit = max(settings.count_up_to, support.min_neighbors)
    n_precedents = precedent_counts(stored.precedents, space.points(inputs), support, limit)
    return {
        "recommended_action": names.gather(pl.Series(action).replace(DEFER, None)),
        "allowed_actions": _allowed(choices.allowed, space.labels),
        "reason": pl.Series(REASONS).gather(reason),
        "safe_actions": label_lists(masks.safe & ~masks.forbidden, space.labels),
        "contraindicated_actions": label_lists(masks.forbidden, space.labels),
        "is_supported": masks.is_supported,
        "usual_care_value": choices.usual_care,
        "evidence": _evidence(masks, choices, n_precedents, space),
    }


def _by_strategy(
    strategy: Strategy, cohort: Cohort, rows: Ints, barred: Mapping[str, Bools]
) -> Columns:
    """A strategy has no model of usual care, so it recommends only where it allows one action."""
    advice, number = strategy.advise(cohort), strategy.rule_numbers(cohort)[rows]
    if UNFAMILIAR in cohort:
        is_unfamiliar = cohort.column(UNFAMILIAR).cast(pl.Boolean).fill_null(False).to_numpy()
        barred = {**barred, "unfamiliar state": is_unfamiliar[rows]}
    allowed = advice.chosen[rows] & ~np.any(list(barred.values()), axis=0)[:, None]
    odds = np.full(len(rows), np.inf) if advice.odds is None else advice.odds[rows]
    is_nudge = np.isfinite(odds) & allowed.any(1)
    defers = np.array([False, *(rule.defers for rule in strategy.rules)])[number]
    applies = {
        **barred,
        "rule favours": is_nudge,
        "rule applies": allowed.any(1),
        "rule defers": defers,
        "grace period": number > 0,
    }
    only = np.where((allowed.sum(1) == 1) & ~is_nudge, allowed.argmax(1), DEFER)
    labels = advice.labels
    return {
        "recommended_action": pl.Series(labels).gather(pl.Series(only).replace(DEFER, None)),
        "allowed_actions": _allowed(allowed & ~is_nudge[:, None], labels),
        "reason": np.select(list(applies.values()), list(applies), "no rule applies"),
        "rule": pl.Series(number).replace(0, None),
        "nudged_actions": _allowed(allowed & is_nudge[:, None], labels),
        "odds": pl.Series(np.where(is_nudge, odds, np.nan), nan_to_null=True),
    }


def _allowed(mask: Bools, labels: Sequence[Label]) -> pl.Series:
    advised = pl.Series(np.where(mask.any(1), np.arange(len(mask)), -1)).replace(-1, None)
    return label_lists(mask, labels).gather(advised)


def _evidence(
    masks: ActionMasks, choices: Choices, n_precedents: Ints, space: StateActionSpace
) -> pl.Series:
    is_recommended = choices.action[:, None] == np.arange(len(space.labels))
    row, code = np.nonzero(masks.safe & ~masks.forbidden | is_recommended)
    evidence = pl.DataFrame(
        {
            "action": pl.Series(space.labels).gather(code),
            "q": choices.q[row, code],
            "effect": choices.q[row, code] - choices.usual_care[row],
            "uncertainty": choices.uncertainty[row, code],
            "n_precedents": n_precedents[row, code],
            "propensity": choices.propensity[row, code],
        }
    )
    n_listed = np.bincount(row, minlength=len(is_recommended))
    by_row = evidence.group_by(pl.Series("row", row), maintain_order=True)
    lists = by_row.agg(evidence=pl.struct(evidence.columns))["evidence"]
    lists = pl.concat([lists, pl.Series([[]], dtype=lists.dtype)])
    return lists.gather(np.where(n_listed, np.cumsum(n_listed > 0), len(lists)) - 1)


def command(
    table: TableArgument,
    output: Output,
    settings: RecommendSettings,
    policy: Annotated[Path | None, typer.Option(help="Policy from fit-q.")] = None,
    strategy: Annotated[Path | None, typer.Option(help="Strategy file, in its place.")] = None,
    rules: Rules = None,
) -> None:
    """Example: dpcli recommend tonight.parquet --policy policy.npz -o advice.parquet"""

    adviser: Archive | Mapping[str, Any]
    if policy and not strategy:
        adviser = storage.read_archive(policy, "policy")
    elif strategy and not policy:
        adviser = read_toml(strategy)
    else:
        raise InputError("give either --policy or --strategy")
    document = None if rules is None else read_toml(rules)
    storage.write(recommend(read_table(table), adviser, settings, document), output)
