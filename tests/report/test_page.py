"""What the page says, from whichever files, and what it refuses."""

import re
from dataclasses import replace

import polars as pl
import pytest

from dpcli.io.containers import Table
from dpcli.report.settings import ReportSettings
from dpcli.runtime.errors import InputError
from dpcli.steps.compress import CompressSettings, compress
from dpcli.steps.evaluate import EvaluateSettings, evaluate
from dpcli.steps.report import render_report as report
from tests.report.reading import part, text_of

FIGURES = (
    "feature-weights",
    "cluster-sizes",
    "cluster-map",
    "box-plots",
    "k-sweep",
    "transition-matrices",
    "transition-graphs",
    "estimators",
)


@pytest.fixture(scope="module")
def page(demo):
    return (demo / "report.html").read_text()


def with_primary(evaluation, **values):
    changed = {
        name: pl.when("primary").then(pl.lit(value)).otherwise(name)
        for name, value in values.items()
    }
    return replace(evaluation, frame=evaluation.frame.with_columns(**changed), digest=None)


def test_the_findings_come_first_and_match_the_files(page, artifacts):
    rows, findings = artifacts["dps"].frame, text_of(part(page, "findings"))
    main = artifacts["evaluation"].frame.filter("primary").row(0, named=True)
    assert re.search(r'<section id="(\w+)"', page)[1] == "findings"
    assert f"{rows['patient_id'].n_unique():,} patients" in findings
    assert f"{(rows['reward'] < 0).sum()} (" in findings
    assert f"At {rows['is_decision_point'].mean():.0%} of time steps" in findings
    assert main["verdict"] in findings
    assert f"{50 * main['gain_upper']:+.1f}" in findings


def test_the_caveat_is_said_once(page):
    assert page.count("observational") == 1


def test_every_step_has_its_settings_and_digest(page, artifacts):
    record = text_of(part(page, "record"))
    assert all(artifact.digest in record for artifact in artifacts.values())
    assert 'dose = ["fluid_ml", "norepi_mcg_kg_min"]' in record


def test_a_harm_is_shown_as_survival(artifacts):
    numbers = {"value": 0.4, "usual_care_value": 0.6, "gain": -0.2, "gain_lower": -0.3}
    worse = with_primary(artifacts["evaluation"], verdict="worse", gain_upper=-0.1, **numbers)
    findings = text_of(part(report([worse]).html, "findings"))
    assert "the policy does worse than usual care" in findings
    assert "70.0%, against 80.0%: a change of −10.0 percentage points" in findings
    assert "−15.0 to −5.0" in findings


def test_an_inconclusive_finding_gives_the_range_and_no_headline_figure(artifacts):
    numbers = {"gain": 0.246, "gain_lower": -0.1, "gain_upper": 0.6}
    unsure = with_primary(artifacts["evaluation"], verdict="inconclusive", **numbers)
    findings = text_of(part(report([unsure]).html, "findings"))
    assert "anything from −5.0 to +30.0 percentage points" in findings
    assert "12.3" not in findings


@pytest.mark.parametrize(
    ("kind", "sections"),
    [
        ("cohort", "cohort"),
        ("kernel", "similarity"),
        ("policy", "cohort similarity policy"),
        ("plan", "cohort similarity clusters cards"),
    ],
)
def test_one_file_is_enough(artifacts, kind, sections):
    alone = report([artifacts[kind]]).html
    assert re.findall(r'<section id="(\w+)"', alone) == ["findings", *sections.split(), "record"]
    assert ("not tested" in alone) == (kind in ("policy", "plan"))


def test_several_policies_each_get_a_verdict_and_a_plot(artifacts):
    policies = {"plan": artifacts["plan"]}
    scores = evaluate(artifacts["cohort"], policies, EvaluateSettings(always=["none"]))
    made = report([scores])
    assert [chart.name for chart in made.charts][-2:] == ["estimators", "estimators-2"]
    assert part(made.html, "findings").count('class="verdict') == 2
    assert "played no part" not in made.html  # a fixed rule was learned from nobody


def test_a_policy_is_not_shown_beside_the_verdict_on_another(artifacts):
    other = replace(artifacts["policy"], digest="0" * 64)
    with pytest.raises(InputError, match="policy file and the evaluation file come from different"):
        report([other, artifacts["evaluation"]])


def test_files_of_different_analyses_are_refused(artifacts):
    other_mdp = compress(
        artifacts["clusters"], CompressSettings(summary_action="last", balance=False)
    )
    with pytest.raises(InputError, match="mdp file and the plan file"):
        report([other_mdp, artifacts["plan"]])
    with pytest.raises(InputError, match="two different mdp files"):
        report([other_mdp, artifacts["mdp"]])
    with pytest.raises(InputError, match="the table has 100 rows"):
        report([Table(artifacts["cohort"].frame.head(100)), artifacts["mdp"]])


def test_names_stay_text_in_the_page_and_its_figures(awkward_report):
    page = awkward_report.html
    assert not re.search("<(script|img|i|b|u)[ >]|\u202e", page)
    assert '1: <img src="x"> $a$' in text_of(part(page, "clusters"))
    assert "<script>alert(1)</script>" in text_of(re.search("<svg.*?</svg>", page, re.DOTALL)[0])


def test_tex_is_not_parsed_in_saved_figures_either(awkward_report, tmp_path):
    replace(awkward_report, charts=awkward_report.charts[:1]).write_figures(tmp_path)
    assert (tmp_path / "feature-weights.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_holds_no_identifier_script_or_address(awkward_report):
    assert not re.search("MRN|<script|https?:", awkward_report.html)


def test_ids_are_unique_and_every_link_lands(page):
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', page)) <= set(ids)


def test_labels_replace_names_in_descriptions_actions_and_figures(artifacts):
    settings = ReportSettings(label=["map_mmhg=Pressure", "fluid_ml=Bolus"])
    named = report([artifacts["plan"]], settings).html.split('<section id="record"')[0]
    assert "map_mmhg" not in named
    assert "Pressure" in part(named, "similarity")
    assert "Pressure" in part(named, "cards")


def test_a_misspelt_name_is_refused(artifacts):
    with pytest.raises(InputError, match="--label 'mpa=MAP'"):
        report([artifacts["kernel"]], ReportSettings(label=["mpa=MAP"]))
    with pytest.raises(InputError, match="--box-plot 'mpa'"):
        report([artifacts["clusters"]], ReportSettings(box_plot=["mpa"]))


def test_the_command_on_a_folder_repeats_the_run_and_saves_the_figures(
    call, demo, tmp_path, pytestconfig
):
    config = pytestconfig.rootpath / "sample_data" / "dpcli.toml"
    call(f"report '{demo}' --config '{config}' -o again.html --figures paper --figure-format svg")
    assert {path.name for path in (tmp_path / "paper").iterdir()} == {f"{n}.svg" for n in FIGURES}
    assert (tmp_path / "again.html").read_bytes() == (demo / "report.html").read_bytes()


def test_figures_are_saved_in_three_formats_with_the_same_bytes_each_time(artifacts, tmp_path):
    for folder in ("first", "second"):
        report([artifacts["kernel"]]).write_figures(tmp_path / folder)
    for suffix in ("pdf", "png", "svg"):
        first, second = tmp_path.glob(f"*/feature-weights.{suffix}")
        assert first.read_bytes() == second.read_bytes()


def test_a_folder_without_results_is_refused(call):
    assert "holds none of the files" in call("report . -o report.html", status=2).stderr
