import numpy as np
import polars as pl
import pytest
import torch

import dpcli
from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.errors import InputError
from dpcli.simulators.settings import SimulateSettings
from dpcli.steps.learn_kernel import choose_rows, learn_kernel
from dpcli.steps.simulate import simulate

QUICK = {"training_steps": 20, "random_features": 20, "batch_size": 32}


def ward(n_patients=400, n_steps=10):
    """Low pressure is treated with probability 1 / (1 + exp((map - 65) / 4)); the rest is noise."""
    rng, n_rows = np.random.default_rng(0), n_patients * n_steps
    pressure = rng.normal(75, 10, n_rows)
    treated = rng.logistic(size=n_rows) > (pressure - 65) / 4
    return pl.DataFrame(
        {
            "trajectory_id": np.arange(n_rows) // n_steps,
            "step": np.arange(n_rows) % n_steps,
            "action": np.where(treated, "fluid", "wait"),
            "map": pressure,
            "sodium": rng.normal(140, 3, n_rows),
            "sodium_measured": rng.random(n_rows) < 0.5,
        }
    )


def learn(frame, **options):
    archive = learn_kernel(Table(frame), KernelSettings(**options))
    return archive.arrays, archive.header.summary["learn_kernel"]


def least_log_loss(frame):
    cohort = read_cohort(Table(frame))
    rows, held_out = choose_rows(cohort, np.random.default_rng(0))
    held = frame[cohort.rows[rows[held_out]]]
    sign = np.where(held["action"] == "fluid", 1, -1)
    return np.logaddexp(0, sign * (held["map"].to_numpy() - 65) / 4).mean()


@pytest.mark.parametrize("options", [{}, {"network": True}, {"class_weights": True}], ids=str)
def test_it_finds_the_feature_and_nearly_the_true_probabilities(options):
    arrays, summary = learn(ward(), random_features=200, indicators=True, **options)
    weights = summary["weights"]
    most = 0.15 if "class_weights" in options else 0.1  # weights add noise
    assert max(weights["sodium"], weights["sodium_measured"]) < most * weights["map"]
    assert summary["log_loss"] < least_log_loss(ward()) + 0.015
    assert summary["converged"]
    assert Kernel.from_json(arrays).embed(np.zeros((1, 3))).size == (
        16 if "network" in options else 3
    )


def test_outliers_do_not_hide_the_feature():
    faulty = pl.when(pl.int_range(pl.len()) % 50 == 0).then(9999.0).otherwise("map").alias("map")
    arrays, summary = learn(ward().with_columns(faulty), random_features=200)
    assert arrays["scale"][0] == pytest.approx(10, abs=1)
    assert summary["auc"] > 0.85


def test_the_gridworld_forks_are_resolved():
    table = simulate(SimulateSettings(world="gridworld", trajectories=300, seed=3))
    arrays, _ = learn(table.frame)
    horizontal, noise, vertical = arrays["weights"] / arrays["scale"]
    assert noise < 0.05 * min(horizontal, vertical)
    assert vertical > 0.4  # a wider kernel blurs forks that are 3 apart


@pytest.mark.parametrize("screening", ["forest", "thesis"])
def test_screening_keeps_the_real_feature_and_records_every_candidate(screening):
    settings = KernelSettings(max_features=1, screening=screening, **QUICK)
    archive = learn_kernel(Table(ward(100)), settings)
    assert archive.arrays["features"].tolist() == ["map"]
    assert archive.header.fitted["features"]["names"] == ["map", "sodium", "sodium_measured"]


def test_indicators_are_left_out():
    charted = ward(20).with_columns(sodium_measured=pl.int_range(pl.len()) % 20 > 0)
    assert learn(charted, **QUICK)[0]["features"].tolist() == ["map", "sodium"]
    with pytest.raises(InputError, match="no feature is left"):
        learn(ward(20), features=["*_measured"])


def test_row_order_id_type_and_test_rows_change_nothing():
    frame = ward(40).with_columns(split=pl.lit("train"))
    test_rows = frame.with_columns(pl.col("trajectory_id", "map") + 100, split=pl.lit("test"))
    other = pl.concat([frame, test_rows]).cast({"trajectory_id": pl.String})
    other = other.sample(fraction=1, shuffle=True, seed=0)
    (first, summary), (second, same) = (learn(f, max_features=1, **QUICK) for f in (frame, other))
    assert summary == same
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_the_number_of_threads_changes_no_byte():
    before, digests = torch.get_num_threads(), set()
    for n_threads in (3, 1):
        torch.set_num_threads(n_threads)
        settings = KernelSettings(training_steps=20)
        digests.add(storage.digest(dpcli.learn_kernel(Table(ward(40)), settings)))
        assert torch.get_num_threads() == n_threads
    torch.set_num_threads(before)
    assert len(digests) == 1


def test_held_out_patients_are_never_fitted_on():
    cohort = read_cohort(Table(ward(40).with_columns(patient_id=pl.col("trajectory_id") // 2)))
    rows, held_out = choose_rows(cohort, np.random.default_rng(0))
    patient = cohort.trajectories.patient[rows]
    assert len(set(patient[held_out])) == 3  # 15% of 20
    assert not set(patient[held_out]) & set(patient[~held_out])


@pytest.mark.parametrize(("n_patients", "n_steps"), [(1, 200), (2, 1), (6, 1)])
def test_very_few_patients_still_give_a_kernel(n_patients, n_steps):
    frame = ward(n_patients, n_steps).with_columns(action=pl.int_range(pl.len()) % 2)
    arrays, summary = learn(frame, max_features=1, **QUICK)
    assert arrays["weights"].max() > 0
    assert summary["n_rows"] + summary["n_held_out_rows"] == len(frame)
    assert np.isfinite(summary["log_loss"])


def test_a_single_action_gives_equal_weights_and_a_constant_feature_none():
    arrays, summary = learn(
        ward(20).with_columns(action=pl.lit("wait"), sodium=140.0), indicators=True
    )
    assert arrays["weights"] == pytest.approx([6**-0.5, 0, 6**-0.5])
    assert summary["accuracy"] is None


def test_unknown_actions_are_left_out_and_counted():
    frame = ward(20).with_columns(pl.when(pl.col("step") > 0).then("action"))
    _, summary = learn(frame, **QUICK)
    assert (summary["n_unknown_action"], summary["n_rows"] + summary["n_held_out_rows"]) == (
        20,
        180,
    )


@pytest.mark.parametrize("bad", [None, float("nan"), float("inf"), 1e30])
def test_a_bad_value_is_refused_by_column(bad):
    frame = ward(20)
    frame[5, "sodium"] = bad
    with pytest.raises(InputError, match=r"'sodium'.* 1 of 200 rows.*prepare"):
        learn(frame)


def test_an_absent_device_is_refused_and_auto_finds_one():
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        learn(ward(20), device="cuda:99")
    assert learn(ward(20), device="auto", **QUICK)[1]["n_steps"] == 20


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_learns_as_well_as_the_cpu():
    assert learn(ward(), device="cuda")[1]["log_loss"] < least_log_loss(ward()) + 0.015
