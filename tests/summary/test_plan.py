from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from dpcli.artifacts.dps import DecisionPoints
from dpcli.artifacts.plan_advice import plan_adviser
from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.containers import Header, Table
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.errors import InputError
from dpcli.steps.compress import CompressSettings, compress, edge_table
from dpcli.steps.plan import PlanSettings, plan
from dpcli.summary.planner import Problem, solve

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1"


def log(*groups):
    """Each group is a number of stays, their (cluster, action, reward) rows and their outcome."""
    stays = [(rows, outcome) for count, rows, outcome in groups for _ in range(count)]
    records = [
        (stay, *row, outcome, outcome is not None and step == len(rows) - 1)
        for stay, (rows, outcome) in enumerate(stays)
        for step, row in enumerate(rows)
    ]
    names = ["trajectory_id", "cluster", "action", "reward", "outcome", "terminal"]
    return Table(pl.DataFrame(records, names, orient="row", infer_schema_length=None))


def arms(**survivors):
    """One decision, with each action's (survivors, deaths)."""
    alive = [(n, [(1, action, 1.0)], "alive") for action, (n, _) in survivors.items()]
    return log(*alive, *[(n, [(1, action, -1.0)], "dead") for action, (_, n) in survivors.items()])


def alike_in_severity(frame):
    """The frame as `find-dps` would leave it, with a kernel on `severity` alone."""
    dps = DecisionPoints.of(storage.read(RELEASED / "dps.parquet"))
    kernel = Kernel(["severity"], np.zeros(1), np.ones(1), np.ones(1))
    features = replace(dps.similarity.features, names=["severity"])
    similarity = replace(dps.similarity, source=None, features=features, kernel=kernel)
    return replace(dps, source=None, similarity=similarity).table(frame, PlanSettings(), {})


def choices(made):
    labels = made.arrays["actions"]
    return [None if code < 0 else labels[code] for code in made.arrays["choice"]]


@pytest.fixture(scope="module")
def three_arms():
    return compress(arms(a=(180, 20), b=(140, 60), c=(40, 160)))  # worth 0.8, 0.4 and -0.6


def test_a_clear_gain_is_taken_and_set_beside_usual_care(three_arms):
    made = plan(three_arms)
    assert choices(made) == ["a"]
    assert made.arrays["usual_value"] == pytest.approx([0.2])
    assert made.arrays["plan_value"] == pytest.approx([0.8])
    assert made.arrays["advantage"][0] == pytest.approx([0.6, 0.2, -0.8])
    assert 0.4 < made.arrays["gain_lower"][0] < 0.6 < made.arrays["gain_upper"][0] < 0.8
    assert made.arrays["agreement"].tolist() == [1]


def test_resampling_shows_a_toss_up_between_two_good_actions():
    made = plan(compress(arms(a=(161, 39), b=(160, 40), c=(20, 180))))
    assert 0.35 < made.arrays["agreement"][0] < 0.75


@pytest.mark.parametrize(
    ("survivors", "reason"),
    [
        ({"a": (52, 48), "b": (48, 52)}, "no clear gain"),
        ({"a": (20, 0), "b": (950, 50)}, "no clear gain"),  # a perfect record is likely by luck
        ({"a": (10, 0), "b": (0, 10)}, "too few patients"),
    ],
)
def test_the_plan_defers(survivors, reason):
    made = plan(compress(arms(**survivors)))
    assert (choices(made), made.arrays["reason"].tolist()) == ([None], [reason])
    assert made.header.summary["plan"]["gain"] == 0


def test_evidence_is_counted_in_patients():
    table = arms(a=(180, 20), b=(20, 180))
    table.frame = table.frame.with_columns(patient_id=pl.col("trajectory_id") % 10)
    assert choices(plan(compress(table))) == [None]


@pytest.mark.parametrize(("gamma", "best", "value"), [(0.5, "now", 1.0), (0.9, "wait", 2.187)])
def test_elapsed_time_discounts_what_follows(gamma, best, value):
    slow = [(1, "wait", 0.0), (0, "wait", 0.0), (0, "wait", 0.0), (2, "now", 3.0)]  # 3 gamma³
    table = log((50, [(1, "now", 1.0)], "home"), (50, slow, "home"))
    made = plan(compress(table, CompressSettings(gamma=gamma)))
    assert choices(made)[0] == best
    assert made.arrays["plan_value"][0] == pytest.approx(value)


def test_a_detour_pays_only_because_of_the_later_choice():
    table = log(
        (400, [(1, "stay", 0.4)], "home"),
        (200, [(1, "go", 0.0), (2, "good", 1.0)], "home"),
        (200, [(1, "go", 0.0), (2, "bad", -1.0)], "dead"),
    )
    mdp = compress(table)
    assert choices(plan(mdp)) == ["go", "good"]
    assert choices(plan(mdp, overrides={"cluster": {"2": {"defer": True}}})) == ["stay", None]


def test_a_cut_off_stay_is_no_death_unless_an_expert_says_so():
    table = log(
        (100, [(1, "a", 1.0)], "alive"),
        (100, [(1, "a", 0.0)], None),
        (140, [(1, "b", 1.0)], "alive"),
        (60, [(1, "b", 0.0)], "dead"),
    )
    mdp = compress(table)
    assert choices(plan(mdp)) == ["a"]
    assert plan(mdp).arrays["usual_value"] == pytest.approx([0.8])  # 240 of the 300 known
    assert choices(plan(mdp, overrides={"rewards": {"cut off": 0}})) == ["b"]


def test_endless_reward_is_refused():
    mdp = compress(log((30, [(1, "a", 1.0)] * 2, None)), CompressSettings(gamma=1))
    with pytest.raises(InputError, match="--gamma below 1"):
        plan(mdp)


@pytest.mark.parametrize("seed", range(5))
def test_policy_iteration_finds_the_best_of_all_policies(seed):
    rng = np.random.default_rng(seed)
    node = np.tile(np.arange(3), 3)
    reward = rng.normal(size=(3, 9))
    discount = rng.dirichlet(np.ones(4), (3, 9))[..., :3]
    problem = Problem(node, reward, discount, np.arange(9) >= 3, np.zeros(9))
    found = problem.values(solve(problem, confidence=0.5))
    for draw in range(3):
        policies = map(list, product(*(np.flatnonzero(node == n) for n in range(3))))
        values = [np.linalg.solve(np.eye(3) - discount[draw, p], reward[draw, p]) for p in policies]
        assert found[draw] == pytest.approx(np.max(values, axis=0))


@pytest.mark.parametrize(
    ("order", "choice", "cost"),
    [
        ({"force": "c"}, "c", 1.4),
        ({"defer": True}, None, 0.6),
        ({"forbid": "a"}, "b", 0.4),
        ({"forbid": ["c"]}, "a", 0.0),
        ({"forbid": ["a", "c"]}, None, 0.4),  # usual care without them is b
    ],
)
def test_an_override_is_obeyed_and_costed(three_arms, order, choice, cost):
    made = plan(three_arms, overrides={"cluster": {"1": order}})
    assert choices(made) == [choice]
    assert made.header.summary["plan"]["overrides"][0]["cost"] == pytest.approx(cost, abs=1e-8)


def test_end_state_rewards_change_the_plan():
    def arm(action, **ends):
        rewards = {"home": 1.0, "nursing": 1.0, "dead": -1.0}
        rows = {end: [(1, action, 0.0), (0, action, rewards[end])] for end in ends}
        return [(count, rows[end], end) for end, count in ends.items()]

    table = log(*arm("a", nursing=200), *arm("b", home=150, dead=50))
    mdp = compress(table, CompressSettings(gamma=0.5))
    made = plan(mdp, overrides={"rewards": {"nursing": -0.5}})
    assert (choices(plan(mdp)), choices(made)) == (["a"], ["b"])
    assert made.arrays["usual_value"] == pytest.approx([0])  # a is worth -0.25, and b 0.25
    assert made.header.summary["plan"]["overrides"][0]["cost"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"clusters": {}}, "unknown entry 'clusters'"),
        ({"cluster": [{"force": "a"}]}, "unknown entry"),
        ({"cluster": {"2": {"defer": True}}}, "no cluster '2'"),
        ({"cluster": {"1": {"force": "z"}}}, "choose from a, b, c"),
        ({"cluster": {"1": {"forse": "a"}}}, "one instruction"),
        ({"cluster": {"1": {"force": "a", "defer": True}}}, "one instruction"),
        ({"cluster": {"1": {"forbid": ["a", "b", "c"]}}}, "leaves no action"),
        ({"rewards": {"died": -5}}, "choose from alive, dead"),
        ({"rewards": {"dead": float("nan")}}, "finite number"),
    ],
)
def test_bad_overrides_are_refused(three_arms, overrides, message):
    with pytest.raises(InputError, match=message):
        plan(three_arms, overrides=overrides)


def test_treating_the_sickest_of_a_cluster_does_not_look_harmful():
    rng = np.random.default_rng(0)
    severity = rng.normal(size=4000)
    treated, died = rng.random((2, 4000)) < 1 / (1 + np.exp(-severity))
    frame = pl.DataFrame({"severity": severity, "action": treated, "reward": 1.0 - 2 * died})
    frame = frame.with_columns(trajectory_id=np.arange(4000), cluster=1)
    table = alike_in_severity(frame)
    assert choices(plan(compress(table, CompressSettings(balance=False)))) == [False]
    assert choices(plan(compress(table))) == [None]


def test_planning_reads_the_first_action_whatever_is_described():
    # Those who do badly stay longer, and so are more often given the drug at some time.
    quick, slow = [(1, "-", 1.0)], [(1, "-", 0.0), (1, "drug", -1.0)]
    table = log(
        (100, quick, "alive"),
        (100, slow, "dead"),
        (70, [(1, "drug", 1.0)], "alive"),
        (30, [(1, "drug", -1.0)], "dead"),
    )
    doses = {"names": ["vaso"], "levels": {"-": [0], "drug": [1]}}
    table.header = Header(fitted={"doses": doses})
    mdp = compress(table)
    assert mdp.arrays["transitions"][0, :, 1].tolist() == [1, 0.35]
    assert choices(plan(mdp)) == ["vaso"]


def test_advice_maps_summary_actions_to_the_safe_raw_actions():
    table = arms(none=(50, 150), low=(90, 10), high=(90, 10))
    levels = {"none": [0], "low": [1], "high": [2]}
    table.header = Header(fitted={"doses": {"names": ["fluid"], "levels": levels}})
    mdp = compress(table)
    safe = [["none", "low", "high"], ["none", "low"], ["none"], ["none", "low"]]
    rows = {"trajectory_id": range(4), "cluster": [1, 1, 1, 0], "safe_actions": safe}
    cohort = read_cohort(Table(pl.DataFrame(rows)))

    def advised(order=None):
        made = plan(mdp, overrides={"cluster": {"1": order}} if order else None)
        advice = plan_adviser(made).advise(cohort)
        return [np.array(advice.labels)[marks].tolist() for marks in advice.chosen]

    assert advised() == [["low", "high"], ["low"], [], []]
    assert advised({"force": "fluid"})[2:] == [["low", "high"], []]
    assert advised({"forbid": "fluid"}) == [["none"], ["none"], ["none"], []]


def test_a_lower_bar_of_patients_admits_a_thin_action():
    mdp = compress(arms(a=(10, 0), b=(0, 10)))
    assert choices(plan(mdp, PlanSettings(min_patients=10))) == ["a"]


def test_forbidding_a_treatment_forbids_its_combinations():
    table = arms(none=(50, 150), f=(100, 100), v=(120, 80), fv=(190, 10))
    levels = {"none": [0, 0], "f": [1, 0], "v": [0, 1], "fv": [1, 1]}
    table.header = Header(fitted={"doses": {"names": ["fluid", "vaso"], "levels": levels}})
    made = plan(compress(table), overrides={"cluster": {"1": {"forbid": "vaso"}}})
    assert made.arrays["forbidden"].tolist() == [[False, False, True, True]]
    assert choices(made) == ["fluid"]


def test_an_action_counts_only_where_it_is_safe():
    table = arms(a=(200, 0), b=(0, 200))
    safe = [["a", "b"]] * 300 + [["b"]] * 100  # half of the deaths are beyond a's precedents
    table.frame = table.frame.with_columns(safe_actions=pl.Series(safe))
    made = plan(compress(table))
    assert made.arrays["reach"][0].tolist() == [0.75, 1]
    assert made.arrays["plan_value"] == pytest.approx([0.5])


def test_moving_a_mild_case_into_a_sicker_cluster_does_not_look_harmful():
    # Treatment is random and useless, but leads to the cluster in which the sickest start.
    rng = np.random.default_rng(0)
    severity = np.r_[rng.normal(-1, 0.5, 2000), rng.normal(1, 0.5, 2000)]
    reward = np.where(rng.random(4000) < 0.5 - 0.2 * severity, 1.0, -1.0)
    stays = pl.DataFrame({"trajectory_id": np.arange(4000), "severity": severity, "reward": reward})
    first = stays[:2000].with_columns(cluster=1, action=rng.random(2000) < 0.5)
    second = pl.concat([stays[:2000].filter(first["action"]), stays[2000:]])
    frame = pl.concat(
        [
            first.with_columns(pl.col("reward") * ~pl.col("action")),
            second.with_columns(cluster=2, action=True),
        ]
    )
    table = alike_in_severity(frame)
    assert choices(plan(compress(table, CompressSettings(balance=False))))[0] is np.False_
    assert choices(plan(compress(table))) == [None, None]


def test_a_placebo_seldom_gets_advice_in_any_of_many_clusters():
    rng, n_advising = np.random.default_rng(0), 0
    for _ in range(60):
        rows = {"cluster": rng.integers(1, 13, 2400), "action": rng.integers(3, size=2400)}
        frame = pl.DataFrame(rows).with_columns(reward=rng.choice([-1.0, 1, 1], 2400))
        table = Table(frame.with_row_index("trajectory_id"))
        n_advising += any(plan(compress(table)).arrays["choice"] >= 0)
    assert n_advising <= 6  # 5% are expected, and testing each cluster alone would give 70%


def test_survival_stays_possible_where_the_adjustment_overshoots():
    mdp = storage.read(RELEASED / "mdp.npz")
    mdp.arrays["model_reward"] = mdp.arrays["model_reward"] + 0.5
    made = plan(mdp)
    assert made.arrays["usual_value"].max() == made.arrays["plan_value"].max() == 1


def test_rows_that_are_no_decision_are_neither_counted_nor_advised():
    frame = arms(a=(180, 20), b=(20, 180)).frame.with_columns(is_eligible=True)
    others = arms(a=(0, 400)).frame.with_columns(pl.col("trajectory_id") + 400, is_eligible=False)
    table = Table(pl.concat([frame, others]))
    made = plan(compress(table))
    assert choices(made) == ["a"]
    cohort = read_cohort(table)
    assert (plan_adviser(made).advise(cohort).is_advised == (cohort.rows < 400)).all()


def test_an_outcome_that_was_not_observed_is_no_reward_of_zero():
    table = log((100, [(1, "a", 1.0)], "alive"), (100, [(1, "a", None)], "alive"))
    mdp = compress(table)
    assert mdp.arrays["states"].tolist() == ["cluster 1", "alive", "cut off"]
    assert plan(mdp).arrays["usual_value"] == pytest.approx([1])


def test_small_cells_close_the_summary_but_stay_out_of_the_plan(three_arms):
    assert not three_arms.is_patient_level
    common = [(50, [(1, "a", 1.0)], "alive"), (50, [(2, "b", -1.0)], "dead")]
    mdp = compress(log(*common, (3, [(1, "b", -1.0)], "dead")))
    assert mdp.is_patient_level and edge_table(mdp).is_patient_level
    made = plan(mdp)
    assert not made.is_patient_level
    assert made.arrays["first_patients"].tolist() == [[50, 0], [0, 50]]
    assert made.arrays["usual_care"][0, 1] == 0
    assert plan(mdp, PlanSettings(min_patients=3)).is_patient_level
    assert plan(mdp, overrides={"cluster": {"1": {"force": "b"}}}).is_patient_level


@pytest.mark.parametrize(
    ("action", "outcome", "reason"),
    [("rare", "alive", "an action's label"), ("a", "rare", "an outcome")],
)
def test_a_label_of_few_patients_closes_the_plan(action, outcome, reason):
    table = log((50, [(1, "a", 1.0)], "alive"), (2, [(0, action, 1.0)], outcome))
    assert plan(compress(table)).header.patient_level_because == [reason]
