"""Whether sites, or other groups, treat like patients differently."""

from dataclasses import dataclass

import polars as pl

from dpcli.artifacts.sites import Compared, Variation
from dpcli.cohort.conditions import Condition
from dpcli.io.columns import SITE
from dpcli.io.containers import Table
from dpcli.report.results import Results
from dpcli.report.wording import Interval

FEWEST_FOR_A_SPREAD = 4  # with fewer groups the median odds ratio is mostly its prior


@dataclass(frozen=True)
class Site:
    label: str
    patients: int | None
    observed: float  # shares of its decisions
    expected: float
    precision: float  # the expected count over its standard error
    odds_ratio: Interval
    is_outlier: bool

    @property
    def ratio(self) -> float:
        return self.observed / self.expected


@dataclass(frozen=True)
class Practice:
    """How the groups differ in one treatment, overall or in one situation."""

    treatment: str
    situation: int | None
    n_compared: int
    n_not_recording: int
    n_outliers: int
    outlier_limit: float
    median_odds_ratio: Interval | None
    crude_median_odds_ratio: Interval | None
    share_between: float | None
    sites: list[Site]  # those with enough patients to show

    def site(self, label: str) -> Site | None:
        return next((site for site in self.sites if site.label == label), None)


@dataclass(frozen=True)
class Sites:
    noun: str  # what one group is called
    by: str | None  # the column, unless the groups are the sites
    within_sites: bool
    case_mix: list[str]
    overall: list[Practice]
    by_situation: list[Practice]

    @property
    def labels(self) -> list[str]:
        labels = {site.label for practice in self.overall for site in practice.sites}
        return sorted(labels, key=_in_order)


def site_noun(results: Results) -> str:
    column = results.prepared.recipe.settings.site if results.prepared else None
    return "hospital" if "hosp" in (column or "").lower() else "site"


def sites_section(results: Results) -> list[Sites]:
    tables = [f for f in results.files if isinstance(f, Table) and f.header.kind == Compared.KIND]
    return [_compared(results, table) for table in tables]


def _in_order(label: str) -> tuple[int, str]:
    return len(label) * label.isdigit(), label  # 9 before 10


def _compared(results: Results, table: Table) -> Sites:
    summary, glossary = Compared.of(table).summary, results.glossary
    found = [
        _practice(results, each, table.frame)
        for each in summary.variations
        if results.suppression.is_enough(each.n_patients)
    ]
    sources = (results.codebook.describe(name).source for name in summary.case_mix)
    return Sites(
        noun=site_noun(results) if summary.by == SITE else "group",
        by=None if summary.by == SITE else glossary.feature(summary.by),
        within_sites=summary.within_sites,
        case_mix=[glossary.feature(name) for name in dict.fromkeys(sources)],
        overall=[each for each in found if each.situation is None and each.treatment],
        by_situation=[each for each in found if each.situation is not None and each.treatment],
    )


def _practice(results: Results, variation: Variation, frame: pl.DataFrame) -> Practice:
    hide, glossary, event = results.suppression, results.glossary, Condition.parse(variation.event)
    rows = frame.filter(
        pl.col("treatment") == variation.treatment, pl.col("cluster").eq_missing(variation.cluster)
    )
    counts = rows.select("patients", "patients_treated", "patients_untreated").to_numpy()
    is_shown = ~hide.is_small(counts).any(axis=1) & (rows["standard_error"].to_numpy() > 0)
    is_counted = hide.shown_rows(counts[:, :1], is_shown)
    sites = [
        Site(
            label=row["group"],
            patients=row["patients"] if counted else None,
            observed=row["observed"] / row["rows"],
            expected=row["expected"] / row["rows"],
            precision=row["expected"] / row["standard_error"],
            odds_ratio=Interval(*(row[f"odds_ratio{end}"] for end in ("", "_lower", "_upper"))),
            is_outlier=row["is_outlier"],
        )
        for row, shown, counted in zip(
            rows.iter_rows(named=True), is_shown, is_counted, strict=True
        )
        if shown and row["expected"] > 0
    ]
    is_action = event.name == "action"
    name = glossary.action(variation.treatment) if is_action else glossary.conditions([event])
    median, crude = (
        Interval(each.value, each.lower, each.upper)
        if each and variation.n_groups >= FEWEST_FOR_A_SPREAD
        else None
        for each in (variation.median_odds_ratio, variation.crude_median_odds_ratio)
    )
    return Practice(
        treatment=name if hide.is_enough(counts[:, 1].sum()) else "",
        situation=variation.cluster,
        n_compared=variation.n_groups,
        n_not_recording=variation.n_not_recording,
        n_outliers=variation.n_outliers,
        outlier_limit=variation.outlier_limit,
        median_odds_ratio=median,
        crude_median_odds_ratio=crude,
        share_between=variation.share_between,
        sites=sorted(sites, key=lambda site: _in_order(site.label)),
    )
