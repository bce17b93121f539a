"""Actions in a clinician's words: start, continue, raise, lower or stop."""

from collections.abc import Sequence

import numpy as np

from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import label_texts
from dpcli.runtime.arrays import Ints
from dpcli.sites.recording import dose_levels
from dpcli.support.running import numbered, previous_level

NO_TREATMENT = "no treatment"
VERBS = ("", "start", "stop", "continue", "raise", "lower")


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
            now, before = parts[:, position], previous_level(cohort, name)
            kinds = [now + before == 0, before == 0, now == 0, now == before, now > before]
            parts[:, position] = np.select(kinds, range(len(kinds)), len(kinds))
            words.append({code: f"{verb} {name}" for code, verb in enumerate(VERBS)})
        else:
            alone = {s[position]: a for a, s in doses.levels.items() if sum(s) == s[position]}
            words.append({level: f"give {label}" for level, label in alone.items()})
    codes, seen = numbered(parts, action >= 0)
    labels = [
        " + ".join(word[part] for word, part in zip(words, each, strict=True) if part)
        for each in seen.tolist()
    ]
    return codes, [label or NO_TREATMENT for label in labels]
