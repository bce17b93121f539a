"""The parts of the default learner, against exact answers."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal

from dpcli.policy.allowing import allow
from dpcli.policy.effects import Design
from dpcli.policy.next_state import cell_effects
from dpcli.policy.rules import ActionMasks, DecisionRule
from dpcli.policy.single_effects import SIZES, fit_single_effects
from dpcli.policy.treatments import Treatments

# Two drugs, off or on: none, second, first, both.
DRUGS = Treatments(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), are_doses=True)


def test_main_effects_are_the_posterior_mean_over_the_priors():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(30, 2)), np.zeros(30)]
    y = x @ [0.5, -0.2, 0] + rng.normal(size=30)
    found = fit_single_effects(x.T @ x, x.T @ y, 1.0, 2, csr_array(np.eye(1)), *np.ones((2, 1)))
    x, sizes = x[:, :2], [0, *SIZES]
    covariances = [np.eye(30) + size**2 * x @ x.T for size in sizes]
    weights = [multivariate_normal(cov=c).pdf(y) for c in covariances] * np.r_[6, np.ones(6)]
    means = [s**2 * x.T @ np.linalg.solve(c, y) for s, c in zip(sizes, covariances, strict=True)]
    assert found.main == pytest.approx(np.average(means, 0, weights))


def test_a_threshold_in_one_of_many_features_is_found_and_noise_is_not():
    rng = np.random.default_rng(0)
    states = rng.random((6000, 12)).astype(np.float32)
    residual = rng.normal(size=(6000, 2)).astype(np.float32)
    design = Design.choose(states, np.ones(2), states[:, :2])
    terms = design.segments.terms(states)
    columns = design.columns(terms, residual).astype(float)
    for effect in (np.where(states[:, 3] > 0.6, -0.4, 0.2), np.zeros(6000)):
        outcome = effect * residual[:, 0] + rng.normal(size=6000)
        score = design.scores(terms, residual, outcome)
        assert score == pytest.approx(outcome @ columns, abs=0.01)
        fitted = design.fit(columns.T @ columns, score, 1.0).mean_at(states)[:, 0]
        assert np.abs(fitted - effect).mean() < 0.015 + effect.std() / 4


def test_cells_are_shrunk_as_far_as_their_halves_disagree():
    counts, agreeing = np.full((2, 1, 2), 50.0), np.array([[[50.0, -50.0]]] * 2)
    assert cell_effects(agreeing, counts)[0][0] == pytest.approx([100 / 101, -100 / 101])
    assert not cell_effects(agreeing * [[[1]], [[-1]]], counts)[0].any()


def test_a_drug_is_advised_by_ranges_of_its_levels_and_a_label_alone():
    drug = Treatments(np.arange(3)[:, None], are_doses=True)
    ranges = {tuple(np.flatnonzero(option)) for option in drug.options(0)}
    assert ranges == {(0,), (1,), (2,), (0, 1), (1, 2)}
    assert (Treatments.of_labels(3).options(0) == np.eye(3)).all()


def allowed(advantage, propensity=(0.4, 0.4, 0.1, 0.1), safe=(1, 1, 1, 1), advised=(0, 1), odds=0):
    masks = ActionMasks(np.array([safe], bool), np.ones(1, bool), np.zeros((1, 4), bool))
    estimates = np.array([advantage], float), np.full((1, 4), 0.1), np.array([propensity])
    return allow(*estimates, masks, DRUGS, advised, DecisionRule("cautious", 1, 0, min_odds=odds))


def test_advice_on_one_drug_leaves_the_other_open():
    found = allowed([-0.2, -0.2, 0.8, 0.8])
    assert found.actions[0].tolist() == [False, False, True, True]
    assert found.stake[0] == pytest.approx([1, 0])
    assert allowed([-0.7, 0.3, 0.3, 1.3]).actions[0].tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "options",
    [{"safe": (1, 1, 0, 0)}, {"advised": [1]}, {"odds": 0.3}, {"propensity": (0, 0.01, 0.5, 0.49)}],
    ids=["no precedent", "not kept", "too rare", "unanimous"],
)
def test_a_gain_is_not_enough(options):
    assert not allowed([-0.2, -0.2, 0.8, 0.8], **options).actions.any()
