"""Tables with the habits of real extracts. Each test fails without one adjustment or guard."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import dpcli
from dpcli.cohort.transitions import read_cohort
from dpcli.evaluation.assessment import assess
from dpcli.evaluation.emulation import Regime, Reward, emulate
from dpcli.simulators.ward import Ward
from tests.benchmarks.traps import DOSED, ROLES, TRAPS, Trap, ask, is_right
from tests.evaluation.test_verdicts import covers, primary

STATED = ROLES | {"lag": 0}


def asked(table, roles=STATED, always="0"):
    return ask(Trap("", None, np.inf, roles, always), table)


@pytest.mark.parametrize("trap", TRAPS, ids=lambda trap: trap.name)
def test_no_trap_gives_a_wrong_answer(trap):
    answer = ask(trap, trap.table(np.random.default_rng(100)))
    if isinstance(answer, dict):
        width = answer["gain_upper"] - answer["gain_lower"]
        assert width < 1.5 * trap.widest
        # One of 13 intervals at 95% misses half of the time. Half as wide again, all hold at 95%.
        answer["gain_lower"] -= width / 4
        answer["gain_upper"] += width / 4
    assert is_right(trap, trap.truth(), answer)


@pytest.mark.parametrize("recalled", ["previous action", "total", "trend"])
def test_a_confounder_in_the_past_is_adjusted_for(recalled):
    """The last action does nothing, and follows something earlier that also sets the outcome."""
    rng = np.random.default_rng(0)
    action, x = rng.integers(2, size=(3000, 6)), rng.normal(size=(3000, 6))
    past = {
        "previous action": 2 * action[:, -2] - 1,
        "total": action[:, :-1].sum(1) - 2.5,
        "trend": x[:, -1] - x[:, -2],
    }[recalled]
    action[:, -1] = rng.random(3000) < expit(past)
    is_last = np.arange(6) == 5
    reward = np.outer(past + rng.normal(size=3000), is_last)
    columns = {"x": x, "action": action, "reward": reward}
    frame = pl.DataFrame({name: values.ravel() for name, values in columns.items()}).with_columns(
        trajectory_id=np.arange(3000).repeat(6),
        advice=pl.when(pl.Series(np.tile(is_last, 3000))).then(1),
    )
    row = primary(frame, policy_column=["advice"])
    assert abs(row["gain"]) < 0.08  # unadjusted, it is at least 0.45


def test_a_harm_that_never_shows_in_the_chart_is_found():
    ward = Ward(3000, hours=8, relief=0.1, late_harm=0.7, leaving=-30)
    row = asked(ward.simulate(np.random.default_rng(0)))
    assert row["verdict"] == "better" and covers(row, "gain", ward.gain(0))


def test_a_verdict_that_needs_the_guessed_lag_is_withheld_until_it_is_stated():
    table = Ward(4000, hours=6, dying=-2.5, leaving=-30).simulate(np.random.default_rng(0))
    guessed = asked(table, DOSED, "none")
    assert guessed["verdict"] == "inconclusive" and "--lag" in guessed["reason"]
    assert asked(table, DOSED | {"lag": 1}, "none")["verdict"] == "better"  # the user's word


def test_a_gain_from_stays_ending_sooner_gets_no_verdict_without_deaths():
    table = Ward(1500, hours=20, poison=2.0).simulate(np.random.default_rng(0))
    table = table.with_columns(minus_sofa=-(6 + 2 * pl.col("x0")).round().clip(0, 24)).drop("died")
    row = asked(table, {**STATED, "death": None, "reward": "minus_sofa"}, "1")
    assert row["gain_lower"] > 0
    assert row["verdict"] == "inconclusive" and "--death" in row["reason"]


def one_step(n, chance, rng):
    x = rng.normal(size=n)
    treated = rng.random(n) < chance(x)
    columns = {"x": x, "action": treated * 1, "reward": 2.0 * treated + rng.normal(size=n)}
    stated = np.where(treated, chance(x), 1 - chance(x))
    return pl.DataFrame(columns | {"propensity": stated}).with_row_index("trajectory_id")


def test_a_rule_that_one_patient_followed_gets_no_number():
    frame = one_step(187, np.zeros_like, np.random.default_rng(0)).drop("propensity")
    frame[0, "action"] = 1
    row = primary(frame, always=["1"])
    assert "overlap" in row["reason"] and row["gain"] is row["sensitivity"] is None


def test_a_small_arm_of_a_trial_is_not_poor_overlap():
    frame = one_step(4000, lambda x: 0.01 + 0 * x, np.random.default_rng(0))
    row = primary(frame, always=["1"])
    assert row["verdict"] == "better" and covers(row, "value", 2)


@pytest.mark.parametrize("chance", [lambda x: 0.7 + 0 * x, expit], ids=["constant", "varying"])
def test_only_the_logged_actions_own_probability_is_believed(chance):
    frame = one_step(1000, chance, np.random.default_rng(0))
    assert covers(primary(frame, always=["1"]), "value", 2)
    with pytest.raises(dpcli.InputError, match="propensity"):
        primary(frame.with_columns(propensity=chance(frame["x"].to_numpy())), always=["1"])


def test_one_very_long_stay_changes_little():
    table = Ward(600, hours=10, poison=1.0, dying=-3.5).simulate(np.random.default_rng(0))
    rng = np.random.default_rng(1)
    year = {
        "hour": np.arange(8760),
        "treat": rng.integers(2, size=8760),
        "x0": rng.normal(size=8760),
    }
    year = pl.DataFrame(year).with_columns(stay=600, died=0).select(table.columns)
    without, with_it = asked(table), asked(pl.concat([table, year], how="vertical_relaxed"))
    assert with_it["survival"] == pytest.approx(without["survival"], abs=0.02)


def test_poor_balance_withholds_the_verdict(monkeypatch):
    frame = one_step(3000, expit, np.random.default_rng(0)).drop("propensity")
    assert primary(frame, always=["1"])["verdict"] == "better"
    blind = np.full((3000, 2), 0.5)
    monkeypatch.setattr("dpcli.evaluation.usual_care.cross_fit_choice", lambda *_: blind)
    row = primary(frame, always=["1"])
    assert row["verdict"] == "inconclusive" and "balance" in row["reason"]


def test_a_close_gain_depends_less_on_the_seed_when_the_folds_are_redrawn():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=(400, 5)), np.arange(400) % 2
    noise = rng.normal(size=200).repeat(2)
    frame = pl.DataFrame({"action": action, "reward": 0.2 * action + noise})
    stays = read_cohort(dpcli.Table(frame.with_row_index("trajectory_id"))).trajectories
    regime, reward = Regime(np.tile([False, True], (400, 1))), Reward(stays.reward)
    tables = [emulate(stays, x.astype(np.float32), seed) for seed in range(6)]
    once, repeated = (
        np.std([assess(table, regime, reward, repeat=repeat).gain.value for table in tables])
        for repeat in (False, True)
    )
    assert repeated < 0.75 * once


@pytest.mark.parametrize(
    ("name", "roles", "question", "column", "reference", "width"),
    [
        ("ist_aspirin", {}, {"always": ["aspirin"]}, "gain", 0.0061, 0.0119),
        ("actg175", {}, {"always": ["zdv_ddi"]}, "gain", 32.1, 18.7),
        ("actg175_cd496", {}, {"always": ["zdv_ddi"]}, "value", 345, 34),
        (
            "colon_yearly",
            {"death": "died", "carry": ["advice"]},
            {"policy_column": ["advice"]},
            "survival",
            0.557,  # the life table of this file's whole years, with Greenwood's width
            0.133,
        ),
    ],
)
def test_real_trials_agree_with_their_references(
    shared_data, name, roles, question, column, reference, width
):
    extract = dpcli.read_extract(shared_data / "trials" / f"{name}.csv")
    cohort = dpcli.prepare(extract, dpcli.PrepareSettings(**roles))
    rows = dpcli.evaluate(cohort, {}, dpcli.EvaluateSettings(**question, all_rows=True)).frame
    row = rows.filter("primary").row(0, named=True)
    assert row[column] == pytest.approx(reference, abs=width / 4)
    assert row[f"{column}_upper"] - row[f"{column}_lower"] <= 1.2 * width
