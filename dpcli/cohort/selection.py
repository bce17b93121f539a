"""What --features, --exclude and --keep mean."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from dpcli.io.columns import name_key, quoted
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import FeatureSettings, flag


def is_named(name: str, patterns: Sequence[str]) -> bool:
    """Say whether the column is asked for by its very name, not by a glob."""
    return name_key(name) in map(name_key, patterns)


def matches(name: str, patterns: Sequence[str]) -> bool:
    return is_named(name, patterns) or any(
        fnmatchcase(name_key(name), name_key(pattern)) for pattern in patterns
    )


def is_wanted(name: str, settings: FeatureSettings) -> bool:
    return matches(name, settings.features or ["*"]) and not matches(name, settings.exclude)


def is_vouched_for(name: str, settings: FeatureSettings) -> bool:
    """Say whether the user has asked for a column that looks like an identifier."""
    return matches(name, settings.keep) or is_named(name, settings.features)


def require_matches(options: Mapping[str, Sequence[str]], columns: Collection[str]) -> None:
    """Refuse a name that is no column's: a misspelt --exclude would let a leak through."""
    for option, patterns in options.items():
        unmatched = [
            pattern
            for pattern in patterns
            if not any(matches(column, [pattern]) for column in columns)
            and (option == "features" or not set(pattern) & set("*?"))
        ]
        if unmatched:
            raise InputError(f"{flag(option)}: the table has no column {quoted(unmatched)}")
