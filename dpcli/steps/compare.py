"""`compare`: how sites, years or other groups treat like patients."""

from dataclasses import replace

import numpy as np
import polars as pl
from pydantic import Field
from scipy.special import ndtri

from dpcli.artifacts.clusters import Clustered
from dpcli.artifacts.cohort import source_of
from dpcli.artifacts.kernel import LearnedKernel
from dpcli.artifacts.sites import Compared, CompareSummary, Variation
from dpcli.cohort.conditions import KNOWN_AFTERWARDS, Condition, level_columns
from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import Cohort, read_cohort
from dpcli.io import storage
from dpcli.io.columns import SITE, as_text, label_texts, name_key, require_at_most
from dpcli.io.containers import MIN_PATIENTS, Table
from dpcli.io.sources import read_table
from dpcli.policy.strategy import actions_meeting
from dpcli.runtime.arrays import Ints
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import note
from dpcli.runtime.settings import FeatureSettings, SeededSettings
from dpcli.sites.comparison import Comparison, Population, Treatment, comparisons
from dpcli.sites.effects import Interval
from dpcli.sites.recording import dose_levels
from dpcli.steps.options import Output, TableArgument
from dpcli.support.relevance import only_charted

FALSE_ALARMS = 0.05  # the chance of any false outlier: among all rows, and again among situations
NEARLY_ALWAYS = 0.8
FEW_GROUPS = 5
MOST_GROUPS, MOST_ACTIONS = 20_000, 25
PATIENT_COUNTS = ("patients", "patients_treated", "patients_untreated")


class CompareSettings(SeededSettings):
    by: str | None = Field(
        default=None,
        description="Compare the groups of this column, such as year, unit or sex. By default, "
        "the sites.",
    )
    treatment: list[str] = Field(
        default=[],
        description="What counts as treated, as 'norepi > 0.1' (repeatable). By default each "
        "dose, or each action.",
    )
    shareable: bool = Field(
        default=False,
        description=f"Leave out the rows that count 1 to {MIN_PATIENTS - 1} patients, which make "
        "the output patient-level.",
    )


def compare(table: Table, settings: CompareSettings | None = None) -> Table:
    """Return a row per group, treatment and situation: observed against expected for its case mix.

    It reads no outcome, so it uses train and test rows alike.
    """
    settings = settings or CompareSettings()
    cohort, by = read_cohort(table), settings.by or SITE
    cohort.require("action")
    group, labels = _groups(cohort, by)
    logged, case_mix = cohort.trajectories, _case_mix(cohort, by, settings.seed)
    population = Population(
        states=cohort.states(case_mix)[: len(cohort)],
        patient=logged.patient,
        site=logged.site,
        group=group,
        cluster=_clusters(cohort),
        is_counted=logged.is_eligible
        & logged.is_representative
        & (logged.action >= 0)
        & (group >= 0),
    )
    if len(np.unique(group[population.is_counted])) < 2:
        raise InputError(f"{by!r} has fewer than two groups with a decision, so none to compare")
    found = [
        comparison
        for treatment in _treatments(cohort, population, settings)
        for comparison in comparisons(population, treatment, settings.seed)
    ]
    limits = [_outlier_limit(comparison, found) for comparison in found]
    frames = [_rows(each, labels, limit) for each, limit in zip(found, limits, strict=True)]
    summary = CompareSummary(
        by=by,
        n_groups=len(labels),
        within_sites=population.crosses_sites,
        case_mix=case_mix,
        variations=list(map(_variation, found, frames, limits)),
    )
    _describe(summary)
    frame = pl.concat(frames)
    is_small = frame.select(
        pl.any_horizontal(pl.col(PATIENT_COUNTS).is_between(1, MIN_PATIENTS - 1))
    ).to_series()
    rare = ["a group's count of few patients"] if is_small.any() else []
    if settings.shareable:
        note(f"Left out {is_small.sum():,} of {len(frame):,} rows, which count few patients.")
        shown = [v for v in summary.variations if v.n_patients >= MIN_PATIENTS]
        frame, rare, summary = frame.filter(~is_small), [], replace(summary, variations=shown)
    record = Compared(
        clustered=Clustered.carried_by(table), source=source_of(table), summary=summary
    )
    return record.table(frame, settings, {"table": table}, rare)


def _groups(cohort: Cohort, by: str) -> tuple[Ints, list[str]]:
    """Return each row's group, -1 where it is unknown, and the groups' labels."""
    if name_key(by) in KNOWN_AFTERWARDS:
        raise InputError(f"--by {by!r} is not known before the row's action")
    if by in cohort:
        column = cohort.column(by).set(pl.Series(cohort.is_filled(by)), None)
    elif levels := level_columns(by, cohort.table.frame.columns):
        marks = np.column_stack([cohort.column(name).to_numpy() for name in levels.values()])
        column = (
            pl.Series(list(levels)).gather(marks.argmax(1)).set(pl.Series(marks.sum(1) == 0), None)
        )
    elif by == SITE:
        raise InputError(
            "the table has no sites; give `prepare` --site, or name the groups with --by"
        )
    else:
        raise InputError(f"the table has no column {by!r}; keep it with `dpcli prepare --carry`")
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.year()
    elif column.dtype.is_float():
        column = column.fill_nan(None)
        if (column != column.round()).any() and column.n_unique() > MOST_ACTIONS:
            raise InputError(f"--by {by!r} holds measurements; cut it into groups first")
    text = as_text(column)
    labels = text.drop_nulls().unique().sort()
    require_at_most(MOST_GROUPS, len(labels), "groups", "give --by a coarser column")
    codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64)
    return codes.fill_null(-1).to_numpy(), labels.to_list()


def _case_mix(cohort: Cohort, by: str, seed: int) -> list[str]:
    if learned := LearnedKernel.carried_by(cohort.table):
        names = learned.clinical_state
    else:
        names = choose_features(cohort, FeatureSettings()).clinical
        idle = only_charted(cohort, names, np.random.default_rng(seed))
        names = [name for name in names if name not in idle]
    describe = cohort.codebook.describe
    return [
        name
        for name in names
        if name_key(by) not in (name_key(name), name_key(describe(name).source))
    ]


def _clusters(cohort: Cohort) -> Ints:
    if Clustered.carried_by(cohort.table) is None or "cluster" not in cohort:
        return np.zeros(len(cohort), int)
    return cohort.column("cluster").to_numpy()


def _treatments(
    cohort: Cohort, population: Population, settings: CompareSettings
) -> list[Treatment]:
    action, doses = cohort.trajectories.action, cohort.doses
    if settings.treatment:
        return [_stated(cohort, text) for text in dict.fromkeys(settings.treatment)]
    if doses is None:
        n_rows = np.bincount(action[population.is_counted], minlength=len(cohort.labels))
        if len(n_rows) > MOST_ACTIONS:
            note(f"Compared the {MOST_ACTIONS} commonest of {len(n_rows)} actions.")
        codes, labels = (
            np.sort(np.argsort(-n_rows, kind="stable")[:MOST_ACTIONS]),
            label_texts(cohort.labels),
        )
        return [
            Treatment(labels[code], f"action == {labels[code]}", action == code, action == code)
            for code in codes
        ]
    treatments = []
    for position, level in enumerate(dose_levels(cohort).T):
        name, edges = doses.names[position], [0.0, *(doses.edges[position] if doses.edges else [])]
        above = np.array([np.mean(level[population.is_counted] > cut) for cut in range(len(edges))])
        # Where nearly everyone has some, as with methadone, the decision is how much.
        cut = int(np.abs(above - 0.5).argmin()) if above[0] > NEARLY_ALWAYS else 0
        event = str(Condition(name, ">", edges[cut]))
        treatments.append(Treatment(name, event, level > cut, level > 0))
    return treatments


def _stated(cohort: Cohort, text: str) -> Treatment:
    condition = Condition.parse(text)
    gives = actions_meeting(condition, label_texts(cohort.labels), cohort)
    is_any = is_treated = np.append(gives, False)[cohort.trajectories.action]
    for position, name in enumerate(cohort.doses.names if cohort.doses else []):
        if name_key(name) == name_key(condition.name):
            is_any = dose_levels(cohort)[:, position] > 0
    return Treatment(str(condition), str(condition), is_treated, is_any)


def _outlier_limit(comparison: Comparison, found: list[Comparison]) -> float:
    """Bonferroni's, over every group and treatment: one limit, so that a funnel can draw it."""
    alike = [c for c in found if c.effects and (c.cluster is None) == (comparison.cluster is None)]
    return float(-ndtri(FALSE_ALARMS / 2 / max(1, sum(c.compared.sum() for c in alike))))


def _rows(comparison: Comparison, labels: list[str], limit: float) -> pl.DataFrame:
    expected, error, log_ratio, log_error, crude = estimates = np.full((5, len(labels)), np.nan)
    if (found := comparison.effects) and comparison.crude:
        estimates[:, comparison.compared] = [
            found.expected,
            found.standard_error,
            found.log_odds_ratio,
            found.log_odds_ratio_error,
            comparison.crude.log_odds_ratio,
        ]
    margin, n_groups = ndtri(0.975) * log_error, len(labels)
    columns = {
        "group": labels,
        "treatment": [comparison.treatment.name] * n_groups,
        "cluster": pl.Series([comparison.cluster] * n_groups, dtype=pl.Int32),
        "event": [comparison.treatment.event] * n_groups,
        "is_recording": comparison.is_recording,
        **{name: getattr(comparison, name) for name in (*PATIENT_COUNTS, "rows", "observed")},
        "expected": expected,
        "standard_error": error,
        "odds_ratio": np.exp(log_ratio),
        "odds_ratio_lower": np.exp(log_ratio - margin),
        "odds_ratio_upper": np.exp(log_ratio + margin),
        "crude_odds_ratio": np.exp(crude),
        "is_outlier": np.abs(comparison.observed - expected) > limit * error,
    }
    return pl.DataFrame(columns, nan_to_null=True).filter(pl.col("rows") > 0)


def _variation(comparison: Comparison, rows: pl.DataFrame, limit: float) -> Variation:
    effects, crude = comparison.effects, comparison.crude
    return Variation(
        treatment=comparison.treatment.name,
        event=comparison.treatment.event,
        cluster=comparison.cluster,
        n_rows=int(comparison.rows[comparison.compared].sum()),
        n_patients=comparison.n_patients,
        n_groups=int(comparison.compared.sum()),
        n_not_recording=int((~rows["is_recording"]).sum()),
        n_outliers=int(rows["is_outlier"].sum()),
        outlier_limit=limit,
        crude_median_odds_ratio=crude.median_odds_ratio if crude else None,
        median_odds_ratio=effects.median_odds_ratio if effects else None,
        share_between=effects.share_between if effects else None,
    )


def _describe(summary: CompareSummary) -> None:
    groups = "sites" if summary.by == SITE else "groups"
    if summary.within_sites:
        note(f"The groups of {summary.by!r} are compared within each site.")
    for each in (variation for variation in summary.variations if variation.cluster is None):
        silent = f" {each.n_not_recording} more never record it." if each.n_not_recording else ""
        if each.median_odds_ratio is None or each.crude_median_odds_ratio is None:
            note(f"{each.event}: nothing to compare among {each.n_groups} {groups}.{silent}")
            continue
        if each.n_groups < FEW_GROUPS:  # too few to say how groups in general vary
            note(
                f"{each.event}: {each.n_outliers} of {each.n_groups} {groups} are outliers.{silent}"
            )
            continue
        note(
            f"{each.event}: median odds ratio {_ratio(each.crude_median_odds_ratio)}, and for like "
            f"patients {_ratio(each.median_odds_ratio)}; {each.share_between:.0%} of the "
            f"disagreement is between {groups}. Outliers: {each.n_outliers} of {each.n_groups}."
            + silent
        )


def _ratio(ratio: Interval) -> str:
    return f"{ratio.value:.2f} ({ratio.lower:.2f} to {ratio.upper:.2f})"


def command(table: TableArgument, output: Output, settings: CompareSettings) -> None:
    """Example: dpcli compare clusters.parquet -o sites.parquet"""

    storage.write(compare(read_table(table), settings), output)
