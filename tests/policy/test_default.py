"""The default method, in worlds where the right answer is known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from dpcli.io import storage
from dpcli.steps.fit_q import PolicySettings, fit_q
from tests.benchmarks.wards import WARDS, Ward
from tests.policy.tables import advise, learn, marked, q_values, stays


def one_step(effect, n_rows=4000):
    """The sicker are treated more and do worse; clinicians ignore the marker."""
    rng = np.random.default_rng(0)
    severity, marker = rng.normal(size=(2, n_rows))
    action = (rng.random(n_rows) < expit(severity)).astype(int)
    reward = action * effect(marker) - severity + rng.normal(size=n_rows)
    columns = {"severity": severity, "marker": marker, "action": action, "reward": reward}
    return pl.DataFrame(columns).with_row_index("trajectory_id")


def test_one_step_q_is_the_potential_outcome_regression():
    frame = one_step(lambda marker: 0.5)
    raw = frame.group_by("action").agg(pl.col("reward").mean()).sort("action")["reward"]
    assert raw[1] < raw[0]
    q = q_values(learn(frame, delta=0.8), severity=frame["severity"], marker=frame["marker"])
    assert np.diff(q).mean() == pytest.approx(0.5, abs=0.12)


def test_the_advice_follows_a_feature_that_clinicians_ignore():
    policy = learn(one_step(lambda marker: 0.4 * np.sign(marker)), delta=0.8)
    advice = advise(policy, severity=[0.0, 0.0, 0.5, 0.5], marker=[-1.0, 1.0, -1.0, 1.0])
    assert advice["recommended_action"].to_list() == [0, 1, 0, 1]
    assert set(advice["reason"]) == {"expected gain"}


@pytest.mark.parametrize(
    ("ward", "doubt"),
    [
        ("useless-one-step", "hold up"),
        ("useless-noisy-chart", "final outcomes"),
        ("useless-cosmetic", "final outcomes"),
        ("useless-hidden-frailty", "the table lacks"),
    ],
)
def test_where_treatment_does_nothing_it_defers(ward, doubt):
    dps = marked(WARDS[ward].log(1200, np.random.default_rng(0)), delta=None)
    summary = fit_q(dps, PolicySettings()).header.summary["fit_q"]
    assert summary["share_deferred"] == 1
    assert doubt in summary["doubt"]


def test_choices_that_are_a_trait_of_the_patient_are_not_overridden():
    rng = np.random.default_rng(0)
    is_frail = np.repeat(rng.random(600) < 0.3, 4)
    frame = pl.DataFrame(
        {
            "trajectory_id": np.repeat(np.arange(600), 4),
            "x": np.tile(np.arange(4), 600),
            "action": is_frail.astype(int),
            "reward": rng.normal(size=2400) - 0.6 * is_frail,
        }
    )
    assert advise(learn(frame), x=[1])["recommended_action"].to_list() == [None]
    assert advise(learn(frame, gate=False), x=[1])["recommended_action"].to_list() == [0]


def test_a_harm_that_no_chart_shows_outweighs_a_benefit_that_it_does():
    ward = Ward(benefit=0.05, protection=-0.4, charts_doses=False)
    policy = learn(ward.log(1200, np.random.default_rng(0)), delta=None)
    advice = advise(policy, severity=[0.0, 0.5], marker=[0.0] * 2, lab_a=[0.0] * 2, lab_b=[0.0] * 2)
    assert advice["recommended_action"].to_list() == [0, 0]


def test_in_a_trial_the_best_arm_is_advised_even_where_no_patient_is_alike():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=900), rng.integers(3, size=900)
    frame = pl.DataFrame({"x": x, "action": arm, "reward": x + (arm == 2) + rng.normal(size=900)})
    policy = learn(frame.with_row_index("trajectory_id"), delta=1.0)
    assert advise(policy, x=[-2.0, 0.0, 2.0])["recommended_action"].to_list() == [2, 2, 2]


def test_it_plans_more_than_one_step_ahead():
    # Under usual care staying averages 2 against 3; once "good" always follows it is worth 4.
    frame = stays(
        (200, [(0, "leave", 3)]),
        (100, [(0, "stay", 0), (1, "good", 4)]),
        (100, [(0, "stay", 0), (1, "bad", 0)]),
    )
    advice = advise(learn(frame), x=[0.0, 1.0])
    assert advice["recommended_action"].to_list() == ["stay", "good"]


def test_row_order_and_test_rows_do_not_change_the_policy():
    train = one_step(np.sign, 600).with_columns(split=pl.lit("train"))
    test = train.with_columns(
        pl.col("trajectory_id") + 600, -pl.col("reward"), split=pl.lit("test")
    )
    mixed = pl.concat([train, test]).sample(fraction=1, shuffle=True, seed=0)
    plain, other = (learn(frame, delta=0.8).arrays for frame in (train, mixed))
    assert all(np.array_equal(plain[name], other[name]) for name in plain)


@pytest.mark.parametrize(
    "options", [{}, {"method": "dprl", "regressor": "kernel"}, {"regressor": "extra-trees"}]
)
def test_a_reloaded_policy_advises_as_it_did_in_training(tmp_path, options):
    frame = one_step(np.sign, 600)
    policy = learn(frame, delta=0.8, **options)
    storage.write(policy, tmp_path / "policy.npz")
    states = frame.select("severity", "marker").to_dict()
    advice = advise(storage.read(tmp_path / "policy.npz"), **states)
    assert advice.equals(advise(policy, **states))
    changed = (advice["recommended_action"] != frame["action"]).sum() / len(frame)
    assert 0.2 < changed == pytest.approx(policy.header.summary["fit_q"]["share_changed"])


@pytest.mark.parametrize("regressor", ["auto", "tabular", "kernel", "extra-trees"])
@pytest.mark.parametrize(
    "frame",
    [
        stays((1, [(0, "a", 1)])),
        stays((1, [(x % 3, "ab"[x % 2], x == 49) for x in range(50)])),
        stays((30, [(0, "a", 0), (1, "a", 1)])),
        stays((30, [(0, "a", 0)]), (30, [(0, "b", 0)])),
        stays((30, [(0, None, 1)]), (1, [(1, "a", 0)])),
    ],
    ids=["one row", "one patient", "one action", "no reward", "one known action"],
)
def test_with_nothing_to_learn_it_defers(frame, regressor):
    advice = advise(learn(frame, regressor=regressor), x=[0.0])
    assert advice["recommended_action"].to_list() == [None]
    assert advice["usual_care_value"].is_finite().all()
