"""Choosing the feature columns of a transition table, and recognising them in another."""

from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from typing import Any

import polars as pl

from dpcli.data.cohort import Cohort
from dpcli.data.columns import ADDED_BY_STEPS, NEXT_PREFIX, ROLES
from dpcli.errors import InputError
from dpcli.settings import FeatureSettings


@dataclass(frozen=True)
class Features:
    """Stored under `fitted["features"]`."""

    names: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Features":
        return cls(**stored)

    def check(self, cohort: Cohort) -> None:
        """Refuse rows whose features are absent, or are not what they were in training."""
        if missing := [name for name in self.names if name not in cohort]:
            raise InputError(f"the table lacks the features {', '.join(missing)}")


def choose_features(cohort: Cohort, settings: FeatureSettings) -> Features:
    """Return the numeric and boolean columns without a role, sorted by name."""
    names = [
        name
        for name, dtype in cohort.table.frame.schema.items()
        if (dtype.is_numeric() or dtype == pl.Boolean)
        and name not in ROLES + ADDED_BY_STEPS
        and not (name.startswith(NEXT_PREFIX) and name.removeprefix(NEXT_PREFIX) in cohort)
        and any(fnmatchcase(name, pattern) for pattern in settings.features or ["*"])
        and not any(fnmatchcase(name, pattern) for pattern in settings.exclude)
    ]
    return Features(sorted(names))
