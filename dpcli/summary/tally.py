"""Proportions with their counts, patients and intervals (equations 6.1 and 6.2)."""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.runtime.arrays import Floats, Ints
from dpcli.summary.visits import Visits

Z_95 = 1.959964


@dataclass(frozen=True, eq=False)
class Shares:
    """Shares sum to 1 over the last axis. An unobserved row has shares of 0, between 0 and 1."""

    counts: Ints
    patients: Ints
    shares: Floats
    lower: Floats
    upper: Floats

    def named(self, name: str) -> dict[str, np.ndarray]:
        parts = ("counts", "patients", "lower", "upper")
        return {name: self.shares} | {f"{name}_{part}": getattr(self, part) for part in parts}


def describe_visits(
    visits: Visits, action: Ints, first_action: Ints, end: Ints, shape: tuple[int, int, int]
) -> dict[str, np.ndarray]:
    """Return the summary MDP's descriptive arrays, as docs/summary-mdp.md lists them.

    `visits` are to clusters, `end` is each trajectory's end state, and `shape` counts the
    clusters, actions and states.
    """
    k, n_actions, n_states = shape
    cluster, known = visits.node - 1, action != UNKNOWN_ACTION
    seen, pair = visits.subset(known), (cluster[known], action[known])
    behavior = tally(pair, seen.patient, (k, n_actions))
    arrays = tally((*pair, seen.next_node - 1), seen.patient, shape).named("transitions")
    arrays["counts"] = arrays.pop("transitions_counts")
    arrays |= behavior.named("behavior") | {"observed": behavior.counts > 0}
    for name, values in {"rewards": seen.reward, "elapsed": seen.elapsed}.items():
        totals = np.zeros((k, n_actions))
        np.add.at(totals, pair, values)
        arrays[name] = totals / behavior.counts.clip(min=1)
    arrays |= _outcomes(pair, seen, end, (k, n_actions, n_states - k)).named("outcomes")
    arrays |= _outcomes((cluster,), visits, end, (k, n_states - k)).named("cluster_outcomes")
    whole = tally((cluster,), visits.patient, (k,))
    opened = first_action != UNKNOWN_ACTION
    first = tally((cluster[opened], first_action[opened]), visits.patient[opened], (k, n_actions))
    arrays |= {"visits": whole.counts, "cluster_patients": whole.patients}
    return arrays | {"first_behavior": first.shares, "first_patients": first.patients}


def _outcomes(index: tuple[Ints, ...], visits: Visits, end: Ints, shape: tuple[int, ...]) -> Shares:
    """Count how stays ended, each once, however often it came back."""
    key = np.ravel_multi_index((*index, visits.trajectory), (*shape[:-1], len(end)))
    once = np.unique(key, return_index=True)[1]
    index = (*(axis[once] for axis in index), end[visits.trajectory[once]])
    return tally(index, visits.patient[once], shape)


def tally(index: tuple[Ints, ...], patient: Ints, shape: tuple[int, ...]) -> Shares:
    """Count events at `index`, with 95% Wilson intervals on an effective sample size.

    A patient's events are not independent. The effective size comes from the variance between
    patients, and is kept between what full dependence and full independence would give.
    """
    size, n_last = int(np.prod(shape)), shape[-1]
    n_patients = int(patient.max(initial=0)) + 1
    cell = np.ravel_multi_index(index, shape)
    pairs, hits = np.unique(cell * n_patients + patient, return_counts=True)
    cell, patient = np.divmod(pairs, n_patients)
    _, in_row = np.unique(cell // n_last * n_patients + patient, return_inverse=True)
    tries = np.bincount(in_row, hits)[in_row]  # the same patient's events in the whole row

    def total(values: np.ndarray) -> Floats:
        return np.bincount(cell, values, size).reshape(shape).astype(float)

    counts, cross = total(hits), total(hits * tries)
    n = counts.sum(axis=-1, keepdims=True).clip(min=1)
    squared_tries = cross.sum(axis=-1, keepdims=True).clip(min=1)
    shares = counts / n
    scatter = total(hits**2) - 2 * shares * cross + shares**2 * squared_tries
    effective = np.clip(
        shares * (1 - shares) * n**2 / scatter.clip(min=1e-9), n**2 / squared_tries, n
    )
    lower, upper = _wilson(shares, effective)
    return Shares(
        counts=counts.astype(np.int64),
        patients=np.bincount(cell, minlength=size).reshape(shape),
        shares=shares,
        lower=lower,
        upper=np.where(counts.any(axis=-1, keepdims=True), upper, 1.0),
    )


def _wilson(share: Floats, n: Floats) -> tuple[Floats, Floats]:
    pull = Z_95**2 / n
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
