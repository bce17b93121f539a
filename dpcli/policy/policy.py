"""A learned policy: what it decides, and its form as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import count, takewhile
from typing import Any

import numpy as np

from dpcli.policy.model import ActionValues, Fit, QModel, StateCells
from dpcli.policy.rules import ActionMasks, DecisionRule, beats_usual_care
from dpcli.runtime.arrays import Bools, Ints
from dpcli.stats.boosting import Boosted
from dpcli.stats.prototypes import Prototypes
from dpcli.stats.trees import Forest

MODEL_TABLES = ("mass", "choice", "noise", "uncertainty")


@dataclass(frozen=True, eq=False)
class QPolicy:
    model: QModel
    fit: Fit
    rule: DecisionRule
    usual_care: Fit | None  # usual care's own Q, for dprl

    def decide(self, located: StateCells, masks: ActionMasks) -> tuple[Ints, ActionValues]:
        """Return each state's action, or DEFER, and the estimates behind it."""
        estimates = located.estimates(self.fit)
        eligible = self.eligible(located, self.usual_care)
        return self.rule.choose(estimates, masks, eligible), estimates

    @staticmethod
    def eligible(located: StateCells, usual_care: Fit | None) -> Bools | None:
        return None if usual_care is None else beats_usual_care(located.estimates(usual_care))

    def to_arrays(self) -> dict[str, np.ndarray]:
        model = self.model
        arrays = {f"q_{name}": getattr(model, name).astype(np.float32) for name in MODEL_TABLES}
        arrays["q_popularity"] = np.array(model.popularity)
        arrays["offset_values"] = model.offset.leaf_values
        for prefix, fit in {"q": self.fit, "usual": self.usual_care}.items():
            tables = _flatten(prefix, fit)
            arrays |= {name: table.astype(np.float32) for name, table in tables.items()}
        for number, partition in enumerate(model.partitions):
            arrays |= _flatten(f"partition{number}", partition)
        return arrays | _flatten("offset", model.offset.forest) | _flatten("pairs", model.pairs)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], rule: DecisionRule) -> "QPolicy":
        partitions = (
            _restore(arrays, f"partition{number}", Forest)
            or _restore(arrays, f"partition{number}", Prototypes)
            for number in count()
        )
        model = QModel(
            partitions=list(takewhile(bool, partitions)),
            offset=Boosted(_restore(arrays, "offset", Forest), arrays["offset_values"]),
            popularity=float(arrays["q_popularity"]),
            pairs=_restore(arrays, "pairs", Forest),
            **{name: arrays[f"q_{name}"] for name in MODEL_TABLES},
        )
        return cls(model, _restore(arrays, "q", Fit), rule, _restore(arrays, "usual", Fit))


def _flatten(prefix: str, part: Any) -> dict[str, np.ndarray]:
    if part is None:
        return {}
    return {f"{prefix}_{field.name}": getattr(part, field.name) for field in fields(part)}


def _restore(arrays: Mapping[str, np.ndarray], prefix: str, kind: Any) -> Any:
    """Return the dataclass that `_flatten` stored under `prefix`, or None if there is none."""
    names = [f"{prefix}_{field.name}" for field in fields(kind)]
    return kind(*(arrays[name] for name in names)) if names[0] in arrays else None
