"""Columns, doses and conditions in a clinician's words, with their units."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from dpcli.cohort.conditions import Condition
from dpcli.report.wording import plain
from dpcli.runtime.errors import InputError

# What `prepare` appends to a column's name, and what the new column then holds.
DERIVED = {
    r"(.+)_lag(\d+)": "{name}, {n} {step}(s) earlier",
    r"(.+)_ever_measured": "{name} measured so far",
    r"(.+)_measured": "{name} just measured",
    r"(.+)_unknown_steps": "{step}s with {name} unknown",
    r"(.+)_previous": "{name} in the last {step}",
    r"(.+)_recent": "{name} lately",
    r"(.+)_total": "{name} so far",
}
KEEP_THE_UNIT = r"(.+?)(?:_previous|_lag\d+)"
COMPARISONS = {">": "above", ">=": "at least", "<": "below", "<=": "up to", "==": "", "!=": "not"}
STEP_NAMES = {1.0: "hour", 24.0: "day", 168.0: "week"}


@dataclass(frozen=True)
class Glossary:
    labels: Mapping[str, str] = field(default_factory=dict)  # of columns and of actions
    units: Mapping[str, str] = field(default_factory=dict)
    columns: Collection[str] = ()  # the features, their sources and the doses
    doses: Sequence[str] = ()
    running: Sequence[str] = ()  # the doses that carry on from step to step
    flags: Collection[str] = ()  # the features that hold yes or no
    step_hours: float | None = None

    @property
    def step(self) -> str:
        """Name one row of the table, so that an s makes it plural."""
        hours = self.step_hours
        if hours is None:
            return "time step"
        length = f"{plain(60 * hours)}-minute" if hours < 1 else f"{plain(hours)}-hour"
        return STEP_NAMES.get(hours, f"{length} step")

    def feature(self, name: str) -> str:
        if name in self.labels:
            return self.labels[name]
        if (dose := name.removesuffix("_previous")) != name and dose in self.running:
            return f"{self.feature(dose)} running"
        for pattern, words in DERIVED.items():
            if (found := re.fullmatch(pattern, name)) and self._is_known(found[1]):
                return words.format(
                    name=self.feature(found[1]), n=found.groups()[-1], step=self.step
                )
        source, equals, level = name.partition("=")
        if source == "previous_action" and equals:
            return f"{self.action(level)} in the last {self.step}"
        if equals:
            return f"{self.labels.get(source, source)}: {level}"
        own = {"first_step": f"first {self.step}", "step": f"{self.step}s since time zero"}
        return own.get(name, name)

    def unit(self, name: str) -> str:
        if found := re.fullmatch(KEEP_THE_UNIT, name):
            return self.units.get(name, self.units.get(found[1], ""))
        # The total of a rate has another unit than the rate.
        summed = self.units.get(name.removesuffix("_total"), "")
        return self.units.get(name, "" if "/" in summed else summed)

    def titled(self, name: str) -> str:
        return self.feature(name) + (f" ({unit})" if (unit := self.unit(name)) else "")

    def amount(self, name: str, value: float | str) -> str:
        return value if isinstance(value, str) else f"{plain(value)} {self.unit(name)}".strip()

    def conditions(self, conditions: Iterable[Condition]) -> str:
        """Put a feature's two bounds in one phrase, saying which end is included."""
        by_name: dict[str, list[Condition]] = {}
        for condition in conditions:
            by_name.setdefault(condition.name, []).append(condition)
        return "; ".join(self._bounds(name, each) for name, each in by_name.items())

    def phrase(self, text: str) -> str:
        """Rename the columns that a description or a message mentions."""
        if not self.columns:
            return text
        names = "|".join(map(re.escape, sorted(self.columns, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)(?:{names})(?!\w)", lambda found: self.feature(found[0]), text)

    def action(self, label: object) -> str:
        """A bare code would run into the numbers beside it, so it becomes "action 3"."""
        text = str(label)
        if text in self.labels:
            return self.labels[text]
        if re.fullmatch(r"-?[\d.]+", text):
            return f"action {text}"
        if text == "none" and self.doses:
            return "no " + " or ".join(map(self.feature, self.doses))
        return " + ".join(map(self._dose, text.split(" + ")))

    def _dose(self, text: str) -> str:
        """`fluid 0-500` is a dose above 0 and up to 500."""
        found = re.fullmatch(r"(give |)(.+) (?:([\d.]+)-([\d.]+)|>([\d.]+))", text)
        if found is None or found[2] not in self.doses:
            return self.phrase(text)
        verb, name, low, high = found[1], found[2], float(found[3] or found[5]), found[4]
        bounds = [Condition(name, ">", low)] if low or not high else []
        bounds += [Condition(name, "<=", float(high))] if high else []
        return verb + self.conditions(bounds)

    def _bounds(self, name: str, conditions: list[Condition]) -> str:
        words, first = self.feature(name), conditions[0]
        is_dose = re.sub("_(previous|total)$", "", name) in self.doses
        if len(conditions) == 1 and (name in self.flags or (is_dose and first.value == 0)):
            without, having = first.holds(pl.Series([0.0, 1.0]))
            if without != having:
                return words if having else f"not {words}" if "=" in name else f"no {words}"
        ordered = sorted(conditions, key=lambda each: not each.comparison.startswith(">"))
        values = [
            each.value if isinstance(each.value, str) else plain(each.value) for each in ordered
        ]
        values[-1] = self.amount(name, ordered[-1].value)
        parts = [
            f"{COMPARISONS[c.comparison]} {v}".strip() for c, v in zip(ordered, values, strict=True)
        ]
        return f"{words} {' and '.join(parts)}"

    def _is_known(self, name: str) -> bool:
        return name in self.columns or name in self.labels


def parse_names(option: str, entries: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """Read entries of the form NAME=TEXT. A name may itself hold `=`, as `sex=F` does."""
    given = {}
    for entry in entries:
        if not (names := [name for name in known if entry.startswith(f"{name}=")]):
            raise InputError(
                f"{option} {entry!r} must be NAME=TEXT, naming a feature, dose or action"
            )
        name = max(names, key=len)
        given[name] = entry[len(name) + 1 :]
    return given
