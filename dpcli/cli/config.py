"""Options from a TOML file: top-level keys for every command, and a section for each."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from dpcli.io.toml import read_toml
from dpcli.runtime.errors import InputError


@dataclass(frozen=True)
class Config:
    """Commands and options are spelt with underscores here, and either way in the file."""

    everywhere: dict[str, Any] = field(default_factory=dict)
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)

    def values(self, *commands: str) -> dict[str, Any]:
        """Return the top-level keys, overridden by each command's section in turn."""
        sections = (self.sections.get(command, {}) for command in commands)
        return self.everywhere | {k: v for section in sections for k, v in section.items()}


@cache  # a pipe can be read only once
def read_sections(source: Path) -> Config:
    stored = _with_underscores(read_toml(source), source)
    everywhere = {key: value for key, value in stored.items() if not isinstance(value, dict)}
    sections = {
        name: _with_underscores(section, source)
        for name, section in stored.items()
        if isinstance(section, dict)
    }
    return Config(everywhere, sections)


def read_config(
    source: Path, commands: Collection[str], options: Callable[[str], Collection[str]]
) -> Config:
    """Read the file, refusing a section that is no command and a key that is no option.

    Listing a command's `options` imports it, so no more commands are asked than need be.
    """
    config = read_sections(source)
    everywhere, sections = config.everywhere, config.sections
    problems = _unknown("section", sections, commands)
    known: set[str] = set()
    for command in commands:
        if not everywhere.keys() <= known:
            known.update(options(command))
    problems += _unknown("key", everywhere, known)
    for name in sorted(sections.keys() & set(commands)):
        problems += _unknown(f"[{name.replace('_', '-')}] key", sections[name], options(name))
    if problems:
        raise InputError(f"{source}: {'; '.join(problems)}")
    return config


def _with_underscores(table: dict[str, Any], source: Path) -> dict[str, Any]:
    respelt = {key.replace("-", "_"): value for key, value in table.items()}
    if len(respelt) < len(table):
        raise InputError(f"{source} gives one name twice, with a hyphen and with an underscore")
    return respelt


def _unknown(what: str, names: Collection[str], known: Collection[str]) -> list[str]:
    return [
        f"unknown {what} {name!r}"
        + "".join(f" (did you mean {close!r}?)" for close in get_close_matches(name, known, n=1))
        for name in names
        if name not in known
    ]
