"""Actions in a clinician's words: start, continue, raise, lower or stop."""

from collections.abc import Sequence

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import label_texts
from dpcli.runtime.arrays import Bools, Ints
from dpcli.sites.recording import dose_levels
from dpcli.support.evidence import counted_rows

NO_TREATMENT = "no treatment"
VERBS = ("", "start", "stop", "continue", "raise", "lower")


def running_doses(train: Cohort, features: Sequence[str]) -> list[str]:
    """Return the doses that usually carry on from one step to the next, as a bolus does not."""
    if train.doses is None or not train.doses.edges:
        return []
    counted, running = counted_rows(train), []
    for name, level in zip(train.doses.names, dose_levels(train).T, strict=True):
        if f"{name}_previous" in features:
            after_a_dose = level[counted & (_previous_level(train, name) > 0)]
            if 2 * np.count_nonzero(after_a_dose) > len(after_a_dose):
                running.append(name)
    return running


def choices(cohort: Cohort, running: Sequence[str]) -> tuple[Ints, list[str]]:
    """Return each row's choice, -1 where its action is unknown, and the choices' labels.

    A running dose is compared with its level one step before. Other doses keep their amounts.
    """
    action, doses = cohort.trajectories.action, cohort.doses
    if doses is None or not running:
        return action, list(label_texts(cohort.labels))
    parts, words = dose_levels(cohort), []
    for position, name in enumerate(doses.names):
        if name in running:
            now, before = parts[:, position], _previous_level(cohort, name)
            kinds = [now + before == 0, before == 0, now == 0, now == before, now > before]
            parts[:, position] = np.select(kinds, range(len(kinds)), len(kinds))
            words.append({code: f"{verb} {name}" for code, verb in enumerate(VERBS)})
        else:
            alone = {s[position]: a for a, s in doses.levels.items() if sum(s) == s[position]}
            words.append({level: f"give {label}" for level, label in alone.items()})
    codes, seen = _numbered(parts, action >= 0)
    labels = [
        " + ".join(word[part] for word, part in zip(words, each, strict=True) if part)
        for each in seen.tolist()
    ]
    return codes, [label or NO_TREATMENT for label in labels]


def changes(cohort: Cohort, features: Sequence[str]) -> Ints:
    """Number the actions by how far they move each running dose; -1 where one is unknown.

    In a given state that only renames them. But "no change" is then one outcome at every dose,
    which a model can learn from few patients.
    """
    action, doses = cohort.trajectories.action, cohort.doses
    if doses is None or not (running := running_doses(cohort, features)):
        return action
    moves = dose_levels(cohort)
    for name in running:
        moves[:, doses.names.index(name)] -= _previous_level(cohort, name).astype(moves.dtype)
    return _numbered(moves - moves.min(0), action >= 0)[0]


def _numbered(parts: Ints, known: Bools) -> tuple[Ints, Ints]:
    """Return a code for each known row of `parts`, and the distinct rows in their order."""
    shape = parts.max(0).clip(0) + 1
    seen, place = np.unique(np.ravel_multi_index(parts[known].T, shape), return_inverse=True)
    codes = np.full(len(parts), -1)
    codes[known] = place
    return codes, np.transpose(np.unravel_index(seen, shape))


def _previous_level(cohort: Cohort, dose: str) -> Ints:
    assert cohort.doses is not None
    edges = np.array([0, *cohort.doses.edges[cohort.doses.names.index(dose)]], np.float32)
    return np.searchsorted(edges, cohort.states([f"{dose}_previous"])[: len(cohort), 0])
