"""The first-action semi-MDP that `plan` solves, estimated on the data and on each resample."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from dpcli.arrays import Bools, Floats, Ints, Rng
from dpcli.summary.balance import balancing_weights, prognosis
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
    everywhere: Bools  # given at every visit, as an expert may order, or only where it is safe
    reach: Floats  # the share of the cluster's visits at which it is given
    patients: Ints  # who were given it
    effective_patients: Floats  # fewer, where their weights are unequal
    reward: Floats  # (n_draws, n_options): discounted, until the next visit
    discount: Floats  # (n_draws, n_options, n_nodes): E[gamma^elapsed, if the next node is this]


@dataclass(frozen=True, eq=False)
class Openings:
    """The first row of each visit."""

    action: Ints  # (n_visits,): the summary action, or UNKNOWN_ACTION
    was_safe: Bools  # the raw action had precedent there
    safe: Bools  # (n_visits, n_actions): some raw action of this kind had precedent there
    points: Floats | None  # (n_visits, n_dims) to adjust for

    def options(self, members: Ints) -> Iterator[tuple[int, bool, Ints, Bools]]:
        """Yield each action with the visits that it would reach, and those of them that had it."""
        action = self.action[members]
        for code in np.unique(action[action >= 0]):
            yield code, True, members, action == code
            reached = members[self.safe[members, code]]
            given = (self.action[reached] == code) & self.was_safe[reached]
            if given.any():
                yield code, False, reached, given

    def weights(self, reached: Ints, given: Bools) -> Floats:
        if self.points is None:
            return np.ones(given.sum())
        return balancing_weights(self.points[reached], given)


def estimate_model(
    visits: Visits, openings: Openings, nodes: Nodes, *, gamma: float, n_resamples: int, rng: Rng
) -> Model:
    """Average what followed the visits under each option.

    Resamples give each patient an exponential weight (the Bayesian bootstrap), which unlike
    drawing with replacement never leaves an observed option empty.
    """
    at_node = [np.flatnonzero(visits.node == node) for node in range(nodes.first_end)]
    sequels = _sequels(visits, openings.points, nodes, gamma)
    draws = np.ones((visits.patient.max() + 1, 1 + n_resamples))
    draws[:, 1:] = rng.exponential(size=(len(draws), n_resamples))

    def total(members: Ints, weights: Floats | float = 1.0) -> Floats:
        patients, patient = np.unique(visits.patient[members], return_inverse=True)
        entries = np.broadcast_to(weights, members.shape), (patient, members)
        by_patient = sparse.csr_array(entries, shape=(len(patients), len(visits))) @ sequels
        return (by_patient.T @ draws[patients]).T

    sums = [total(members) for members in at_node]
    rows = [
        (node, USUAL_CARE, True, 1.0, *_patients(visits.patient[members], np.ones(len(members))))
        for node, members in enumerate(at_node)
    ]
    for node, members in enumerate(at_node[1:], 1):
        for action, everywhere, reached, given in openings.options(members):
            weights = openings.weights(reached, given)
            under_action = total(reached[given], weights)
            if len(reached) < len(members):  # the other visits keep usual care
                replaced = total(reached)
                under_action *= replaced[:, :1] / under_action[:, :1]
                under_action += sums[node] - replaced
            sums.append(under_action)
            counts = _patients(visits.patient[reached[given]], weights)
            rows.append((node, action, everywhere, len(reached) / len(members), *counts))
    stacked = np.stack(sums, axis=1)
    means = stacked / np.where(stacked[..., :1] > 0, stacked[..., :1], 1)
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    return Model(*columns, *(means[..., 1], means[..., 2:]))


def _patients(patient: Ints, weights: Floats) -> tuple[int, float]:
    mass = np.bincount(np.unique(patient, return_inverse=True)[1], weights)
    return len(mass), float(mass.sum() ** 2 / (mass @ mass)) if len(mass) else 0.0


def _sequels(visits: Visits, points: Floats | None, nodes: Nodes, gamma: float) -> sparse.csr_array:
    """Return a row per visit: 1, its reward, and its discount in the column of its next node."""
    discount = gamma**visits.elapsed
    following = sparse.eye_array(nodes.count, format="csr")[visits.next_node] * discount[:, None]
    following = following.tocsr()
    gains = np.c_[visits.reward, following[:, nodes.first_end :].toarray()]
    if points is not None:
        gains += _change_in_prognosis(visits, points, gains, nodes, discount)
    blocks = np.ones((len(visits), 1)), gains[:, :1], following[:, : nodes.first_end], gains[:, 1:]
    return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")


def _change_in_prognosis(
    visits: Visits, points: Floats, gains: Floats, nodes: Nodes, discount: Floats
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
        own[members] = prognosis(points[members], eventual[members])
    return step @ own + ((discount * is_cut_off - 1)[:, None]) * own
