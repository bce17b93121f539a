"""The first-action semi-MDP that `plan` solves, estimated on the data and on each resample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.summary.balance import balancing_weights, prognosis, standardised
from dpcli.summary.visits import START, Nodes, Visits

USUAL_CARE = -1


@dataclass(frozen=True, eq=False)
class Model:
    """What follows each option: a way to open a visit, with usual care until the next.

    Option i is usual care at node i, for the start and the K clusters. Arrays with a leading axis
    hold the data first and the resamples after it.
    """

    node: Ints  # (n_options,)
    action: Ints  # or USUAL_CARE
    advisable: Bools  # given just where it is safe, as a plan advises
    everywhere: Bools  # given at every visit, as an expert may order
    reach: Floats  # the share of the cluster's visits at which it is given
    patients: Ints  # who were given it
    effective_patients: Floats  # fewer, where their weights are unequal
    reward: Floats  # (n_draws, n_options): discounted, until the next visit
    discount: Floats  # (n_draws, n_options, n_nodes): E[gamma^elapsed, if the next node is this]


@dataclass(frozen=True, eq=False)
class FirstRows:
    """The first row of each visit."""

    action: Ints  # (n_visits,): the summary action, or UNKNOWN_ACTION
    was_safe: Bools  # the raw action had precedent there
    safe: Bools  # (n_visits, n_actions): some raw action of this kind had precedent there
    points: Floats  # (n_visits, n_dims) to adjust for; with no dimensions, nothing is adjusted


@dataclass(frozen=True, eq=False)
class _Option:
    node: int
    action: int
    advisable: bool
    everywhere: bool
    reached: Ints  # the visits at which it would be given
    given: Ints  # those of them at which it was
    weights: Floats  # that make the second stand for the first


def estimate_model(
    visits: Visits, first_rows: FirstRows, nodes: Nodes, gamma: float, n_resamples: int, rng: Rng
) -> Model:
    """Average what followed the visits under each option.

    Resamples give each patient an exponential weight (the Bayesian bootstrap), which unlike
    drawing with replacement never leaves an observed option empty.
    """
    at_node = [np.flatnonzero(visits.node == node) for node in range(nodes.first_end)]
    z = np.zeros(first_rows.points.shape)
    for members in filter(len, at_node[1:]):
        z[members] = standardised(first_rows.points[members])
    options = list(_options(at_node, first_rows, z))
    results = _visit_results(visits, z, nodes, gamma)
    draws = np.ones((visits.patient.max() + 1, 1 + n_resamples))
    draws[:, 1:] = rng.exponential(size=(len(draws), n_resamples))
    total = partial(_total, results, visits.patient, draws)
    sums = np.empty((1 + n_resamples, len(options), results.shape[1]))
    for index, option in enumerate(options):
        sums[:, index] = total(option.given, option.weights)
        if not option.everywhere:  # the other visits keep usual care
            replaced = total(option.reached, np.ones(len(option.reached)))
            sums[:, index] *= replaced[:, :1] / sums[:, index, :1]
            sums[:, index] += sums[:, option.node] - replaced
    sums /= np.where(sums[..., :1] > 0, sums[..., :1], 1)
    counts = np.array([_patients(visits.patient[each.given], each.weights) for each in options])
    return Model(
        node=np.array([each.node for each in options]),
        action=np.array([each.action for each in options]),
        advisable=np.array([each.advisable for each in options]),
        everywhere=np.array([each.everywhere for each in options]),
        reach=np.array([len(each.reached) / max(len(at_node[each.node]), 1) for each in options]),
        patients=counts[:, 0].astype(int),
        effective_patients=counts[:, 1],
        reward=sums[..., 1],
        discount=sums[..., 2:],
    )


def _options(at_node: Sequence[Ints], first_rows: FirstRows, z: Floats) -> Iterator[_Option]:
    for node, members in enumerate(at_node):
        yield _Option(node, USUAL_CARE, False, True, members, members, np.ones(len(members)))
    for node, members in enumerate(at_node[1:], 1):
        actions, safe = first_rows.action[members], first_rows.safe[members]
        for action in np.unique(actions[actions != UNKNOWN_ACTION]):
            given = members[actions == action]
            safely = given[first_rows.was_safe[given]]
            always = len(safely) == len(given) and bool(safe[:, action].all())
            yield _Option(node, action, always, True, members, given, balancing_weights(z[given]))
            if len(safely) and not always:
                reached = members[safe[:, action]]
                weights = balancing_weights(z[safely] - z[reached].mean(axis=0))
                yield _Option(node, action, True, False, reached, safely, weights)


def _total(
    results: sparse.csr_array, patient: Ints, draws: Floats, members: Ints, weights: Floats
) -> Floats:
    """Sum the weighted rows `members` of `results`, under each draw of the patients' weights."""
    entries = weights, (patient[members], members)
    grouping = sparse.csr_array(entries, shape=(len(draws), len(patient)))
    return ((grouping @ results).T @ draws).T


def _patients(patient: Ints, weights: Floats) -> tuple[int, float]:
    mass = np.bincount(patient, weights)[np.bincount(patient) > 0]
    return len(mass), float(mass.sum() ** 2 / (mass @ mass)) if len(mass) else 0.0


def _visit_results(visits: Visits, z: Floats, nodes: Nodes, gamma: float) -> sparse.csr_array:
    """Return a row per visit: 1, its reward, and its discount in the column of its next node."""
    discount = gamma**visits.elapsed
    following = sparse.eye_array(nodes.count, format="csr")[visits.next_node] * discount[:, None]
    following = following.tocsr()
    gains = np.c_[visits.reward, following[:, nodes.first_end :].toarray()]
    if z.any():
        gains += _change_in_prognosis(visits, z, gains, nodes, discount)
    blocks = np.ones((len(visits), 1)), gains[:, :1], following[:, : nodes.first_end], gains[:, 1:]
    return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")


def _change_in_prognosis(
    visits: Visits, z: Floats, gains: Floats, nodes: Nodes, discount: Floats
) -> Floats:
    """Return discount · h(next visit) - h(this visit), h being the prognosis within a cluster.

    Without it, a mild case whom treatment moves into a cluster of sicker patients takes on their
    outcomes, and the treatment is blamed. `gains` holds the reward and each end state's discount.
    """
    ends = visits.next_node >= nodes.first_end
    is_cut_off = visits.next_node == nodes.cut_off
    eventual = gains.copy()
    eventual[is_cut_off, 1:] = 0
    if (ends & ~is_cut_off).any():  # for the slopes, a cut-off stay goes on to an average ending
        eventual[is_cut_off] += discount[is_cut_off, None] * gains[ends & ~is_cut_off].mean(axis=0)
    step = sparse.diags_array((discount * ~ends)[:-1], offsets=1, format="csr")
    eventual = spsolve_triangular(-step, eventual, lower=False, unit_diagonal=True)
    own = np.zeros_like(gains)
    for node in np.unique(visits.node[visits.node != START]):
        members = visits.node == node
        own[members] = prognosis(z[members], eventual[members])
    return step @ own + ((discount * is_cut_off - 1)[:, None]) * own
