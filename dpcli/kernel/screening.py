"""Screening a wide table for the features that best predict the action (thesis 6.3.2)."""

from typing import Any

import numpy as np

from dpcli.arrays import Floats, Ints, Rng
from dpcli.parallel import map_blocks

N_BLOCKS = 4
SAMPLE_ROWS, ROWS_PER_TREE = 40_000, 10_000
THESIS_FOREST = {"n_estimators": 100 // N_BLOCKS, "max_depth": 3, "class_weight": "balanced"}
# Shallow trees with few candidates per split reward proxies of the strongest feature, and with
# balanced weights a handful of rows of a rare action can promote noise.
FOREST = {
    "n_estimators": 40 // N_BLOCKS,
    "max_depth": 7,
    "max_features": 0.3,
    "min_samples_leaf": 10,
    "criterion": "entropy",
}


def screening_sample(action: Ints, rng: Rng) -> Ints:
    """Pick rows for the forest, each action in proportion to the square root of its frequency."""
    priority = rng.exponential(size=len(action)) * np.sqrt(np.bincount(action))[action]
    return np.sort(np.argsort(priority, kind="stable")[:SAMPLE_ROWS])


def forest_importance(standard: Floats, action: Ints, *, thesis: bool, rng: Rng) -> Floats:
    """Return each column's share of the impurity that a random forest removes."""
    shape = THESIS_FOREST if thesis else FOREST | {"max_samples": min(ROWS_PER_TREE, len(action))}
    seeds = rng.integers(2**31, size=N_BLOCKS).tolist()
    shares = map_blocks(_importance, seeds, standard, action, shape, title="Screening features")
    return np.mean(shares, axis=0)


def _importance(seed: int, standard: Floats, action: Ints, shape: dict[str, Any]) -> Floats:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(**shape, random_state=seed, n_jobs=1)
    return forest.fit(standard, action).feature_importances_
