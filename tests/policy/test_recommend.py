import polars as pl
import pytest

from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.policy.contraindications import parse_contraindications
from dpcli.runtime.errors import InputError
from dpcli.steps.recommend import RecommendSettings, recommend
from tests.policy.tables import FORK, STAY, advise, learn, marked, q_values, stays

WARD = stays(
    (40, [(0, "drug", 1)]),
    (40, [(0, "wait", 0)]),
    (20, [(1, "wait", 0)]),
    *((10, [(2, action, reward)]) for action in ("drug", "wait") for reward in (0, 1)),
    (2, [(3, "drug", 1)]),
)


@pytest.fixture(scope="module")
def policy():
    return learn(WARD, regressor="tabular")


def rule(**keys):
    return {"rule": [keys]}


def test_each_row_says_why(policy):
    advice = advise(policy, x=[0.0, 1.0, 2.0, 3.0, 1000.0])
    assert advice.select("recommended_action", "reason").rows() == [
        ("drug", "expected gain"),
        (None, "consensus"),
        (None, "no clear gain"),
        (None, "no precedent"),
        (None, "unfamiliar state"),
    ]


def test_the_evidence_for_each_safe_action_by_hand(policy):
    drug, wait = advise(policy, x=[0.0])["evidence"][0]
    assert (drug.pop("action"), wait["action"]) == ("drug", "wait")
    assert drug == pytest.approx(
        {
            "q": 1,
            "effect": 0.5,
            "uncertainty": 0.5 / 40**0.5,
            "n_precedents": 40,
            "propensity": 0.5,
        },
        abs=1e-5,
    )


def test_advice_keeps_the_order_of_the_table_and_latest_keeps_last_rows(policy):
    table = Table(
        pl.DataFrame(
            {"trajectory_id": ["b", "a", "b", "a"], "step": [5, 1, 2, 0], "x": [0, 1, 1, 0]}
        )
    )
    columns = ["trajectory_id", "step", "recommended_action"]
    rows = [("b", 5, "drug"), ("a", 1, None), ("b", 2, None), ("a", 0, "drug")]
    for latest, expected in ((False, rows), (True, rows[:2])):
        advice = recommend(table, policy, RecommendSettings(latest=latest)).frame
        assert advice.select(columns).rows() == expected


def test_a_contraindication_binds_the_backup_and_the_advice():
    rules = rule(never="gamble", when="x >= 1")
    policy = learn(
        FORK, rules, min_neighbors=2, method="safe-fqi-mask", regressor="tabular", gamma=0.5
    )
    assert q_values(policy, x=[0.0])[0, STAY] == pytest.approx(1)  # 5 without the rule
    advice = advise(policy, x=[0.0, 1.0])
    assert advice["recommended_action"].to_list() == ["leave", "steady"]
    assert advice["contraindicated_actions"].to_list() == [[], ["gamble"]]


def test_a_rule_added_later_binds_the_advice(policy):
    advice = advise(policy, rule(never=["drug", "wait"], when=["x > -1", "x < 1"]), x=[0.0, 1.0])
    assert advice["reason"].to_list() == ["contraindicated", "consensus"]
    assert advice["safe_actions"].to_list() == [[], ["wait"]]
    assert advice["evidence"].list.len().to_list() == [0, 1]


def test_never_dose_covers_every_action_that_gives_it():
    levels = {"none": [0, 0], "fluid": [1, 0], "vaso": [0, 1], "both": [2, 1]}
    doses = {"names": ["fluid_ml", "vaso"], "levels": levels}
    document = rule(never_dose="fluid_ml", when="sex=F == true")
    (parsed,) = parse_contraindications(document, ["sex=F"], list(levels), doses)
    assert (parsed.actions, parsed.when) == ([1, 3], [("sex=F", "==", 1.0)])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"rules": []}, r"\[\[rule\]\]"),
        (rule(never="drug", wen="x > 1"), "'wen'"),
        (rule(never="durg"), "no action 'durg'"),
        (rule(when="x > 1"), "say what is forbidden"),
        (rule(never_dose="fluid"), "--dose"),
        (rule(never="drug", when="y > 1"), "'y' is not a feature"),
        (rule(never="drug", when="x is high"), "not a condition"),
    ],
)
def test_a_rule_that_could_not_work_is_refused(policy, document, message):
    with pytest.raises(InputError, match=message):
        advise(policy, document, x=[0.0])


def test_the_commands_read_rules_and_the_policy_holds_no_identifier(dpcli, tmp_path):
    frame = WARD.with_columns(trajectory_id=pl.format("MRN-{}", "trajectory_id"))
    storage.write(marked(frame), tmp_path / "dps.parquet")
    (tmp_path / "rules.toml").write_text('[[rule]]\nnever = "drug"\nwhen = "x == 0"\n')
    dpcli("fit-q dps.parquet --rules rules.toml -o policy.npz")
    dpcli("recommend dps.parquet --policy policy.npz -o advice.parquet")
    stored = (tmp_path / "policy.npz").read_bytes()
    assert b"MRN" not in stored and "MRN".encode("utf-32-le") not in stored
    assert "drug" not in pl.read_parquet(tmp_path / "advice.parquet")["recommended_action"][:80]
