"""The names that the user wants shown in place of column names and action codes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dpcli.io.columns import MEASURED_SUFFIX
from dpcli.runtime.errors import InputError


@dataclass(frozen=True)
class Glossary:
    columns: dict[str, str]
    actions: dict[str, str]

    @classmethod
    def parse(
        cls, entries: Sequence[str], columns: Sequence[str], actions: Sequence[str]
    ) -> "Glossary":
        """Read entries of the form NAME=TEXT. A name may itself hold `=`, as `sex=F` does."""
        given = {}
        for entry in entries:
            names = [name for name in (*columns, *actions) if entry.startswith(f"{name}=")]
            if not names:
                raise InputError(
                    f"--label {entry!r} must be NAME=TEXT, naming a feature, dose or action"
                )
            name = max(names, key=len)
            given[name] = entry[len(name) + 1 :]
        renamed = {name: given.get(name, name) for name in columns}
        for name in given.keys() & columns:
            for suffix in (MEASURED_SUFFIX, "_ever" + MEASURED_SUFFIX):
                if name + suffix not in given:
                    renamed[name + suffix] = given[name] + suffix.replace("_", " ")
        return cls(renamed if given else {}, {a: given[a] for a in actions if a in given})

    def phrase(self, text: str) -> str:
        """Rename the columns that a cluster's description or a dose's label mentions."""
        if not self.columns:
            return text
        names = "|".join(map(re.escape, sorted(self.columns, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)(?:{names})(?!\w)", lambda found: self.columns[found[0]], text)

    def action(self, label: object) -> str:
        """A bare code would run into the numbers beside it, so it becomes "action 3"."""
        text = str(label)
        if text in self.actions:
            return self.actions[text]
        return f"action {text}" if re.fullmatch(r"-?[\d.]+", text) else self.phrase(text)
