"""What the effect of following advice may vary with, and what else is known before the action."""

import numpy as np

from dpcli.evaluation.adherence import Adherence
from dpcli.evaluation.outcome import Outcome
from dpcli.evaluation.usual_care import UsualCare
from dpcli.runtime.arrays import Floats

N_PATTERNS = 4
LEAST_SCALE = 0.25
MOST_ROWS = 50_000
PATIENTS_PER_CONTROL = 20
MOST_CONTROLS = 24


def blip_modifiers(usual: UsualCare, outcome: Outcome, adherence: Adherence) -> Floats:
    """Return a constant and the standardised modifiers, for each advised row.

    They are how rarely the advice is followed, the prognosis, how often the stay has departed from
    the advice so far, what the next state says of the effect, and which advice it is.
    """
    trajectories, rows, chance = usual.trajectories, adherence.rows, adherence.chance
    departs = np.zeros(len(trajectories))
    departs[rows] = ~adherence.follows
    rarity, spread = chance.clip(adherence.floor) ** -0.5, outcome.returns.std()
    # Each with its least scale, so that a model's noise is not blown up into a modifier.
    candidates = [
        (rarity, LEAST_SCALE * np.median(rarity)),
        (outcome.prognosis[rows], LEAST_SCALE * spread),
        (np.log1p(trajectories.forward(departs, 1.0)[rows] - departs[rows]), 0.0),
        (_effect_on_next_state(usual, outcome, adherence), 0.0),
        *((adherence.pattern == number, 0.0) for number in range(1, N_PATTERNS)),
    ]
    # Centred where clinicians differ, which is where the mean effect is learned, and scaled where
    # they depart from the advice, which is where it is applied.
    learned, applied = adherence.variance, 1 - chance
    columns = [np.ones(len(rows))]
    for candidate, least in candidates:
        centred = candidate - np.average(candidate, weights=learned)
        if (scale := np.sqrt(np.average(np.square(centred), weights=applied))) > 1e-6:
            columns.append(centred / max(scale, least))
    return np.array(columns).T


def _effect_on_next_state(usual: UsualCare, outcome: Outcome, adherence: Adherence) -> Floats:
    """Score each row by a cross-fitted ridge R-learner (Nie and Wager 2021) of the TD residual.

    It is far less noisy than the final return. It only proposes who may gain more: the final
    return decides whether they do.
    """
    rows, returns, prognosis = adherence.rows, outcome.returns, outcome.prognosis
    later = outcome.gamma * usual.trajectories.following(returns - prognosis)
    td_residual = (returns - later - prognosis)[rows]
    fold = usual.fold[rows]
    drawn = slice(None, None, len(rows) // MOST_ROWS + 1)
    design = (
        np.c_[np.ones(len(fold[drawn])), usual.standardised(rows[drawn])]
        * adherence.residual[drawn, None]
    )
    parts = [
        (design[at], td_residual[drawn][at])
        for at in fold[drawn] == np.arange(fold.max() + 1)[:, None]
    ]
    grams = np.array([x.T @ x for x, _ in parts])
    products = np.array([x.T @ y for x, y in parts])
    penalty = np.eye(design.shape[1]) * (1 + 0.05 * grams[:, 0, 0].sum())
    slopes = np.linalg.solve(
        grams.sum(0) - grams + penalty, (products.sum(0) - products)[..., None]
    )
    blocks = np.split(rows, range(MOST_ROWS, len(rows), MOST_ROWS))
    scores = [usual.standardised(block) @ slopes[:, 1:, 0].T.astype(np.float32) for block in blocks]
    return np.concatenate(scores)[np.arange(len(rows)), fold]


def controls(usual: UsualCare, outcome: Outcome, adherence: Adherence) -> Floats:
    """Return columns that may add to the prognosis, as many as the patients can bear."""
    trajectories, rows, chance = usual.trajectories, adherence.rows, adherence.chance
    room = np.count_nonzero(np.bincount(trajectories.patient[rows])) // PATIENTS_PER_CONTROL
    columns: list[Floats] = [np.ones((len(rows), 1))]
    for more in (
        np.c_[chance, chance**2, np.log1p(trajectories.step[rows])],
        usual.standardised(rows, usual.most_related(outcome.returns, MOST_CONTROLS)),
    ):
        if (room := room - more.shape[1]) >= 0:
            columns.append(more)
    return np.hstack(columns, dtype=np.float32)
