"""Rules that an expert writes: never these actions while those conditions hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from dpcli.cohort.conditions import Condition, columns_read, meets, parse_conditions
from dpcli.io.columns import quoted
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError, blaming

KEYS = ("name", "never", "never_dose", "when")
Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Contraindication:
    name: str
    actions: list[int]
    when: list[Condition]
    sees_filled_values: bool = True  # as the rules stored by version 0.1 did


def forbidden_actions(
    rules: Sequence[Contraindication], states: Floats, features: Sequence[str], n_actions: int
) -> Bools:
    """Return the (n_states, n_actions) mask of what the rules forbid."""
    forbidden = np.zeros((len(states), n_actions), bool)
    for rule in rules:
        holds = np.ones(len(states), bool)
        for condition in map(Condition._make, rule.when):
            used = columns_read([condition], features)[: 1 if rule.sees_filled_values else None]
            frame = pl.DataFrame({name: states[:, features.index(name)] for name in used})
            holds &= meets([condition], frame)
        forbidden[np.flatnonzero(holds)[:, None], rule.actions] = True
    return forbidden


def parse_contraindications(
    document: Mapping[str, Any],
    features: Sequence[str],
    actions: Sequence[str],
    doses: Mapping[str, Any],
) -> list[Contraindication]:
    """Check a TOML document's `[[rule]]` tables. A rule that could never apply is an error."""

    def parse(number: int, entry: Mapping[str, Any]) -> Contraindication:
        when = parse_conditions(listed(entry.get("when", [])))
        columns_read(when, features)
        name = str(entry.get("name", f"rule {number}"))
        return Contraindication(name, _barred(entry, actions, doses), when, False)

    if set(document) != {"rule"}:
        raise InputError("the rules file must hold [[rule]] tables and nothing else")
    return parse_rules(document, KEYS, parse)


def parse_rules(
    document: Mapping[str, Any],
    keys: Sequence[str],
    parse: Callable[[int, Mapping[str, Any]], Parsed],
) -> list[Parsed]:
    """Parse each `[[rule]]` table, and put the rule's number in front of any complaint."""
    entries = document.get("rule")
    if not (isinstance(entries, list) and all(isinstance(entry, Mapping) for entry in entries)):
        raise InputError("the file must hold [[rule]] tables")
    rules = []
    for number, entry in enumerate(entries, 1):
        with blaming(f"rule {number}"):
            if unknown := [key for key in entry if key not in keys]:
                raise InputError(f"{quoted(unknown)} is not one of the keys {quoted(keys)}")
            rules.append(parse(number, entry))
    return rules


def listed(value: Any) -> list[str]:
    """Read a TOML value, or a list of them, as text."""
    values = value if isinstance(value, list) else [value]
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in values]


def _barred(
    entry: Mapping[str, Any], actions: Sequence[str], doses: Mapping[str, Any]
) -> list[int]:
    labels, treatments = (listed(entry.get(key, [])) for key in ("never", "never_dose"))
    if not labels and not treatments:
        raise InputError("say what is forbidden, with `never` or `never_dose`")
    if unknown := [label for label in labels if label not in actions]:
        raise InputError(f"there is no action {quoted(unknown)}; there are {quoted(actions)}")
    names = doses.get("names", [])
    if unknown := [name for name in treatments if name not in names]:
        raise InputError(f"{quoted(unknown)} was not given to `dpcli prepare --dose`")
    return [
        code
        for code, label in enumerate(actions)
        if label in labels or any(doses["levels"][label][names.index(n)] for n in treatments)
    ]
