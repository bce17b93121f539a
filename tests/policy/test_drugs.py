"""From an extract with two drugs to tested advice, short rules and live rows."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import dpcli
from dpcli.artifacts.policy import FittedPolicy
from dpcli.artifacts.stored_policy import policy_adviser, rules_adviser, short_strategy
from dpcli.cohort.transitions import read_cohort
from dpcli.policy.strategy import read_strategy
from tests.policy.tables import marked

HOURS = 4
ROLES = {"id": "stay", "time": "hour", "dose": ["fluid", "gloss"], "death": "died", "lag": 1}


def extract(n_stays, seed=0):
    """Fluid helps the young and silently harms the old. `gloss` only improves the chart."""
    rng = np.random.default_rng(seed)
    age, site = rng.uniform(40, 90, n_stays).round(), rng.integers(2, size=n_stays)
    severity, pressure, harm, rows = rng.normal(size=n_stays), 0, 0, []
    for hour in range(HOURS):
        # The second site gives far more gloss, and saves more patients for other reasons.
        chance = expit(np.array([0 * site - 0.3 * pressure, 3 * site - 1.5]))
        fluid, gloss = (rng.random((2, n_stays)) < chance) * (hour > 0)
        pressure = gloss - severity + 0.3 * rng.normal(size=n_stays)
        harm += np.where(age > 65, 0.7, -0.7) * fluid
        columns = {"age": age, "site": site, "pressure": pressure.round(2)}
        doses = {"fluid": 500.0 * fluid, "gloss": 1.0 * gloss}
        rows.append(pl.DataFrame({"stay": np.arange(n_stays), "hour": hour} | columns | doses))
    died = rng.random(n_stays) < expit(severity + harm - site)
    return pl.concat(rows).with_columns(died=np.tile(died, HOURS)).sort("stay", "hour")


def prepared(frame, **options):
    return dpcli.prepare(dpcli.Table(frame), dpcli.PrepareSettings(**ROLES, site="site", **options))


@pytest.fixture(scope="module")
def dps():
    return marked(prepared(extract(2000)), delta=1e-200)


@pytest.fixture(scope="module")
def policy(dps):
    return dpcli.fit_q(dps, dpcli.PolicySettings(cross_fit=True))


def tonight(policy, next_step=True):
    frame = extract(60, seed=1).with_columns(pl.col("stay") + 5000)
    table = dpcli.prepare(dpcli.Table(frame), dpcli.PrepareSettings(next_step=next_step), policy)
    return table, frame.filter(hour=0)


def advise(table, adviser):
    return dpcli.recommend(table, adviser, dpcli.RecommendSettings(latest=True)).frame


def test_only_the_drug_that_changes_outcomes_is_advised_on(policy):
    parts = FittedPolicy.of(policy).summary.safety_test.parts
    assert {part.name: part.is_kept for part in parts} == {"fluid": True, "gloss": False}
    table, stays = tonight(policy)
    advice = advise(table, policy).hstack(stays.select("age", "died")).filter(~pl.col("died"))
    given = ["fluid >0", "fluid >0 + gloss >0"]
    for ages, allowed in ((pl.col("age") > 72, ["none", "gloss >0"]), (pl.col("age") < 58, given)):
        rows = advice.filter(ages)
        assert rows["allowed_actions"].to_list() == [allowed] * len(rows) != []
        assert set(rows["recommended_action"]) <= set(allowed)


def test_the_short_strategy_is_the_true_rule(policy, tmp_path):
    (tmp_path / "short.toml").write_text(short_strategy(policy).to_toml())
    rules = read_strategy(tmp_path / "short.toml").rules
    assert sorted(str(rule.give[0]) for rule in rules) == ["fluid == 0", "fluid > 0"], rules
    for rule in rules:
        (age,) = (condition for condition in rule.when if condition.name == "age")
        assert age.comparison == (">" if rule.give[0].comparison == "==" else "<=")
        assert 58 <= age.value <= 72


def test_the_dead_get_no_advice(policy):
    table, stays = tonight(policy)
    for adviser in (policy, short_strategy(policy)):
        advice = advise(table, adviser)
        assert (advice["reason"] == "stay has ended").equals(stays["died"])
        assert not advice.filter(stays["died"])["allowed_actions"].count()
        assert advice["allowed_actions"].count()


def test_a_forgotten_next_step_is_refused(policy):
    with pytest.raises(dpcli.InputError, match="--next-step"):
        advise(tonight(policy, next_step=False)[0], policy)


def test_a_fold_is_advised_by_its_own_fit_and_new_patients_by_the_last(dps, policy):
    # Reverse one fit's effects: only the patients that it stands for may be advised otherwise.
    cohort, new = read_cohort(dps), read_cohort(tonight(policy)[0])
    order = np.searchsorted(
        policy.arrays["trained_on"], cohort.fingerprints(policy_adviser(policy).features)
    )
    fold = policy.arrays["trained_fold"][order][cohort.trajectory]
    assert policy_adviser(policy).is_cross_fitted and rules_adviser(policy).is_cross_fitted
    for number, folds, reaches_new in ((2, [2], False), (5, [], True)):
        name = f"effects{number}_mean"
        other = dpcli.Archive(policy.arrays | {name: -policy.arrays[name]}, header=policy.header)
        ours, theirs = (policy_adviser(one).advise for one in (policy, other))
        differs = (ours(cohort).chosen != theirs(cohort).chosen).any(1)
        assert np.unique(fold[differs]).tolist() == folds
        assert (ours(new).chosen != theirs(new).chosen).any() == reaches_new


def test_a_split_of_the_users_own_is_honoured(policy):
    assert FittedPolicy.of(policy).summary.n_rows == 2000 * HOURS
    own = marked(prepared(extract(100), test_share=0.5), delta=1e-200)
    summary = FittedPolicy.of(dpcli.fit_q(own, dpcli.PolicySettings(cross_fit=True))).summary
    assert not summary.is_cross_fitted
    assert summary.n_rows == (own.frame["split"] == "train").sum()


def test_each_kind_of_rule_in_a_strategy_says_what_it_did(call, tmp_path):
    frame = pl.DataFrame({"trajectory_id": range(5), "x": range(5), "action": list("ababa")})
    frame.write_parquet(tmp_path / "rows.parquet")
    orders = ['action = "b"', 'action = "b"\nodds = 2', "defer = true", 'action = "a"\ngrace = 1']
    rules = (f'[[rule]]\nwhen = "x == {x}"\n{order}\n' for x, order in enumerate(orders))
    (tmp_path / "s.toml").write_text("".join(rules))
    call("recommend rows.parquet --strategy s.toml -o advice.parquet")
    assert pl.read_parquet(tmp_path / "advice.parquet").drop("trajectory_id").rows() == [
        ("b", ["b"], "rule applies", 1, None, None),
        (None, None, "rule favours", 2, ["b"], 2),
        (None, None, "rule defers", 3, None, None),
        (None, None, "grace period", 4, None, None),
        (None, None, "no rule applies", None, None, None),
    ]
    assert "either" in call("recommend rows.parquet -o advice.parquet", status=2).stderr
