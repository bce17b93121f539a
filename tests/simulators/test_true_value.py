import numpy as np
import pytest

import dpcli
from dpcli.artifacts.true_value import true_value
from dpcli.cohort.advice import Advice, Adviser
from dpcli.cohort.conditions import parse_conditions
from dpcli.io.containers import Artifact
from dpcli.policy.strategy import Strategy, StrategyRule
from dpcli.simulators import hospital, hypotension, sepsis


def rule(labels, choose, features=()):
    def advise(cohort):
        marks = choose(*(cohort.column(name).to_numpy() for name in features))
        return Advice(labels, np.broadcast_to(marks, (len(cohort), len(labels))))

    return Adviser(advise, None, list(features), np.zeros(0, np.uint64))


def always(label):
    return rule([label], lambda: True)


def simulated(world, **options):
    return dpcli.simulate(dpcli.SimulateSettings(world=world, trajectories=300, **options))


def prepared(**options):
    return dpcli.prepare(
        simulated("hypotension"), dpcli.PrepareSettings(**hypotension.ROLES | options)
    )


@pytest.mark.parametrize(("gamma", "known"), [(None, -0.750567), (1, -0.809242)])
def test_never_treating_sepsis_has_its_known_value(gamma, known):
    truth = true_value("sepsis", always(0), Artifact(), gamma=gamma)
    assert truth.is_exact
    assert truth.value == pytest.approx(known, abs=1e-6)


def test_deferring_falls_back_on_the_behaviour_that_was_simulated():
    like = dpcli.prepare(simulated("sepsis", behavior="optimal"), dpcli.PrepareSettings())
    truth = true_value("sepsis", rule([0], lambda: False), like)
    assert truth.is_exact
    assert [truth.value, truth.usual_care] == pytest.approx([0.374512] * 2, abs=1e-6)


def test_the_horizon_ends_the_count():
    assert true_value("robot-room", always("left"), Artifact(), horizon=3).value == pytest.approx(
        -0.12
    )


def test_rollouts_through_a_recipe_agree_with_the_exact_value():
    table = simulated("sepsis")
    with_history = dpcli.prepare(table, dpcli.PrepareSettings(history=1))
    ventilate = rule([4, 6], lambda oxygen: oxygen[:, None] == [1, 0], ["oxygen"])
    exact = true_value("sepsis", ventilate, table, horizon=5)
    played = true_value("sepsis", ventilate, with_history, horizon=5, n_rollouts=3000)
    assert (exact.is_exact, played.is_exact) == (True, False)
    assert played.value == pytest.approx(exact.value, abs=4 * played.value_error)
    assert played.gain == pytest.approx(exact.gain, abs=4 * played.gain_error)


def test_walking_down_the_gridworld_road_earns_one():
    truth = true_value("gridworld", always("down"), Artifact(), gamma=1, n_rollouts=100)
    assert (truth.value, truth.value_error) == (1, 0)


def test_both_policies_get_the_same_luck():
    truth = true_value("hypotension", rule(["none"], lambda: False), prepared(), n_rollouts=200)
    assert (truth.gain, truth.gain_error) == (0, 0)
    assert truth.value_error > 0


def test_heart_failure_does_better_without_fluid_and_nobody_without_treatment():
    like = prepared()
    labels = like.frame["action"].unique().to_list()
    dry = np.array(["fluid" not in label for label in labels])
    spare = rule(labels, lambda failing: (failing[:, None] == 1) & dry, ["heart_failure"])
    assert true_value("hypotension", spare, like, n_rollouts=1000).gain > 0.05
    assert true_value("hypotension", always("none"), like, n_rollouts=1000).gain < -0.1


def test_the_value_is_that_of_the_reward_in_the_recipe():
    like = prepared(death=None, exclude=["died"], in_range=["map_mmhg=65:"], max_steps=4)
    logged = like.frame["reward"].sum() / 300
    truth = true_value("hypotension", always("none"), like, n_rollouts=1000)
    assert truth.usual_care == pytest.approx(logged, abs=0.25)
    assert truth.usual_care > 1  # more than survival could earn


@pytest.mark.parametrize(
    ("world", "adviser", "like", "message"),
    [
        ("sepsis", always(0), simulated("gridworld"), "came from the world gridworld"),
        ("sepsis", always("up"), Artifact(), "has no action 'up'"),
        ("sepsis", rule([0], bool, ["map"]), Artifact(), "lacks 1 of the policy's features"),
        ("hypotension", always("none"), Artifact(), "prepare --dose"),
    ],
)
def test_advice_from_another_world_is_refused(world, adviser, like, message):
    with pytest.raises(dpcli.InputError, match=message):
        true_value(world, adviser, like, n_rollouts=2)


def test_a_nudge_is_worth_what_its_odds_say():
    like = simulated("sepsis", epsilon=1.0)

    def advise(cohort):
        return Advice([0], np.ones((len(cohort), 1), bool), odds=np.full(len(cohort), 7.0))

    half = np.tile([0.5, *[0.5 / 7] * 7], (1440, 1))  # odds of 1 to 7, times 7
    expected = sepsis.mdp().value(half, gamma=0.98, horizon=20)
    assert true_value("sepsis", Adviser(advise), like).value == pytest.approx(expected)


def test_a_strategy_in_the_hospitals_gains_what_the_world_says():
    name = "no-fluid-in-heart-failure"
    like = dpcli.prepare(simulated("hospital"), dpcli.PrepareSettings(**hospital.ROLES))
    rule = StrategyRule(
        when=parse_conditions(["heart_failure == true"]), give=parse_conditions(["fluid_ml == 0"])
    )
    truth = true_value("hospital", Strategy([rule]).adviser(), like, n_rollouts=600)
    known = 2 * hospital.Hospitals().gain(hospital.GUIDELINES[name], n=2000)
    assert truth.gain == pytest.approx(known, abs=3 * truth.gain_error)
    assert truth.gain > 2 * truth.gain_error


def test_advice_starts_at_time_zero_and_stops_with_the_follow_up():
    like, seen = prepared(start_when=["map_mmhg < 60"], max_steps=2), []

    def advise(cohort):
        seen.append(cohort.column("map_mmhg").filter(cohort.trajectories.is_last))
        assert cohort.trajectories.step.max() < 2
        assert cohort.column("map_mmhg").filter(cohort.trajectories.is_first).max() < 60
        return Advice(["none"], np.ones((len(cohort), 1), bool))

    truth = true_value("hypotension", Adviser(advise, reads_history=True), like, n_rollouts=1000)
    logged = like.frame["reward"].sum() / like.frame["trajectory_id"].n_unique()
    assert truth.usual_care == pytest.approx(logged, abs=0.2)
    assert truth.gain < -2 * truth.gain_error
    assert len(seen) > 3  # time zero comes at different hours
