"""Recognising the column that groups stays into hospitals, units or clinics."""

import re

from dpcli.cohort.features import has_role
from dpcli.cohort.identifiers import is_baseline, is_identifier_name, name_words
from dpcli.cohort.selection import is_named, is_vouched_for, matches
from dpcli.io.cells import as_numbers, tidy_labels
from dpcli.io.columns import as_text
from dpcli.preparation.extract import Extract
from dpcli.preparation.settings import PrepareSettings

# Where several columns qualify, the widest kind of place comes first.
PLACES = (
    "site|hosp(?:ital)?|cent(?:er|re)|clinic|facility|institution|trust|practice",
    "ward|unit|icu(?=.)",
    "provider|clinician|physician|doctor|surgeon|prescriber",
)
PLACE_NAME = (
    r"(?:(?:study|trial|care|treating|admitting|attending|recruiting|medical)_?)?"
    r"(?:{})(?:_?(?:id|code|name|no|nr|num|number|key|masked))?"
)
NOT_A_PLACE = re.compile(
    r"patient|subject|person|pid|mrn|ssn|adm|stay|encounter|visit|case|record|row|unnamed"
    r"|diagnos|dx|icd|drug|item|concept|type|arm|treat"
)
# Stays per group, on average, that make a named place a site; and that make a nameless id one.
FEW_STAYS, MANY_STAYS = 2, 8


def find_site(extract: Extract, settings: PrepareSettings) -> str | None:
    """Return a column that is fixed for each stay, shared by many, and named as a place or id."""
    taken = [name for name in settings.role_columns if name not in settings.carry]
    names = [
        name
        for name in sorted(extract.source.columns)
        if not (is_named(name, taken + settings.category) or is_vouched_for(name, settings))
        and not (matches(name, settings.exclude) or has_role(name, extract.source.columns))
    ]
    candidates = [
        (name, FEW_STAYS)
        for place in PLACES
        for name in names
        if re.fullmatch(PLACE_NAME.format(place), name_words(name))
    ]
    candidates += [
        (name, MANY_STAYS)
        for name in names
        if is_identifier_name(name) and not NOT_A_PLACE.search(name_words(name))
    ]
    return next((name for name, least in candidates if _groups(extract, name, least)), None)


def _groups(extract: Extract, name: str, least: int) -> bool:
    column, trajectories = tidy_labels(extract.column(name)), extract.trajectories
    if column.dtype.is_nested() or column.dtype.is_temporal():
        return False
    first = as_text(column.filter(trajectories.is_first)).drop_nulls()
    # Yes or no is a fact about the patient, such as having come from a ward.
    is_flag = as_numbers(first.unique()).is_in([0.0, 1.0]).fill_null(False).all()
    return (
        2 <= first.n_unique() <= trajectories.n_patients / least
        and not is_flag
        and is_baseline(column, trajectories)
    )
