import numpy as np
import pytest

from dpcli.policy.model import ActionValues
from dpcli.policy.rules import DEFER, ActionMasks, DecisionRule
from tests.policy.tables import advise, learn, stays

# One state worth 10 under usual care. The rarest action looks best, but has no precedent.
ESTIMATES = ActionValues(
    usual=np.array([10.0]),
    spread=np.array([2.0]),
    advantage=np.array([[-1.4, 1.0, 2.0, 4.0]]),
    propensity=np.array([[0.55, 0.25, 0.14, 0.06]]),
    noise=np.array([[0.1, 0.2, 1.5, 0.1]]),
)


def decide(rule, safe=(1, 1, 1, 0), forbidden=(0, 0, 0, 0), is_supported=True):
    masks = ActionMasks(
        np.array([safe], bool), np.array([is_supported]), np.array([forbidden], bool)
    )
    return rule.choose(ESTIMATES, masks, None)[0], rule.value(ESTIMATES, masks, None)[0]


def test_cautious_takes_the_best_lower_bound_and_backs_it_up():
    assert decide(DecisionRule("cautious", 0.5, 0)) == pytest.approx(
        (1, 10.8)
    )  # 1 - 0.2 beats 2 - 1.5
    assert decide(DecisionRule("cautious", 0, 0)) == pytest.approx((2, 12))


@pytest.mark.parametrize(
    ("rule", "is_supported"),
    [
        (DecisionRule("cautious", 3, 0), True),
        (DecisionRule("cautious", 0.5, 0.3), True),
        (DecisionRule("cautious", 0.5, 0, may_deviate=False), True),
        (DecisionRule("cautious", 0.5, 0), False),
    ],
)
def test_deferring_is_worth_usual_care(rule, is_supported):
    assert decide(rule, is_supported=is_supported) == (DEFER, 10)


def test_deferring_does_not_count_on_a_forbidden_action():
    decision = decide(DecisionRule("cautious", 3, 0), forbidden=(0, 0, 1, 1))
    assert decision == pytest.approx((1, 9.8))  # 1 - 1.2 beats (0.55·-1.4 + 0.25·1) / 0.8
    decision = decide(DecisionRule("cautious", 9, 0), forbidden=(0, 0, 1, 1))
    assert decision == pytest.approx((DEFER, 9.35))


def test_bcq_keeps_actions_near_the_commonest():
    assert decide(DecisionRule("bcq", 0, 0.3)) == pytest.approx((1, 11))  # 0.14 / 0.55 is under 0.3


def test_spibb_moves_only_the_probability_of_well_known_actions():
    gain = 0.55 * 3.4 + 0.25 * 1
    assert decide(DecisionRule("spibb", 0, 0)) == pytest.approx((2, 10 + gain))
    assert decide(DecisionRule("spibb", 0, 0), safe=(0, 1, 1, 0)) == pytest.approx((DEFER, 10.25))


def test_dprl_allows_only_actions_that_beat_usual_care_as_it_is():
    # Staying is best if followed by "good", but under usual care it averages 2 against 3.
    frame = stays(
        (10, [(0, "leave", 3)]),
        (5, [(0, "stay", 0), (1, "good", 4)]),
        (5, [(0, "stay", 0), (1, "bad", 0)]),
        (5, [(2, "leave", 1)]),
    )
    advised = {
        method: advise(learn(frame, method=method, regressor="tabular"), x=[0.0, 1.0, 2.0])
        for method in ("dprl", "safe-fqi-mask")
    }
    assert advised["dprl"]["recommended_action"].to_list() == ["leave", "good", None]
    assert advised["safe-fqi-mask"]["recommended_action"].to_list() == ["stay", "good", "leave"]
