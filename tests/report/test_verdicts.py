"""What the page says of each kind of answer, and when it gives advice."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from dpcli.artifacts.evaluation import Balance
from dpcli.io.storage import digest
from dpcli.runtime.errors import InputError
from dpcli.steps.pool import PoolSettings, pool
from dpcli.steps.report import render_report as report
from tests.report.evaluations import candidate, evaluation, finding
from tests.report.reading import part, text_of


def told(*rows, kind="strategy", section="findings"):
    return text_of(part(report([evaluation([candidate("a", kind)], rows)]).html, section))


def test_a_harm_is_given_as_a_rise_in_deaths():
    tests = told(finding("a", -0.2, 0.1), section="tests")
    assert "worse With “a” in place of usual care, the risk of death would change by +10.0" in tests
    assert "+5.0 to +15.0" in tests
    assert "30.0%, against 20.0%: one more for every 10 patients" in tests


def test_an_inconclusive_finding_gives_the_range_and_a_way_forward_but_no_headline_figure():
    findings = told(finding("a", 0.046, 0.1, patients_needed=9600, gain_sought=0.04))
    assert "anything from −7.3 to +2.7 percentage points" in findings
    assert "About 9,600 patients would show a change of 2.0 percentage points" in findings
    assert "2.3" not in findings


@pytest.mark.parametrize(
    "row",
    [
        finding("a", None, reason="no patient followed it"),
        finding("a", 0.246, reason="no patient followed it", passes_checks=False),
    ],
)
def test_an_estimate_that_broke_down_has_a_reason_and_no_number(row):
    made = report([evaluation([candidate("a")], [row])])
    assert "no estimate for “a”: no patient followed it" in text_of(part(made.html, "findings"))
    assert "12.3" not in made.html + repr(made.tables)


def test_the_findings_say_when_the_cross_checks_do_not_agree():
    others = [
        finding("a", gain, width, primary=False, estimator=name)
        for name, gain, width in (("dr", 0.1, 0.3), ("wdr", -0.2, 0.1), ("fqe", 0.1, 0.05))
    ]
    findings = told(finding("a", 0.1), *others)
    assert "1 of 3 cross-checks points clearly the other way" in findings
    assert "1 of 3 cross-checks is too imprecise to confirm it" in findings


def test_against_another_strategy_each_figure_says_what_it_is_against():
    other = {"primary": False, "analysis": "against usual care"}
    rows = [finding("a", 0.06, versus="b"), finding("b", 0, 0, versus="b", passes_checks=False)]
    rows += [finding("a", 0.16, **other), finding("b", 0.1, **other)]
    made = report([evaluation([candidate("a"), candidate("b")], rows)])
    tests = text_of(part(made.html, "tests"))
    assert "“a” in place of “b”, the risk of death would change by −3.0" in tests
    assert "Against usual care the change is −8.0" in tests
    assert "“b” in place of usual care, the risk of death would change by −5.0" in tests
    assert "cross-check" not in tests


@pytest.mark.parametrize(("n_patients", "is_told"), [(50, False), (60, True)])
def test_a_risk_is_not_given_where_it_spells_out_a_few_deaths(n_patients, is_told):
    tests = told(finding("a", 0.1, n_patients=n_patients), section="tests")
    assert ("against 20.0%" in tests) == is_told


def test_a_small_subgroup_is_not_named_nor_found_by_subtraction():
    groups = {"East": 600, "West": 395, "Annex": 5}
    rows = [finding("a", 0.1, by="unit", group=name, n_patients=n) for name, n in groups.items()]
    made = report([evaluation([candidate("a")], [finding("a", 0.1), *rows])])
    whole = text_of(made.html) + repr(made.tables)
    assert "East (600 patients)" in whole
    assert "West" in whole
    assert "Annex" not in whole
    assert "395" not in whole


@pytest.mark.parametrize(("gain", "is_shown"), [(0.1, True), (0.03, False), (-0.1, False)])
def test_learned_rules_appear_only_if_held_out_patients_bear_them_out(gain, is_shown):
    made = report([evaluation([candidate("a", "rules")], [finding("a", gain)])])
    assert ("map below 65" in made.html + repr(made.tables)) == is_shown


def plan_page(artifacts, *gains):
    """Make the demo's plan advise in its first situation, and test it and any rules."""
    arrays = dict(artifacts["plan"].arrays)
    arrays["choice"] = np.r_[arrays["first_patients"][0].argmax(), arrays["choice"][1:]]
    plan = replace(artifacts["plan"], arrays=arrays, digest=None)
    tested = [candidate("plan", "plan", digest=digest(plan)), candidate("rules", "rules")]
    pairs = zip(tested, gains, strict=False)
    return report([plan, *(evaluation([c], [finding(c.name, gain)]) for c, gain in pairs)]).html


def test_a_card_gives_the_plans_advice_only_if_it_was_tested_and_nothing_else_advises(artifacts):
    assert "begin with" in part(plan_page(artifacts, 0.1), "cluster-1")
    assert "begin with" not in plan_page(artifacts)
    assert "begin with" not in plan_page(artifacts, 0.03)
    both = plan_page(artifacts, 0.1, 0.1)
    assert "begin with" not in both
    assert "map below 65" in part(both, "findings")


def test_a_situations_effects_are_ranges_unless_clear_and_must_be_of_its_own_table(artifacts):
    rows = [
        finding("choices", gain, cluster=1, choice=choice)
        for choice, gain in (("leeches", 0.026), ("rest", 0.146))
    ]
    files = [artifacts["clusters"], evaluation([], rows, {"table": artifacts["clusters"]})]
    card = text_of(part(report(files).html, "cluster-1"))
    assert "leeches −3.3 to +0.7 rest −7.3 (−9.3 to −5.3)" in card
    assert "is not advice" not in card
    advised = report([*files, evaluation([candidate("a", "rules")], [finding("a", 0.1)])]).html
    assert "is not advice" in part(advised, "cluster-1")
    assert "single treatments" not in part(advised, "findings")
    with pytest.raises(InputError, match="clusters file and the evaluation file"):
        report([files[0], evaluation([], rows, {"table": artifacts["cohort"]})])


def test_the_risk_by_day_skips_a_day_that_adds_only_a_few_events():
    risks = {"risk": 0.04, "risk_lower": 0.03, "risk_upper": 0.05}
    days = [
        finding("a", 0.02, day=day, reference_risk=risk, **risks)
        for day, risk in ((1.0, 0.05), (2.0, 0.054), (3.0, 0.1))
    ]
    tests = told(finding("a", 0.1, reference_risk=0.2), *days, section="tests")
    assert "Day 1: 4.0%, against 5.0%; Day 3: 4.0%, against 10.0%." in tests


def test_a_pooled_answer_is_shown_with_each_hospitals(artifacts):
    own = {
        name: evaluation(
            [candidate("a")],
            [finding("a", gain, standard_error=0.02, passes_checks=True)],
            {"table": artifacts[kind]},
        )
        for name, gain, kind in (("North", 0.08, "cohort"), ("South", 0.12, "dps"))
    }
    tests = text_of(part(report([pool(own, PoolSettings())]).html, "tests"))
    assert "North (1,000 patients) −4.0 (−6.0 to −2.0)" in tests
    assert "All together (2,000 patients) −5.0" in tests


def test_the_tables_open_in_a_spreadsheet_as_text(artifacts, tmp_path):
    tested = candidate("a", balance=[Balance("@SUM(A1)", 0.4, 0.02)])
    rows = [finding("a", 0.1), finding("a", 0.2, primary=False, analysis='=cmd|"x",1')]
    made = report([artifacts["cohort"], evaluation([tested], rows)])
    made.write_tables(tmp_path)
    saved = {
        path.stem: list(csv.reader(path.read_text("utf-8-sig").splitlines()))
        for path in tmp_path.iterdir()
    }
    names = "flow baseline missingness balance results sensitivity protocol"
    assert saved.keys() == set(names.split())
    assert saved["balance"][1] == ["“a”", "'@SUM(A1)", "0.40", "0.02"]
    assert saved["sensitivity"][2][1] == '\'=cmd|"x",1'
    assert saved["results"][1][3:7] == ["1,000", "15.0%", "20.0%", "−5.0 (−7.0 to −3.0)"]
    assert all(f'id="table-{name}"' in made.html for name in saved)
