from collections import Counter
from itertools import groupby

import numpy as np
import polars as pl
import pytest

from dpcli.io import storage
from dpcli.io.containers import Header, Table
from dpcli.runtime.errors import InputError
from dpcli.steps.compress import CompressSettings, compress, edge_table, visit_table
from dpcli.steps.plan import plan
from dpcli.summary.balance import balancing_weights, standardised
from dpcli.summary.tally import tally

DOSES = {
    "names": ["fluid", "vaso"],
    "levels": {"-": [0, 0], "f1": [1, 0], "f2": [2, 0], "v": [0, 1], "fv": [1, 1]},
}


def stay(clusters, actions, fitted=None, **columns):
    rewards = [0.0] * (len(clusters) - 1) + [1.0]
    columns = {
        "trajectory_id": 0,
        "cluster": clusters,
        "action": actions,
        "reward": rewards,
    } | columns
    return Table(pl.DataFrame(columns), header=Header(fitted=fitted or {}))


def random_table(seed):
    rng = np.random.default_rng(seed)
    trajectory = np.sort(rng.integers(60, size=400))
    is_last = np.diff(trajectory, append=-1) != 0
    return pl.DataFrame(
        {
            "trajectory_id": trajectory,
            "patient_id": trajectory // 2,
            "step": np.arange(400),
            "cluster": rng.integers(4, size=400),
            "action": rng.choice([0, 10, 20], 400),
            "reward": rng.normal(size=400),
            "outcome": rng.choice(["alive", "dead"], 60)[trajectory],
            "terminal": is_last & (rng.random(400) < 0.8),
        }
    )


def test_visits_keep_their_discounted_reward_and_elapsed_steps():
    table = stay([0, 1, 1, 0, 1, 2], list("abcdef"), reward=[9.0, 1, 2, 4, 8, 16])
    visits = visit_table(table, CompressSettings(gamma=0.5)).frame
    columns = "visit", "cluster", "action", "length", "elapsed", "reward", "next_state"
    assert visits.select(columns).rows() == [
        (0, 1, "b", 2, 3, 3.0, "cluster 1"),  # 1 + 2/2 + 4/4, and a return is a new visit
        (1, 1, "e", 1, 1, 8.0, "cluster 2"),
        (2, 2, "f", 1, 1, 16.0, "positive"),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_the_arrays_match_a_plain_loop_over_the_trajectories(seed):
    frame = random_table(seed)
    counts, patients, stays = Counter(), set(), set()
    for rows in frame.partition_by("trajectory_id"):
        last = rows.row(-1, named=True)
        end = ["alive", "dead"].index(last["outcome"]) if last["terminal"] else 2
        runs = groupby(rows.iter_rows(named=True), key=lambda row: row["cluster"])
        visits = [(cluster - 1, next(run)["action"] // 10) for cluster, run in runs if cluster]
        for visit, following in zip(visits, [*visits[1:], (3 + end,)], strict=False):
            counts[*visit, following[0]] += 1
            patients.add((*visit, last["patient_id"]))
            stays.add((*visit, end, last["trajectory_id"]))

    def dense(counter, shape):
        return np.reshape([counter[index] for index in np.ndindex(shape)], shape)

    mdp = compress(Table(frame)).arrays
    expected = dense(counts, (3, 3, 6))
    assert mdp["states"][3:].tolist() == ["alive", "dead", "cut off"]
    assert mdp["actions"].tolist() == [0, 10, 20]
    assert (mdp["counts"] == expected).all()
    assert np.allclose(mdp["transitions"], expected / expected.sum(2, keepdims=True))
    assert np.allclose(mdp["behavior"], expected.sum(2) / expected.sum((1, 2))[:, None])
    assert (mdp["behavior_patients"] == dense(Counter(p[:2] for p in patients), (3, 3))).all()
    assert (mdp["outcomes_counts"] == dense(Counter(s[:3] for s in stays), (3, 3, 3))).all()


def test_row_order_and_test_rows_change_nothing():
    frame = random_table(0).with_columns(split=pl.lit("train"))
    held_out = random_table(1).with_columns(
        pl.col("trajectory_id", "patient_id") + 1000, split=pl.lit("test")
    )
    plain = compress(Table(frame)).arrays
    mixed = compress(Table(pl.concat([held_out, frame]).sample(fraction=1, shuffle=True, seed=0)))
    assert all(np.array_equal(plain[name], mixed.arrays[name]) for name in plain)


def test_unobserved_rows_are_marked_and_not_invented():
    mdp = compress(stay([1, 3], ["a", "b"]))
    assert mdp.arrays["observed"].tolist() == [[True, False], [False, False], [False, True]]
    assert mdp.arrays["transitions"].sum(2).tolist() == [[1, 0], [0, 0], [0, 1]]
    assert (mdp.arrays["transitions_upper"][1] == 1).all()
    assert edge_table(mdp).frame.select("cluster", "action", "next_state", "count").rows() == [
        (1, "a", "cluster 3", 1),
        (3, "b", "positive", 1),
    ]


@pytest.mark.parametrize(
    ("rule", "actions", "expected"),
    [
        (None, ["f1", "-", "v"], "fluid + vaso"),
        (None, ["-", "f2", "f1"], "fluid"),
        (None, ["-", "-", "-"], "none"),
        (None, ["-", None, "v"], None),  # the unknown row may have been fluid
        (None, ["f1", None, "v"], "fluid + vaso"),
        ("first", ["f1", "-", "v"], "f1"),
        ("last", ["f1", "-", "v"], "v"),
        ("most-common", ["f1", "v", "v"], "v"),
        ("most-common", ["v", None, "-"], "v"),
    ],
)
def test_summary_actions(rule, actions, expected):
    table = stay([1, 1, 1, 0], [*actions, "fv"], fitted={"doses": DOSES})
    visits = visit_table(table, CompressSettings(summary_action=rule)).frame
    assert visits["action"].to_list() == [expected]
    assert compress(table, CompressSettings(summary_action=rule)).arrays["counts"].sum() == bool(
        expected
    )


def test_an_outcome_and_one_action_are_enough_until_planning():
    frame = stay([1, 2], ["a", "a"], outcome="home").frame.drop("reward")
    mdp = compress(Table(frame))
    assert mdp.arrays["counts"].tolist() == [[[0, 1, 0]], [[0, 0, 1]]]
    with pytest.raises(InputError, match="no rewards"):
        plan(mdp)


def test_a_table_without_decision_points_gives_an_empty_plan(tmp_path):
    storage.write(compress(stay([0, 0], ["a", "b"])), tmp_path / "mdp.npz")
    mdp = storage.read_archive(tmp_path / "mdp.npz")
    assert mdp.arrays["counts"].shape == (0, 2, 1)
    assert plan(mdp).header.summary["plan"]["plan_value"] == pytest.approx(1)


@pytest.mark.parametrize("clusters", [[1, -1], [1, None], [1.0, 2.5], ["1", "x"], [1, 10**6]])
def test_bad_cluster_numbers_are_refused(clusters):
    with pytest.raises(InputError, match=r"'cluster' is not a whole number .* in 1 of 2 rows"):
        compress(stay(clusters, ["a", "b"]))


def test_intervals_are_wilson_intervals_on_patients_and_not_on_repeats():
    outcome = np.array([0] * 2 + [1] * 8)
    once = tally((outcome,), np.arange(10), (2,))
    assert [once.lower[0], once.upper[0]] == pytest.approx([0.0567, 0.5098], abs=1e-4)
    repeated = tally((outcome.repeat(7),), np.arange(10).repeat(7), (2,))
    assert np.allclose(repeated.upper, once.upper)
    assert repeated.patients.tolist() == [2, 8]


def test_intervals_cover_when_patients_differ():
    rng = np.random.default_rng(0)
    patient = np.tile(np.arange(60).repeat(1 + np.arange(60) % 9), (400, 1))
    propensity = np.take_along_axis(rng.beta(0.6, 1.4, (400, 60)), patient, axis=1)
    event = rng.random(patient.shape) < propensity
    study = np.arange(400).repeat(patient.shape[1])
    found = tally((study, event.ravel().astype(int)), patient.ravel(), (400, 2))
    assert 0.92 <= np.mean((found.lower[:, 1] <= 0.3) & (found.upper[:, 1] >= 0.3)) <= 0.98


def test_balancing_weights_recover_the_mean_of_the_whole_group():
    rng = np.random.default_rng(0)
    points = np.c_[rng.normal(size=(4000, 2)), np.ones(4000)]
    given = rng.random(4000) < 1 / (1 + np.exp(-points[:, 0]))
    assert points[given, 0].mean() > 0.35
    assert balancing_weights(standardised(points)[given]) @ points[given] == pytest.approx(
        points.mean(0), abs=0.01
    )


def test_a_stay_that_ended_with_no_outcome_is_not_cut_off():
    mdp = compress(stay([1, 1], ["a", "a"], outcome=pl.Series([None, None], dtype=pl.String)))
    assert mdp.arrays["states"].tolist() == ["cluster 1", "unknown"]
    assert plan(mdp).arrays["usual_value"] == pytest.approx([1])
