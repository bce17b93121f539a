"""The one way to divide patients, and to fit on some while predicting for the others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dpcli.runtime.arrays import Ints, Rng
from dpcli.runtime.parallel import map_blocks


def patient_folds(patient: Ints, n_folds: int, rng: Rng) -> Ints:
    """Give each row a fold from 0, keeping each patient's rows together.

    Folds differ by at most one patient. With fewer patients than folds, the last are empty.
    """
    present = np.flatnonzero(np.bincount(patient))
    fold = np.zeros(present[-1] + 1, np.int16)
    fold[present] = rng.permutation(len(present)) % n_folds
    return fold[patient]


def cross_fit(
    predict: Callable[..., np.ndarray], fold: Ints, *shared: Any, seed: int, title: str
) -> np.ndarray:
    """Return, for every row, the prediction of a fit that never saw its fold.

    `predict(held_out, rng, *shared)` fits on the rows where the mask `held_out` is false, and
    returns an array for those where it is true (Chernozhukov et al. 2018).
    """
    folds = np.flatnonzero(np.bincount(fold)).tolist()
    parts = map_blocks(_predict_fold, folds, predict, fold, seed, shared, title=title)
    predictions = np.empty((len(fold), *parts[0].shape[1:]), parts[0].dtype)
    for number in reversed(folds):
        predictions[fold == number] = parts.pop()
    return predictions


def _predict_fold(
    number: int, predict: Callable[..., np.ndarray], fold: Ints, seed: int, shared: tuple[Any, ...]
) -> np.ndarray:
    return predict(fold == number, np.random.default_rng([seed, number]), *shared)
