"""The first-action semi-MDP that `plan` solves, estimated on the data and on each resample."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dpcli.arrays import Bools, Floats, Ints, Rng
from dpcli.summary.balance import balancing_weights
from dpcli.summary.visits import START, Visits

USUAL_CARE = -1


@dataclass(frozen=True, eq=False)
class Model:
    """What follows each option: a way to open a visit, with usual care until the next.

    Option i is usual care at node i, for the start and the K clusters. Arrays with a leading axis
    hold the data first and the resamples after it.
    """

    node: Ints  # (n_options,)
    action: Ints  # or USUAL_CARE
    everywhere: Bools  # given at every visit, as an expert may order, or only where it is safe
    reach: Floats  # the share of the cluster's visits at which it is given
    patients: Ints  # who were given it
    effective_patients: Floats  # fewer, where their weights are unequal
    reward: Floats  # (n_draws, n_options): discounted, until the next visit
    discount: Floats  # (n_draws, n_options, n_nodes): E[gamma^elapsed, if the next node is this]
    # The same two up to the end of the trajectory; one that is cut off ends at its last cluster.
    full_reward: Floats
    full_discount: Floats


@dataclass(frozen=True, eq=False)
class Openings:
    """The first row of each visit."""

    action: Ints  # (n_visits,): the summary action, or UNKNOWN_ACTION
    was_safe: Bools  # the raw action had precedent there
    safe: Bools  # (n_visits, n_actions): some raw action of this kind had precedent there
    points: Floats | None  # (n_visits, n_dims) to balance on


def estimate_model(
    visits: Visits,
    openings: Openings,
    *,
    n_clusters: int,
    n_nodes: int,
    is_cut_off: Bools,
    gamma: float,
    n_resamples: int,
    rng: Rng,
) -> Model:
    """Average what followed the visits under each option. `is_cut_off` is per trajectory.

    Resamples give each patient an exponential weight (the Bayesian bootstrap), which unlike
    drawing with replacement never leaves an observed option empty.
    """
    sequels = _sequels(visits, n_nodes, is_cut_off, gamma)
    draws = np.ones((visits.patient.max() + 1, 1 + n_resamples))
    draws[:, 1:] = rng.exponential(size=(len(draws), n_resamples))

    def total(members: Ints, weights: Floats | float = 1.0) -> Floats:
        patients, patient = np.unique(visits.patient[members], return_inverse=True)
        entries = np.broadcast_to(weights, members.shape), (patient, members)
        by_patient = sparse.csr_array(entries, shape=(len(patients), len(visits))) @ sequels
        return (by_patient.T @ draws[patients]).T

    at_node = [np.flatnonzero(visits.node == node) for node in range(n_clusters + 1)]
    sums = [total(members) for members in at_node]
    rows = [
        (node, USUAL_CARE, True, 1.0, *_patients(visits.patient[members], np.ones(len(members))))
        for node, members in enumerate(at_node)
    ]
    for node, members in enumerate(at_node[1:], 1):
        for action, everywhere, reached, given in _options(members, openings):
            weights = np.ones(given.sum())
            if openings.points is not None:
                weights = balancing_weights(openings.points[reached], given)
            under_action = total(reached[given], weights)
            if not everywhere:  # the visits that it does not reach keep usual care
                usual = total(reached)
                under_action *= usual[:, :1] / under_action[:, :1]
                under_action += (sums[node] - usual) * (len(reached) < len(members))
            sums.append(under_action)
            counts = _patients(visits.patient[reached[given]], weights)
            rows.append((node, action, everywhere, len(reached) / len(members), *counts))
    stacked = np.stack(sums, axis=1)
    means = stacked[..., 1:] / np.where(stacked[..., :1] > 0, stacked[..., :1], 1)
    return Model(
        *(np.array(column) for column in zip(*rows, strict=True)),
        reward=means[..., 0],
        discount=means[..., 2 : 2 + n_nodes].clip(min=0),
        full_reward=means[..., 1],
        full_discount=means[..., 2 + n_nodes :].clip(min=0),
    )


def _options(members: Ints, openings: Openings) -> Iterator[tuple[int, bool, Ints, Bools]]:
    """Yield each action with the visits that it would reach, and those of them that had it."""
    for action in np.unique(openings.action[members][openings.action[members] >= 0]):
        yield action, True, members, openings.action[members] == action
        reached = members[openings.safe[members, action]]
        given = (openings.action[reached] == action) & openings.was_safe[reached]
        if given.any():
            yield action, False, reached, given


def _patients(patient: Ints, weights: Floats) -> tuple[int, float]:
    mass = np.bincount(np.unique(patient, return_inverse=True)[1], weights)
    return len(mass), float(mass.sum() ** 2 / (mass @ mass)) if len(mass) else 0.0


def _sequels(visits: Visits, n_nodes: int, is_cut_off: Bools, gamma: float) -> sparse.csr_array:
    """Return a row per visit: 1, its two rewards, and its two discounts spread over the nodes."""
    discount = gamma**visits.elapsed
    full_reward, full_discount = visits.reward.tolist(), discount.tolist()
    continues = np.append(visits.node[1:] != START, False)
    for visit in np.flatnonzero(continues)[::-1].tolist():
        full_reward[visit] += full_discount[visit] * full_reward[visit + 1]
        full_discount[visit] *= full_discount[visit + 1]
    final = np.where(is_cut_off, visits.node[~continues], visits.next_node[~continues])
    ones = np.ones(len(visits), int)
    values = np.c_[ones, visits.reward, full_reward, discount, full_discount]
    columns = np.c_[
        0 * ones, ones, 2 * ones, 3 + visits.next_node, 3 + n_nodes + final[visits.trajectory]
    ]
    entries = values.ravel(), (np.arange(len(visits)).repeat(5), columns.ravel())
    return sparse.csr_array(entries, shape=(len(visits), 3 + 2 * n_nodes))
