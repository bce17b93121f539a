"""Everything that `prepare` learns from the training rows, to be followed again on new rows."""

from dataclasses import dataclass, field, replace

import polars as pl

from dpcli.cohort.features import passed_through
from dpcli.cohort.selection import is_vouched_for
from dpcli.io.columns import SITE, find_name, name_key, quoted
from dpcli.io.settings import ReadingSettings
from dpcli.preparation.doses import Dose
from dpcli.preparation.extract import require_column
from dpcli.preparation.readings import Reading
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import flag

DEFAULT_COLUMNS = {"id": "trajectory_id", "time": "step", "patient": "patient_id", "site": SITE}
# What may differ from one extract to the next without changing the meaning of a state.
FREE_WITH_LIKE = {
    *ReadingSettings.model_fields,
    *DEFAULT_COLUMNS,
    "next_step",
    "test_share",
    "carry",
}


@dataclass(frozen=True)
class Recipe:
    settings: PrepareSettings  # with every role and default spelt out
    columns: list[str]  # of the source
    readings: list[Reading]
    doses: list[Dose]
    action_labels: list[str]  # those with a `previous_action` column
    spacing: float  # the usual gap between steps
    latest_start: float | None  # of any training trajectory, where steps count from admission
    features: dict[str, str] = field(default_factory=dict)  # name: the column that it comes from
    lag_is_guessed: bool = False  # and it matters: the rows could be aligned the other way

    @property
    def feature_names(self) -> list[str]:
        return sorted(self.features, key=lambda name: (name_key(name), name))

    @property
    def uses_past_actions(self) -> bool:
        return self.settings.previous_action or self.settings.dose_totals

    def adapted(self, source: pl.DataFrame, given: PrepareSettings) -> "Recipe":
        """Return the recipe for a new extract, which may lack the outcome and the actions."""
        asked = given.model_dump(exclude_unset=True, exclude_none=True)
        stored = self.settings.model_dump()
        if clashes := [n for n in asked if n not in FREE_WITH_LIKE and asked[n] != stored[n]]:
            raise InputError(
                f"--like fixes {', '.join(map(flag, clashes))}; leave that out, or prepare afresh"
            )
        values = stored | asked

        def has(name: str | None) -> bool:
            return name is not None and find_name(name, source.columns) is not None

        actions = [*values["dose"], *filter(None, [values["action"]])]
        needed = [reading.name for reading in self.readings]
        needed += actions if self.uses_past_actions or any(map(has, actions)) else []
        if missing := [name for name in needed if not has(name)]:
            raise InputError(
                f"the table lacks {len(missing)} columns that the recipe uses: {quoted(missing)}"
            )
        absent = {n: None for n in ("action", "reward", "death") if not has(values[n])}
        absent |= {n: None for n in ("patient", "site") if n not in asked and not has(values[n])}
        values |= absent | {"carry": [name for name in values["carry"] if has(name)]}
        lacks_outcome = any(stored[name] and not values[name] for name in ("reward", "death"))
        if lacks_outcome or given.next_step:  # these rows are for advice, so the latest matter most
            values |= {"reward": None, "death": None, "in_range": [], "max_steps": None}
        return replace(self, settings=PrepareSettings(**values))


def spell_out(settings: PrepareSettings, source: pl.DataFrame) -> PrepareSettings:
    """Name every role's column as the source spells it, and settle the defaults."""
    if settings.next_step:
        raise InputError("--next-step builds rows to advise on, so it needs --like")
    defaults = dict(DEFAULT_COLUMNS)
    if not settings.dose:
        defaults["action"] = "action"
    if not (settings.death or settings.in_range):
        defaults["reward"] = "reward"
    values = settings.model_dump()
    for role in (*DEFAULT_COLUMNS, "action", "reward", "death"):
        if values[role] is not None:
            values[role] = require_column(values[role], source)
        elif defaults.get(role) in source.columns:
            values[role] = defaults[role]
    values["carry"] += [
        name for name in passed_through(source.columns) if not is_vouched_for(name, settings)
    ]
    if "cluster" in source.columns:  # `compress` takes anyone's clusters
        values["carry"].append("cluster")
    for role in ("dose", "carry"):
        values[role] = list(dict.fromkeys(require_column(name, source) for name in values[role]))
    if values["id"] is None:
        raise InputError("the table has no column 'trajectory_id'; name yours with --id")
    has_actions = bool(values["action"] or settings.dose)
    if "previous_action" not in settings.model_fields_set:
        # A table with the column `action` is a transition table, and has declared its state.
        has_past = source[values["id"]].n_unique() < len(source)
        values["previous_action"] = has_past and bool(settings.action or settings.dose)
    elif settings.previous_action and not has_actions:
        raise InputError("--previous-action needs --action or --dose")
    if settings.history:
        values |= {"previous_action": has_actions, "dose_totals": bool(settings.dose)}
    if settings.lag is None:
        values["lag"] = 1 if settings.dose else 0
    return PrepareSettings(**values)
