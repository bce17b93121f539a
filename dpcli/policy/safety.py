"""The safety test: did held-out patients fare better where clinicians happened to follow advice?

Each fold of patients is advised by a policy learned from the others. The statistic is the sum, over
advised rows, of stake · (followed - chance of following) · (final outcome - expected outcome). It
has mean 0 if following changes nothing, provided that either expectation is right.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from dpcli.cohort.recurrence import recurrence
from dpcli.policy.allowing import NO_OPTION, Allowed
from dpcli.policy.bellman import Bellman
from dpcli.policy.fold_sums import Fold
from dpcli.policy.treatments import Treatments
from dpcli.runtime.arrays import Floats, Ints
from dpcli.stats.estimate import mean_by_patient

ERROR_RATE = 0.05
SAME_WAY = 0.5  # the p-value below which outcomes at least point to a gain
NEXT_STATE_ERROR_RATE = 0.001
# Each fold both teaches and judges, so any two folds' agreement is counted twice.
VARIANCE_FACTOR = 2.0
SOON = 0.5  # each later step's weight in what happens soon afterwards, over the last one's
SLIGHT_CORRELATION = 0.05
STRONG_AGREEMENT = 0.25  # pairs of a patient's choices that agree, less those that do not
ROWS_FOR_RECORDS = 50_000

NO_ADVICE = "no action with precedent is clearly better than usual care"
UNCONFIRMED = "the advice did not hold up in the final outcomes of patients left out of the fit"
CONFOUNDED = (
    "the choices follow something about each patient that the table lacks, and it could account "
    "for the apparent gain"
)


@dataclass(frozen=True)
class TreatmentTest:
    name: str
    p_value: float
    is_kept: bool


@dataclass(frozen=True)
class SafetyTest:
    """The p-values are one-sided, for a gain in final outcomes."""

    error_rate: float  # the level that `p_value` had to meet
    n_patients: int
    p_value: float
    parts: list[TreatmentTest]
    doubt: str | None  # why no part is kept, if none is


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Every decision, as advised without its patient. Matrices have a column per treatment."""

    row: Ints
    patient: Ints
    cell: Ints  # of like states
    outcome: Floats
    stake: Floats  # 0 where there is no advice
    residual: Floats  # whether the advice was followed, less the chance of that
    earlier: Floats  # its mean over the stay's earlier advised rows; NaN if there are none

    @classmethod
    def of(cls, folds: Sequence[Fold], advice: Sequence[Allowed], kinds: Treatments) -> "HeldOut":
        parts = []
        for fold, allowed in zip(folds, advice, strict=True):
            decided, is_advised = fold.decided, allowed.option != NO_OPTION
            residual, earlier = np.zeros(is_advised.shape), np.full(is_advised.shape, np.nan)
            continues = np.roll(fold.discount > 0, 1)
            for part in np.flatnonzero(is_advised.any(0)).tolist():
                members, advised = kinds.options(part), is_advised[:, part]
                residual[:, part] = advised * decided.of_action(members[allowed.option[:, part]])
                total, count = (recurrence(x, continues) - x for x in (residual[:, part], advised))
                np.divide(total, count, out=earlier[:, part], where=advised & (count > 0))
            stake = allowed.stake / decided.states.scale[:, None]
            where = decided.row, decided.patient, decided.states.cells[:, 0]
            parts.append((*where, decided.outcome, stake, residual, earlier))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def p_value(self, weight: Floats, target: Floats) -> float:
        """Test whether `weight` and `target` go together, with patients as the units."""
        estimate = mean_by_patient(weight * target, self.patient)
        if not estimate.standard_error:
            return float(estimate.value <= 0)
        t = estimate.value / estimate.standard_error / np.sqrt(VARIANCE_FACTOR)
        return float(stdtr(estimate.degrees_of_freedom, -t))


def run_safety_test(
    held_out: HeldOut, bellman: Bellman, td_residual: Floats, names: Sequence[str], strict: bool
) -> SafetyTest:
    """Test the advice, and keep the treatments that show a gain. `td_residual` is of every row.

    Unless `strict`, final outcomes need only point the same way as a gain that the next state
    establishes, in a table whose state proves complete.
    """
    weights = held_out.stake * held_out.residual
    weight, level = weights.sum(1), ERROR_RATE
    p_value = held_out.p_value(weight, held_out.outcome)
    by_part = [held_out.p_value(column, held_out.outcome) for column in weights.T]
    if (n_parts := int(weights.any(0).sum())) > 1:
        # Half of the error rate goes to the single treatments, lest one sink the others.
        p_value = min(2 * p_value, 2 * n_parts * min(by_part), 1.0)
    if not strict and p_value > level and _next_state_suffices(held_out, bellman, td_residual):
        level = SAME_WAY
    doubt = None
    if not weight.any():
        doubt = NO_ADVICE
    elif p_value > level or min(by_part) > SAME_WAY:
        doubt = UNCONFIRMED
    elif _could_be_a_trait(held_out, td_residual[held_out.row]):
        doubt = CONFOUNDED
    parts = [
        TreatmentTest(name, p, not doubt and p <= SAME_WAY)
        for name, p in zip(names, by_part, strict=True)
    ]
    return SafetyTest(level, len(np.unique(held_out.patient)), p_value, parts, doubt)


def _could_be_a_trait(held_out: HeldOut, td_residual: Floats) -> bool:
    """Say whether some patients keep getting what is advised, and gain nothing when they change.

    If choices depend on the state alone, following advice says nothing about following it later.
    If it does, the cause is a clinician's habit, which is harmless, or something unrecorded about
    the patient. Only in the first case do departures from a patient's own pattern show the gain.
    A pattern that holds strongly across unlike states leaves too few departures to tell.
    """
    if _keeps_to_a_pattern(held_out):
        return True
    stake = held_out.stake * ~np.isnan(held_out.earlier)
    now, before = held_out.residual, np.nan_to_num(held_out.earlier)
    agreeing = (stake * now * before).sum(1)
    is_trait = agreeing.sum() > SLIGHT_CORRELATION * (stake * now**2).sum()
    is_trait = is_trait and held_out.p_value(agreeing, np.ones(1)) <= ERROR_RATE
    departure = (stake * (now - before)).sum(1)
    return is_trait and held_out.p_value(departure, td_residual) > NEXT_STATE_ERROR_RATE


def _keeps_to_a_pattern(held_out: HeldOut) -> bool:
    """Say whether a patient's choices in unlike states mostly all follow the advice, or all not."""
    patient, weight = held_out.patient, (held_out.stake * held_out.residual).sum(1)
    visits = patient * (int(held_out.cell.max()) + 1) + held_out.cell
    visit = np.unique(visits, return_inverse=True)[1]

    def pairs(values: Floats) -> Floats:
        """Return each row's value times the sum of its patient's in other cells."""
        return values * (np.bincount(patient, values)[patient] - np.bincount(visit, values)[visit])

    agreeing = pairs(weight)
    is_strong = agreeing.sum() > STRONG_AGREEMENT * pairs(np.abs(weight)).sum() > 1e-9
    return is_strong and held_out.p_value(agreeing, np.ones(1)) <= ERROR_RATE


def _next_state_suffices(held_out: HeldOut, bellman: Bellman, td_residual: Floats) -> bool:
    """Say whether the gain is plain in the next state, and not taken back soon or in the end."""
    trajectories, weight = bellman.trajectories, (held_out.stake * held_out.residual).sum(1)
    if held_out.p_value(weight, td_residual[held_out.row]) > NEXT_STATE_ERROR_RATE:
        return False
    for fade in (SOON, 1.0):
        later = trajectories.backward(td_residual, fade * bellman.gamma) - td_residual
        if held_out.p_value(-weight, later[held_out.row]) <= ERROR_RATE:
            return False
    return not records_treatment(bellman)


def records_treatment(bellman: Bellman) -> bool:
    """Say whether the action sets most of some feature's next value, given its last.

    An effect on such a next state is no evidence: it only repeats how treated patients fared.
    """
    trajectories = bellman.trajectories
    rows = bellman.with_action(np.flatnonzero(trajectories.next_state >= 0))
    rows = rows[:: len(rows) // ROWS_FOR_RECORDS + 1]
    if len(rows) <= 2 * trajectories.n_actions:
        return True
    action = trajectories.action[rows]
    n_given = np.bincount(action).clip(1)

    def unexplained(before: Floats, after: Floats) -> float:
        return float(after @ after - (before @ after) ** 2 / (before @ before + 1e-300))

    for column in bellman.inputs.T[: bellman.n_features]:
        pair = [column[at].astype(np.float64) for at in (rows, trajectories.next_state[rows])]
        alone = unexplained(*(x - x.mean() for x in pair))
        given = unexplained(*(x - (np.bincount(action, x) / n_given)[action] for x in pair))
        # A fixed trait leaves only rounding error to explain.
        if alone - given > alone / 2 + 1e-9 * len(rows) * pair[1].var():
            return True
    return False
