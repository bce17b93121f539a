"""The primary estimator: g-estimation of a structural nested mean model (Robins 1994).

The blip of a row is what following the advice there adds to the return, if the policy is followed
afterwards. Adding to a stay's return the blips of the rows where it did not follow gives what it
would have had under the policy. With the right blips, that is unrelated to whether clinicians
followed the advice, given the past, and this is the equation that is solved.

Only the final return is used, so a harm that never shows in the chart counts in full. If treatment
does nothing, every model of the blip is right, whether or not the state is Markov.
"""

from dataclasses import dataclass

import numpy as np

from dpcli.cohort.recurrence import recurrence
from dpcli.evaluation.adherence import Adherence
from dpcli.evaluation.modifiers import blip_modifiers, controls
from dpcli.evaluation.outcome import Outcome
from dpcli.evaluation.usual_care import UsualCare
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.stats.estimate import Estimate

# The prior on a modifier's coefficient has two parts. One is in proportion to the mean blip: a
# treatment that does much may do much less for some. The other, in standard deviations of the
# return, is averaged over this grid by how well each value explains the data.
RELATIVE_SPREAD = 0.5
SPREADS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
SPREAD_ODDS = 3.0 ** -np.arange(len(SPREADS))
FLAT = 100.0
MOST_CONTROL_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Gain:
    """The arrays have one entry per advised row."""

    estimate: Estimate
    weight: Floats  # the estimate is about the sum of weight times return, over the stays
    residual: Floats  # the return under the policy, less its forecast


def estimate_gain(
    usual: UsualCare, outcome: Outcome, adherence: Adherence, stays: Bools | None = None
) -> Gain:
    """Return the policy's mean return less usual care's, in the marked trajectories or in all.

    The influence has an entry for every patient of the table.
    """
    trajectories, rows = usual.trajectories, adherence.rows
    n, patient = trajectories.n_patients, trajectories.patient[rows]
    n_stays = np.bincount(trajectories.patient[trajectories.is_first], stays, n)
    spread = float(outcome.returns[trajectories.is_first].std())
    if not len(rows) or not spread:
        return Gain(Estimate(0.0, np.zeros(n)), np.zeros(len(rows)), np.zeros(len(rows)))
    modifiers = blip_modifiers(usual, outcome, adherence)
    missed, missed_by_patient = _missed_blips(usual, outcome.gamma, adherence, modifiers)
    known = controls(usual, outcome, adherence)
    # The prognosis is taken off in full. A fitted coefficient would trade it for the propensity,
    # whose errors would then be in both models, and add up to a bias instead of cancelling.
    returns = _partial_out(known, (outcome.returns - outcome.prognosis)[rows, None])[:, 0]
    if known.shape[1] > 1:
        known = np.hstack(
            [known, modifiers, modifiers * adherence.chance[:, None]], dtype=np.float32
        )
    missed = _partial_out(known, missed)
    modifiers *= outcome.gamma ** trajectories.step[rows, None]
    instruments = modifiers * adherence.residual[:, None]
    moments, slopes = instruments.T @ returns, -instruments.T @ missed
    totals = missed_by_patient.sum(0) / n_stays.sum()

    mean_blip = moments[0] / slopes[0, 0] if slopes[0, 0] else 0.0
    unit = spread / max(1.0, abs(totals[0])) ** 0.5
    priors = [
        np.r_[
            FLAT * spread,
            np.full(len(totals) - 1, np.hypot(unit * part, RELATIVE_SPREAD * mean_blip)),
        ]
        ** 2
        for part in SPREADS
    ]
    blip, shape = np.zeros(len(totals)), modifiers.T * adherence.variance @ modifiers
    for _ in range(2):  # the noise depends on the blips, as in two-step GMM
        residual = returns + missed @ blip
        scores = _by_patient(instruments * residual[:, None], patient, n)
        scores -= scores.mean(0)
        # What re-randomising the actions would give. Unlike the sandwich, it does not look certain
        # when the few patients who followed the advice all happened to do well.
        redrawn = modifiers * (residual * np.sqrt(adherence.variance))[:, None]
        sandwich, designed = scores.T @ scores, redrawn.T @ redrawn
        # Correlations taken from the outcomes would let one outlier argue itself away.
        sizes = np.sqrt(np.diag(sandwich + designed) / 2 / np.diag(shape).clip(1e-300))
        noise = shape * np.outer(sizes, sizes)
        solver, variance = _posterior(moments, slopes, noise, priors, totals)
        blip = solver @ moments

    gain, contrast = float(totals @ blip), totals @ solver
    variance += max(contrast @ (seen - noise) @ contrast for seen in (sandwich, designed))
    shares = scores @ contrast
    shares *= np.sqrt(max(variance, 0) / (np.square(shares).sum() or 1.0))
    shares += (missed_by_patient @ blip - gain * n_stays) / n_stays.sum()
    weight = instruments @ contrast * n_stays.sum()
    return Gain(Estimate(gain, n * shares), weight, residual)


def _missed_blips(
    usual: UsualCare, gamma: float, adherence: Adherence, modifiers: Floats
) -> tuple[Floats, Floats]:
    """Sum the modifiers of the rows that did not follow: from each row on, and for each patient.

    Later rows are discounted, and weighted up for the stays that were lost before them.
    """
    trajectories, rows = usual.trajectories, adherence.rows
    log_weight = usual.log_follow_up_weight[rows] + trajectories.step[rows] * np.log(gamma)
    goes_on = np.diff(trajectories.trajectory[rows], append=-1) == 0
    factor = np.exp(np.where(goes_on, np.diff(log_weight, append=0), -np.inf))[::-1]
    missed = np.empty(modifiers.shape, order="F")
    for total, column in zip(missed.T, modifiers.T, strict=True):
        total[::-1] = recurrence((column * adherence.shortfall)[::-1], factor)
    first = np.roll(~goes_on, 1)
    of_stays = missed[first] * np.exp(log_weight[first, None])
    # A nudge's correction has mean zero, but not given the row's own action.
    missed -= modifiers * adherence.correction[:, None]
    return missed, _by_patient(of_stays, trajectories.patient[rows[first]], trajectories.n_patients)


def _partial_out(known: Floats, values: Floats) -> Floats:
    """Remove what was foreseeable before the action, which would only add noise."""
    drawn = slice(None, None, len(known) // MOST_CONTROL_ROWS + 1)
    sample = known[drawn].astype(np.float64)
    coefficients = np.linalg.lstsq(sample.T @ sample, sample.T @ values[drawn], rcond=1e-9)[0]
    return values - known @ coefficients.astype(known.dtype)


def _by_patient(values: Floats, patient: Ints, n_patients: int) -> Floats:
    return np.column_stack([np.bincount(patient, column, n_patients) for column in values.T])


def _posterior(
    moments: Floats, slopes: Floats, noise: Floats, priors: list[Floats], totals: Floats
) -> tuple[Floats, float]:
    """Solve moments = slopes · blip + noise under each normal prior, and average by likelihood.

    Return the matrix that takes the moments to the blip, and the variance of totals · blip. It
    counts what the data cannot say about the modifiers as well as their noise.
    """
    noise = noise + np.eye(len(noise)) * (1e-9 * np.trace(noise) + 1e-30)
    whiten = np.linalg.inv(np.linalg.cholesky(noise))
    solvers, variances, fits = [], [], []
    for prior in priors:
        left, singular, right = np.linalg.svd(whiten @ slopes * np.sqrt(prior))
        kept, scaled = 1 / (1 + singular**2), right * np.sqrt(prior)
        solvers.append(scaled.T * (singular * kept) @ left.T @ whiten)
        variances.append(kept @ np.square(scaled @ totals))
        fits.append((np.log(kept).sum() - kept @ np.square(left.T @ whiten @ moments)) / 2)
    chance = np.exp(fits - np.max(fits)) * SPREAD_ODDS
    chance /= chance.sum()
    gains = totals @ np.array(solvers) @ moments
    variance = chance @ (variances + np.square(gains - chance @ gains))
    return np.tensordot(chance, solvers, 1), float(variance)
