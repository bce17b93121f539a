"""Screening a wide table for the features that best predict the action (thesis 6.3.2)."""

import numpy as np

from dpcli.runtime.arrays import Floats, Ints, Rng
from dpcli.runtime.parallel import map_blocks

N_TREES, N_THESIS_TREES, N_THESIS_BLOCKS = 80, 100, 4
SAMPLE_ROWS, ROWS_PER_TREE = 60_000, 4_000
RARE_SHARE = 0.01
TITLE = "Screening features"


def screening_sample(action: Ints, rng: Rng, n_rows: int = SAMPLE_ROWS) -> Ints:
    """Pick rows for the forest, each action in proportion to the square root of its frequency."""
    if len(action) <= n_rows:
        return np.arange(len(action))
    priority = rng.exponential(size=len(action)) * np.sqrt(np.bincount(action))[action]
    return np.sort(np.argpartition(priority, n_rows)[:n_rows])


def forest_importance(standard: Floats, action: Ints, group: Ints, rng: Rng) -> Floats:
    """Return the chi-squared gain of each column's splits in a random forest, on unseen groups.

    The usual importance scores a split on the rows that chose it. That rewards any column that
    tells patients apart, such as weight or a lab drawn once, because a patient's rows tend to
    share an action. Here each tree grows on half of the groups, and the other half scores it.
    """
    seeds = rng.integers(2**31, size=N_TREES).tolist()
    return np.mean(map_blocks(_held_out_gain, seeds, standard, action, group, title=TITLE), axis=0)


def _held_out_gain(seed: int, standard: Floats, action: Ints, group: Ints) -> Floats:
    """A split scores where it shifts the actions the same way in both halves; noise averages 0."""
    from sklearn.tree import DecisionTreeClassifier

    rng = np.random.default_rng(seed)
    side = (rng.permutation(group.max() + 1) % 2)[group]
    halves = [np.flatnonzero(side == half) for half in (0, 1)]
    halves = [rows[screening_sample(action[rows], rng, ROWS_PER_TREE)] for rows in halves]
    if not len(halves[1]):
        return np.zeros(standard.shape[1])
    n_tried = max(int(standard.shape[1] ** 0.5), standard.shape[1] // 10)
    model = DecisionTreeClassifier(
        criterion="entropy",
        max_depth=7,
        max_features=n_tried,
        min_samples_leaf=5,
        random_state=seed,
    )
    tree = model.fit(standard[halves[0]], action[halves[0]]).tree_
    splits = np.flatnonzero(tree.children_left >= 0)
    left, right = tree.children_left[splits], tree.children_right[splits]
    shifts = []
    for rows in halves:
        counts = tree.decision_path(standard[rows]).T @ np.eye(action.max() + 1)[action[rows]]
        size = counts.sum(1)
        shares = counts / np.maximum(size, 1)[:, None]
        shifts.append(shares[left] - shares[right])
    weight = size[left] * size[right] / np.maximum(size[splits], 1) / len(halves[1])
    gain = weight * (shifts[0] * shifts[1] / (shares[0] + RARE_SHARE)).sum(1)
    return np.bincount(tree.feature[splits], gain, minlength=standard.shape[1]).astype(float)


def thesis_importance(standard: Floats, action: Ints, rng: Rng) -> Floats:
    """Return the impurity importances of 100 class-balanced trees of depth 3."""
    seeds = rng.integers(2**31, size=N_THESIS_BLOCKS).tolist()
    return np.mean(map_blocks(_thesis_block, seeds, standard, action, title=TITLE), axis=0)


def _thesis_block(seed: int, standard: Floats, action: Ints) -> Floats:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        N_THESIS_TREES // N_THESIS_BLOCKS, max_depth=3, class_weight="balanced", random_state=seed
    )
    return forest.fit(standard, action).feature_importances_
