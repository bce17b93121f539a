import numpy as np

from dpcli.kernel.screening import forest_importance, screening_sample


def test_features_that_only_identify_a_patient_lose_to_a_weak_real_one():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 30)
    vital, habit = rng.normal(size=len(patient)), rng.normal(size=100)[patient]
    action = (0.5 * vital + 1.5 * habit + rng.logistic(size=len(patient)) > 0).astype(int)
    states = np.column_stack([vital, rng.normal(size=(100, 9))[patient]]).astype(np.float32)
    importance = forest_importance(states, action, patient, rng)
    assert importance[0] > 2 * importance[1:].max()


def test_an_interaction_is_found():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(2000, 12)).astype(np.float32)
    action = (states[:, 3] * states[:, 7] > 0).astype(int)
    importance = forest_importance(states, action, np.arange(2000), rng)
    assert set(np.argsort(importance)[-2:]) == {3, 7}


def test_the_sample_favours_rare_actions():
    action = np.repeat([0, 1], [160_000, 10_000])
    rows = screening_sample(action, np.random.default_rng(0), 1000)
    assert len(set(rows)) == 1000
    assert abs(action[rows].mean() - 0.2) < 0.04  # 100 / (400 + 100)
