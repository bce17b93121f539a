"""Whom `evaluate` scores on, what it refuses, and what it says."""

import numpy as np
import polars as pl
import pytest

from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.runtime.errors import InputError
from dpcli.steps.evaluate import EvaluateSettings, evaluate
from tests.benchmarks.evaluation_worlds import confounded_once
from tests.policy.tables import learn


def visits(first_id, seed, n_stays=200):
    """Discrete one-row stays, so that unrelated ones often have the same content."""
    rng = np.random.default_rng(seed)
    x, action = rng.integers(3, size=n_stays), rng.integers(2, size=n_stays)
    columns = {"x": x * 1.0, "action": action, "reward": action * 1.0}
    return pl.DataFrame(columns).with_columns(trajectory_id=first_id + np.arange(n_stays))


@pytest.fixture(scope="module")
def policy():
    return learn(visits(0, seed=0))


def counts(frame, policy):
    summary = evaluate(Table(frame), {"p": policy}, EvaluateSettings()).header.summary["evaluate"]
    return summary["n_trajectories"], summary["n_left_out"]


def test_training_trajectories_are_left_out_and_counted(policy):
    assert counts(pl.concat([visits(0, 0), visits(200, 1, 50)]), policy) == (50, 200)


def test_a_split_column_does_not_hide_training_trajectories(policy):
    frame = pl.concat([visits(0, 0)[:30], visits(200, 1, 50)]).with_columns(split=pl.lit("test"))
    assert counts(frame, policy) == (50, 30)


def test_a_training_patients_other_stays_are_left_out_too(policy):
    frame = pl.concat([visits(0, 0)[:10], visits(200, 1, 50)])
    assert counts(frame.with_columns(patient_id=pl.col("trajectory_id") % 200), policy) == (40, 20)


def test_neither_an_id_nor_content_matches_alone(policy):
    assert counts(visits(1000, 0), policy) == (200, 0)
    assert counts(visits(0, 0).with_columns((pl.col("x") + 1) % 3), policy) == (200, 0)


def test_with_only_training_trajectories_it_recommends_prepare(policy):
    with pytest.raises(InputError, match=r"all 200 trajectories.*dpcli prepare"):
        counts(visits(0, 0), policy)


@pytest.fixture
def table(tmp_path):
    frame = confounded_once(1500, np.random.default_rng(0))
    frame.write_parquet(tmp_path / "table.parquet")
    return frame


@pytest.mark.parametrize(("action", "status"), [("1", 0), ("0", 3)])
def test_require_better_sets_the_exit_status_and_still_writes(call, table, action, status):
    said = call(f"evaluate table.parquet --always {action} --require better -o out", status).stderr
    assert all(word in said for word in ("Positivity", "Markov", "Hidden confounding", "Influence"))
    assert storage.read("out").frame["primary"].sum() == 1


def test_a_column_of_advice_scores_like_the_rule_that_it_spells(call, table, tmp_path):
    table.with_columns(advice=1).write_parquet(tmp_path / "advised.parquet")
    said = call("evaluate advised.parquet --always 1 --policy-column advice -o out").stderr
    rows = storage.read("out").frame
    rule, column = (part.drop("policy") for part in rows.partition_by("policy"))
    assert rule.equals(column) and "allow for 2 comparisons" in said


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, "", "nothing to evaluate"),
        ({}, "--always 7", "not among the table's actions"),
        ({"advice": pl.lit("x")}, "--policy-column advice", "'x' in 1500 rows, not among"),
        ({"propensity": 0.0}, "--always 1", "'propensity' is 0"),
        ({"patient_id": 1}, "--always 1", "at least 2 patients"),
    ],
)
def test_bad_requests_are_refused(call, table, tmp_path, change, options, message):
    table.with_columns(**change).write_parquet(tmp_path / "bad.parquet")
    assert message in call(f"evaluate bad.parquet {options} -o out", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_mortality_reward_is_also_shown_as_survival(demo):
    row = storage.read(demo / "evaluation.parquet").frame.filter("primary").row(0, named=True)
    last = storage.read(demo / "cohort.parquet").frame.filter("terminal")  # `run` scores all
    assert row["usual_care_survival"] == pytest.approx((last["reward"] > 0).mean())
    assert row["survival"] - row["usual_care_survival"] == pytest.approx(row["gain"] / 2)
