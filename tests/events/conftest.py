from datetime import datetime, timedelta

import polars as pl
import pytest

from dpcli.artifacts.extract import Extracted
from dpcli.steps.extract import ExtractSettings, extract

STAYS = """
[tables.stays]
stay = "stay"
[tables.events]
stay = "stay"
time = "time"
value = "value"
[stays]
table = "stays"
stay = "stay"
patient = "patient"
site = "site"
start = "start"
end = "end"
"""
TIMES = ("time", "known", "start", "end")


def dated(columns):
    """Read the time columns as minutes after midnight on 1 January 2030."""
    frame = pl.DataFrame(columns, strict=False)
    midnight = datetime(2030, 1, 1)
    return frame.with_columns(
        pl.Series(
            name,
            [None if m is None else midnight + timedelta(minutes=m) for m in frame[name]],
            pl.Datetime("us"),
        )
        for name in TIMES
        if name in frame.columns
    )


@pytest.fixture
def write(tmp_path):
    """Save a mapping and its tables. By default stay 1 lasts four hours, and events are its."""

    def save(variables, events, stays=None, **tables):
        stays = {"stay": [1], "patient": 1, "site": "a", "start": 0, "end": 240} | (stays or {})
        for name, columns in (tables | {"stays": stays, "events": {"stay": 1} | events}).items():
            dated(columns).write_parquet(tmp_path / f"{name}.parquet")
        (tmp_path / "mapping.toml").write_text(STAYS + variables)
        return tmp_path

    return save


@pytest.fixture
def binned(write):
    """Return the extract's columns as lists, with its summary under "summary"."""

    def run(variables, events, stays=None, step="1h", **settings):
        table = extract(write(variables, events, stays), ExtractSettings(step=step, **settings))
        return table.frame.to_dict(as_series=False) | {"summary": Extracted.of(table).summary}

    return run
