import numpy as np
import pytest
from sklearn import metrics

from dpcli.kernel.scores import action_scores, design_effect, share_between


def test_scores_match_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    probability = rng.dirichlet(np.ones(3), 6)[rng.integers(6, size=200)]
    action = rng.choice(3, 200, p=[0.7, 0.2, 0.1])
    assert vars(action_scores(np.log(probability), action)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(action, probability.argmax(1)),
            "log_loss": metrics.log_loss(action, probability),
            "auc": metrics.roc_auc_score(
                action, probability, multi_class="ovr", average="weighted"
            ),
        }
    )


def test_a_single_action_has_no_auc():
    assert action_scores(np.log([[0.5, 0.5]]), np.array([1])).auc is None


def test_rows_that_err_alike_count_as_one():
    guess, group = np.full((8, 2), 0.5), np.repeat([0, 1], 4)
    assert design_effect(guess, group, group) == 4
    assert design_effect(guess, np.tile([0, 1], 4), group) == 1


def test_share_between_tells_constant_features_from_changing_ones():
    columns = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 2], [5, 5, 5, 5]], float).T
    assert share_between(columns, np.array([0, 0, 1, 1])).tolist() == [1, 0, 0.5, 0]
