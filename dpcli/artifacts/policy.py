"""What `fit-q` and `recommend` record."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import ConfigDict, Field, with_config

from dpcli.artifacts.cohort import Source
from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.record import Record
from dpcli.cohort.codebook import Doses
from dpcli.io.columns import Label
from dpcli.policy.contraindications import Contraindication
from dpcli.policy.rules import DecisionRule
from dpcli.policy.safety import SafetyTest
from dpcli.policy.strategy import Strategy


@with_config(ConfigDict(serialize_by_alias=True))
@dataclass(frozen=True)
class Change:
    """How often one action was given where it is not what is advised."""

    given: Annotated[str, Field(alias="from")]
    advised: Annotated[str, Field(alias="to")]
    rows: int
    patients: int


@dataclass(frozen=True, kw_only=True)
class PolicySummary:
    """Shares and counts are of the rows that the policy was learned from."""

    method: str
    regressor: str
    gamma: float
    converged: bool
    n_iterations: int
    last_change: float
    n_rows: int
    n_cut_off: int
    n_unknown_action: int
    n_contraindicated: int
    share_deferred: float
    share_agrees: float
    share_changed: float
    reasons: dict[str, int]  # rows
    changes: list[Change]  # the commonest first
    doubt: str | None  # why it defers everywhere, if it does
    n_patients: int | None = None
    n_patients_deferred: int | None = None  # in any row, like the next two
    n_patients_agrees: int | None = None
    n_patients_changed: int | None = None
    is_cross_fitted: bool = False
    trust: float | None = None  # the share of the effects on the next state that came true
    safety_test: SafetyTest | None = None
    rules_coverage: float | None = None  # the short strategy's share of the expected gain
    evidence: dict[str, float] | None = None  # the statistics of version 0.1's gate


@dataclass(frozen=True)
class PolicyTerms:
    rule: DecisionRule
    gamma: float
    value_range: tuple[float | None, float | None]  # of a return; None where it has no bound
    random_arms: list[int] = field(default_factory=list)  # they have precedent in every state


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedPolicy(Record):
    """A learned policy. Its models are in the archive's arrays."""

    KIND = "policy"
    STEP = "fit_q"

    dps: DecisionPoints
    summary: PolicySummary
    labels: list[Label]
    contraindications: list[Contraindication]
    policy: PolicyTerms
    doses: Doses | None = None
    short_strategy: Strategy | None = None
    fold_strategies: list[Strategy] = field(default_factory=list)  # each written without its fold


@dataclass(frozen=True)
class AdviceSummary:
    n_rows: int
    n_advised: int
    reasons: dict[str, int]


@dataclass(frozen=True, kw_only=True, eq=False)
class Recommended(Record):
    """Advice on the rows of a table."""

    KIND = "advice"
    STEP = "recommend"

    source: Source = None
    fitted_policy: FittedPolicy | None = None  # None: the advice is a strategy's
    summary: AdviceSummary
