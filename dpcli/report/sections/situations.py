"""A card per situation: who is in it, what was done and what followed; and who is in none.

Shares of a choice count every decision. Outcomes count each patient once, by the first time that
they were there, so that a card's rows add up to its total and leave nothing to find by subtraction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpcli.cohort.conditions import Condition
from dpcli.cohort.transitions import Cohort
from dpcli.report.results import Results
from dpcli.report.sections.comparisons import Line, Tests
from dpcli.report.sections.outcomes import DEAD, Endings, Group
from dpcli.report.sections.similarity import kinds_of_decision
from dpcli.report.suppression import Count, Part
from dpcli.report.wording import Interval
from dpcli.runtime.arrays import Bools, Ints
from dpcli.sites.recording import patients_by_group
from dpcli.summary.boxes import Bound
from dpcli.summary.choices import choices
from dpcli.summary.model import USUAL_CARE
from dpcli.summary.profiles import Profile
from dpcli.support.evidence import counted_rows

LISTED_CHOICES = 6
LEADING = 3


@dataclass(frozen=True)
class Card:
    number: int
    is_small: bool = False  # then nothing else is said of it
    name: str = ""
    wording: str = ""
    boxes: list[list[Bound]] = field(default_factory=list)  # empty: the wording only describes
    features: list[str] = field(default_factory=list)  # those in the wording
    patients: Count | None = None
    share: float | None = None  # of all decisions
    choices: list[Part] = field(default_factory=list)
    outcome: Interval | None = None
    by_choice: list[Group] = field(default_factory=list)
    effects: list[Line] = field(default_factory=list)
    advice: str | None = None

    @property
    def title(self) -> str:
        return self.name or self.wording or f"Situation {self.number}"

    @property
    def division(self) -> float:
        """The share of its decisions that were not the commonest."""
        return 1 - self.choices[0].share if self.choices and not self.choices[0].pooled else 0.0


@dataclass(frozen=True)
class Uncovered:
    share: float | None  # of all decisions
    groups: list[Group]  # a patient can be in several
    never: Group


@dataclass(frozen=True)
class Situations:
    cards: list[Card]
    counts_visits: bool = False  # the table was not given, so shares are the summary MDP's
    uncovered: Uncovered | None = None

    @property
    def described(self) -> list[Card]:
        return [card for card in self.cards if not card.is_small]

    @property
    def ranked(self) -> list[Card]:
        return sorted(self.cards, key=lambda card: -card.division)

    @property
    def with_clear_effects(self) -> list[Card]:
        return [card for card in self.cards if any(line.is_clear for line in card.effects)]

    @property
    def leading(self) -> list[Card]:
        return [card for card in self.ranked if card.division][:LEADING]


def situation_labels(results: Results) -> Ints | None:
    """Give each row its situation: 0 for none, and -1 if it does not show how clinicians decide."""
    cohort = results.cohort
    if cohort is None or "cluster" not in cohort or not (results.clustered or results.mdp):
        return None
    if results.clustered and cohort.table.header.kind != "clusters":
        return None  # the column is the source's own
    return np.where(counted_rows(cohort), cohort.column("cluster").to_numpy().astype(np.int16), -1)


def situations_section(
    results: Results, endings: Endings | None, label: Ints | None, tests: Tests
) -> Situations | None:
    if results.clustered is None and results.mdp is None:
        return None
    cards = _named(results)
    if results.cohort is not None and endings is not None and label is not None:
        cards = _counted(results, results.cohort, endings, label, cards)
        uncovered = _uncovered(results, results.cohort, endings, label, cards)
        section = Situations(cards, uncovered=uncovered)
    else:
        section = Situations(
            [_summarised(results, c) for c in cards], counts_visits=not _profiles(results)
        )
    advice = _plan(results, tests)
    cards = [
        Card(card.number, is_small=True)
        if card.is_small
        else replace(
            card, effects=tests.choices.get(card.number, []), advice=advice.get(card.number)
        )
        for card in section.cards
    ]
    return replace(section, cards=cards)


def _named(results: Results) -> list[Card]:
    if results.clustered is None:
        assert results.mdp is not None
        return [Card(number + 1) for number in range(results.mdp.summary.n_clusters)]
    partition, cards = results.clustered.clusters, []
    for index, (name, rule) in enumerate(zip(partition.names, partition.descriptions, strict=True)):
        boxes = partition.boxes(index + 1)
        features = list(dict.fromkeys([b.feature for box in boxes for b in box] or rule.features))
        card = Card(index + 1, name=name)
        if all(map(results.may_name, features)):
            wording = " | or ".join(_wording(results, box) for box in boxes)
            wording = wording or results.glossary.phrase(rule.text)
            card = replace(card, wording=wording, boxes=boxes, features=features)
        cards.append(card)
    return cards


def _wording(results: Results, box: Sequence[Bound]) -> str:
    phrases = []
    for bound in box:
        limits = ((">", bound.above), ("<=", bound.up_to))
        conditions = [Condition(bound.feature, how, at) for how, at in limits if at is not None]
        words = results.glossary.conditions(conditions)
        words = words or f"any {results.glossary.feature(bound.feature)}"
        phrases.append(words + " (or not measured)" * bound.or_unmeasured)
    return "; ".join(phrases) or "every decision"


def _profiles(results: Results) -> list[Profile]:
    return results.clustered.summary.profiles if results.clustered else []


def _counted(
    results: Results, cohort: Cohort, endings: Endings, label: Ints, cards: Sequence[Card]
) -> list[Card]:
    hide, patient = results.suppression, cohort.trajectories.patient
    choice, words = choices(cohort, results.glossary.running)
    names, is_open = [*map(results.glossary.action, words)], label >= 0
    sizes = np.bincount(label[is_open], minlength=len(cards) + 1)
    shown = hide.shown_parts(patients_by_group(label[is_open], patient[is_open], len(cards) + 1))
    counted = []
    for card in cards:
        inside = label == card.number
        whole = endings.whole(first := endings.first_rows(inside))
        given = np.bincount(choice[inside], minlength=len(names))
        patients = patients_by_group(choice[inside], patient[inside], len(names))
        by_choice = endings.by_group(first, choice[first], names)
        counted.append(
            replace(
                card,
                is_small=not hide.is_enough(len(first)),
                patients=whole.patients,
                share=float(sizes[card.number] / sizes.sum()) if shown[card.number] else None,
                choices=hide.parts(names, given, patients, LISTED_CHOICES),
                outcome=whole.outcome,
                by_choice=by_choice if whole.outcome and len(by_choice) > 1 else [],
            )
        )
    return counted


def _uncovered(
    results: Results, cohort: Cohort, endings: Endings, label: Ints, cards: Sequence[Card]
) -> Uncovered:
    hide, rows = results.suppression, cohort.trajectories
    outside, is_open = label == 0, label >= 0
    kinds: dict[str, Bools] = {}
    if "is_supported" in cohort and "is_decision_point" in cohort:
        codes = kinds_of_decision(cohort)
        kinds = {"agreed": codes == 1, "scattered": codes == 0, "unusual": codes == 2}
    groups = [endings.whole(endings.first_rows(outside & kind), why) for why, kind in kinds.items()]
    is_ever = np.bincount(rows.patient, label > 0) > 0
    patients = patients_by_group(label[is_open], rows.patient[is_open], len(cards) + 1)
    return Uncovered(
        share=float(outside.sum() / max(is_open.sum(), 1))
        if hide.shown_parts(patients)[0]
        else None,
        groups=[group for group in groups if group.patients],
        never=endings.whole(endings.first_rows(outside & ~is_ever[rows.patient])),
    )


def _summarised(results: Results, card: Card) -> Card:
    """Without the table there are the counts that `cluster` and `compress` kept."""
    hide, mdp, index = results.suppression, results.arrays("mdp"), card.number - 1
    total, action = results.mdp.summary.n_patients if results.mdp else None, results.glossary.action
    parts = []
    if profiles := _profiles(results):
        patients, listed = profiles[index].patients, profiles[index].choices
        total = results.dps.summary.n_patients if results.dps else total
        rest = round(1 - sum(choice.share for choice in listed), 9)  # of a few patients each
        parts = hide.parts(
            [*(action(choice.label) for choice in listed), "rarer choices"],
            [*(choice.share for choice in listed), rest],
            [*(choice.patients for choice in listed), int(rest > 0)],
            LISTED_CHOICES,
        )
    elif mdp:
        patients, shares = mdp["cluster_patients"][index], mdp["behavior"][index]
        names = [*map(action, mdp["actions"])]
        parts = hide.parts(names, shares, mdp["behavior_patients"][index], LISTED_CHOICES)
    elif results.clustered:
        patients = results.clustered.summary.patients[index]
    else:  # a plan on clusters made elsewhere knows only a lower bound
        largest = results.arrays("plan")["first_patients"][index].max()
        return replace(card, is_small=not hide.is_enough(largest))
    return replace(
        card,
        is_small=not hide.is_enough(patients),
        patients=hide.count(patients, of=total),
        choices=parts,
        outcome=_deaths(results, index) if mdp else None,
    )


def _deaths(results: Results, index: int) -> Interval | None:
    mdp = results.arrays("mdp")
    ends = mdp["states"][len(mdp["counts"]) :].tolist()
    if DEAD not in ends:
        return None
    end, ended = ends.index(DEAD), mdp["cluster_outcomes_patients"][index]
    if results.suppression.is_small([ended[end], ended.sum() - ended[end]]).any():
        return None
    shares = (mdp[f"cluster_outcomes{part}"] for part in ("", "_lower", "_upper"))
    return Interval(*(float(share[index, end]) for share in shares))


def _plan(results: Results, tests: Tests) -> dict[int, str]:
    """Return the plan's advice by situation, if it is the one that the page gives."""
    plan = results.arrays("plan")
    if not plan or tests.advice is None or tests.advice.kind != "plan":
        return {}
    return {
        index + 1: results.glossary.action(plan["actions"][choice])
        for index, choice in enumerate(plan["choice"])
        if choice != USUAL_CARE
        and results.suppression.is_enough(plan["first_patients"][index, choice])
    }
