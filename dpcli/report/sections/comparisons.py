"""The answers that the page gives, as `verdict` makes them from the evaluations."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dpcli.artifacts.evaluation import Balance
from dpcli.evaluation.names import ESTIMATORS
from dpcli.policy.strategy import Member
from dpcli.report.sections.checks import Checks
from dpcli.report.suppression import Count
from dpcli.report.wording import Interval, Scale

# A cross-check can have an interval so wide that the main one would shrink to a dot.
WIDEST_VIEW = 4.0
LEARNED = {"rules": "the learned rules", "policy": "the learned policy", "plan": "the plan"}


@dataclass(frozen=True)
class Line:
    """One row of a forest plot. It has no change where the estimate broke down."""

    label: str
    change: Interval | None
    scale: Scale
    verdict: str = "inconclusive"
    reason: str = ""
    patients: Count | None = None
    is_main: bool = False

    @property
    def is_clear(self) -> bool:
        return self.change is not None and self.verdict in ("better", "worse", "higher", "lower")


def view_of(lines: Sequence[Line]) -> float:
    """Return how far from zero a plot of these must reach."""
    reach = [(max(-e.change.lower, e.change.upper), e.is_main) for e in lines if e.change]
    main = max((far for far, is_main in reach if is_main), default=0.0)
    widest = max((far for far, _ in reach), default=0.0)
    return 1.08 * (min(widest, WIDEST_VIEW * main) if main else widest) or 1.0


@dataclass(frozen=True)
class Risks:
    """In percent, or the outcome's own unit if it is no risk."""

    under_policy: float
    under_reference: float
    ratio: Interval | None = None
    needed_to_treat: float | None = None


@dataclass(frozen=True)
class Subgroups:
    by: str
    lines: list[Line]
    interaction_p_value: float | None


@dataclass(frozen=True)
class Incidence:
    day: float
    risk: Interval  # in percent
    reference: float


@dataclass(frozen=True, eq=False)
class Curve:
    """The risk of one event by each day."""

    name: str
    versus: str
    days: list[Incidence]


@dataclass(frozen=True)
class Rule:
    when: str  # empty: always
    order: str


@dataclass(frozen=True)
class Comparison:
    """One policy against usual care, or against another."""

    title: str
    kind: str
    versus: str
    main: Line
    digest: str | None = None
    member: Member | None = None
    at_threshold: list[str] = field(default_factory=list)  # columns compared with its number
    band: Interval | None = None  # holds for all of a family at once
    rules: list[Rule] = field(default_factory=list)
    risks: Risks | None = None
    is_simulated: bool = False
    is_cross_fitted: bool = False
    always_defers: bool = False
    patients_needed: int | None = None  # to show a true change of the size `sought`
    sought: float = 0.0
    horizon: int | None = None  # the steps for which it is followed
    against_usual_care: Line | None = None  # where it was compared with another
    other_outcomes: list[tuple[Line, Risks | None]] = field(default_factory=list)
    subgroups: list[Subgroups] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    cross_checks: list[Line] = field(default_factory=list)
    milder: list[tuple[Line, list[Rule]]] = field(default_factory=list)
    checks: Checks | None = None
    balance: list[Balance] = field(default_factory=list)
    hospitals: list[Line] = field(default_factory=list)  # of a pooled answer
    heterogeneity: float | None = None  # I squared
    elsewhere: Interval | None = None  # the change to expect in another hospital

    @property
    def is_learned(self) -> bool:
        return self.kind in LEARNED

    @property
    def second_opinions(self) -> list[Interval]:
        """The cross-checks that gave an estimate, less the one that adjusts for nothing."""
        adjusted = (line for line in self.cross_checks if line.label != ESTIMATORS["observed"])
        return [line.change for line in adjusted if line.change]

    @property
    def n_contrary(self) -> int:
        main = self.main.change.value if self.main.change else 0
        return sum(
            each.value * main < 0 and not each.includes_zero for each in self.second_opinions
        )


@dataclass(frozen=True)
class Family:
    """Strategies that differ only in one threshold."""

    name: str
    variable: str
    members: list[Comparison]  # by threshold


@dataclass(frozen=True)
class Tests:
    comparisons: list[Comparison]
    families: list[Family]
    advice: Comparison | None  # the one learned thing whose advice the page gives
    choices: dict[int, list[Line]]  # the adjusted effect of each, by situation

    @property
    def curves(self) -> list[Curve]:
        return [curve for each in self.single for curve in each.curves]

    @property
    def single(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.member is None]
