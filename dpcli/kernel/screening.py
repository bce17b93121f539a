"""Screening a wide table for the features that best predict the action (thesis 6.3.2)."""

import numpy as np

from dpcli.arrays import Floats, Ints, Rng
from dpcli.parallel import map_blocks

N_BLOCKS, TREES_PER_BLOCK = 10, 10


def forest_importance(standard: Floats, action: Ints, *, depth: int, rng: Rng) -> Floats:
    """Return each column's share of the impurity that a class-balanced random forest removes."""
    seeds = rng.integers(2**31, size=N_BLOCKS).tolist()
    shares = map_blocks(_importance, seeds, standard, action, depth, title="Screening features")
    return np.mean(shares, axis=0)


def _importance(seed: int, standard: Floats, action: Ints, depth: int) -> Floats:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        TREES_PER_BLOCK, max_depth=depth, class_weight="balanced", random_state=seed, n_jobs=1
    )
    return forest.fit(standard, action).feature_importances_
