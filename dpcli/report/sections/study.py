"""Who was studied: the cohort, how it was chosen, and what is known of it."""

from dataclasses import dataclass, field

import numpy as np

from dpcli.cohort.conditions import parse_conditions
from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import MEASURED_SUFFIX
from dpcli.report.results import Results
from dpcli.report.sections.outcomes import Endings
from dpcli.report.suppression import Count, Part, Suppression
from dpcli.report.wording import Interval
from dpcli.runtime.arrays import Bools, Floats, Ints
from dpcli.sites.recording import patients_by_group
from dpcli.support.evidence import counted_rows, decisions

BASELINE_GROUPS = 3
QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Criteria:
    """The study's conditions in words; empty where it has none."""

    include: str = ""
    start_when: str = ""
    decide_when: str = ""


@dataclass(frozen=True)
class FlowLine:
    criterion: str
    patients: int
    stays: int | None


@dataclass(frozen=True)
class Spread:
    """A median with its quartiles, where those may be given."""

    median: float
    quartiles: tuple[float, float] | None


@dataclass(frozen=True)
class Frequency:
    count: int
    share: float


@dataclass(frozen=True)
class Baseline:
    """Table 1. The first column is everyone, and the others split them by first treatment."""

    columns: list[Part]
    patients: list[int]
    rows: list[tuple[str, list[Spread | Frequency | None]]]


@dataclass(frozen=True)
class Missing:
    name: str
    never: Frequency | None  # of the patients
    # Shares of the decisions with a new value, an older one and none. Empty if fixed for the stay.
    shares: list[float | None]


@dataclass(frozen=True)
class Study:
    patients: Count
    stays: int | None = None  # None: about as many as the patients
    rows: int = 0
    decisions: int | None = None  # None: about as many as the rows
    deciding: Count = 0  # the patients who had any
    median_steps: float | None = None
    n_sites: int = 0
    outcome: Interval | None = None
    events: int | None = None
    has_outcome: bool = False
    unknown: Count = 0  # the stays with no known end
    actions: list[Part] = field(default_factory=list)
    flow: list[FlowLine] = field(default_factory=list)
    baseline: Baseline | None = None
    missing: list[Missing] = field(default_factory=list)


def criteria_section(results: Results) -> Criteria:
    if results.prepared is None:
        return Criteria()
    settings = results.prepared.recipe.settings
    stated = settings.include, settings.start_when, settings.decide_when
    return Criteria(*(results.glossary.conditions(parse_conditions(texts)) for texts in stated))


def study_section(results: Results, endings: Endings | None) -> Study | None:
    cohort, hide = results.cohort, results.suppression
    if cohort is None or endings is None:
        return None
    rows = cohort.trajectories
    if hide.is_small(rows.n_patients):
        return Study(hide.count(rows.n_patients))
    n_stays = len(endings.starts)
    is_open = decisions(cohort) >= 0 if cohort.labels else rows.is_eligible
    events, unknown, outcome = _endings(endings)
    lengths = hide.quantiles(np.bincount(rows.trajectory), rows.patient[rows.is_last], [0.5])
    n_closed = patients_by_group(is_open.astype(int), rows.patient, 2)[0]
    return Study(
        patients=rows.n_patients,
        stays=_beside(n_stays, rows.n_patients, hide),
        rows=len(cohort),
        decisions=int(is_open.sum()) if hide.is_enough(n_closed) else None,
        deciding=hide.count(rows.count_patients(is_open), of=rows.n_patients),
        median_steps=None if np.isnan(lengths[0]) else float(lengths[0]),
        n_sites=len(cohort.site_labels),
        outcome=outcome,
        events=events,
        has_outcome=endings.value is not None,
        unknown=unknown,
        actions=_actions(results, cohort),
        flow=_flow(results),
        baseline=_baseline(results, cohort, endings.first_rows(rows.is_eligible)),
        missing=_missing(results, cohort),
    )


def _beside(stays: int, patients: int, hide: Suppression) -> int | None:
    """A handful of repeat stays would be the difference between the two counts."""
    return stays if hide.is_enough(stays - patients) else None


def _endings(endings: Endings) -> tuple[int | None, Count, Interval | None]:
    hide, starts = endings.hide, endings.starts
    died = endings.value == 1 if endings.is_death else np.zeros(len(starts), bool)
    ending = np.select([died, endings.is_unknown], [0, 1], default=2)
    counts = np.bincount(ending, minlength=3)
    died_shown, unknown_shown, _ = hide.shown_in_turn(
        patients_by_group(ending, endings.patient[starts], 3)
    )
    shown = died_shown and not hide.is_small(endings.cells(starts)).any()
    return (
        int(counts[0]) if shown and endings.is_death else None,
        int(counts[1]) if unknown_shown or not counts[1] else "some",
        endings.outcome(starts) if shown else None,
    )


def _action_names(results: Results, cohort: Cohort) -> list[str]:
    return ["not recorded", *map(results.glossary.action, cohort.labels)]


def _actions(results: Results, cohort: Cohort) -> list[Part]:
    if not cohort.labels:
        return []
    rows, labels, counted = (
        cohort.trajectories,
        _action_names(results, cohort),
        counted_rows(cohort),
    )
    action, patient = rows.action[counted] + 1, rows.patient[counted]
    sizes = np.bincount(action, minlength=len(labels))
    return results.suppression.parts(labels, sizes, patients_by_group(action, patient, len(labels)))


def _flow(results: Results) -> list[FlowLine]:
    """A criterion that removes only a few is joined to the next, or else to the one before."""
    hide, steps = results.suppression, results.prepared.summary.flow if results.prepared else []
    kept: list[tuple[list[str], Ints]] = []
    waiting: list[str] = []
    for place, step in enumerate(steps, 1):
        counts = np.array([step.n_patients, step.n_trajectories])
        waiting.append(results.glossary.phrase(step.criterion))
        while kept and hide.is_small(kept[-1][1] - counts).any() and place == len(steps):
            waiting = kept.pop()[0] + waiting
        if not kept or not hide.is_small(kept[-1][1] - counts).any():
            kept.append((waiting, counts))
            waiting = []
    return [
        FlowLine("; ".join(words), int(patients), _beside(int(stays), int(patients), hide))
        for words, (patients, stays) in kept
    ]


def _baseline(results: Results, cohort: Cohort, first: Ints) -> Baseline | None:
    """Describe each patient at their first decision."""
    hide, labels = results.suppression, _action_names(results, cohort)
    if not hide.is_enough(len(first)):
        return None
    action = decisions(cohort)[first] + 1
    sizes = np.bincount(action, minlength=len(labels))
    parts = hide.parts(labels, sizes, sizes, BASELINE_GROUPS)
    named = [action == labels.index(str(part.label)) for part in parts if not part.pooled]
    groups = [*named, ~np.any(named, axis=0)][: len(parts)] if len(parts) > 1 else []
    everyone = np.ones(len(first), bool)
    # A few patients with no decision would be the difference from the cohort's size.
    if hide.is_small(cohort.trajectories.n_patients - len(first)):
        groups = []
    table: list[tuple[str, list[Spread | Frequency | None]]] = []
    for name in results.features:
        _, kind, steps_back = results.codebook.describe(name)
        if kind not in ("value", "level") or steps_back or name not in cohort:
            continue
        values = results.measured(name)[first]
        cells: list[Spread | Frequency | None]
        if name in results.glossary.flags:
            cells = [*_frequencies(values == 1, groups, hide)]
        else:
            cells = [_spread(values[group], hide) for group in (everyone, *groups)]
        if cells[0] and results.may_name(name):
            table.append((name, cells))
    table = _without_revealing_levels(table, results)
    shown_size = len(first) if groups else cohort.trajectories.n_patients
    return Baseline(
        [Part("All patients", 1.0), *parts[: len(groups)]],
        [shown_size, *(int(group.sum()) for group in groups)],
        [(results.glossary.titled(name), cells) for name, cells in table],
    )


def _without_revealing_levels(
    table: list[tuple[str, list[Spread | Frequency | None]]], results: Results
) -> list[tuple[str, list[Spread | Frequency | None]]]:
    """Drop a category's smallest level, which otherwise gives the unlisted ones by subtraction."""
    levels: dict[str, list[tuple[int, str]]] = {}
    for name, (whole, *_) in table:
        source, kind, _ = results.codebook.describe(name)
        if kind == "level" and isinstance(whole, Frequency):
            levels.setdefault(source, []).append((whole.count, name))
    dropped = {min(each)[1] for each in levels.values() if len(each) > 1}
    return [row for row in table if row[0] not in dropped]


def _frequencies(yes: Bools, groups: list[Bools], hide: Suppression) -> list[Frequency | None]:
    counts = np.array([[(yes & g).sum(), (~yes & g).sum()] for g in (np.ones_like(yes), *groups)])
    if hide.is_small(counts[0]).any():
        return [None] * len(counts)
    shown = [True, *hide.shown_rows(counts[1:])]
    return [
        Frequency(int(n), float(n / (n + others))) if ok else None
        for (n, others), ok in zip(counts, shown, strict=True)
    ]


def _spread(values: Floats, hide: Suppression) -> Spread | None:
    values = values[~np.isnan(values)]
    low, median, high = hide.quantiles(values, np.arange(len(values)), QUARTILES).tolist()
    if np.isnan(median):
        return None
    return Spread(median, None if np.isnan([low, high]).any() else (low, high))


def _missing(results: Results, cohort: Cohort) -> list[Missing]:
    hide, rows = results.suppression, cohort.trajectories
    patient, table = rows.patient[rows.is_eligible], []
    for name in results.features:
        if results.codebook.describe(name)[1:] != ("value", 0) or name not in cohort:
            continue
        is_filled = cohort.is_filled(name)
        status = 2 * is_filled[rows.is_eligible]
        if name + MEASURED_SUFFIX in cohort:
            is_old = results.measured(name + MEASURED_SUFFIX)[rows.is_eligible] == 0
            status = np.maximum(status, is_old)
        shares = np.bincount(status, minlength=3) / max(len(status), 1)
        shown = hide.shares(shares, patients_by_group(status, patient, 3))
        is_fixed = name not in results.codebook.charted
        ever = np.bincount(rows.patient, ~is_filled) > 0
        never = _frequencies(~ever, [], hide)[0]
        table.append(Missing(results.glossary.feature(name), never, [] if is_fixed else shown))
    return table
