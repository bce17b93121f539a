"""Rules that an expert writes: never these actions while those conditions hold."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpcli.io.columns import quoted
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError

COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
CONDITION = re.compile(
    rf"\s*(.+?)\s*({'|'.join(COMPARISONS)})\s*(true|false|[-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*"
)
TRUTH = {"true": 1.0, "false": 0.0}
KEYS = ("name", "never", "never_dose", "when")


@dataclass(frozen=True)
class Contraindication:
    """Stored, as a list, under `fitted["contraindications"]`."""

    name: str
    actions: list[int]
    when: list[tuple[str, str, float]]  # feature, comparison, number; all must hold


def forbidden_actions(
    rules: Sequence[Contraindication], states: Floats, features: Sequence[str], n_actions: int
) -> Bools:
    """Return the (n_states, n_actions) mask of what the rules forbid."""
    forbidden = np.zeros((len(states), n_actions), bool)
    for rule in rules:
        holds = np.ones(len(states), bool)
        for feature, comparison, number in rule.when:
            values = states[:, features.index(feature)]
            holds &= COMPARISONS[comparison](values, values.dtype.type(number))
        forbidden[np.flatnonzero(holds)[:, None], rule.actions] = True
    return forbidden


def parse_contraindications(
    document: Mapping[str, Any],
    features: Sequence[str],
    actions: Sequence[str],
    doses: Mapping[str, Any],
) -> list[Contraindication]:
    """Check a TOML document's `[[rule]]` tables. A rule that could never apply is an error."""
    entries = document.get("rule")
    is_tables = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if set(document) != {"rule"} or not is_tables:
        raise InputError("the rules file must hold [[rule]] tables and nothing else")
    rules = []
    for number, entry in enumerate(document["rule"], 1):
        try:
            if unknown := [key for key in entry if key not in KEYS]:
                raise InputError(f"{quoted(unknown)} is not one of the keys {quoted(KEYS)}")
            when = [_condition(text, features) for text in _listed(entry.get("when", []))]
            name = str(entry.get("name", f"rule {number}"))
            rules.append(Contraindication(name, _barred(entry, actions, doses), when))
        except InputError as error:
            raise InputError(f"rule {number}: {error}") from None
    return rules


def _listed(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in values]


def _barred(
    entry: Mapping[str, Any], actions: Sequence[str], doses: Mapping[str, Any]
) -> list[int]:
    labels, treatments = (_listed(entry.get(key, [])) for key in ("never", "never_dose"))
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


def _condition(text: str, features: Sequence[str]) -> tuple[str, str, float]:
    if (match := CONDITION.fullmatch(text)) is None:
        raise InputError(f'{text!r} is not a condition such as "lactate >= 4"')
    feature, comparison, number = match.groups()
    if feature not in features:
        raise InputError(f"{feature!r} is not a feature; the features are {quoted(features)}")
    return feature, comparison, TRUTH[number] if number in TRUTH else float(number)
