"""Strategies: treatment rules that a researcher writes down, such as a guideline.

The first rule that applies in a row wins, and where none does, care is as usual. A rule allows
some actions, and clinicians choose among those in their usual proportions.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from dpcli.cohort.advice import Advice, Adviser, known_label
from dpcli.cohort.conditions import (
    Condition,
    can_all_hold,
    cohort_meets,
    is_carried,
    parse_conditions,
    tidied,
)
from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import find_name, label_texts, name_key, quoted
from dpcli.io.toml import read_toml
from dpcli.policy.contraindications import listed, parse_rules
from dpcli.runtime.arrays import Bools, Ints
from dpcli.runtime.errors import InputError, blaming

KEYS = ("name", "when", "give", "action", "defer", "grace", "odds")
MAX_MEMBERS = 25
MAX_ODDS = 1000


@dataclass(frozen=True)
class StrategyRule:
    """With neither `give` nor `action` it defers, which shields its rows from later rules."""

    when: list[Condition] = field(default_factory=list)
    give: list[Condition] = field(default_factory=list)  # on doses
    action: list[str] = field(default_factory=list)
    grace: int = 0  # steps of usual care before the rule binds
    odds: float | None = None  # None: a strict rule
    name: str = ""

    @property
    def defers(self) -> bool:
        return not (self.give or self.action)

    def __str__(self) -> str:
        what = " and ".join(map(str, self.give)) or " or ".join(self.action)
        if self.defers:
            order = "usual care"
        else:
            order = f"give {what}" if self.odds is None else f"{self.odds:g} × the odds of {what}"
        if self.grace:
            order += f", after {self.grace} step{'s' * (self.grace > 1)} of grace"
        when = f"When {' and '.join(map(str, self.when))}" if self.when else "Always"
        return f"{when}: {order}"


@dataclass(frozen=True)
class Member:
    """A strategy's place in a family that differs in one number."""

    family: str
    variable: str
    value: float


@dataclass(frozen=True)
class Learned:
    """Where a strategy that `fit-q` wrote came from, so that it is not tested on those patients."""

    table: str  # a digest of all its ids together, from which none can be read
    all_rows: bool  # false: only from the train rows

    @classmethod
    def on(cls, cohort: Cohort, *, all_rows: bool) -> "Learned":
        """`cohort` is the whole table, test rows included."""
        lengths = np.bincount(cohort.trajectory).astype("<u8")
        digest = hashlib.sha256(np.sort(cohort.fingerprints([]) + lengths).tobytes())
        return cls(digest.hexdigest()[:16], all_rows)


@dataclass(frozen=True)
class Strategy:
    rules: list[StrategyRule]
    member: Member | None = None
    learned: Learned | None = None

    def adviser(self, whole: Cohort | None = None) -> Adviser:
        """Given the table that it was learned from, the adviser recognises those patients."""
        is_timed = any(name_key(condition.name) == "step" for condition in self.conditions)
        has_grace = any(rule.grace for rule in self.rules)
        adviser, learned = Adviser(self.advise, reads_history=is_timed or has_grace), self.learned
        if whole and learned and learned == Learned.on(whole, all_rows=learned.all_rows):
            seen = whole if learned.all_rows else whole.train
            return replace(adviser, trained_on=seen.fingerprints([]))
        return adviser

    @property
    def conditions(self) -> list[Condition]:
        return [condition for rule in self.rules for condition in rule.when]

    def advise(self, cohort: Cohort) -> Advice:
        """A rule that is still in its grace period defers."""
        labels, allowed = self._allowed(cohort)
        number = self.rule_numbers(cohort)
        action, binding = cohort.action_codes(labels), number.copy()
        for at, rule in enumerate(self.rules, 1):
            if rule.grace:
                is_met = allowed[at][action] & (action >= 0)
                waited = _steps_waited(cohort, number == at, is_met)
                binding[(number == at) & (waited < rule.grace)] = 0
        odds = np.array([np.inf, *(rule.odds or np.inf for rule in self.rules)], np.float32)
        return Advice(
            labels, allowed[binding], odds=None if np.isinf(odds).all() else odds[binding]
        )

    def rule_numbers(self, cohort: Cohort) -> Ints:
        """Return the number of the rule that applies in each row, from 1, or 0 for none."""
        number = np.zeros(len(cohort), np.int16)
        for at, rule in enumerate(self.rules, 1):
            with blaming(f"rule {at}"):
                if carried := [c.name for c in rule.when if is_carried(c.name, cohort)]:
                    raise InputError(
                        f"{quoted(carried)} was only carried by `prepare`, so it may tell of the "
                        "future; prepare it as a feature"
                    )
                number[(number == 0) & cohort_meets(rule.when, cohort)] = at
        return number * cohort.trajectories.is_eligible

    def check(self, cohort: Cohort) -> None:
        """Refuse a strategy that this table cannot test as written."""
        counts = np.bincount(self.rule_numbers(cohort), minlength=len(self.rules) + 1)
        for at, rule in enumerate(self.rules, 1):
            with blaming(f"rule {at}"):
                for text in rule.action:
                    known_label(text, _labels(cohort))
                if not counts[at]:
                    is_shadowed = cohort_meets(rule.when, cohort) & cohort.trajectories.is_eligible
                    raise InputError(
                        "it never applies, because an earlier rule always comes first"
                        if is_shadowed.any()
                        else "it never applies: no decision in the table meets its conditions"
                    )
        self._allowed(cohort)

    def milder(self, *, grace: int = 0, odds: float | None = None) -> "Strategy":
        """Add steps of grace to each rule, or make it a nudge of at most `odds`."""

        def soften(rule: StrategyRule) -> StrategyRule:
            least = rule.odds if odds is None else np.clip(rule.odds or odds, 1 / odds, odds).item()
            return rule if rule.defers else replace(rule, grace=rule.grace + grace, odds=least)

        return Strategy([soften(rule) for rule in self.rules], learned=self.learned)

    def canonical(self) -> "Strategy":
        """Return it without what changes nothing: names, letter case and the order in lists."""
        rules = [
            replace(r, when=tidied(r.when), give=tidied(r.give), action=sorted(r.action), name="")
            for r in self.rules
        ]
        return replace(self, rules=rules)

    def to_toml(self) -> str:
        tables = []
        for rule in self.rules:
            entry = {
                "name": rule.name,
                "when": [str(condition) for condition in rule.when],
                "give": [str(condition) for condition in rule.give],
                "action": rule.action,
                "defer": rule.defers,
                "grace": rule.grace,
                "odds": rule.odds,
            }
            lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in entry.items() if v)
            tables.append("[[rule]]\n" + "".join(lines))
        if self.learned:
            table, all_rows = map(json.dumps, (self.learned.table, self.learned.all_rows))
            tables.append(f"[learned]\ntable = {table}\nall_rows = {all_rows}\n")
        return "\n".join(tables)

    def _allowed(self, cohort: Cohort) -> tuple[list[Any], Bools]:
        """Return the labels, and what each rule allows of them. Row 0 is for no rule."""
        labels = _labels(cohort)
        if cohort.doses is None:  # a few new rows need not hold every action
            named = (_spelt(text, labels) for rule in self.rules for text in rule.action)
            labels = list(dict.fromkeys([*labels, *named]))
        allowed = np.zeros((len(self.rules) + 1, len(labels)), bool)
        for at, rule in enumerate(self.rules, 1):
            with blaming(f"rule {at}"):
                if rule.action:
                    allowed[at] = np.isin(labels, [known_label(a, labels) for a in rule.action])
                elif rule.give:
                    allowed[at] = np.all(
                        [actions_meeting(c, labels, cohort) for c in rule.give], axis=0
                    )
                    if not allowed[at].any():
                        raise InputError("it contradicts itself: no action meets all of `give`")
        return labels, allowed


def read_strategy(path: str | os.PathLike[str]) -> Strategy:
    return parse_strategy(read_toml(path))


def parse_strategy(document: Mapping[str, Any]) -> Strategy:
    """Check a TOML document's `[[rule]]` tables, as far as that needs no table."""
    if "vary" in document:
        raise InputError("only `evaluate` takes a family of strategies; choose one value of [vary]")
    if unknown := [key for key in document if key not in ("rule", "learned")]:
        raise InputError(f"{quoted(unknown)} is outside any [[rule]] table")
    rules = parse_rules(document, KEYS, lambda _, entry: _rule(entry))
    match document.get("learned"):
        case None:
            return Strategy(rules)
        case {"table": str(table), "all_rows": bool(all_rows)}:
            return Strategy(rules, learned=Learned(table, all_rows))
    raise InputError("[learned] is written by `dpcli fit-q`; restore it, or remove it")


def parse_family(name: str, document: Mapping[str, Any]) -> dict[str, Strategy]:
    """Return the document's strategy by `name`, or each member of its family by `name@value`."""
    if "vary" not in document:
        return {name: parse_strategy(document)}
    variable, values = _range(document["vary"])
    rest, mark = {key: document[key] for key in document if key != "vary"}, f"{{{variable}}}"
    if _filled(rest, mark, 0) == rest:
        raise InputError(f'no rule uses {mark}; write, for example, when = "map < {mark}"')
    return {
        f"{name}@{value:.15g}": replace(
            parse_strategy(_filled(rest, mark, value)), member=Member(name, variable, value)
        )
        for value in values
    }


def _range(vary: Any) -> tuple[str, list[float]]:
    match list(vary.items()) if isinstance(vary, Mapping) else None:
        case [(variable, {"from": low, "to": high, "by": by})] if _are_numbers([low, high, by]):
            steps = (low + by * n for n in range(MAX_MEMBERS + 1 if by > 0 else 0))
            values = [round(value, 10) for value in steps if value <= high + by * 1e-9]
        case [(variable, list() as values)] if _are_numbers(values):
            values = sorted(set(values))
        case _:
            raise InputError(
                "[vary] takes one name, as in `threshold = [55, 60, 65]` or "
                "`threshold = {from = 55, to = 70, by = 5}`"
            )
    if not 2 <= len(values) <= MAX_MEMBERS:
        raise InputError(f"[vary] takes 2 to {MAX_MEMBERS} numbers")
    return variable, values


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) and np.isfinite(value) for value in values)


def _filled(part: Any, mark: str, value: float) -> Any:
    if isinstance(part, Mapping):
        return {key: _filled(inner, mark, value) for key, inner in part.items()}
    if isinstance(part, list):
        return [_filled(inner, mark, value) for inner in part]
    if isinstance(part, str):
        return value if part == mark else part.replace(mark, f"{value:.15g}")
    return part


def _rule(entry: Mapping[str, Any]) -> StrategyRule:
    when, give = (parse_conditions(listed(entry.get(key, []))) for key in ("when", "give"))
    action, grace, odds = listed(entry.get("action", [])), entry.get("grace", 0), entry.get("odds")
    defers = entry.get("defer") is True
    if bool(give) + bool(action) + defers != 1:
        raise InputError("say what to do with one of `give`, `action` and `defer = true`")
    if type(grace) is not int or grace < 0:
        raise InputError("`grace` is a whole number of steps, as in grace = 2")
    if odds is not None and not (_are_numbers([odds]) and 1 / MAX_ODDS <= odds <= MAX_ODDS):
        raise InputError(f"`odds` is a number from {1 / MAX_ODDS} to {MAX_ODDS}, as in odds = 2")
    if defers and (grace or odds):
        raise InputError("`defer` goes with neither `grace` nor `odds`")
    for key, conditions in (("when", when), ("give", give)):
        if not can_all_hold(conditions):
            raise InputError(f"it contradicts itself: nothing meets all of `{key}`")
    return StrategyRule(when, give, action, grace, odds and float(odds), str(entry.get("name", "")))


def _labels(cohort: Cohort) -> list[str]:
    return list(cohort.doses.levels) if cohort.doses else label_texts(cohort.labels)


def _spelt(text: str, labels: Sequence[str]) -> str:
    try:
        return known_label(text, labels)
    except InputError:
        return text


def actions_meeting(condition: Condition, labels: Sequence[str], cohort: Cohort) -> Bools:
    """Mark the actions whose whole bin of the dose meets the condition."""
    if condition.name == "action":
        return condition.holds(pl.Series(labels, dtype=pl.String))
    doses = cohort.doses
    if doses is None or (name := find_name(condition.name, doses.names)) is None:
        known = f"the doses are {quoted(doses.names)}" if doses else 'write action = "label"'
        raise InputError(f"{condition.name!r} was not given to `dpcli prepare --dose`; {known}")
    if isinstance(condition.value, str):
        raise InputError(f"'{condition}' must compare the dose with a number")
    which = doses.names.index(name)
    edges = [0.0, *doses.edges[which]]
    bins = [[Condition(condition.name, "==", 0.0)]] + [
        [Condition(condition.name, ">", low), Condition(condition.name, "<=", high)]
        for low, high in zip(edges, [*edges[1:], np.inf], strict=True)
    ]
    meets = np.array([can_all_hold([*ends, condition]) for ends in bins])
    fails = np.array([can_all_hold([*ends, condition.opposite]) for ends in bins])
    if (meets & fails).any():
        raise InputError(
            f"'{condition}' cuts through a bin of {name!r}; compare by > or <= with one of its "
            f"edges ({', '.join(f'{edge:g}' for edge in edges)}), or use `prepare --edges`"
        )
    return meets[[doses.levels[label][which] for label in labels]]


def _steps_waited(cohort: Cohort, applies: Bools, is_met: Bools) -> Ints:
    """Count, where a rule applies, the steps since it began to apply without being met.

    The count starts again once it is met, or lapses. It runs on through rows that are no decisions.
    """
    trajectories = cohort.trajectories
    ends = is_met | (trajectories.is_eligible & ~applies)
    spell = np.cumsum(trajectories.is_first | np.roll(ends, 1))
    rows = np.flatnonzero(applies)
    starts = np.where(np.diff(spell[rows], prepend=0) != 0, rows, 0)
    waited = np.zeros(len(cohort), np.int32)
    waited[rows] = rows - np.maximum.accumulate(starts)
    return waited
