"""`recommend`: apply a policy to states, and say why it advises or defers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import typer
from pydantic import Field

from dpcli.artifacts.cohort import source_of
from dpcli.artifacts.policy import AdviceSummary, Recommended
from dpcli.artifacts.stored_policy import Decisions, StoredPolicy
from dpcli.artifacts.stored_policy import action_values as action_values
from dpcli.artifacts.stored_policy import policy_adviser as policy_adviser
from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.columns import Label
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_table
from dpcli.io.toml import read_toml
from dpcli.policy.rules import DEFER, REASONS
from dpcli.runtime.arrays import Ints
from dpcli.runtime.progress import note
from dpcli.runtime.settings import Settings
from dpcli.steps.find_dps import label_lists
from dpcli.steps.options import Output, Rules, TableArgument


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
    policy: Archive,
    settings: RecommendSettings,
    rules: Mapping[str, Any] | None = None,
) -> Table:
    """Advise on each row, in the table's order. `rules` adds to the policy's contraindications."""
    stored, cohort = StoredPolicy.read(policy, rules), read_cohort(table)
    space = stored.space
    space.features.check(cohort)
    rows = (
        np.flatnonzero(cohort.trajectories.is_last) if settings.latest else np.arange(len(cohort))
    )
    rows = rows[np.argsort(cohort.rows[rows])]
    inputs = space.inputs(cohort)[rows]
    decisions = stored.decide(inputs, space.features.is_unfamiliar(cohort)[rows])
    limit = max(settings.count_up_to, space.support.min_neighbors)
    n_precedents = stored.precedents.count(space.points(inputs), space.support.delta, limit)
    keys = {
        name: cohort.column(name).gather(rows)
        for name in ("trajectory_id", "step")
        if name in cohort
    }
    frame = pl.DataFrame(keys | _advice(decisions, n_precedents, space.labels))
    n_by_reason = np.bincount(decisions.reason, minlength=len(REASONS)).tolist()
    reasons = {name: n for name, n in zip(REASONS, n_by_reason, strict=True) if n}
    summary = AdviceSummary(len(rows), int((decisions.action != DEFER).sum()), reasons)
    listed = ", ".join(f"{name} {n:,}" for name, n in reasons.items())
    note(f"Advised on {summary.n_advised:,} of {len(rows):,} rows. Reasons: {listed}.")
    record = Recommended(source=source_of(table), fitted_policy=stored.record, summary=summary)
    return record.table(frame, settings, {"table": table, "policy": policy})


def _advice(decisions: Decisions, n_precedents: Ints, labels: Sequence[Label]) -> dict[str, Any]:
    masks, action = decisions.masks, decisions.action
    permitted = masks.safe & ~masks.forbidden
    is_advised = action[:, None] == np.arange(len(labels))
    row, code = np.nonzero(permitted | is_advised)
    names = pl.Series(labels)
    evidence = pl.DataFrame(
        {
            "action": names.gather(code),
            "q": decisions.q[row, code],
            "effect": decisions.q[row, code] - decisions.usual_care[row],
            "uncertainty": decisions.uncertainty[row, code],
            "n_precedents": n_precedents[row, code],
            "propensity": decisions.propensity[row, code],
        }
    )
    n_listed = np.bincount(row, minlength=len(action))
    by_row = evidence.group_by(pl.Series("row", row), maintain_order=True)
    lists = by_row.agg(evidence=pl.struct(evidence.columns))["evidence"]
    lists = pl.concat([lists, pl.Series([[]], dtype=lists.dtype)])
    return {
        "recommended_action": names.gather(pl.Series(action).replace(DEFER, None)),
        "reason": pl.Series(REASONS).gather(decisions.reason),
        "safe_actions": label_lists(permitted, labels),
        "contraindicated_actions": label_lists(masks.forbidden, labels),
        "is_supported": masks.is_supported,
        "usual_care_value": decisions.usual_care,
        "evidence": lists.gather(np.where(n_listed, np.cumsum(n_listed > 0), len(lists)) - 1),
    }


def command(
    table: TableArgument,
    output: Output,
    settings: RecommendSettings,
    policy: Annotated[Path, typer.Option(help="Policy from fit-q.")],
    rules: Rules = None,
) -> None:
    """Example: dpcli recommend tonight.parquet --policy policy.npz -o advice.parquet"""

    document = None if rules is None else read_toml(rules)
    advice = recommend(
        read_table(table), storage.read_archive(policy, "policy"), settings, document
    )
    storage.write(advice, output)
