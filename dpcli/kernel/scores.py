"""How well predicted probabilities match the logged actions."""

from dataclasses import dataclass

import numpy as np

from dpcli.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Scores:
    accuracy: float
    log_loss: float
    auc: float | None  # None where the rows hold a single action


def action_scores(log_probability: Floats, action: Ints) -> Scores:
    """Score (n_rows, n_actions) log probabilities.

    The AUC is one action against the rest, weighted by each action's rows.
    """
    from sklearn.metrics import roc_auc_score

    seen, auc = np.unique(action), None
    if len(seen) > 1:
        taken = action[:, None] == seen
        auc = float(roc_auc_score(taken, log_probability[:, seen], average="weighted"))
    return Scores(
        accuracy=float(np.mean(log_probability.argmax(1) == action)),
        log_loss=abs(float(log_probability[np.arange(len(action)), action].mean(dtype=float))),
        auc=auc,
    )


def action_shares(action: Ints, n_actions: int) -> Floats:
    """Return how often each action is taken, smoothed so that an unseen one is not impossible."""
    counts = np.bincount(action, minlength=n_actions) + 0.5
    return counts / counts.sum()


def design_effect(probability: Floats, action: Ints, group: Ints) -> float:
    """Return how many rows carry one row's worth of independent evidence, at least 1.

    It is the variance of the errors summed by group over what independent errors would give:
    1 where the state explains the action, and a group's size where its rows all err alike.
    """
    error = probability - (action[:, None] == np.arange(probability.shape[1]))
    by_group = np.array([np.bincount(group, column) for column in error.T])
    return max(1.0, float((by_group**2).sum() / max((error**2).sum(), 1e-12)))


def share_between(standard: Floats, group: Ints) -> Floats:
    """Return the share of each column's variance that lies between groups: 1 for age."""
    size = np.maximum(np.bincount(group), 1)
    shares = []
    for column in standard.T:
        centred = column - column.mean(dtype=float)
        between = (np.bincount(group, centred) ** 2 / size).sum()
        shares.append(between / max((centred**2).sum(), 1e-12))
    return np.array(shares)
