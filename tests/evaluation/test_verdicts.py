"""`evaluate` in worlds whose true values are known."""

import numpy as np
import polars as pl
import pytest

from dpcli.evaluation.names import PRIMARY
from dpcli.io.containers import Table
from dpcli.simulators import robot_room
from dpcli.simulators.settings import SimulateSettings
from dpcli.steps.evaluate import EvaluateSettings, evaluate
from dpcli.steps.simulate import simulate
from tests.benchmarks.evaluation_worlds import (
    confounded_once,
    null_case,
    sepsis_case,
    useless_treatment,
)


def scored(frame, **settings):
    """Return the rows by estimator, of the last policy."""
    rows = evaluate(Table(frame), {}, EvaluateSettings(**settings)).frame
    return {row["estimator"]: row for row in rows.to_dicts() if not row["milder_than"]}


def primary(frame, **settings):
    return next(row for row in scored(frame, **settings).values() if row["primary"])


def covers(row, name, truth):
    return row[f"{name}_lower"] <= truth <= row[f"{name}_upper"]


def test_it_recovers_an_average_effect_that_the_raw_difference_reverses():
    frame = confounded_once(4000, np.random.default_rng(0))
    means = frame.group_by("action").agg(pl.col("reward").mean()).sort("action")["reward"]
    assert means[1] - means[0] < -0.5
    treat, withhold = (primary(frame, always=[action]) for action in "10")
    assert treat["value"] - withhold["value"] == pytest.approx(1, abs=0.15)
    assert covers(treat, "value", 1) and covers(withhold, "value", 0)
    assert (treat["verdict"], withhold["verdict"]) == ("better", "worse")


@pytest.mark.parametrize("known", [True, False])
def test_every_adjusted_estimator_finds_the_robots_optimal_value(known):
    settings = SimulateSettings(
        world="robot-room", epsilon=0.3, trajectories=3000, propensity=known
    )
    frame = simulate(settings).frame
    best = robot_room.mdp(slip=0.1).optimal_q.argmax(axis=1)
    advice = [robot_room.ACTIONS[best[robot_room.TILES.index(t)]] for t in frame["x", "y"].rows()]
    found = scored(frame.with_columns(advice=pl.Series(advice)), policy_column=["advice"], gamma=1)
    assert all(
        covers(found[name], "value", 0.705) for name in ("is", "wis", "pdis", "dr", "wdr", PRIMARY)
    )
    for name in ("fqe", "marginal-dr", PRIMARY):
        assert found[name]["value"] == pytest.approx(0.705, abs=0.02)
    assert found[PRIMARY]["verdict"] == "better"


@pytest.mark.parametrize(
    "options", [{}, {"noise": 1.0}, {"noise": 1.0, "inertia": 3.0}, {"cut_off": 0.2}]
)
def test_withholding_a_useless_treatment_from_the_sickest_is_no_gain(options):
    frame = useless_treatment(2000, np.random.default_rng(0), **options)
    found = scored(frame, always=["0"])
    assert found["observed"]["gain_lower"] > 0  # the trap: the untreated do far better
    assert {found[name]["verdict"] for name in ("observed", PRIMARY)} == {"inconclusive"}
    assert covers(found[PRIMARY], "value", null_case().value)


def test_an_action_is_not_credited_with_its_clinicians_later_skill():
    case = sepsis_case("sepsis-mixture")
    rows = evaluate(case.draw(1), {}, case.settings).frame
    row = rows.filter("primary").row(0, named=True)
    assert covers(row, "value", case.value)


def test_a_policy_that_always_defers_is_usual_care_under_every_estimator():
    frame = useless_treatment(200, np.random.default_rng(0)).with_columns(advice=None)
    for row in scored(frame, policy_column=["advice"]).values():
        assert row["value"] == pytest.approx(frame["reward"].sum() / 200)
        assert (row["gain_lower"], row["gain_upper"], row["share_defers"]) == (0, 0, 1)


def test_the_horizon_and_the_discount_set_what_is_counted():
    frame = pl.DataFrame(
        {"trajectory_id": np.arange(40).repeat(4), "x": 0.0, "action": 0, "advice": None}
    ).with_columns(reward=pl.Series([1.0, 2, 4, 8] * 40))
    row = primary(frame, policy_column=["advice"], horizon=3, gamma=0.5)
    assert row["usual_care_value"] == pytest.approx(1 + 2 / 2 + 4 / 4)


def test_an_action_that_half_of_the_patients_never_get_allows_no_verdict():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    action = ((x > 0) & (rng.random(3000) < 0.5)) * 1
    frame = pl.DataFrame(
        {"x": x, "action": action, "reward": 1.0 * action + (rng.random(3000) < 0.5)}
    )
    row = primary(frame.with_row_index("trajectory_id"), always=["1"])
    assert row["verdict"] == "inconclusive" and "overlap" in row["reason"]
    assert row["share_unsupported"] == pytest.approx(0.5, abs=0.05)
    assert row["value"] is None and row["gain_upper"] is None and row["sensitivity"] is None


def trial(effect, n_patients=400):
    """A randomised trial with known propensities, whose noise is the same in both arms."""
    action, noise = np.arange(n_patients) % 2, np.arange(n_patients) // 2 % 2 * 2.0 - 1
    columns = {"x": 0.0, "action": action, "reward": effect * action + noise, "propensity": 0.5}
    return pl.DataFrame(columns).with_row_index("trajectory_id")


def test_a_trial_gets_the_textbook_interval():
    # The gain is half the difference between the arms, whose standard error is 2 / √400.
    row = primary(trial(1.0), always=["1"])
    assert row["gain"] == pytest.approx(0.5, abs=0.02)
    assert row["gain_upper"] - row["gain"] == pytest.approx(1.96 * 0.05, rel=0.2)
    assert (row["ess"], row["share_agrees"], row["share_deviates"]) == pytest.approx(
        (200, 0.5, 0.5), rel=0.05
    )


def test_a_marginal_gain_does_not_survive_being_one_of_several():
    frame = trial(0.22)
    others = np.random.default_rng(0).integers(2, size=(400, 3))
    frame = frame.hstack(pl.DataFrame(others, list("abc"), orient="row"))
    assert primary(frame.drop(*"abc"), always=["1"])["verdict"] == "better"
    rows = evaluate(Table(frame), {}, EvaluateSettings(always=["1"], policy_column=list("abc")))
    row = rows.frame.filter("primary").row(0, named=True)
    assert row["gain_lower"] > 0 and "number of policies" in row["reason"]


def test_repeated_stays_count_as_one_patient():
    once = trial(1.0).with_columns(patient_id="trajectory_id")
    copies = [once.with_columns(pl.col("trajectory_id") + 400 * n) for n in range(4)]
    single, repeated = (primary(frame, always=["1"]) for frame in (once, pl.concat(copies)))
    assert repeated["n_patients"] == 400
    widths = [row["gain_upper"] - row["gain_lower"] for row in (single, repeated)]
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


def test_a_stronger_effect_needs_stronger_confounding_and_hangs_on_nobody():
    weak, strong = (primary(trial(effect), always=["1"]) for effect in (0.24, 1.0))
    assert 1 < weak["sensitivity_verdict"] < weak["sensitivity"] < strong["sensitivity"]
    assert not strong["hangs_on_one_patient"]


def test_it_notices_a_verdict_that_hangs_on_one_patient():
    frame = trial(0.4)
    frame[0, "reward"] = 30.0  # one untreated outlier hides the gain
    row = primary(frame, always=["1"])
    assert row["verdict"] == "inconclusive" and row["hangs_on_one_patient"]
    assert primary(frame[1:], always=["1"])["verdict"] == "better"


@pytest.mark.parametrize("habit", [0.0, 0.8])
def test_it_notices_actions_that_follow_an_old_measurement(habit):
    rng = np.random.default_rng(0)
    x, reward = rng.normal(size=(2, 2400))
    action = np.where(rng.random(2400) < habit, np.roll(x, 2) > 0, rng.integers(2, size=2400))
    columns = {"trajectory_id": np.arange(300).repeat(8), "x": x, "reward": reward}
    row = primary(pl.DataFrame(columns | {"action": action}), always=["1"])
    assert row["markov_action_fails"] == bool(habit)
