"""Whether a feature bears on the clinicians' choice, and not merely on where a patient was."""

from collections.abc import Sequence

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.stats.learner import Sample, fit_choice
from dpcli.support.evidence import counted_rows

OFTEN_UNMEASURED = 0.1
MOST_ROWS, MOST_ACTIONS = 60_000, 8
CUTS = (0.1, 0.25, 0.5, 0.75, 0.9)  # quantiles of the measured values
LEAST_Z = 3.0  # lenient, since keeping an idle feature costs less than losing a real one


def only_charted(cohort: Cohort, names: Sequence[str], rng: Rng) -> list[str]:
    """Return the features that are often unmeasured, and whose measured values say nothing.

    Values filled in before any measurement are all the same, so such a feature shows who was
    charted, and at which site, as plainly as an indicator does. Each is tested, in the rows where
    it was measured, against what the other features and the site leave unexplained.
    """
    logged, rows = cohort.trajectories, np.flatnonzero(counted_rows(cohort))
    if len(rows) > MOST_ROWS:
        rows = np.sort(rng.choice(rows, MOST_ROWS, replace=False))
    filled = {name: cohort.is_filled(name)[rows] for name in names}
    sparse = [name for name in names if filled[name].sum() > OFTEN_UNMEASURED * len(rows)]
    if not sparse or logged.n_actions < 2:
        return []
    columns = [cohort.states([name])[rows] for name in names if name not in sparse]
    states = np.hstack([np.zeros((len(rows), 0), np.float32), *columns])
    patient, site, action = logged.patient[rows], logged.site[rows], logged.action[rows]
    everyone = np.ones(len(rows), bool)
    model = fit_choice(Sample(states, patient, site), action, logged.n_actions, everyone, rng)
    common = np.argsort(-np.bincount(action), kind="stable")[:MOST_ACTIONS]
    residual = (action[:, None] == common) - model.predict(states, site)[:, common]

    def is_idle(name: str) -> bool:
        measured = ~filled[name]
        if not measured.any():
            return True
        values = cohort.states([name])[rows[measured]]
        sides = values <= np.unique(np.quantile(values, CUTS))
        return largest_z(sides, residual[measured], patient[measured], site[measured]) < LEAST_Z

    return list(filter(is_idle, sparse))


def largest_z(
    sides: Bools, outcomes: Floats | Bools, patient: Ints, site: Ints, copies: Floats | None = None
) -> float:
    """Test whether any column of `outcomes` differs between the two sides of any of `sides`.

    It is a score test, stratified by site, with a variance from each patient's summed score. A
    long stay's rows weigh less, since they repeat one another. `copies` says how many times each
    patient is in a resample.
    """
    from scipy.sparse import csr_array

    n_rows, row = np.bincount(patient), np.arange(len(patient))
    copies = np.ones(len(n_rows)) if copies is None else copies[: len(n_rows)]
    emphasis = n_rows[patient] ** -0.5
    by_site = csr_array((emphasis * copies[patient], (site, row)))
    total = by_site.sum(1).clip(1e-12)[:, None]
    sides, outcomes = (x - (by_site @ x.astype(float) / total)[site] for x in (sides, outcomes))
    scores = np.hstack(
        [csr_array((emphasis * side, (patient, row))) @ outcomes for side in sides.T]
    )
    return float((np.abs(copies @ scores) / np.sqrt(copies @ scores**2 + 1e-12)).max())
