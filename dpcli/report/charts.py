"""The report's figures, by the name of their file. None is drawn until it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from dpcli.report.contents import Contents
from dpcli.report.drawing import Chart, Spot
from dpcli.report.sections.clusters import Clustering
from dpcli.report.sections.comparisons import Comparison, Family, Tests
from dpcli.report.sections.moves import SIDE_BY_SIDE, Transitions
from dpcli.report.sections.sites import Practice, Sites
from dpcli.report.sections.situations import Card
from dpcli.report.wording import counted, number, odds, percent, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def list_charts(contents: Contents) -> list[Chart]:
    charts: list[Chart] = []
    if contents.similarity and (weights := contents.similarity.weights):
        draw = _later("weights.weight_bars", *zip(*weights, strict=True))
        charts.append(Chart("feature-weights", "Weight of each feature", draw))
    if contents.situations and (cards := [c for c in contents.situations.described if c.patients]):
        charts.append(_sizes(cards))
    if contents.clustering:
        charts += _of_the_clusters(contents.clustering)
    if contents.transitions:
        charts += _of_the_moves(contents.transitions)
    for place, practice in enumerate(funnels(contents.sites), 1):
        charts.append(_funnel(practice, numbered("funnel", place)))
    return [*charts, *_of_the_tests(contents.tests)]


def funnels(compared: Sequence[Sites]) -> list[Practice]:
    return [practice for groups in compared for practice in groups.overall if practice.sites]


def numbered(name: str, number: int) -> str:
    return f"{name}-{number}" if number > 1 else name


def _later(function: str, *arguments: object) -> Callable[[], "Figure"]:
    """Import matplotlib only when a figure is drawn: most pages need none."""
    module, name = function.split(".")
    return lambda: getattr(import_module(f"dpcli.report.figures.{module}"), name)(*arguments)


def _sheets(
    name: str, title: str, function: str, panels: Sequence[object], size: int, shared: object
) -> Iterator[Chart]:
    """Split a figure of many panels into charts that each fit on a printed page."""
    for sheet, start in enumerate(range(0, len(panels), size), 1):
        draw = _later(function, panels[start : start + size], shared)
        yield Chart(numbered(name, sheet), title, draw)


def _sizes(cards: Sequence[Card]) -> Chart:
    # A bar's own length would give away a count that its label withholds.
    largest = max((card.patients for card in cards if isinstance(card.patients, int)), default=1)
    draw = _later(
        "clusters.cluster_sizes",
        [card.number for card in cards],
        [f"{card.number}: {card.title}" for card in cards],
        np.array([card.patients if isinstance(card.patients, int) else largest for card in cards]),
        [counted(card.patients or 0) for card in cards],
    )
    return Chart("cluster-sizes", "Patients in each situation", draw)


def _of_the_clusters(found: Clustering) -> Iterator[Chart]:
    if sample := found.sample:
        draw = _later("clusters.cluster_map", sample.points, sample.cluster, sample.seed)
        yield Chart("cluster-map", "Map of the decision points", draw)
    size = 12 if len(found.numbers) <= SIDE_BY_SIDE else 6
    title = "Features of each situation"
    yield from _sheets(
        "box-plots", title, "clusters.box_plots", found.profiles, size, found.numbers
    )
    if found.sweep:
        draw = _later("clusters.k_sweep", found.sweep, found.fitted_k)
        yield Chart("k-sweep", "Quality of the clustering for each number of clusters", draw)


def _of_the_moves(moves: Transitions) -> Iterator[Chart]:
    n_clusters = max((len(each.taken) for each in moves.actions), default=0)
    yield from _sheets(
        "transition-matrices",
        "Where patients go next, for each action",
        "transitions.transition_matrices",
        moves.actions,
        1 if n_clusters > SIDE_BY_SIDE else 4 if n_clusters > 8 else 6,
        moves.ends,
    )
    yield from _sheets(
        "transition-graphs",
        "The commonest moves, for each action",
        "transitions.transition_graphs",
        [each for each in moves.actions if each.edges()],
        4 if n_clusters <= 12 else 2,
        moves.ends,
    )


def _funnel(practice: Practice, name: str) -> Chart:
    spots = [
        Spot(
            site.precision,
            site.ratio,
            f"{site.label}: gave it at {percent(site.observed)} of decisions, against "
            f"{percent(site.expected)} expected; odds ratio {odds(site.odds_ratio.value)}"
            + "; stands out"
            * site.is_outlier,
            site.label,
        )
        for site in sorted(practice.sites, key=lambda site: site.precision)
    ]
    title = f"Observed against expected use of {practice.treatment}"
    return Chart(name, title, _later("curves.funnel_plot", practice), spots)


def _of_the_tests(tests: Tests) -> Iterator[Chart]:
    checked = [each for each in tests.comparisons if each.cross_checks and not each.always_defers]
    for place, each in enumerate(checked, 1):
        draw = _later("forest.forest_plot", [each.main, *each.cross_checks])
        yield Chart(numbered("estimators", place), "The change by each method", draw)
    for place, family in enumerate(tests.families, 1):
        spots = [_threshold(family, member) for member in family.members]
        draw = _later("curves.threshold_curve", family, spots)
        yield Chart(numbered("thresholds", place), "The change at each threshold", draw, spots)
    for place, curve in enumerate(tests.curves, 1):
        spots = [
            Spot(
                day.day,
                day.risk.value,
                f"By day {plain(day.day)}: {number(day.risk.value, 1)}% with it, and "
                f"{number(day.reference, 1)}% with {curve.versus}",
            )
            for day in curve.days
        ]
        draw = _later("curves.incidence_curves", curve.days, curve.name, curve.versus)
        yield Chart(numbered("incidence", place), "The risk by each day", draw, spots)


def _threshold(family: Family, member: Comparison) -> Spot:
    assert member.member is not None
    line, value = member.main, member.member.value
    words = f"no estimate, as {line.reason}"
    if line.change:
        words = f"{line.scale.estimate(line.change)} {line.scale.unit}; {line.verdict}"
    height = line.change.value if line.change else 0.0
    return Spot(value, height, f"{family.variable} {plain(value)}: {words}")
