import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.containers import Header, Table
from dpcli.kernel.settings import KernelSettings
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import workers
from dpcli.steps.find_dps import SupportSettings, find_dps, find_dps_like
from dpcli.steps.fit_q import PolicySettings, fit_q
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.support.columns import safe_mask

DEFAULTS = SupportSettings()
ADDED = ["safe_actions", "is_decision_point", "is_supported", "disagreement"]


def ward(n_rows=1200):
    """Patients have two stays of 3 rows. Action 99 is given to test patients only."""
    rng, row = np.random.default_rng(0), np.arange(n_rows)
    pressure, is_test = rng.normal(70, 10, n_rows).round(), row // 6 % 4 == 0
    action = np.where(pressure < 65, rng.choice([10, 20], n_rows), 0)
    frame = pl.DataFrame(
        {
            "trajectory_id": row // 3,
            "patient_id": row // 6,
            "step": row % 3,
            "split": np.where(is_test, "test", "train"),
            "action": np.where(is_test & (row % 5 == 0), 99, action),
            "reward": rng.normal(size=n_rows),
            "map": pressure,
            "lactate": rng.gamma(4, 0.5, n_rows).round(1),
        }
    )
    frame = frame.with_columns(pl.when(pl.int_range(pl.len()) % 17 > 0).then("action"))
    return frame.sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="module")
def kernel():
    return learn_kernel(Table(ward()), KernelSettings(training_steps=20, random_features=50))


@pytest.fixture(scope="module")
def dps(kernel):
    return find_dps(Table(ward()), kernel, DEFAULTS)


@pytest.mark.parametrize(
    ("copies", "given", "expected"),
    [(1, {}, 5), (200, {}, 3), (200, {"delta": 1}, 5), (200, {"min_neighbors": 4}, 4)],
)
def test_n_falls_to_3_only_where_the_data_give_identical_neighbours(
    kernel, copies, given, expected
):
    frame = ward().with_columns(pl.col("map", "lactate").gather(np.arange(1200) // copies))
    marked = find_dps(Table(frame), kernel, SupportSettings(**given))
    assert marked.header.summary["find_dps"]["min_neighbors"] == expected


def test_safe_sets_follow_the_published_formula(kernel):
    dps = find_dps(Table(ward()), kernel, SupportSettings(min_delta=1, min_disagreement=0))
    frame, arrays = dps.frame, kernel.arrays
    assert_frame_equal(frame.drop(ADDED), ward())
    logged = frame.filter(split="train").drop_nulls("action")
    states = logged[arrays["features"].tolist()].to_numpy()
    action, patient = logged["action"].to_numpy(), logged["patient_id"].to_numpy()
    for row in frame.iter_rows(named=True):
        difference = states - [row[name] for name in arrays["features"]]
        similarity = np.exp(-((arrays["weights"] * difference / arrays["scale"]) ** 2).sum(1))
        near = similarity >= dps.header.fitted["support"]["delta"]
        safe = [a for a in (0, 10, 20) if len(set(patient[near & (action == a)])) >= 5]
        assert (row["is_supported"], row["is_decision_point"]) == (len(safe) > 0, len(safe) > 1)
        nearest = [[a] for a in action[similarity > similarity.max() - 1e-6]]
        assert row["safe_actions"] in ([safe] if safe else nearest)
    assert 0 < frame["is_decision_point"].sum() < frame["is_supported"].sum() < len(frame)


def test_the_summary_counts_the_columns(dps):
    summary, points = dps.header.summary["find_dps"], dps.frame.filter("is_decision_point")
    assert summary["n_decision_points"] == len(points)
    assert summary["n_decision_point_patients"] == points["patient_id"].n_unique()
    assert summary["n_unsupported"] == (~dps.frame["is_supported"]).sum()
    assert summary["n_precedent_patients"] == 150


def test_row_order_and_label_type_change_no_safe_set(kernel, dps):
    other = ward().reverse().cast({"action": pl.String, "trajectory_id": pl.String})
    marked = find_dps(Table(other), kernel, DEFAULTS).frame.reverse()
    assert_frame_equal(marked[ADDED], dps.frame[ADDED].cast({"safe_actions": pl.List(pl.String)}))


def test_the_number_of_jobs_changes_no_byte(kernel):
    digests = set()
    for jobs in (1, 3):
        with workers(jobs):
            digests.add(storage.digest(find_dps(Table(ward(30_000)), kernel, DEFAULTS)))
    assert len(digests) == 1


def test_allowing_every_action_makes_no_decision_point(kernel):
    settings = SupportSettings(min_neighbors=1000, fallback="all")
    marked = find_dps(Table(ward()), kernel, settings).frame
    assert marked[ADDED[:3]].unique().rows() == [([0, 10, 20], False, False)]


def test_safe_mask_matches_labels_by_text():
    sets = [[10, 0], None, [], [20, 7]]
    cohort = read_cohort(Table(pl.DataFrame({"trajectory_id": range(4), "safe_actions": sets})))
    expected = [[1, 1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert safe_mask(cohort, ["0", "10", "20"]).tolist() == expected


def test_safe_mask_names_the_missing_step():
    with pytest.raises(InputError, match="find-dps"):
        safe_mask(read_cohort(Table(ward())), [0])


@pytest.mark.parametrize("source", ["table", "policy"])
def test_like_marks_new_rows_as_the_original_did(dps, source):
    like = dps if source == "table" else fit_q(dps, PolicySettings(regressor="tabular"))
    expected = dps.frame.filter(split="test")
    new = expected.select("lactate", "trajectory_id", "map", extra=pl.lit("text"))
    marked = find_dps_like(Table(new), like, DEFAULTS)
    assert_frame_equal(marked.frame[ADDED], expected[ADDED])
    assert marked.header.fitted["support"] == dps.header.fitted["support"]
    with pytest.raises(InputError, match="does not hold the precedents"):
        find_dps_like(Table(new), marked, DEFAULTS)


def test_like_keeps_the_stored_settings_that_are_not_given(kernel):
    strict = find_dps(Table(ward()), kernel, SupportSettings(delta=0.9, min_neighbors=9))
    marked = find_dps_like(Table(ward()), strict, SupportSettings(delta=0.5))
    assert (marked.header.settings["delta"], marked.header.settings["min_neighbors"]) == (0.5, 9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop("map"), "map"),
        (lambda frame: frame.with_columns(pl.col("lactate") * 1000), "'lactate'.*another scale"),
        (lambda frame: frame.with_columns(pl.when(pl.col("step") > 0).then("map")), "'map'.* 400"),
    ],
)
def test_a_misread_state_is_refused(kernel, dps, change, message):
    with pytest.raises(InputError, match=message):
        find_dps(Table(change(ward())), kernel, DEFAULTS)
    with pytest.raises(InputError, match=message):
        find_dps_like(Table(change(ward())), dps, DEFAULTS)


def test_stale_clusters_and_the_kernels_preparation_are_not_carried(kernel, dps):
    old = Table(
        dps.frame.with_columns(cluster=1), header=Header("clusters", fitted={"clusters": {}})
    )
    header = replace(kernel.header, fitted=kernel.header.fitted | {"mortality": True})
    marked = find_dps(old, replace(kernel, header=header), DEFAULTS)
    assert_frame_equal(marked.frame, dps.frame)
    assert set(marked.header.fitted) == {
        "features",
        "kernel",
        "least_similarity",
        "support",
        "practice",
    }


def test_the_command_works_in_a_pipe(dpcli, tmp_path, kernel, dps):
    storage.write(kernel, tmp_path / "kernel.npz")
    ward().write_parquet(buffer := io.BytesIO())
    done = dpcli("find-dps - --kernel kernel.npz -o -", stdin=buffer.getvalue())
    assert_frame_equal(pl.read_parquet(done.stdout), dps.frame)
    assert f"--delta {dps.header.fitted['support']['delta']} " in done.stderr
    assert "either --kernel or --like" in dpcli("find-dps - -o -", status=2).stderr
