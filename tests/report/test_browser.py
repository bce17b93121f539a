"""The page as a reader meets it, in Chromium."""

import pytest

from tests.report.browser import PROGRAM, launched

pytestmark = pytest.mark.skipif(PROGRAM is None, reason="needs Chromium or Chrome")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with launched(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def test_the_demo_opens_with_no_error_or_request(browser, demo):
    assert browser.open(demo / "report.html").faults() == []


def test_so_does_a_page_of_25_actions_with_long_and_hostile_names(
    browser, awkward_report, tmp_path
):
    awkward_report.write(tmp_path / "report.html")
    assert browser.open(tmp_path / "report.html").faults() == []
