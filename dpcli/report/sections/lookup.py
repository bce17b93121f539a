"""Finding a patient's situation: what to ask, and the values that each situation covers.

Fitting a situation's wording is not enough. "Pressure below 65" says nothing of a pressure of 30 or
a lactate of 12, so every value must also lie in the range that the situation's patients had.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpcli.cohort.conditions import Condition
from dpcli.io.containers import MIN_PATIENTS
from dpcli.report.results import Results
from dpcli.report.sections.outcomes import Endings, Group
from dpcli.report.sections.situations import Card
from dpcli.report.wording import plain
from dpcli.runtime.arrays import Ints
from dpcli.summary.profiles import Covered, profiles

# Measurements asked for besides those in the wording. Each turns away the patients in its tails.
FURTHER = 3


@dataclass(frozen=True)
class Field:
    label: str
    is_flag: bool
    is_dose: bool


@dataclass(frozen=True)
class Limit:
    field: int
    low: float | None = None
    high: float | None = None
    includes_low: bool = True
    includes_high: bool = True
    is_required: bool = False  # a blank does not meet it


@dataclass(frozen=True)
class Region:
    """A situation has several if it was merged from others."""

    number: int
    wording: list[Limit]
    ranges: list[Limit]


@dataclass(frozen=True)
class Lookup:
    fields: list[Field]
    regions: list[Region]
    covers: dict[int, str]  # the ranges in words, by situation
    beyond: list[tuple[Limit, Group]]  # the values that no situation covers, and who had them


def lookup_section(
    results: Results, endings: Endings | None, label: Ints | None, cards: Sequence[Card]
) -> Lookup | None:
    defining = [name for name, _ in Counter(n for c in cards for n in c.features).most_common()]
    if not defining:
        return None
    glossary = results.glossary
    prognostic = _prognostic(results, endings) if endings and label is not None else []
    described = results.clustered.summary.described if results.clustered else []
    further = [
        name
        for name in prognostic or described
        if results.codebook.describe(name)[1:] == ("value", 0)
        and name not in (*defining, *glossary.flags)
    ]
    names = defining + further[:FURTHER]
    if not (covered := _covered(results, label, cards, names)):
        return None
    is_flag = [name in glossary.flags or _is_on_or_off(results, name, cards) for name in names]
    ranges = {
        card.number: [
            _stretched(field, name, covered[card.number][name], card)
            for field, name in enumerate(names)
            if name in covered[card.number] and (name in glossary.flags or not is_flag[field])
        ]
        for card in cards
    }
    beyond = []
    for field, name in enumerate(names):
        limits = [limit for each in ranges.values() for limit in each if limit.field == field]
        if endings and label is not None and len(limits) == len(cards) and not is_flag[field]:
            beyond += _beyond(results, endings, name, limits)
    return Lookup(
        fields=[
            Field(
                glossary.feature(name) if flag else glossary.titled(name),
                flag,
                _is_dose(results, name),
            )
            for name, flag in zip(names, is_flag, strict=True)
        ],
        regions=[r for card in cards for r in _regions(card, names, ranges[card.number])],
        covers={
            number: "; ".join(
                _in_words(results, names[limit.field], limit)
                for limit in limits
                if not is_flag[limit.field] and (limit.low, limit.high) != (0, 0)
            )
            for number, limits in ranges.items()
        },
        beyond=sorted(beyond, key=lambda each: -each[1].outcome.value if each[1].outcome else 0),
    )


def _prognostic(results: Results, endings: Endings) -> list[str]:
    """Rank the measurements by how clearly their mean over a stay goes with its outcome.

    Clinicians may treat a patient with a lactate of 8 like the rest, but a card's deaths are not
    that patient's.
    """
    strength = {}
    for name in results.features if endings.value is not None else []:
        if results.codebook.describe(name)[1:] != ("value", 0) or name in results.glossary.flags:
            continue
        values = results.measured(name)
        n_known = np.bincount(endings.stay, ~np.isnan(values))
        means = np.bincount(endings.stay, np.nan_to_num(values))[n_known > 0] / n_known[n_known > 0]
        outcome = np.asarray(endings.value)[n_known > 0]
        if len(means) > MIN_PATIENTS and means.std() and outcome.std():
            strength[name] = abs(np.corrcoef(means, outcome)[0, 1]) * np.sqrt(len(means))
    return sorted(strength, key=lambda name: -strength[name])


def _covered(
    results: Results, label: Ints | None, cards: Sequence[Card], names: Sequence[str]
) -> dict[int, dict[str, Covered]]:
    """Return each situation's ranges: from the table, or else those that `cluster` kept."""
    assert results.clustered is not None
    least = max(results.settings.min_count, MIN_PATIENTS)
    found = results.clustered.summary.profiles if least == MIN_PATIENTS else []
    if results.cohort is not None and label is not None:
        found = profiles(results.cohort, label, len(results.clustered.clusters), [], names, least)
    return {card.number: found[card.number - 1].covers for card in cards} if found else {}


def _is_on_or_off(results: Results, name: str, cards: Sequence[Card]) -> bool:
    """A dose is asked for as yes or no where no situation depends on its size."""
    bounds = [bound for card in cards for box in card.boxes for bound in box]
    cuts = {cut for b in bounds if b.feature == name for cut in (b.above, b.up_to)} - {None}
    return _is_dose(results, name) and cuts == {0}


def _is_dose(results: Results, name: str) -> bool:
    return results.codebook.describe(name).kind in ("previous", "total", "recent")


def _stretched(field: int, name: str, covered: Covered, card: Card) -> Limit:
    """Take a range out to the situation's own limits, so that neighbours leave no gap."""
    bounds = [bound for box in card.boxes for bound in box if bound.feature == name]
    low = min([covered.low, *(bound.above for bound in bounds if bound.above is not None)])
    high = max([covered.high, *(bound.up_to for bound in bounds if bound.up_to is not None)])
    return Limit(field, low, high)


def _regions(card: Card, names: Sequence[str], ranges: Sequence[Limit]) -> list[Region]:
    if not card.boxes:  # a cluster of like patients has no limits but its ranges
        own = [replace(each, is_required=names[each.field] in card.features) for each in ranges]
        return [Region(card.number, own, [])] if any(each.is_required for each in own) else []
    worded = [
        [
            Limit(names.index(b.feature), b.above, b.up_to, False, is_required=not b.or_unmeasured)
            for b in box
        ]
        for box in card.boxes
    ]
    return [Region(card.number, limits, list(ranges)) for limits in worded]


def _in_words(results: Results, name: str, limit: Limit) -> str:
    low, high = limit.low or 0.0, limit.high or 0.0
    start = "" if low == high else f"{plain(low)} to "
    return f"{results.glossary.feature(name)} {start}{results.glossary.amount(name, high)}"


def _beyond(
    results: Results, endings: Endings, name: str, limits: Sequence[Limit]
) -> list[tuple[Limit, Group]]:
    assert results.cohort is not None
    field, values, found = limits[0].field, results.measured(name), []
    low, high = min(each.low or 0.0 for each in limits), max(each.high or 0.0 for each in limits)
    for limit, condition, is_beyond in (
        (Limit(field, high=low, includes_high=False), ("<", low), values < np.float32(low)),
        (Limit(field, low=high, includes_low=False), (">", high), values > np.float32(high)),
    ):
        rows = endings.first_rows(is_beyond & results.cohort.trajectories.is_eligible)
        group = endings.whole(rows, results.glossary.conditions([Condition(name, *condition)]))
        found += [(limit, group)] if group.outcome and group.outcome.value else []
    return found
