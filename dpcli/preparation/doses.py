"""Binning continuous doses into actions with readable labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from itertools import product

import numpy as np
import polars as pl

from dpcli.cohort.codebook import Doses
from dpcli.cohort.ranges import MIN_TRAJECTORIES, Range
from dpcli.cohort.selection import matches
from dpcli.cohort.trajectories import Trajectories
from dpcli.io.cells import as_numbers, parse_numbers, tidy, unread_cells
from dpcli.io.columns import MAX_ACTIONS, as_text, find_name, is_numeric, require_at_most
from dpcli.io.containers import MIN_PATIENTS
from dpcli.preparation.extract import Extract
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.errors import InputError

NO_TREATMENT = "none"
UNKNOWN_BIN = -1
UNKNOWN_AMOUNT = -1  # for a source column in which an empty cell may mean no dose
# Between neighbouring sites' or stays' usual doses, no difference in practice leaves such a gap.
UNIT_GAP = 10


@dataclass(frozen=True)
class Dose:
    """Bin 0 is no dose. Bin i is above edge i - 1 (or zero), up to and including edge i."""

    name: str
    edges: list[float]
    range: Range
    has_unknowns: bool

    def bins(self, amounts: Floats) -> Ints:
        # In single precision 0.1 is on the edge 0.1, whichever precision the file stored it in.
        edges = np.array([0, *self.edges], np.float32)
        bins = np.searchsorted(edges, amounts.astype(np.float32))
        return np.where(np.isnan(amounts), UNKNOWN_BIN, bins)

    def describe(self, level: int) -> str:
        edges = [np.format_float_positional(edge, trim="-") for edge in (0.0, *self.edges)]
        if level == len(edges):
            return f"{self.name} >{edges[-1]}"
        return f"{self.name} {edges[level - 1]}-{edges[level]}"


def read_amounts(column: pl.Series, missing_dose: str | None) -> Floats:
    """Return the doses, with NaN where one is unknown: empty, negative or not a number."""
    if not is_numeric(column):
        text = tidy(as_text(column)).str.replace(f"(?i)^{NO_TREATMENT}$", "0")
        column = parse_numbers(text)
        unread = unread_cells(text, column)
        if len(unread) > column.count() or unread.str.contains(r"\d").any():
            raise InputError(
                f"column {column.name!r} is not a number in {len(unread)} rows, which have text "
                "such as a unit; give plain amounts to --dose, or labels to --action"
            )
        is_empty = text.is_null()
    else:
        is_empty = column.cast(pl.Float64).fill_nan(None).is_null()
    amounts = as_numbers(column).cast(pl.Float64).to_numpy(writable=True)
    amounts[amounts < 0] = np.nan
    if missing_dose == "none":
        amounts[is_empty.to_numpy()] = 0
    return amounts


def require_clear_blanks(extract: Extract, settings: PrepareSettings) -> None:
    for name in settings.dose if settings.missing_dose is None else []:
        amounts, filled = (read_amounts(extract.column(name), blank) for blank in (None, "none"))
        if (n_missing := (filled == 0).sum()) and not (amounts == 0).any():
            raise InputError(
                f"column {name!r} is empty in {n_missing} of {len(amounts)} rows and never zero, "
                "so empty could mean no dose or an unknown one; say which with "
                "--missing-dose none or --missing-dose unknown"
            )


def refuse_mixed_units(extract: Extract, settings: PrepareSettings) -> None:
    """Refuse a dose that some sites, or some stays, plainly record in another unit."""
    trajectories = extract.cohort.trajectories
    for name in (name for name in settings.dose if not matches(name, settings.keep)):
        amounts = read_amounts(extract.column(name), settings.missing_dose)
        given = amounts > 0
        columns = {"stay": trajectories.trajectory, "site": trajectories.site, "size": amounts}
        stays = (
            pl.DataFrame(columns)
            .filter(given)
            .group_by("stay")
            .agg(pl.col("site").first(), pl.col("size").log().median())
        )
        sites = stays.group_by("site").agg(pl.col("size").median(), pl.len()).sort("size")
        sites = sites.filter(pl.col("len") >= MIN_TRAJECTORIES)
        gaps = np.diff(sites["size"].to_numpy())
        where, factor = "stays", _factor_between_groups(np.sort(stays["size"].to_numpy()))
        if len(gaps) and gaps.max() > math.log(UNIT_GAP):
            where, factor = "sites", math.exp(gaps.max())
        if factor > UNIT_GAP:
            about = float(f"{factor:.1g}")
            raise InputError(
                f"the doses in {name!r} are about {about:,.0f} times larger in some {where} "
                "than in the rest, as if in another unit; convert them, make them "
                f"unknown with --plausible, or if they are right, use --keep {name}"
            )


def _factor_between_groups(sizes: Floats) -> float:
    """Split sorted logarithms in two by Otsu's method. Return 1 unless the groups stand apart."""
    n_low = np.arange(MIN_TRAJECTORIES, len(sizes) - MIN_TRAJECTORIES + 1)
    if not len(n_low):
        return 1.0
    n_high, below = len(sizes) - n_low, sizes.cumsum()[n_low - 1]
    apart = (sizes.sum() - below) / n_high - below / n_low
    best = np.argmax(n_low * n_high * apart**2)
    low, high = np.split(sizes, [n_low[best]])
    # The halves of one bell curve are 2.7 of their standard deviations apart.
    is_apart = apart[best] > max(4.5 * low.std(), 4.5 * high.std(), math.log(2 * UNIT_GAP))
    return math.exp(apart[best]) if is_apart else 1.0


def fit_doses(train: Extract, settings: PrepareSettings) -> list[Dose]:
    given_edges = dict(_parse_edges(text, settings.dose) for text in settings.edges)
    doses, trajectories = [], train.trajectories
    for name in settings.dose:
        amounts = read_amounts(train.column(name), settings.missing_dose)
        if (edges := given_edges.get(name)) is None:
            usual = amounts[(amounts > 0) & trajectories.is_representative]
            edges = _shared_edges(quantile_edges(usual, settings.bins), amounts, trajectories)
        has_unknowns = bool(np.isnan(amounts).any())
        doses.append(Dose(name, edges, Range.fit(amounts, trajectories), has_unknowns))
    n_actions = math.prod(len(dose.edges) + 2 for dose in doses)
    require_at_most(MAX_ACTIONS, n_actions, "combinations of doses", "use fewer --bins or --dose")
    return doses


def quantile_edges(given: Floats, n_bins: int) -> list[float]:
    """Return edges that share the positive doses evenly, leaving no bin empty.

    They are rounded up to three digits, so that a label states its edge exactly.
    """
    given = given.astype(np.float32)
    distinct = np.unique(given)
    if len(distinct) > n_bins:
        cuts = np.quantile(given, np.arange(1, n_bins) / n_bins, method="inverted_cdf")
        cuts = np.minimum(cuts, distinct[-2])  # where most doses are the largest, cut below it
    else:
        cuts = distinct[:-1]
    round_up = Context(prec=3, rounding=ROUND_CEILING).create_decimal
    edges = np.array([float(round_up(f"{cut:.6g}")) for cut in cuts])
    n_below, first = np.unique(
        np.searchsorted(distinct, edges.astype(np.float32), side="right"), return_index=True
    )
    return edges[first[(n_below > 0) & (n_below < len(distinct))]].tolist()


def _shared_edges(edges: list[float], amounts: Floats, trajectories: Trajectories) -> list[float]:
    """Merge the bins that too few patients had, since a label would give away their doses."""
    if trajectories.n_patients < MIN_PATIENTS:
        return edges
    kept: list[float] = []
    amounts = amounts.astype(np.float32)
    for edge in edges:
        is_above = amounts > np.float32(edge)
        sides = (is_above, (amounts > np.float32(kept[-1] if kept else 0)) & ~is_above)
        if min(map(trajectories.count_patients, sides)) >= MIN_PATIENTS:
            kept.append(edge)
    return kept


def dose_levels(doses: Sequence[Dose]) -> dict[str, list[int]]:
    """Return every action's label with its bin of each dose, the last dose counting fastest."""
    levels = {}
    for bins in product(*(range(len(dose.edges) + 2) for dose in doses)):
        given = [dose.describe(level) for dose, level in zip(doses, bins, strict=True) if level]
        levels[" + ".join(given) or NO_TREATMENT] = list(bins)
    return levels


def dose_actions(doses: Sequence[Dose], amounts: Sequence[Floats]) -> pl.Series:
    """Label each row. Its action is unknown if any of its doses is."""
    bins = np.array([dose.bins(amount) for dose, amount in zip(doses, amounts, strict=True)])
    codes = np.ravel_multi_index(bins, [len(dose.edges) + 2 for dose in doses], mode="clip")
    labels = pl.Series("action", [*dose_levels(doses), None], pl.String)
    return labels.gather(np.where((bins == UNKNOWN_BIN).any(axis=0), len(labels) - 1, codes))


def describe_doses(doses: Sequence[Dose]) -> Doses:
    return Doses([dose.name for dose in doses], dose_levels(doses), [dose.edges for dose in doses])


def _parse_edges(text: str, doses: Sequence[str]) -> tuple[str, list[float]]:
    name, _, listed = text.rpartition("=")
    dose = find_name(name, doses) if name else doses[0] if len(doses) == 1 else None
    try:
        edges = [float(edge) for edge in listed.split(",")]
    except ValueError:
        edges = []
    rising = edges and np.isfinite(edges).all() and edges[0] >= 0 and (np.diff(edges) > 0).all()
    if dose is None or not rising:
        raise InputError(
            f"--edges {text!r} must name a --dose and give rising amounts, as in fluid_ml=250,500"
        )
    return dose, [edge for edge in edges if edge > 0]
