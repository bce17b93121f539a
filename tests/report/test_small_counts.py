"""Suppression as the reader meets it: on cards, in figures and in the findings."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from dpcli.io.containers import Header, Table
from dpcli.kernel.settings import KernelSettings
from dpcli.report.results import gather
from dpcli.report.sections.moves import moves_section
from dpcli.report.sections.profiles import feature_profile
from dpcli.report.settings import ReportSettings
from dpcli.steps.compress import compress
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import plan
from dpcli.steps.report import render_report as report
from tests.report.reading import part, table_rows, text_of


def ward(*groups, stays_each=1):
    """Make one-step stays from groups of (cluster, action, survivors, deaths)."""
    patients = [
        {"cluster": cluster, "action": action, "reward": reward, "outcome": outcome}
        for cluster, action, *counts in groups
        for n, reward, outcome in zip(counts, (1, -1), ("alive", "dead"), strict=True)
        for _ in range(n)
    ]
    frame = pl.concat([pl.DataFrame(patients).with_row_index("patient_id")] * stays_each)
    return Table(frame.with_row_index("trajectory_id"), header=Header(fitted={"mortality": True}))


def card(table, number=1, **settings):
    """Return the rows of a card's two tables: what was done, and what followed."""
    page = report([table, compress(table)], ReportSettings(**settings)).html
    tables = part(page, f"cluster-{number}").split("<table")[1:]
    return [[[cell.split(" (")[0] for cell in row] for row in table_rows(t)[1:]] for t in tables]


def test_a_card_gives_shares_patients_and_deaths():
    assert card(ward((1, "fluid", 45, 15), (1, "wait", 20, 20))) == [
        [["fluid", "60%"], ["wait", "40%"]],
        [["fluid", "60", "25%"], ["wait", "40", "50%"], ["All", "100", "35%"]],
    ]


def test_a_rare_action_is_pooled_so_that_subtraction_cannot_find_it():
    table = ward((1, "fluid", 45, 15), (1, "wait", 20, 17), (1, "exotic", 2, 1))
    assert card(table) == [
        [["fluid", "60%"], ["wait, or a rarer choice", "40%"]],
        [["fluid", "60", "25%"], ["wait, or another choice", "40", "45%"], ["All", "100", "33%"]],
    ]
    assert card(table, min_count=0)[1][2] == ["exotic", "3", "33%"]


def test_choices_with_few_deaths_are_pooled_until_their_outcome_can_be_shown():
    table = ward((1, "a", 60, 40), (1, "b", 40, 20), (1, "c", 37, 3))
    assert card(table)[1][:2] == [["a", "100", "40%"], ["b, or another choice", "100", "23%"]]


def test_a_cards_rows_add_up_though_a_few_patients_had_both_choices():
    table = ward((1, "a", 60, 23), (1, "b", 40, 20))
    again = table.frame.head(4).with_columns(
        trajectory_id=pl.col("trajectory_id") + 1000, action=pl.lit("b")
    )
    rows = card(replace(table, frame=pl.concat([table.frame, again])))[1]
    first, second, whole = (int(row[1]) for row in rows)
    assert first + second == whole == 143


def test_a_few_survivors_are_hidden_like_a_few_deaths():
    assert card(ward((1, "a", 3, 47)))[1] == [["All", "50", "hidden"]]


def test_deaths_are_hidden_where_the_cohorts_total_would_leave_a_few_elsewhere():
    assert card(ward((1, "a", 60, 40), (2, "a", 97, 3)))[1] == [["All", "100", "hidden"]]


def test_the_summary_alone_hides_as_much():
    table = ward((1, "fluid", 55, 5), (1, "wait", 35, 2), (1, "exotic", 2, 1))
    shown = text_of(part(report([compress(table)]).html, "cluster-1"))
    assert "60%" in shown
    assert not any(word in shown for word in ("exotic", "8%"))


def test_rare_levels_and_labels_are_nowhere_in_the_page_figures_or_tables():
    rng, n = np.random.default_rng(0), 900
    rare = np.arange(n) < 6
    pressure = rng.normal(size=n)
    frame = pl.DataFrame(
        {
            "trajectory_id": np.arange(n) // 3,
            "action": np.where(np.arange(n) == 9, "Leeches", np.where(pressure > 0, "a", "b")),
            "reward": rng.normal(size=n),
            "pressure": pressure,
            "ward=Rabies": rare,
            "ward=General": ~rare,
        }
    )
    kernel = learn_kernel(Table(frame), KernelSettings(training_steps=20))
    assert "ward=Rabies" in kernel.header.summary["learn_kernel"]["weights"]
    for files in ([kernel], [Table(frame), kernel]):
        made = report(files)
        assert not re.search("Rabies|Leeches", made.html + repr(made.contents) + repr(made.tables))
    assert "Rabies" in report([Table(frame), kernel], ReportSettings(min_count=0)).html


def test_many_stays_of_a_few_patients_are_still_a_small_count():
    table = ward((1, "a", 30, 20), (2, "a", 4, 3), stays_each=10)
    mdp = compress(table)
    small = text_of(part(report([mdp, plan(mdp)]).html, "cluster-2"))
    assert small == "2 Situation 2 Too few patients to describe."


def test_the_matrices_and_graphs_hide_small_moves_and_their_complements():
    table = ward((1, "a", 30, 20), (2, "a", 47, 3), (2, "b", 5, 6), (2, "c", 4, 4))
    [moves] = moves_section(gather([compress(table)], ReportSettings())).actions
    np.testing.assert_array_equal(moves.probability, [[0, 0, 0.6, 0.4], [np.nan] * 4])
    assert moves.edges() == [(0, 2, 0.6), (0, 3, 0.4), (1, 4, 1.0)]


@pytest.mark.parametrize(("deaths", "told"), [(10, False), (11, True), (95, False)])
def test_the_cohorts_deaths_are_told_unless_they_or_the_survivors_are_few(deaths, told):
    page = report([ward((1, "a", 100 - deaths, deaths))]).html
    assert (f"{deaths} ({deaths}%)" in page) == told


def test_a_cohort_of_a_few_patients_is_not_described():
    page = report([ward((1, "secret", 4, 3), stays_each=20)]).html
    assert "fewer than 11 patients" in text_of(part(page, "findings"))
    assert not any(word in text_of(page).split() for word in ("7", "140", "secret"))


def test_box_plots_show_no_extreme_no_filled_in_value_and_no_small_group():
    frame = pl.DataFrame(
        {
            "trajectory_id": range(71),
            "x": np.r_[np.arange(40), 999, [7] * 30],
            "x_ever_measured": np.r_[[1] * 41, [0] * 10, [1] * 5, [0] * 15],
            "flag": np.r_[[1] * 11, [0] * 40, [1] * 3, [0] * 17],
        }
    )
    results = gather([Table(frame)], ReportSettings())
    results.features[:] = ["x", "flag"]
    label = np.where(results.cohort.column("trajectory_id") < 51, 1, 2)
    x, flag = (feature_profile(results, n, np.arange(71), label) for n in ("x", "flag"))
    np.testing.assert_allclose(x.values, [[np.nan, 10, 20, 30, np.nan], [np.nan] * 5])
    np.testing.assert_allclose(flag.values, [[11 / 51], [np.nan]], rtol=1e-6)


def test_an_unsuppressed_page_is_no_more_readable_than_its_input(call, demo, tmp_path):
    (tmp_path / "cohort.parquet").write_bytes((demo / "cohort.parquet").read_bytes())
    (tmp_path / "cohort.parquet").chmod(0o600)
    call("report cohort.parquet --min-count 0 -o all.html")
    assert (tmp_path / "all.html").stat().st_mode & 0o077 == 0
    assert "Small counts are not hidden" in (tmp_path / "all.html").read_text()
