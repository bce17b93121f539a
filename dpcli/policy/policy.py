"""A policy from fitted Q iteration: what it decides, and its form as plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import count, takewhile
from typing import Any

import numpy as np

from dpcli.policy.model import Fit, QModel, StateCells, StateGrouping
from dpcli.policy.rules import (
    ActionMasks,
    Choices,
    DecisionRule,
    beats_usual_care,
    deferred_advantage,
)
from dpcli.runtime.arrays import Bools
from dpcli.stats.boosting import Boosted
from dpcli.stats.cells import look_up
from dpcli.stats.prototypes import Prototypes
from dpcli.stats.trees import Forest

MODEL_TABLES = ("mass", "choice", "noise", "uncertainty")


@dataclass(frozen=True, eq=False)
class QPolicy:
    model: QModel
    fit: Fit
    usual_care: Fit | None  # usual care's own Q, for dprl

    def choose_at(self, located: StateCells, masks: ActionMasks, rule: DecisionRule) -> Choices:
        values = located.estimates(self.fit)
        action = rule.choose(values, masks, self.improving(located, self.usual_care))
        return Choices(
            action[:, None] == np.arange(self.model.n_actions),
            values.usual + deferred_advantage(values.advantage, values.propensity, masks),
            values.usual[:, None] + values.advantage,
            values.spread[:, None] * look_up(located.cells, self.model.uncertainty),
            values.propensity,
        )

    @staticmethod
    def improving(located: StateCells, usual_care: Fit | None) -> Bools | None:
        return None if usual_care is None else beats_usual_care(located.estimates(usual_care))

    def to_arrays(self) -> dict[str, np.ndarray]:
        model = self.model
        arrays = {f"q_{name}": getattr(model, name).astype(np.float32) for name in MODEL_TABLES}
        arrays["q_popularity"] = np.array(model.popularity)
        arrays["offset_values"] = model.offset.leaf_values
        for prefix, fit in {"q": self.fit, "usual": self.usual_care}.items():
            tables = flatten(prefix, fit)
            arrays |= {name: table.astype(np.float32) for name, table in tables.items()}
        arrays |= store_groupings(model.partitions)
        return arrays | flatten("offset", model.offset.forest) | flatten("pairs", model.pairs)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "QPolicy":
        model = QModel(
            partitions=restore_groupings(arrays),
            offset=Boosted(restore(arrays, "offset", Forest), arrays["offset_values"]),
            popularity=float(arrays["q_popularity"]),
            pairs=restore(arrays, "pairs", Forest),
            **{name: arrays[f"q_{name}"] for name in MODEL_TABLES},
        )
        return cls(model, restore(arrays, "q", Fit), restore(arrays, "usual", Fit))


def store_groupings(groupings: Sequence[StateGrouping]) -> dict[str, np.ndarray]:
    parts = (flatten(f"partition{number}", part) for number, part in enumerate(groupings))
    return {name: array for part in parts for name, array in part.items()}


def restore_groupings(arrays: Mapping[str, np.ndarray]) -> list[StateGrouping]:
    prefixes = (f"partition{number}" for number in count())
    found = (restore(arrays, at, Forest) or restore(arrays, at, Prototypes) for at in prefixes)
    return list(takewhile(bool, found))


def flatten(prefix: str, part: Any) -> dict[str, np.ndarray]:
    if part is None:
        return {}
    return {f"{prefix}_{field.name}": getattr(part, field.name) for field in fields(part)}


def restore(arrays: Mapping[str, np.ndarray], prefix: str, kind: Any) -> Any:
    """Return the dataclass that `flatten` stored under `prefix`, or None if there is none."""
    names = [f"{prefix}_{field.name}" for field in fields(kind)]
    return kind(*(arrays[name] for name in names)) if names[0] in arrays else None
