"""From a policy's estimate to an answer: its checks, and whether it may give a verdict."""

from dataclasses import dataclass, replace

import numpy as np

from dpcli.evaluation import diagnostics
from dpcli.evaluation.adherence import Adherence
from dpcli.evaluation.cross_checks import Weighted, cross_checks
from dpcli.evaluation.diagnostics import Balance, Overlap
from dpcli.evaluation.emulation import Emulation, Regime, Reward
from dpcli.evaluation.g_estimation import Gain, estimate_gain
from dpcli.evaluation.robustness import confounding_to_erase, without_each_patient
from dpcli.stats.estimate import ALPHA, Estimate, mean_by_patient

# Below or beyond these the data say nothing, and no number is given.
FEWEST_FOLLOWERS = 5
MOST_UNSEEN = 1 / 3
# A gain within this share of its margin from a verdict is estimated again on other folds.
CLOSE = 0.35
N_SPLITS, N_SPLITS_IF_LARGE, LARGE = 5, 3, 100_000  # rows
COARSE = (
    "the time step is too long: many doses answer a measurement that their row lacks; "
    "extract again with a shorter --step"
)
ASSUME_MARKOV = ("fqe", "marginal-dr")


@dataclass(frozen=True)
class Robustness:
    sensitivity: float  # the hidden confounding that would erase the gain
    sensitivity_verdict: float | None  # and the verdict
    max_patient_shift: float
    hangs_on_one_patient: bool


@dataclass(frozen=True, eq=False)
class Assessment:
    """The diagnostics are None if the policy never departs from usual care."""

    usual: Estimate  # usual care's value
    gain: Estimate
    possible: tuple[float, float]  # returns
    objection: str | None  # why there may be no verdict, whatever the interval
    is_broken: bool = False  # then no number may be shown
    share_advised: float = 0.0  # of the rows
    share_agrees: float = 0.0
    share_extrapolated: float = 0.0  # of the stays
    overlap: Overlap | None = None
    balance: Balance | None = None
    robustness: Robustness | None = None

    @property
    def value(self) -> Estimate:
        return self.usual + self.gain


def verdict(gain: Estimate, objection: str | None, alpha: float = ALPHA) -> tuple[str, str]:
    """Return `better`, `worse` or `inconclusive`, and why. `alpha` allows for other comparisons."""
    if objection:
        return "inconclusive", objection
    if gain.p_value >= ALPHA:
        return "inconclusive", "the interval of the gain includes zero"
    if gain.p_value >= alpha:
        return "inconclusive", "the gain could be chance, given the number of policies compared"
    word, side = ("better", "above") if gain.value > 0 else ("worse", "below")
    return word, f"the interval of the gain lies {side} zero"


def assess(
    emulation: Emulation, regime: Regime, reward: Reward, *, repeat: bool = True
) -> Assessment:
    """Estimate a policy's gain and check it. Without `repeat`, one split decides."""
    trajectories, outcome = emulation.trajectories, emulation.outcome(reward)
    stays = np.ones(trajectories.is_first.sum(), bool) if regime.stays is None else regime.stays
    first = np.flatnonzero(trajectories.is_first)[stays]
    usual = mean_by_patient(
        outcome.returns[first], trajectories.patient[first], trajectories.n_patients
    )
    adherence = emulation.adherence(regime, reward)
    found = estimate_gain(emulation.usual(), outcome, adherence, regime.stays)
    if not len(adherence.rows):
        return Assessment(usual, found.estimate, outcome.possible, "it always defers to usual care")
    overlap = diagnostics.measure_overlap(trajectories, adherence, found.weight, stays)
    unseen = min(1.0, overlap.unsupported_stays + outcome.share_unseen + emulation.unseen_doses)
    n_rows = (outcome.counts & stays[trajectories.trajectory]).sum()
    result = Assessment(
        usual,
        found.estimate,
        outcome.possible,
        None,
        share_advised=float(len(adherence.rows) / n_rows),
        share_agrees=float(adherence.follows.sum() / n_rows),
        share_extrapolated=unseen,
        overlap=overlap,
        balance=diagnostics.measure_balance(emulation.usual(), adherence),
    )
    too_coarse = COARSE if emulation.unseen_doses else None
    if breakdown := _breakdown(result):
        return replace(result, objection=too_coarse or breakdown, is_broken=True)
    objection = too_coarse or _poor_overlap(result) or _poor_weights(result)
    gain = (
        _repeated(emulation, regime, reward, result.gain)
        if repeat and not objection
        else result.gain
    )
    # Where the data are silent, the model may be off by as much as returns vary.
    silent = max(0.0, unseen - diagnostics.LARGEST_UNSEEN_SHARE) * outcome.returns[first].std()
    gain = gain.widened(silent**2)
    objection = objection or _misaligned(emulation, regime, reward, gain)
    objection = objection or _ends_sooner(emulation, regime, reward, gain)
    robustness = _robustness(gain, found, adherence, len(first), objection)
    return replace(result, gain=gain, objection=objection, robustness=robustness)


def contrast(
    emulation: Emulation, regime: Regime, reward: Reward, found: Assessment, reference: Assessment
) -> tuple[Estimate, str | None]:
    """Return the gain over `regime.versus`, and any objection. Either side's objection holds."""
    gain = found.gain - reference.gain
    own = [side.objection for side in (found, reference) if side.overlap and side.objection]
    if own:
        return gain, own[0]
    objection = _misaligned(emulation, regime, reward, gain)
    return gain, objection or _ends_sooner(emulation, regime, reward, gain)


def _breakdown(found: Assessment) -> str | None:
    assert found.overlap is not None
    least, most = found.possible
    if least == most:
        return "every stay has the same return"
    if found.overlap.ess_advised < FEWEST_FOLLOWERS or found.share_extrapolated > MOST_UNSEEN:
        return _poor_overlap(found)
    lower, upper = found.value.interval()
    is_possible = least <= found.value.value <= most
    widest = (most - least) * (0.5 if is_possible else 0.1)
    if found.gain.margin() > widest or lower > most or upper < least:
        return _poor_overlap(found) or "it departs too far from usual care to be estimated"
    return None


def _poor_overlap(found: Assessment) -> str | None:
    overlap = found.overlap
    assert overlap is not None
    if overlap.unsupported_stays > diagnostics.LARGEST_UNSEEN_SHARE:
        return "poor overlap: it often picks an action that usual care hardly ever takes there"
    if found.share_extrapolated > diagnostics.LARGEST_UNSEEN_SHARE:
        return "too many stays are cut off before their outcome is known; try a shorter follow-up"
    if min(overlap.ess, overlap.ess_advised) < diagnostics.LEAST_PATIENTS:
        return "poor overlap: too few patients were treated as it advises"
    if overlap.max_weight_share > diagnostics.LARGEST_WEIGHT_SHARE:
        return "poor overlap: one patient carries much of the weight"
    return None


def _poor_weights(found: Assessment) -> str | None:
    assert found.balance is not None
    if not found.balance.is_balanced:
        return "poor balance: after weighting, patients treated as it advises differ from the rest"
    if not found.balance.is_calibrated:
        return "poor calibration: the propensities do not match how often it was followed"
    return None


def _repeated(emulation: Emulation, regime: Regime, reward: Reward, first: Estimate) -> Estimate:
    """Average over several splits if the seed could decide (Chernozhukov et al. 2018, 3.4)."""
    if abs(abs(first.value) - first.margin()) >= CLOSE * first.margin():
        return first
    n_splits = N_SPLITS if len(emulation.trajectories) < LARGE else N_SPLITS_IF_LARGE
    gains = [first] + [
        emulation.gain(regime, reward, split).estimate for split in range(1, n_splits)
    ]
    mean = sum(gains[1:], first) * (1 / n_splits)
    typical = np.mean([gain.standard_error**2 for gain in gains])
    between = np.var([gain.value for gain in gains], ddof=1) / n_splits
    return mean.widened(typical + between - mean.standard_error**2)


def _misaligned(emulation: Emulation, regime: Regime, reward: Reward, gain: Estimate) -> str | None:
    """Object unless the answer is much the same under the other `--lag`, if that was a guess."""
    if emulation.realigned is None:
        return None
    other = emulation.realigned.gain(regime, reward).estimate
    is_decided = gain.p_value < ALPHA
    if is_decided:
        other = _repeated(emulation.realigned, regime, reward, other)
    if verdict(other, None)[0] == verdict(gain, None)[0] or not (
        is_decided or abs(other.value - gain.value) > gain.margin()
    ):
        return None
    return (
        "the answer depends on whether a row's measurements came before or after its treatment; "
        "say which with `prepare --lag 0` or `--lag 1`"
    )


def _ends_sooner(
    emulation: Emulation, regime: Regime, reward: Reward, gain: Estimate
) -> str | None:
    """Object if the verdict would go with the lost steps counted like the most extreme ones."""
    trajectories = emulation.trajectories
    ongoing = reward.values[~trajectories.is_last]
    if not reward.ignores_deaths or not ongoing.any() or gain.p_value >= ALPHA:
        return None
    steps = Reward(np.ones(len(trajectories)), reward.gamma, reward.horizon)
    longer = emulation.gain(regime, steps).estimate
    extreme = float(np.quantile(ongoing, 0.05 if gain.value > 0 else 0.95))
    if longer.value >= 0 or extreme * gain.value >= 0:
        return None
    if verdict(gain - longer * extreme, None)[0] == verdict(gain, None)[0]:
        return None
    return (
        "the difference could come from stays ending sooner, which may mean deaths; "
        "say who died with `prepare --death`"
    )


def _robustness(
    gain: Estimate, found: Gain, adherence: Adherence, n_stays: int, objection: str | None
) -> Robustness:
    exposure = found.weight * adherence.follows / n_stays
    is_decided = verdict(gain, objection)[0] != "inconclusive"
    nearest_zero = gain.value - np.sign(gain.value) * gain.margin()
    gains, errors = without_each_patient(gain)
    critical = gain.margin() / (gain.standard_error or 1.0)
    signs = np.sign(gains) * (np.abs(gains) > critical * errors)
    return Robustness(
        confounding_to_erase(gain.value, exposure, found.residual),
        confounding_to_erase(nearest_zero, exposure, found.residual) if is_decided else None,
        float(np.abs(gains - gain.value).max()),
        not objection and bool((signs != np.sign(gain.value) * is_decided).any()),
    )


def cross_check(
    emulation: Emulation, regime: Regime, reward: Reward, primary: Assessment
) -> dict[str, tuple[Assessment, float]]:
    """Return the other estimators' answers for everyone, each with its effective sample size.

    None gives a verdict that the primary estimator does not.
    """
    adherence = emulation.adherence(regime, reward)
    found = cross_checks(emulation.usual(), emulation.outcome(reward), adherence)

    def assessed(name: str, check: Weighted) -> Assessment:
        gain = check.estimate
        if primary.overlap is None:
            return primary
        if name in ASSUME_MARKOV:  # nothing in their own intervals allows for that being false
            gain = gain.widened((gain.value - primary.gain.value) ** 2)
        result = replace(primary, gain=gain, robustness=None)
        if not check.ess >= diagnostics.LEAST_PATIENTS or not np.isfinite(gain.standard_error):
            objection = "poor overlap: too few stays followed it throughout for this estimator"
            return replace(result, objection=objection, is_broken=True)
        if name == "observed":
            return replace(result, objection="not adjusted for confounding")
        if breakdown := _breakdown(result):
            return replace(result, objection=breakdown, is_broken=True)
        word = verdict(gain, primary.objection)[0]
        if word not in ("inconclusive", verdict(primary.gain, primary.objection)[0]):
            return replace(result, objection="the primary estimator does not confirm it")
        return result

    return {name: (assessed(name, check), check.ess) for name, check in found.items()}
