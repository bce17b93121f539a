import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from dpcli.artifacts.sites import Compared
from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.steps.compare import CompareSettings, compare
from dpcli.steps.prepare import prepare

KEEN, SICK, SILENT = 0, 1, 2


def clinics(n_patients=1600, base=0.0, by_sex=0.0, by_site=1.5):
    """One site is keen, one has sicker patients, and one never records the drug."""
    rng, patient = np.random.default_rng(0), np.arange(4 * n_patients) // 4
    site, is_female = patient % 8, rng.random(n_patients)[patient] < 0.5
    pressure = rng.normal(72, 8, len(site)) - 10 * (site == SICK)
    odds = (65 - pressure) / 5 + by_site * (site == KEEN) + by_sex * is_female
    given = (rng.random(len(site)) < expit(odds)) & (site != SILENT)
    frame = pl.DataFrame(
        {
            "stay": patient,
            "hour": np.arange(len(site)) % 4,
            "site": site,
            "region": np.where(site < 2, "north", "south"),
            "sex": np.where(is_female, "F", "M"),
            "map": pressure,
            "drug": base + 10.0 * given,
        }
    )
    roles = {"id": "stay", "time": "hour", "dose": ["drug"], "site": "site", "lag": 0}
    return prepare(Table(frame), PrepareSettings(**roles, exclude=["region"], carry=["region"]))


@pytest.fixture(scope="module")
def cohort():
    return clinics(by_sex=0.8)


@pytest.fixture(scope="module")
def sites(cohort):
    return compare(cohort)


def row(table, group):
    return table.frame.filter(group=str(group)).row(0, named=True)


def test_habit_is_an_outlier_and_case_mix_is_not(sites):
    assert sites.frame.filter("is_outlier")["group"].to_list() == [str(KEEN)]
    keen, sick = row(sites, KEEN), row(sites, SICK)
    assert keen["odds_ratio_lower"] < np.exp(1.5) < keen["odds_ratio_upper"]
    assert sick["odds_ratio_lower"] < 1 < sick["odds_ratio_upper"] < 2 < sick["crude_odds_ratio"]


def test_the_counts_are_those_of_the_table(cohort, sites):
    treated = cohort.frame.filter(pl.col("site_id").cast(int) == KEEN, pl.col("action") != "none")
    keen = row(sites, KEEN)
    assert (keen["rows"], keen["patients"], keen["observed"]) == (800, 200, len(treated))
    assert keen["patients_treated"] == treated["trajectory_id"].n_unique()


def test_a_site_that_never_records_is_said_to_and_is_no_outlier(sites):
    silent, (variation,) = row(sites, SILENT), Compared.of(sites).summary.variations
    assert (silent["is_recording"], silent["is_outlier"], silent["odds_ratio"]) == (0, 0, None)
    assert (variation.n_groups, variation.n_not_recording, variation.n_outliers) == (7, 1, 1)


def test_other_groups_are_compared_within_sites_and_leave_the_case_mix(cohort):
    by_sex = compare(cohort, CompareSettings(by="sex"))
    ratio = row(by_sex, "F")["odds_ratio"] / row(by_sex, "M")["odds_ratio"]
    assert np.log(ratio) == pytest.approx(0.8, abs=0.2)
    assert Compared.of(by_sex).summary.within_sites


def test_one_keen_site_does_not_make_its_region_an_outlier(cohort):
    by_region = compare(cohort, CompareSettings(by="region"))
    assert row(by_region, "north")["odds_ratio"] > 1
    assert not by_region.frame["is_outlier"].any()


def test_where_everyone_has_some_the_dose_is_compared():
    cohort = clinics(base=5.0)
    for treatment in ([], ["drug > 5"]):
        found = compare(cohort, CompareSettings(treatment=treatment))
        assert found.frame["event"].unique().to_list() == ["drug > 5"]
        assert row(found, KEEN)["is_outlier"]
        assert row(found, SILENT)["is_recording"]


def test_small_counts_make_the_file_patient_level_unless_left_out(sites):
    small = clinics(n_patients=96)
    assert compare(small).is_patient_level
    assert not sites.is_patient_level
    shared = compare(small, CompareSettings(shareable=True))
    counts = shared.frame.select("^patients.*$").to_numpy()
    assert len(counts)
    assert not ((counts > 0) & (counts < 11)).any()
    assert not shared.is_patient_level


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "ward"}, "--carry"),
        ({"by": "map"}, "cut it into groups"),
        ({"by": "action"}, "not known before"),
        ({"by": "is_eligible"}, "fewer than two groups"),
        ({"treatment": ["drug > 3"]}, "cuts through a bin"),
    ],
)
def test_bad_groups_and_treatments_are_refused(cohort, settings, message):
    with pytest.raises(InputError, match=message):
        compare(cohort, CompareSettings(**settings))


def test_the_command_compares_labelled_actions_and_asks_for_sites(call, cohort, tmp_path):
    plain = cohort.frame.select("trajectory_id", "step", "action", "map", "site_id")
    plain.write_parquet(tmp_path / "plain.parquet")
    assert "median odds ratio" in call("compare plain.parquet -o sites.parquet").stderr
    assert set(storage.read(tmp_path / "sites.parquet").frame["treatment"]) == set(plain["action"])
    plain.drop("site_id").write_parquet(tmp_path / "plain.parquet")
    assert "--site" in call("compare plain.parquet -o sites.parquet", status=2).stderr
