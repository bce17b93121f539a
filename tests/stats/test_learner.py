import numpy as np
import pytest
from scipy.special import expit

from dpcli.stats.folds import cross_fit, patient_folds
from dpcli.stats.learner import Model, Sample, cross_fit_choice, fit_choice, fit_outcome


def sample_of(n, n_features, rng, n_sites=1):
    states = rng.normal(size=(n, n_features)).astype(np.float32)
    return Sample(states, np.arange(n), rng.integers(n_sites, size=n))


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: np.abs(x[:, :3]).sum(1),
        lambda x: 2.0 * (x[:, 5] > 0.4),
        lambda x: 2.0 * ((x[:, 0] > 0) & (x[:, 1] < 0.5)),
    ],
    ids=["curves", "threshold", "interaction"],
)
def test_it_finds_a_shape_among_forty_features(shape):
    rng = np.random.default_rng(0)
    sample, fresh = sample_of(4000, 40, rng), sample_of(2000, 40, rng)
    outcome = shape(sample.states) + 0.5 * rng.normal(size=4000)
    model = fit_outcome(sample, outcome, np.ones(4000, bool), rng)
    truth = shape(fresh.states)
    assert np.square(model.predict(fresh.states) - truth).mean() < 0.1 * truth.var()


@pytest.mark.parametrize("n_sites", [3, 200])
def test_it_finds_each_sites_habit(n_sites):
    rng = np.random.default_rng(1)
    sample = sample_of(20_000, 2, rng, n_sites)
    truth = expit(sample.states[:, 0] + np.linspace(-2, 2, n_sites)[sample.site])
    treated = (rng.random(20_000) < truth) * 1
    model = fit_choice(sample, treated, 2, np.ones(20_000, bool), rng)
    assert np.abs(model.predict(sample.states, sample.site)[:, 1] - truth).mean() < 0.04
    stored = Model.from_arrays(model.to_arrays("choice_"), "choice_")
    assert np.array_equal(stored.predict(sample.states, 1), model.predict(sample.states, 1))


@pytest.mark.parametrize(("n", "n_features"), [(1, 1), (2, 0), (7, 3), (60, 200)])
def test_tiny_and_wide_tables_give_probabilities(n, n_features):
    rng = np.random.default_rng(n)
    sample = sample_of(n, n_features, rng)
    fold = patient_folds(sample.patient, 4, rng)
    found = cross_fit_choice(sample, np.arange(n) % 3, 4, np.ones(n, bool), fold, 0)
    assert found.shape == (n, 4)
    assert found.sum(1) == pytest.approx(1, abs=1e-5)


def test_a_row_is_predicted_without_its_patient():
    def sum_of_the_others(held_out, rng, values):
        return np.full(held_out.sum(), values[~held_out].sum())

    patient, values = np.array([0, 0, 2, 5, 5]), np.array([1, 2, 10, 100, 200])
    fold = patient_folds(patient, 3, np.random.default_rng(0))
    found = cross_fit(sum_of_the_others, fold, values, seed=0, title="")
    assert found.tolist() == [310, 310, 303, 13, 13]
