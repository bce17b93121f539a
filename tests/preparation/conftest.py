import numpy as np
import polars as pl
import pytest

from dpcli.io.containers import Table
from dpcli.preparation.settings import PrepareSettings
from dpcli.steps.prepare import prepare


@pytest.fixture
def by_hand():
    """Prepare a few rows, all for training: stay 1 has four hours, and stay 2 has two."""

    def run(columns, **options):
        frame = pl.DataFrame({"stay": [1, 1, 1, 1, 2, 2], "hour": [0, 1, 2, 3, 0, 1]} | columns)
        settings = {"id": "stay", "time": "hour", "test_share": 0} | options
        return prepare(Table(frame), PrepareSettings(**settings))

    return run


@pytest.fixture(scope="session")
def make_extract():
    """Make a random extract with gaps, categories, repeat patients and one-row stays."""

    def make(seed=0, n_stays=120):
        rng = np.random.default_rng(seed)
        length = rng.integers(1, 16, n_stays)
        stay = np.arange(n_stays).repeat(length)

        def sometimes(share, values, otherwise):
            return np.where(rng.random(len(stay)) < share, values, otherwise)

        columns = {
            "stay": stay + 7000,
            "person": stay * 3 // 4 + 9000,
            "hour": np.concatenate([np.arange(n) for n in length]),
            "age": rng.integers(20, 90, n_stays)[stay],
            "sex": rng.choice(["F", "M"], n_stays)[stay],
            "map": rng.normal(70, 10, len(stay)).round(),
            "lactate": sometimes(0.3, rng.lognormal(0.5, 0.5, len(stay)).round(1), np.nan),
            "rhythm": rng.choice(["sinus", "af", "paced"], len(stay)),
            "fluid": sometimes(0.3, rng.integers(1, 1000, len(stay)), 0),
            "vaso": sometimes(0.97, sometimes(0.2, rng.random(len(stay)).round(2), 0), np.nan),
            "died": (rng.random(n_stays) < 0.3)[stay],
        }
        return pl.DataFrame(columns, nan_to_null=True)

    return make


@pytest.fixture(scope="session")
def prepared():
    """Prepare such an extract, or with `like`, follow an earlier recipe."""
    roles = {"id": "stay", "patient": "person", "time": "hour"}
    roles |= {"dose": ["fluid", "vaso"], "death": "died"}

    def run(extract, like=None, **options):
        table = extract if isinstance(extract, Table) else Table(extract)
        return prepare(table, PrepareSettings(**({} if like else roles) | options), like)

    return run
