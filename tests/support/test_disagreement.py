"""The chain from a prepared extract to situations and precedents, on a ward with a known habit."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.artifacts.clusters import Clustered
from dpcli.artifacts.dps import DecisionPoints
from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.errors import InputError
from dpcli.steps.cluster import cluster
from dpcli.steps.compare import compare
from dpcli.steps.find_dps import SupportSettings, find_dps, find_dps_like
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.precedents import PrecedentSettings, precedents
from dpcli.steps.prepare import prepare
from dpcli.support.disagreement import calibration
from dpcli.support.relevance import only_charted

N_STAYS, N_HOURS, SILENT = 1500, 8, "4"


def extract():
    """At a pressure up to 60, two sites nearly always give a bolus and two nearly never.

    Elsewhere 4% get one. The keen sites alone measure bands, and a fifth site records no fluid.
    """
    rng, stay = np.random.default_rng(0), np.arange(N_STAYS * N_HOURS) // N_HOURS
    site, pressure = stay % 5, rng.normal(72, 10, len(stay)).round()
    chance = np.where(np.roll(pressure, 1) <= 60, np.where(site < 2, 0.9, 0.1), 0.04)
    frame = {
        "stay": stay,
        "hour": np.arange(len(stay)) % N_HOURS,
        "site": site.astype(str),
        "map": pressure,
        "bands": np.where(site < 2, rng.normal(8, 3, len(stay)), np.nan),
        "fluid": 500.0 * ((rng.random(len(stay)) < chance) & (site != 4)),
        "died": rng.random(N_STAYS)[stay] < 0.2,
    }
    return pl.DataFrame(frame, nan_to_null=True)


@pytest.fixture(scope="module")
def cohort():
    roles = PrepareSettings(id="stay", time="hour", dose=["fluid"], site="site", death="died")
    return prepare(Table(extract()), roles)


@pytest.fixture(scope="module")
def kernel(cohort):
    return learn_kernel(cohort, KernelSettings(random_features=100))


@pytest.fixture(scope="module")
def dps(cohort, kernel):
    return find_dps(cohort, kernel, SupportSettings())


def part(table, *conditions, **equal):
    return Table(table.frame.filter(*conditions, **equal), header=table.header)


def test_the_kernel_ignores_what_was_charted(kernel):
    assert kernel.arrays["features"].tolist() == ["fluid_previous", "map"]


def test_a_rarely_measured_value_that_clinicians_act_on_is_kept():
    rng, frame = np.random.default_rng(1), extract()
    lactate = np.where(rng.random(len(frame)) < 0.02, rng.gamma(3, 0.7, len(frame)), np.nan)
    frame = frame.with_columns(pl.Series("lactate", lactate, nan_to_null=True))
    is_high = pl.col("lactate").forward_fill().shift().over("stay") > 2.5
    frame = frame.with_columns(fluid=pl.when(is_high).then(500.0).otherwise("fluid"))
    roles = PrepareSettings(id="stay", time="hour", dose=["fluid"], site="site", exclude=["died"])
    cohort = read_cohort(prepare(Table(frame), roles))
    assert only_charted(cohort, ["bands", "lactate", "map"], rng) == ["bands"]


def test_disagreement_is_averaged_over_sites_and_decides_the_points(dps):
    rows = dps.frame.filter("is_eligible")
    low, usual = rows.filter(pl.col("map") <= 60), rows.filter(pl.col("map") > 62)
    assert low["disagreement"].mean() == pytest.approx(0.5, abs=0.1)  # at any one site it is 0.1
    assert usual["disagreement"].mean() == pytest.approx(0.04, abs=0.015)
    assert low["is_decision_point"].mean() > 0.95
    assert (
        usual["is_decision_point"].mean()
        < 0.01
        < 0.2
        < (usual["safe_actions"].list.len() > 1).mean()
    )


def test_a_state_that_was_never_seen_is_no_decision(dps):
    first = dps.frame.filter(step=0).select("is_decision_point", "is_supported", "disagreement")
    assert first.unique().rows() == [(False, False, None)]


def test_a_silent_sites_zeros_and_first_rows_are_not_precedents(dps):
    table = read_cohort(dps)
    counts = DecisionPoints.of(dps).precedents(table).action >= 0
    train = table.train
    expected = (train.column("site_id") != SILENT) & (train.column("step") > 0)
    assert counts.tolist() == expected.to_list()


def test_the_sick_keep_their_precedents(cohort, kernel, dps):
    fixed = find_dps_like(cohort, dps, SupportSettings(min_delta=1))
    is_sick = pl.col("map").is_between(44, 52) & pl.col("is_eligible")
    assert dps.frame.filter(is_sick)["is_decision_point"].mean() > 0.95
    assert fixed.frame.filter(is_sick)["is_supported"].mean() < 0.95


def test_the_stored_model_marks_new_rows_alike(dps, tmp_path):
    storage.write(dps, tmp_path / "dps.parquet")
    test = part(dps, split="test")
    again = find_dps_like(test, storage.read(tmp_path / "dps.parquet"), SupportSettings())
    assert_frame_equal(again.frame, test.frame)


def test_a_shareable_file_drops_the_model_and_the_table_restores_it(dps):
    shared, table = DecisionPoints.of(compare(cluster(dps))), read_cohort(dps)
    assert shared.practice is None
    restored = shared.marker(table).mark(table).disagreement[~table.is_train]
    assert np.array_equal(restored, table.column("disagreement").filter(~table.is_train), True)


def test_another_cohort_is_told_which_feature_puts_it_outside(dps):
    other = part(dps, split="test")
    other.frame = other.frame.with_columns(pl.col("map") + 45)
    outside = DecisionPoints.of(find_dps_like(other, dps, SupportSettings())).summary.outside
    assert outside == pytest.approx({"map": 1}, abs=0.1)


def test_calibration_moves_a_band_to_its_rate_and_keeps_the_order():
    predicted = np.repeat([0.12, 0.25, 0.35], 950)
    differed = np.tile(np.arange(950), 3) < np.repeat([190, 380, 285], 950)  # 0.2, 0.4 and 0.3
    pooled = (380 + 285 + 50 * (0.25 + 0.35)) / 2000
    assert calibration(predicted, differed)[1] == pytest.approx([0, 0.196, pooled, pooled])


def test_the_situation_is_the_planted_one_and_compare_puts_it_between_sites(dps):
    clustered = cluster(dps)
    record = Clustered.of(clustered)
    assert [rule.text for rule in record.clusters.descriptions] == ["map up to 60"]
    fits = pl.col("is_eligible") & (pl.col("map") <= 60)
    assert clustered.frame.select((pl.col("cluster") == fits.cast(int)).all()).item()
    (profile,) = record.summary.profiles
    assert profile.disagreement == pytest.approx(0.5, abs=0.05)
    assert profile.covers["map"].high == 60
    overall, within = compare(clustered).header.summary["compare"]["variations"]
    assert within["share_between"] == pytest.approx(0.16 / 0.25, abs=0.2)
    assert overall["share_between"] < within["share_between"]


def test_precedents_are_the_nearest_other_patients_under_each_action(dps, kernel):
    asked = part(dps, pl.col("trajectory_id") < 10)
    listed = precedents(asked, dps, PrecedentSettings(latest=True, patients=2)).frame
    past = dps.frame.filter("is_eligible", pl.col("site_id") != SILENT, split="train")
    arrays = kernel.arrays
    per_unit = dict(zip(arrays["features"], arrays["weights"] / arrays["scale"], strict=True))
    for row in asked.frame.filter(step=N_HOURS - 1).iter_rows(named=True):
        distance = sum(((pl.col(name) - row[name]) * unit) ** 2 for name, unit in per_unit.items())
        others = past.filter(pl.col("trajectory_id") != row["trajectory_id"])
        nearest = others.group_by("action", "trajectory_id").agg(similarity=(-distance.min()).exp())
        for action in ("none", "fluid >0"):
            found = listed.filter(trajectory_id=row["trajectory_id"], action=action)
            expected = nearest.filter(action=action)["similarity"].sort(descending=True)[:2]
            assert found["similarity"].to_list() == pytest.approx(expected.to_list(), abs=1e-6)
            assert row["trajectory_id"] not in found["precedent_trajectory_id"]
    charts = extract().select("map", "bands", "died", stay="stay", hour=pl.col("hour") + 1)
    joined = listed.join(
        charts, left_on=["precedent_trajectory_id", "precedent_step"], right_on=["stay", "hour"]
    )
    assert len(joined) == len(listed) == 40
    assert joined["map"].equals(joined["map_right"])
    assert joined["bands"].is_null().equals(joined["bands_right"].is_null())
    assert (joined["outcome"] == "dead").equals(joined["died"])


def test_precedents_need_the_table_that_holds_them(call, dps, tmp_path):
    storage.write(dps, tmp_path / "dps.parquet")
    done = call(
        "precedents dps.parquet --like dps.parquet --latest --patients 1 -o similar.parquet"
    )
    assert not done.stdout
    assert storage.read(tmp_path / "similar.parquet").is_patient_level
    with pytest.raises(InputError, match="does not hold the precedents"):
        precedents(dps, find_dps_like(dps, dps, SupportSettings()))
