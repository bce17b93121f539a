"""Suppression as the reader meets it: on cards, in figures and in the findings."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Header, Table
from dpcli.report.results import gather
from dpcli.report.sections.moves import list_moves
from dpcli.report.sections.profiles import feature_profile
from dpcli.report.settings import ReportSettings
from dpcli.steps.compress import compress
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
    page = report([compress(table)], ReportSettings(**settings)).html
    return [
        [cell.split(" (")[0] for cell in row]
        for row in table_rows(part(page, f"cluster-{number}"))[1:]
    ]


def test_a_card_gives_shares_patients_and_deaths():
    assert card(ward((1, "fluid", 45, 15), (1, "wait", 20, 20))) == [
        ["fluid", "60%", "60", "25%"],
        ["wait", "40%", "40", "50%"],
        ["Whole cluster", "100", "35%"],
    ]


def test_a_rare_action_is_pooled_so_that_subtraction_cannot_find_it():
    table = ward((1, "fluid", 45, 15), (1, "wait", 20, 17), (1, "exotic", 2, 1))
    assert card(table)[:2] == [["fluid", "60%", "60", "25%"], ["wait or a rarer choice", "40%", ""]]
    assert card(table, min_count=0)[2] == ["exotic", "3%", "3", "33%"]


def test_a_few_deaths_hide_their_percentage_and_another_actions():
    table = ward((1, "a", 60, 40), (1, "b", 40, 20), (1, "c", 37, 3))
    assert [row[-1] for row in card(table)] == ["40%", "hidden", "hidden", "32%"]


def test_deaths_are_hidden_where_those_who_missed_an_action_hold_only_a_few():
    # Everyone who got b got a too, on another stay. Of those who never got b, 3 died.
    first, second = ward((1, "a", 60, 23)), ward((1, "b", 40, 20))
    same_people = pl.Series("patient_id", [*range(40), *range(60, 80)], pl.UInt32)
    again = second.frame.with_columns(same_people, trajectory_id=pl.col("trajectory_id") + 100)
    rows = card(replace(first, frame=pl.concat([first.frame, again])))
    assert [(row[0], row[-1]) for row in rows[:2]] == [("a", "28%"), ("b", "hidden")]


def test_a_few_survivors_are_hidden_like_a_few_deaths():
    assert [row[-1] for row in card(ward((1, "a", 3, 47)))] == ["hidden", "hidden"]


def test_many_stays_of_a_few_patients_are_still_a_small_count():
    table = ward((1, "a", 30, 20), (2, "a", 4, 3), stays_each=10)
    mdp = compress(table)
    small = text_of(part(report([mdp, plan(mdp)]).html, "cluster-2"))
    assert small == "2 Cluster 2 Too few patients to describe."


def test_the_matrices_and_graphs_hide_small_moves_and_their_complements():
    table = ward((1, "a", 30, 20), (2, "a", 47, 3), (2, "b", 5, 6), (2, "c", 4, 4))
    [moves] = list_moves(gather([compress(table)], ReportSettings()))
    np.testing.assert_array_equal(moves.probability, [[0, 0, 0.6, 0.4], [np.nan] * 4])
    assert moves.edges() == [(0, 2, 0.6), (0, 3, 0.4)]


@pytest.mark.parametrize(("deaths", "told"), [(10, False), (11, True), (95, False)])
def test_the_cohorts_deaths_are_told_unless_they_or_the_survivors_are_few(deaths, told):
    page = report([ward((1, "a", 100 - deaths, deaths))]).html
    assert (f"{deaths} ({deaths}%)" in page) == told


def test_a_cohort_of_a_few_patients_is_not_described():
    page = report([ward((1, "secret", 4, 3), stays_each=20)]).html
    assert "fewer than 11 patients" in text_of(part(page, "findings"))
    assert not any(word in text_of(page).split() for word in ("7", "140", "secret"))


@pytest.mark.parametrize(("n_patients", "told"), [(50, False), (60, True)])
def test_survival_is_not_given_where_it_spells_out_a_few_deaths(artifacts, n_patients, told):
    scores = artifacts["evaluation"]
    frame = scores.frame.with_columns(
        n_patients=n_patients, usual_care_value=0.6, verdict=pl.lit("better")
    )
    assert ("against 80.0%" in text_of(report([replace(scores, frame=frame)]).html)) == told


def test_box_plots_show_no_extreme_no_filled_in_value_and_no_small_group():
    measured = np.r_[[1] * 21, [0] * 10, [1] * 5, [0] * 15]
    frame = pl.DataFrame(
        {
            "trajectory_id": range(51),
            "x": np.r_[np.arange(20), 999, [7] * 30],
            "x_ever_measured": measured,
            "flag": np.r_[[1] * 11, [0] * 20, [1] * 3, [0] * 17],
        }
    )
    results, cohort = gather([Table(frame)], ReportSettings()), read_cohort(Table(frame))
    label = np.where(cohort.column("trajectory_id") < 31, 1, 2)
    x, flag = (feature_profile(results, cohort, n, np.arange(51), label) for n in ("x", "flag"))
    np.testing.assert_allclose(x.values, [[2, 5, 10, 15, 18], [np.nan] * 5])
    np.testing.assert_allclose(flag.values, [[11 / 31], [np.nan]], rtol=1e-6)
    assert flag.overall == pytest.approx(11 / 31)  # the hidden cluster is not in the line


def test_an_unsuppressed_page_is_no_more_readable_than_its_input(call, demo, tmp_path):
    (tmp_path / "cohort.parquet").write_bytes((demo / "cohort.parquet").read_bytes())
    (tmp_path / "cohort.parquet").chmod(0o600)
    call("report cohort.parquet --min-count 0 -o all.html")
    assert (tmp_path / "all.html").stat().st_mode & 0o077 == 0
    assert "Small counts are not hidden" in (tmp_path / "all.html").read_text()
