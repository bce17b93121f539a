"""Everything that `prepare` learns from the training rows, to be followed again on new rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from dpcli.cohort.features import passed_through
from dpcli.cohort.selection import is_vouched_for, matches
from dpcli.io.columns import ELIGIBLE, SITE, find_name, name_key, quoted, require_plain_names
from dpcli.io.settings import ReadingSettings
from dpcli.preparation.doses import Dose
from dpcli.preparation.extract import require_column
from dpcli.preparation.grid import Grid
from dpcli.preparation.readings import Reading
from dpcli.preparation.rewards import Stakes
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import flag

DEFAULT_COLUMNS = {"id": "trajectory_id", "time": "step", "patient": "patient_id", "site": SITE}
# What may differ from one extract to the next without changing the meaning of a state.
FREE_WITH_LIKE = {
    *ReadingSettings.model_fields,
    *DEFAULT_COLUMNS,
    *("rename", "time_unit", "gaps", "missing_death", "keep", "next_step", "test_share", "carry"),
}
EDITION = 2


@dataclass(frozen=True)
class Recipe:
    settings: PrepareSettings  # with every role and default spelt out
    columns: list[str]  # of the source
    spacing: float  # between steps, in the time column's unit; seconds for dates and times
    step_hours: float | None = None  # None: the time column has no known unit
    readings: list[Reading] = field(default_factory=list)
    doses: list[Dose] = field(default_factory=list)
    action_labels: list[str] = field(default_factory=list)  # those that enough patients had
    latest_start: float | None = None  # of any training stay, where steps count from admission
    features: dict[str, str] = field(default_factory=dict)  # name: the column that it comes from
    missing_codes: dict[str, list[float]] = field(default_factory=dict)  # by column
    baseline_criteria: list[str] = field(default_factory=list)  # conditions read these unlagged
    reward_is_final: bool = False  # the reward column holds one outcome per stay
    stakes: Stakes | None = None
    lag_is_guessed: bool = False  # and it matters: the rows could be aligned the other way
    edition: int = 1

    @property
    def is_first_edition(self) -> bool:
        """Such a recipe takes every row as one step and a decision, and keeps every label."""
        return self.edition == 1

    @property
    def grid(self) -> Grid:
        return Grid(self.spacing, self.step_hours)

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
        values = dict(stored)
        if self.is_first_edition:
            values["gaps"] = "ignore"
        if asked.get("time", stored["time"]) != stored["time"]:
            values["time_unit"] = None
        values |= asked

        def has(name: str | None) -> bool:
            return name is not None and find_name(name, source.columns) is not None

        actions = [*values["dose"], *filter(None, [values["action"]])]
        needed = [reading.name for reading in self.readings]
        needed += actions if self.uses_past_actions or any(map(has, actions)) else []
        if missing := [name for name in needed if not has(name)]:
            raise InputError(
                f"the table lacks {len(missing)} columns that the recipe uses: {quoted(missing)}; "
                "if it has them under other names, map those with --rename THEIRS=OURS"
            )
        absent = {n: None for n in ("action", "reward", "death") if not has(values[n])}
        absent |= {n: None for n in ("patient", "site") if n not in asked and not has(values[n])}
        values |= absent | {"carry": [name for name in values["carry"] if has(name)]}
        lacks_outcome = any(stored[name] and not values[name] for name in ("reward", "death"))
        if lacks_outcome or given.next_step:  # these rows are for advice, so the latest matter most
            values |= {"reward": None, "in_range": [], "max_steps": None}
            values |= {} if given.next_step else {"death": None}
        return replace(self, settings=PrepareSettings(**values))


def renamed(
    source: pl.DataFrame, asked: Sequence[str], earlier: Sequence[str] = ()
) -> pl.DataFrame:
    """Apply --rename, and the recipe's own wherever the table has that column too."""
    names = {}
    for text in (*earlier, *asked):
        theirs, _, ours = (part.strip() for part in text.rpartition("="))
        if not (theirs and ours):
            raise InputError(f"--rename {text!r} must look like MeanBP=map")
        if text in asked or find_name(theirs, source.columns):
            names[require_column(theirs, source)] = ours
    require_plain_names(names.values())
    if repeated := [
        n for n, k in Counter(names.get(n, n) for n in source.columns).items() if k > 1
    ]:
        raise InputError(f"--rename would give the table two columns named {quoted(repeated)}")
    return source.rename(names)


def spell_out(settings: PrepareSettings, source: pl.DataFrame) -> PrepareSettings:
    """Name every role's column as the source spells it, and settle the defaults."""
    if settings.next_step:
        raise InputError("--next-step builds rows to advise on, so it needs --like")
    defaults = dict(DEFAULT_COLUMNS)
    if matches(SITE, settings.exclude):
        del defaults["site"]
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
    values["carry"] = [name for name in values["carry"] if name not in (SITE, ELIGIBLE)]
    if values["id"] is None:
        raise InputError("the table has no column 'trajectory_id'; name yours with --id")
    for name in ("edges", "dose_totals"):
        if values[name] and not settings.dose:
            raise InputError(f"{flag(name)} needs --dose")
    has_actions = bool(values["action"] or settings.dose)
    if "previous_action" not in settings.model_fields_set:
        # A table with the column `action` is a transition table, and has declared its state.
        has_past = source[values["id"]].n_unique() < len(source)
        values["previous_action"] = has_past and bool(settings.action or settings.dose)
    elif settings.previous_action and not has_actions:
        raise InputError("--previous-action needs --action or --dose")
    if settings.history:
        values |= {"previous_action": has_actions, "dose_totals": bool(settings.dose)}
    if settings.lag is None and settings.step and has_actions:
        raise InputError(
            "--step must know when each row's measurements were made: give --lag 0 if they "
            "precede the row's action, and --lag 1 if they may follow it"
        )
    if settings.lag is None:
        values["lag"] = 1 if settings.dose else 0
    return PrepareSettings(**values)
