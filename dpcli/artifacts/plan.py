"""What `plan` records."""

from dataclasses import dataclass

from dpcli.artifacts.mdp import Compressed
from dpcli.artifacts.record import Record


@dataclass(frozen=True)
class OverrideCost:
    text: str
    cost: float
    cost_lower: float
    cost_upper: float


@dataclass(frozen=True)
class PlanSummary:
    """Values are per trajectory. They are optimistic, being those on which the plan was chosen."""

    usual_value: float
    plan_value: float
    gain: float
    gain_lower: float
    gain_upper: float
    min_patients: int
    confidence: float
    n_advised: int
    n_deferred: int
    overrides: list[OverrideCost]
    end_rewards: dict[str, float]
    is_survival: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Planned(Record):
    """An action for each cluster, or none."""

    KIND = "plan"
    STEP = "plan"

    mdp: Compressed
    summary: PlanSummary
