"""What a policy does in the rows that it was learned from."""

from typing import Any

import numpy as np

from dpcli.artifacts.policy import Change
from dpcli.artifacts.stored_policy import StateActionSpace
from dpcli.cohort.trajectories import Trajectories
from dpcli.io.columns import label_texts
from dpcli.policy.rules import REASONS, ActionMasks, Choices, DecisionRule
from dpcli.runtime.arrays import Bools, Ints
from dpcli.support.precedents import n_distinct


def count_advice(
    trajectories: Trajectories,
    space: StateActionSpace,
    masks: ActionMasks,
    choices: Choices,
    rule: DecisionRule,
) -> dict[str, Any]:
    """Return the counts and shares of a `PolicySummary`, by keyword."""
    n_rows, given, is_eligible = len(trajectories), trajectories.action, trajectories.is_eligible
    allowed, masks = choices.allowed[:n_rows], masks[:n_rows]
    advised = np.where(is_eligible, choices.action[:n_rows], -1)
    defers = advised < 0
    agrees = ~defers & (given >= 0) & allowed[np.arange(n_rows), given]
    kinds = {"deferred": defers, "agrees": agrees, "changed": ~defers & ~agrees}
    return {
        "n_rows": n_rows,
        "n_patients": trajectories.n_patients,
        "n_cut_off": int((~trajectories.has_target).sum()),
        "n_unknown_action": int(((given < 0) & is_eligible).sum()),
        "n_contraindicated": int(masks.forbidden.any(1).sum()),
        **{f"share_{kind}": float(rows.mean()) for kind, rows in kinds.items()},
        **{f"n_patients_{k}": n_distinct(trajectories.patient[rows]) for k, rows in kinds.items()},
        "reasons": count_reasons(rule.reasons(advised, masks, {"not eligible": ~is_eligible})),
        "changes": _changes(trajectories, kinds["changed"] & (given >= 0), advised, space),
    }


def count_reasons(reason: Ints) -> dict[str, int]:
    counts = np.bincount(reason, minlength=len(REASONS)).tolist()
    return {name: n for name, n in zip(REASONS, counts, strict=True) if n}


def _changes(
    trajectories: Trajectories, rows: Bools, advised: Ints, space: StateActionSpace
) -> list[Change]:
    """Count the rows and patients of each switch from a logged action, the commonest first."""
    labels = label_texts(space.labels)
    switch = trajectories.action[rows] * len(labels) + advised[rows]
    n_rows = np.bincount(switch)
    once_each = np.unique(switch * trajectories.n_patients + trajectories.patient[rows])
    n_patients = np.bincount(once_each // trajectories.n_patients)
    changes = []
    for code in np.argsort(-n_rows, kind="stable")[: np.count_nonzero(n_rows)]:
        given, instead = (labels[at] for at in divmod(code, len(labels)))
        changes.append(Change(given, instead, int(n_rows[code]), int(n_patients[code])))
    return changes
