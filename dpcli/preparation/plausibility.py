"""Blanking what cannot be a measurement: codes for a missing value, and values out of limits."""

import numpy as np
import polars as pl

from dpcli.cohort.features import has_role
from dpcli.cohort.identifiers import is_baseline, is_identifier_name
from dpcli.cohort.selection import is_named, matches
from dpcli.io.cells import as_numbers
from dpcli.io.columns import find_name
from dpcli.preparation.doses import UNKNOWN_AMOUNT
from dpcli.preparation.extract import Extract, require_column
from dpcli.preparation.ledger import Ledger
from dpcli.preparation.settings import Limits, PrepareSettings
from dpcli.runtime.arrays import Floats

NINES = (99, 99.9, 999, 999.9, 9999, 9999.9, 99999, 999999)
CODES = np.array([-1, -9, *NINES, *(-code for code in NINES)], np.float32)
SCALE_LEVELS = 8  # a scale with fewer levels than this may well begin at -1


def find_missing_codes(extract: Extract, settings: PrepareSettings) -> dict[str, list[float]]:
    """Return by column the usual codes, such as 999 and -1, that stand apart from its values.

    A column with `--plausible` limits is judged by those alone.
    """
    limited = [limits.name for limits in _limits(settings)]
    skipped = [name for name in settings.role_columns if name not in settings.dose] + limited
    source, found = extract.source, {}
    for column in source:
        name, can_be_number = column.name, column.dtype.is_numeric() or column.dtype == pl.String
        is_label = matches(name, settings.category) or is_identifier_name(name)
        if (
            not can_be_number
            or is_label
            or is_named(name, skipped)
            or has_role(name, source.columns)
        ):
            continue
        values = as_numbers(column).drop_nulls().cast(pl.Float32)
        if (is_code := values.is_in(CODES.tolist())).any():
            suspects, rest = values.filter(is_code).to_numpy(), values.filter(~is_code).to_numpy()
            counted = zip(*np.unique(suspects, return_counts=True), strict=True)
            # A fixed column loses nothing if -1 is real after all: its indicator marks those stays.
            is_fixed = is_baseline(extract.column(name), extract.trajectories)
            if codes := [float(f"{c:.6g}") for c, n in counted if _is_code(c, n, rest, is_fixed)]:
                found[name] = codes
    return found


def _is_code(code: float, count: int, rest: Floats, is_fixed: bool) -> bool:
    if not rest.any():
        return False
    if -10 < code < 0:
        n_levels = len(np.unique(rest))
        is_scale = rest.min() < 2 and n_levels < (2 if is_fixed else SCALE_LEVELS)
        return bool((rest < 0).sum() < count / 10 and not is_scale)
    size = rest / code
    if abs(code) < 100:  # an age, a pulse or a saturation may be 99
        return bool((size > 0.5).mean() < 0.001)
    return bool((size > 0.9).mean() < 0.01 and count > 3 * (np.abs(size - 1) < 0.1).sum())


def without_implausible(
    extract: Extract, codes: dict[str, list[float]], settings: PrepareSettings, ledger: Ledger
) -> Extract:
    """Make those measurements missing, and those doses unknown."""
    source, wrong = extract.source, {}
    for name, listed in codes.items():
        if spelling := find_name(name, source.columns):
            values = as_numbers(source[spelling]).cast(pl.Float32)
            wrong[spelling] = values.is_in(np.array(listed, np.float32).tolist())
    for limits in _limits(settings):
        values = as_numbers(source[require_column(limits.name, source)])
        wrong[values.name] = ~values.is_between(limits.low, limits.high)
    for name, is_wrong in wrong.items():
        if n_wrong := int(is_wrong.sum()):
            ledger.implausible[name] = n_wrong
            column = source[name]
            column = column if column.dtype == pl.String else as_numbers(column)
            blank = pl.lit(UNKNOWN_AMOUNT if is_named(name, settings.dose) else None)
            source = source.with_columns(
                pl.when(is_wrong).then(blank.cast(column.dtype)).otherwise(column).alias(name)
            )
    return extract.with_parts(source=source)


def _limits(settings: PrepareSettings) -> list[Limits]:
    return [Limits.parse("--plausible", text) for text in settings.plausible]
