"""The page as a reader meets it in Chromium, on the invented hospitals."""

import json
import re

import polars as pl
import pytest

from dpcli.artifacts.clusters import Clustered
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.preparation.settings import PrepareSettings
from dpcli.simulators.hospital import ROLES, Hospitals
from dpcli.steps.cluster import cluster
from dpcli.steps.compare import compare
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.prepare import prepare
from dpcli.steps.report import render_report
from dpcli.summary.settings import ClusterSettings
from tests.report.browser import PROGRAM, launched
from tests.report.evaluations import candidate, evaluation, family, finding

pytestmark = pytest.mark.skipif(PROGRAM is None, reason="needs Chromium or Chrome")

PHONE = 390
# The height on screen of the smallest text, counting the scale of the figure that holds it.
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("main *")]
  .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
  .map(e => parseFloat(getComputedStyle(e).fontSize)
    * (e.ownerSVGElement?.getScreenCTM().a ?? 1)))"""
BROKEN_WORDS = """(() => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const broken = [], range = document.createRange();
  for (let node; node = walker.nextNode();) {
    if (node.parentElement.closest("code, .digest")) continue;
    for (const word of node.data.matchAll(/\\w{4,}/g)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
})()"""
CLIPPED = """[...document.querySelectorAll("svg text")].filter(text => {
  const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
  return inner.left < outer.left - 1 || inner.right > outer.right + 1
    || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with launched(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def clusters():
    extract = Hospitals(n_sites=6, hours=24).simulate(700, 0)[0]
    names = {"norepi": "norepinephrine", "fluid_ml": "crystalloid"}
    settings = PrepareSettings(**ROLES | {"dose": list(names.values())}, site="site")
    cohort = prepare(Table(extract.rename(names)), settings)
    kernel = learn_kernel(cohort, KernelSettings(training_steps=100))
    return cluster(find_dps(cohort, kernel, SupportSettings()), ClusterSettings())


@pytest.fixture(scope="module")
def sites(clusters):
    return compare(clusters)


@pytest.fixture(scope="module")
def page(clusters, sites, tmp_path_factory):
    rules = evaluation([candidate("rules", "rules")], [finding("rules", 0.1)])
    thresholds = family({55: None, 60: 0.02, 65: 0.08, 70: 0.1})
    path = tmp_path_factory.mktemp("page") / "report.html"
    render_report([clusters, sites, rules, thresholds]).write(path)
    return path


def look_up(browser, values):
    """Enter a value in each field, and return the kind of answer and the cards that it shows."""
    for place, value in enumerate(values):
        browser.enter(f"#look-up-form label:nth-child({place + 1}) [data-field]", value)
    cards = [int(number) for number in browser.each("#answer .badge")]
    return browser.run("answer.dataset.state"), cards


def asked_for(browser):
    """Return the column behind each field of the look-up, and whether it takes yes or no."""
    labels = browser.each("[data-field]", "[e.dataset.field, e.tagName == 'SELECT']")
    return [(re.sub(" (running|in the last hour)", "_previous", n), flag) for n, flag in labels]


def test_the_look_up_gives_real_rows_their_own_card_and_never_another(browser, page, clusters):
    fields = asked_for(browser.open(page))
    rows = clusters.frame.filter("is_eligible", pl.int_range(pl.len()).over("cluster") % 37 == 0)
    rows = rows.filter(pl.int_range(pl.len()).over("cluster") < 8)
    n_found = 0
    for row in rows.iter_rows(named=True):
        values = [
            ""
            if not row.get(f"{name}_ever_measured", True)
            else int(row[name] > 0)
            if is_flag
            else f"{row[name]:.6g}"
            for name, is_flag in fields
        ]
        _, cards = look_up(browser, values)
        assert cards in ([], [row["cluster"]]), values
        n_found += len(cards)
    # The rest lie in the tails of some measurement, which a card is not said to cover.
    assert n_found >= 0.7 * (rows["cluster"] > 0).sum() > 0
    assert browser.faults() == []


def test_a_patient_who_fits_a_cards_wording_but_not_its_patients_is_not_covered(
    browser, page, clusters
):
    fields = [name for name, _ in asked_for(browser.open(page))]
    low = clusters.frame.filter(pl.col("cluster") > 0, norepinephrine_previous=0).sort("map")
    row = low.row(20, named=True)
    boxes = Clustered.of(clusters).clusters.boxes(row["cluster"])
    worded = {bound.feature for bound in boxes[0]}
    values = {name: f"{row[name]:.6g}" if name in worded else "" for name in fields}
    assert look_up(browser, values.values()) == ("found", [row["cluster"]])
    assert look_up(browser, (values | {"map": 25}).values()) == ("outside", [])
    assert "Not covered by these data" in browser.run("answer.innerText")
    assert look_up(browser, (values | {"map": ""}).values()) == ("incomplete", [])
    assert "also enter: map" in browser.run("answer.innerText")


def test_the_findings_the_cards_and_the_table_of_rows_agree(browser, page, clusters):
    profiles = Clustered.of(clusters).summary.profiles
    leading = browser.open(page).each(".leading li", "[e.dataset.situation, e.innerText]")
    most_divided = max(profile.disagreement for profile in profiles)
    assert profiles[int(leading[0][0]) - 1].disagreement == most_divided
    for number, words in leading:
        on_card = browser.each(f"#cluster-{number} .choices .share")
        assert re.findall(r"[<>]?\d+%", words) == [share.strip() for share in on_card[:3]]
        assert on_card[0].strip() == f"{profiles[int(number) - 1].choices[0].share:.0%}"
    for number, profile in enumerate(profiles, 1):
        *parts, whole = browser.each(f"#cluster-{number} .outcomes td:nth-child(2)")
        assert int(whole) == profile.patients == (sum(map(int, parts)) or profile.patients)
    outside = [
        re.search(r"(\d+)% of decisions are in no", browser.each(section)[0])[1]
        for section in ("#findings", "#situations")
    ]
    inside = re.findall(r"(\d+)% of all decisions", browser.each("#cards")[0])
    assert outside[0] == outside[1]
    assert abs(int(outside[0]) + sum(map(int, inside)) - 100) <= len(profiles) / 2 + 1


def test_a_change_has_one_figure_and_the_outliers_one_count(browser, page, sites):
    findings, tests, technical = (
        browser.open(page).each(section)[0] for section in ("#findings", "#tests", "#technical")
    )
    assert all("−7.0 to −3.0" in text for text in (findings, tests, technical))
    overall = sites.frame.filter(pl.col("cluster").is_null())
    counts = [int(n) for n in re.findall(r"(\d+) of 6 sites stands? out", findings)]
    marked = browser.each("#sites .spot", "e.title.endsWith('stands out')")
    assert sum(counts) == overall["is_outlier"].sum() == sum(marked) > 0
    assert len(browser.each("#sites abbr")) == sum(marked)


def test_situations_can_be_sorted_and_filtered(browser, page, clusters):
    browser.open(page).enter("#card-controls select", "patients")
    sizes = [int(n) for n in browser.each("#cards .total td:nth-child(2)")]
    profiles = Clustered.of(clusters).summary.profiles
    assert sizes == sorted((profile.patients for profile in profiles), reverse=True)
    browser.enter("#card-controls input", "START")
    shown = browser.each("#cards .card:not([hidden])")
    assert 0 < len(shown) < len(sizes)
    assert all("start norepinephrine" in card for card in shown)


def test_a_site_can_be_picked_from_the_list_or_by_keyboard_in_the_funnel(browser, page):
    browser.open(page).enter(".site-picker", "H3")
    assert {text.split(":")[0] for text in browser.each("#sites .readout")} == {"H3"}
    assert set(browser.each("#sites .picked", "e.dataset.key")) == {"H3"}
    browser.enter(".site-picker", "")
    browser.run("document.querySelector('.site-picker').focus()")
    browser.press("Tab")
    browser.press("ArrowRight")
    second = browser.each("#sites .spot", "e.dataset.key")[1]
    assert browser.each(".site-picker", "e.value") == [second]
    assert browser.each("#sites .readout")[0].startswith(second)


def test_each_spot_lies_on_its_mark_and_the_slider_moves_along_the_curve(browser, page):
    centre = "(r => [r.left + r.width / 2, r.top + r.height / 2])(e.getBoundingClientRect())"
    marks = browser.open(page).each("#tests svg use, #sites svg use", centre)
    for x, y in browser.each(".spot", centre):
        assert min(abs(x - a) + abs(y - b) for a, b in marks) < 2
    browser.enter("#tests input[type=range]", 2)
    assert browser.each("#tests .readout") == [
        "map 65: −4.0 (−6.0 to −2.0) percentage points; better"
    ]


def test_it_is_legible_on_a_phone(browser, page):
    browser.open(page, PHONE).each("details", "e.open = true")
    assert browser.run("document.documentElement.scrollWidth") <= PHONE
    assert not any(browser.each("section, .card", "e.scrollWidth > e.clientWidth"))
    assert browser.run(SMALLEST_TEXT) >= 11
    assert browser.run(BROKEN_WORDS) == browser.run(CLIPPED) == []
    assert browser.each("#cards", "e.offsetTop")[0] < 3000
    browser.run("scrollTo(0, 6000)")
    assert browser.each("nav", "e.getBoundingClientRect().top") == [0]


def test_it_is_complete_without_scripts(browser, page):
    """All but the controls, that is."""
    parts = "#findings, #cards, #sites table, #tests table, #patients, #technical"
    with_scripts = browser.open(page).each(parts)
    assert browser.open(page, scripts=False).each(parts) == with_scripts
    assert not any(browser.each("input, select", "e.checkVisibility()"))


def test_the_findings_print_on_one_page(browser, page):
    browser.open(page).each("section:not(#findings)", "e.remove()")
    assert re.findall(rb"/Count (\d+)", browser.printed()) == [b"1"]


def test_the_demo_opens_with_no_error_or_request(browser, demo):
    assert browser.open(demo / "report.html").faults() == []


def test_hostile_names_stay_text_in_the_look_up(browser, awkward_report, tmp_path):
    awkward_report.write(tmp_path / "report.html")
    fields = browser.open(tmp_path / "report.html", PHONE).each("[data-field]", "e.dataset.field")
    assert "<script>alert(1)</script>" in fields
    regions = json.loads(browser.each("#look-up-form", "e.dataset.situations")[0])
    middle = {b["field"]: (b["low"] + b["high"]) / 2 for b in regions[0]["wording"]}
    assert 1 in look_up(browser, [middle.get(place, "") for place in range(len(fields))])[1]
    assert '<img src="x"> $a$' in browser.run("answer.innerText")
    assert browser.run("document.documentElement.scrollWidth") <= PHONE
    assert browser.faults() == browser.each("img") == []


def test_the_browser_would_notice_each_kind_of_fault(browser, tmp_path):
    (tmp_path / "faulty.html").write_text(
        '<main><img src="absent.png"><p style="width: 1em; overflow-wrap: anywhere">noradrenaline'
        '<svg width="20" viewBox="0 0 80 80"><text y="20">much too long for it</text></svg>'
    )
    assert browser.open(tmp_path / "faulty.html").faults()
    assert browser.run(SMALLEST_TEXT) == 4
    assert browser.run(BROKEN_WORDS) == ["noradrenaline"]
    assert browser.run(CLIPPED) == ["much too long for it"]
