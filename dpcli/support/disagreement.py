"""The chance that a patient in some state, at any site, gets other than the commonest action."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.folds import cross_fit, patient_folds
from dpcli.stats.learner import MOST_ROWS, Model, Sample, fit_choice

N_FOLDS = 3
N_SITE_TYPES = 6
BLOCK_ROWS = 50_000
CALIBRATION_EDGES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
PRIOR_ROWS = 50  # a band with fewer rows than this stays nearer to the model than to its own rate


@dataclass(frozen=True, eq=False)
class Practice:
    """A model of the clinicians' choice at a few types of site, and its calibration."""

    features: list[str]
    model: Model
    site_shares: Floats  # of the rows, for each type of site
    predicted: Floats  # the calibration curve, from the model's disagreement...
    observed: Floats  # ...to that seen in held-out patients

    def disagreement(self, states: Floats) -> Floats:
        blocks = np.split(states, range(BLOCK_ROWS, len(states), BLOCK_ROWS))
        shared = (self.model, self.site_shares)
        found = map_blocks(_commonest, blocks, *shared, title="Measuring disagreement", local=True)
        return self.calibrated(np.concatenate(found)[:, 0])

    def calibrated(self, raw: Floats) -> Floats:
        return np.interp(raw, self.predicted, self.observed).astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        own = {name: getattr(self, name).tolist() for name in _VECTORS}
        model = {name: _packed(array) for name, array in self.model.to_arrays("").items()}
        return {"features": self.features, "model": model} | own

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Practice":
        arrays = {name: _unpacked(**packed) for name, packed in stored["model"].items()}
        vectors = (np.array(stored[name]) for name in _VECTORS)
        return cls(stored["features"], Model.from_arrays(arrays, ""), *vectors)


_VECTORS = ("site_shares", "predicted", "observed")


def fit_practice(
    features: list[str], sample: Sample, action: Ints, rows: Bools, seed: int
) -> tuple[Practice, Floats]:
    """Fit on the marked rows, and also give every row's disagreement without its own patient.

    One minus the largest of several noisy probabilities is too small, so it is calibrated against
    how often held-out patients did get another action.
    """
    rng, n_actions = np.random.default_rng(seed), max(2, int(action.max()) + 1)
    is_large = rows.sum() > 2 * MOST_ROWS  # half of the patients are then more than a fit reads
    fold = patient_folds(sample.patient, 2 if is_large else N_FOLDS, rng)
    seen = rows & (fold == 0) if is_large else rows
    fitted = _fit(sample, action, n_actions, seen, rng)
    shared = (sample, action, n_actions, rows, fitted, seen)
    title = "Modelling the clinicians' choice"
    raw, commonest = cross_fit(_held_out, fold, *shared, seed=seed, title=title).T
    practice = Practice(features, *fitted, *calibration(raw[rows], action[rows] != commonest[rows]))
    return practice, practice.calibrated(raw)


def calibration(predicted: Floats, differed: Bools) -> tuple[Floats, Floats]:
    """Return the knots of a rising curve from predictions to rates: binned isotonic regression."""
    from scipy.optimize import isotonic_regression

    _, band, n_rows = np.unique(
        np.searchsorted(CALIBRATION_EDGES, predicted), return_inverse=True, return_counts=True
    )
    mean = np.bincount(band, predicted) / n_rows
    rate = (np.bincount(band, differed) + PRIOR_ROWS * mean) / (n_rows + PRIOR_ROWS)
    rate = isotonic_regression(rate, weights=n_rows).x
    return np.r_[0, mean], np.r_[0, rate]


def _held_out(
    held_out: Bools,
    rng: Rng,
    sample: Sample,
    action: Ints,
    n_actions: int,
    rows: Bools,
    fitted: tuple[Model, Floats],
    seen: Bools,
) -> Floats:
    """The model `fitted` on the rows `seen` serves a fold that it never saw, or the only one."""
    if (seen & held_out).any() and (rows & ~held_out).any():
        fitted = _fit(sample, action, n_actions, rows & ~held_out, rng)
    wanted = np.flatnonzero(held_out)
    blocks = np.split(wanted, range(BLOCK_ROWS, len(wanted), BLOCK_ROWS))
    return np.concatenate([_commonest(sample.states[block], *fitted) for block in blocks])


def _fit(
    sample: Sample, action: Ints, n_actions: int, rows: Bools, rng: Rng
) -> tuple[Model, Floats]:
    """Return a model whose sites are types of site, and each type's share of the rows.

    Averaging over a few types costs the same whether there are ten sites or ten thousand.
    """
    from sklearn.cluster import KMeans

    model = fit_choice(sample, action, n_actions, rows, rng)
    size = np.bincount(sample.site[rows], minlength=len(model.site_traits))
    effects, traits = model.additive.intercepts[size > 0], model.site_traits[size > 0]
    size = size[size > 0]
    kind = np.unique(traits, axis=0, return_inverse=True)[1] if traits.size else 0 * size
    if kind.max() >= N_SITE_TYPES:
        kmeans = KMeans(N_SITE_TYPES, n_init=3, random_state=int(rng.integers(2**31)))
        kind = kmeans.fit_predict(traits, sample_weight=size)
    members = (kind == np.unique(kind)[:, None]) * size
    mean = (members / members.sum(1, keepdims=True)).astype(np.float32)
    additive = replace(model.additive, intercepts=mean @ effects)
    return replace(model, additive=additive, site_traits=mean @ traits), members.sum(1) / size.sum()


def _commonest(states: Floats, model: Model, site_shares: Floats) -> Floats:
    """Return two columns: the chance of not getting the commonest action, and that action."""
    anywhere = np.zeros((len(states), model.leaf_values.shape[1]), np.float32)
    for site, share in enumerate(site_shares.tolist()):
        anywhere += share * model.predict(states, site)
    return np.c_[(1 - anywhere.max(1)).clip(0), anywhere.argmax(1).astype(np.float32)]


def _packed(array: np.ndarray) -> dict[str, Any]:
    data = b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.str, "shape": list(array.shape), "data": data}


def _unpacked(dtype: str, shape: list[int], data: str) -> np.ndarray:
    return np.frombuffer(b64decode(data), dtype).reshape(shape).copy()
