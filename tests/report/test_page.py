"""What the page says, from whichever files, and what it refuses."""

import re
from dataclasses import replace

import pytest

from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.report.settings import ReportSettings
from dpcli.runtime.errors import InputError
from dpcli.steps.compress import CompressSettings, compress
from dpcli.steps.report import render_report as report
from tests.report.reading import part, text_of

KINDS = ("cohort", "kernel", "dps", "policy", "evaluation", "clusters", "mdp", "plan")
FIGURES = {
    "feature-weights",
    "cluster-sizes",
    "cluster-map",
    "box-plots",
    "transition-matrices",
    "transition-graphs",
    "estimators",
}


@pytest.fixture(scope="module")
def page(demo):
    return (demo / "report.html").read_text()


def test_the_findings_come_first_and_match_the_files(page, artifacts):
    rows, findings = artifacts["dps"].frame, text_of(part(page, "findings"))
    main = artifacts["evaluation"].frame.filter("primary").row(0, named=True)
    assert re.search(r'<section id="(\w+)"', page)[1] == "findings"
    assert f"{rows['patient_id'].n_unique():,} patients" in findings
    assert f"{(rows['reward'] < 0).sum()} (" in findings
    divided = rows.filter("is_eligible")["is_decision_point"].mean()
    assert f"at {divided:.0%} of decisions" in findings
    assert main["verdict"] in findings
    assert f"{abs(50 * main['gain_upper']):.1f}" in findings


def test_the_caveat_is_said_once(page):
    assert page.count("observational estimates") == 1


def test_every_step_has_its_settings_and_digest(page, artifacts):
    record = text_of(part(page, "technical"))
    assert all(artifact.digest in record for artifact in artifacts.values())
    assert 'dose = ["fluid_ml", "norepi_mcg_kg_min"]' in record


def test_the_technical_part_follows_the_list_of_steps(page):
    ids = re.findall(r'<div id="(\w+)"', part(page, "technical"))
    wanted = "similarity decisions policy evaluation clusters moves plan record"
    assert ids == wanted.split()


@pytest.mark.parametrize(
    ("kind", "sections"),
    [
        ("cohort", "patients"),
        ("kernel", ""),
        ("dps", "patients"),
        ("policy", ""),
        ("evaluation", "tests"),
        ("clusters", "look-up situations patients"),
        ("mdp", "look-up situations"),
        ("plan", "look-up situations"),
    ],
)
def test_one_file_is_enough(artifacts, kind, sections):
    found = re.findall(r'<section id="([\w-]+)"', report([artifacts[kind]]).html)
    assert found == ["findings", *sections.split(), "terms", "technical"]


@pytest.mark.parametrize("kind", KINDS)
def test_so_is_one_file_of_the_first_release(pytestconfig, kind):
    folder = pytestconfig.rootpath / "tests" / "fixtures" / "format-1"
    assert "Findings" in report([storage.read(next(folder.glob(f"{kind}.*")))]).html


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


def test_names_stay_text_in_the_page(awkward_report):
    page = awkward_report.html
    assert page.count("<script") == 1
    assert not re.search("<(img|b|u)[ >]|<i>|\u202e", page)
    assert '<img src="x"> $a$' in text_of(part(page, "cluster-1"))
    assert "<script>alert(1)</script>" in text_of(part(page, "technical"))


def test_tex_is_not_parsed_in_saved_figures_either(awkward_report, tmp_path):
    replace(awkward_report, charts=awkward_report.charts[:1]).write_figures(tmp_path)
    assert (tmp_path / "feature-weights.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_holds_no_identifier_or_address(awkward_report):
    assert not re.search("MRN|https?:", awkward_report.html)


def test_ids_are_unique_and_every_link_lands(page):
    ids = re.findall(r' id="([^"]+)"', page := page.split("<script>")[0])
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', page)) <= set(ids)


def test_labels_replace_names_in_descriptions_actions_and_figures(artifacts):
    settings = ReportSettings(label=["map_mmhg=Pressure", "fluid_ml=Bolus"])
    named = report([artifacts["plan"]], settings).html.split('<div id="record"')[0]
    assert "map_mmhg" not in named
    assert "Pressure" in named.split('id="similarity"')[1]
    assert "Pressure" in part(named, "situations")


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
    assert {path.name for path in (tmp_path / "paper").iterdir()} >= {f"{n}.svg" for n in FIGURES}
    assert (tmp_path / "again.html").read_bytes() == (demo / "report.html").read_bytes()


def test_figures_are_saved_in_three_formats_with_the_same_bytes_each_time(artifacts, tmp_path):
    for folder in ("first", "second"):
        report([artifacts["kernel"]]).write_figures(tmp_path / folder)
    for suffix in ("pdf", "png", "svg"):
        first, second = tmp_path.glob(f"*/feature-weights.{suffix}")
        assert first.read_bytes() == second.read_bytes()


def test_a_folder_without_results_is_refused(call):
    assert "holds none of the files" in call("report . -o report.html", status=2).stderr
