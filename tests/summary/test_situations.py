import numpy as np
import polars as pl
import pytest

from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Table
from dpcli.preparation.settings import PrepareSettings
from dpcli.steps.prepare import prepare
from dpcli.summary.boxes import Bound
from dpcli.summary.choices import choices
from dpcli.summary.profiles import inner_range
from dpcli.summary.situations import Axis, Logged, agreement, find_situations, round_cuts

N_ROWS = 8000
PATIENT = np.arange(N_ROWS) // 8
_rng = np.random.default_rng(0)
PRESSURE, LACTATE = _rng.normal(72, 10, N_ROWS).round(), _rng.gamma(3, 0.7, N_ROWS)
NOTHING = np.zeros(N_ROWS, bool)


def situations(chance, filled=NOTHING, site=0 * PATIENT, most=None, **features):
    """Treat with the given chance, and return what is found with each situation's wording."""
    features = {"map": PRESSURE, "lactate": np.where(filled, 1.9, LACTATE)} | features
    axes = [
        Axis.of(Bound(name), values.astype(np.float32), filled if name == "lactate" else NOTHING)
        for name, values in features.items()
    ]
    choice = (np.random.default_rng(1).random(N_ROWS) < chance).astype(int)
    logged = Logged(axes, choice, np.minimum(chance, 1 - chance), PATIENT, site)
    found = find_situations(logged, 0.2, most, 3, 0)
    return found, [sorted(map(str, box)) for box in found.boxes]


def test_planted_situations_are_found_the_most_divided_first():
    chance = np.select([PRESSURE > 65, LACTATE > 2], [0.03, 0.5], 0.27)
    found, texts = situations(chance)
    assert texts == [["lactate above 2", "map up to 65"], ["lactate up to 2", "map up to 65"]]
    assert found.stability > 0.8
    assert situations(chance, most=1)[1] == [["map up to 65"]]


def test_a_few_odd_patients_do_not_hide_a_cut():
    is_odd = PATIENT < 8
    chance = np.where(is_odd, 1.0, np.where(PRESSURE > 70, 0.12, 0.22))
    pressure = np.where(is_odd, 20, PRESSURE.clip(50))
    assert situations(chance, map=pressure)[1] == [["map up to 70"]]


def test_a_rare_action_everywhere_divides_nothing():
    assert situations(np.full(N_ROWS, 0.05))[1] == []


def test_rows_that_follow_a_rule_too_fine_for_the_tree_only_look_divided():
    assert situations((np.arange(N_ROWS) % 2).astype(float))[1] == []


def test_unmeasured_rows_are_named_and_charting_makes_no_cut():
    filled = PATIENT % 2 == 0
    by_value = np.where((LACTATE > 3) & ~filled, 0.97, 0.4)
    assert situations(by_value, filled)[1] == [["lactate up to 3 (or not measured)"]]
    assert situations(np.where(filled, 0.25, 0.5), filled)[1] == [[]]


def test_a_feature_that_only_tells_sites_apart_makes_no_cut():
    site = PATIENT % 10
    chance, assay = np.where(site < 5, 0.25, 0.6), LACTATE + 2 * (site < 5)
    assert situations(chance, site=site, assay=assay)[1] == [[]]
    assert len(situations(chance, assay=assay)[1]) > 1


def test_agreement_ignores_the_rows_outside_both():
    first = np.r_[np.zeros(1000, int), 1, 1, 2, 2]
    assert agreement(first, np.r_[first[:1000], 2, 2, 1, 1]) == 1
    assert agreement(first, np.r_[first[:1000], 1, 2, 1, 2]) == 0.5
    assert agreement(first, np.r_[first[:1000], 1, 1, 0, 0]) == 0.5
    assert agreement(first.clip(0, 1), np.r_[first[:1000], 1, 1, 1, 0]) == 0.75


def test_cuts_are_round_and_keep_a_level_on_its_own_side():
    doses = np.repeat(np.float32([0, 0.1, 0.3]), 100)
    assert round_cuts(doses).tolist() == [0, 0.1]
    assert np.bincount(Axis.of(Bound("x"), doses, doses < 0).codes).tolist() == [100] * 3


@pytest.mark.parametrize(
    ("bound", "text", "meets"),
    [
        (Bound("map", 1, 2), "map above 1 and up to 2", [0, 0, 1, 0]),
        (Bound("x", None, 1, True), "x up to 1 (or not measured)", [1, 1, 0, 1]),
        (Bound("norepi_previous", 0, kind="running"), "norepi running", [0, 1, 1, 0]),
        (Bound("norepi_previous", up_to=0, kind="running"), "no norepi running", [1, 0, 0, 0]),
        (Bound("sex=F", up_to=0, kind="flag"), "not sex=F", [1, 0, 0, 0]),
    ],
)
def test_a_bound_says_what_it_holds(bound, text, meets):
    assert str(bound) == text
    assert bound.holds(np.float32([0, 1, 2, 2]), np.arange(4) == 3).tolist() == meets


def test_choices_are_named_against_what_is_running():
    doses = {"norepi": [0, 0.1, 0.1, 0.2, 0.1, 0, 0], "fluid": [0, 0, 500, 0, 0, 0, 500]}
    frame = pl.DataFrame(doses, strict=False).with_columns(stay=1, hour=pl.int_range(7), age=70)
    frame = pl.concat(frame.with_columns(stay=stay) for stay in range(30))
    settings = PrepareSettings(id="stay", time="hour", dose=list(doses), edges=["norepi=0.1"])
    codes, labels = choices(read_cohort(prepare(Table(frame), settings)), ["norepi"])
    assert [labels[code] for code in codes[:7]] == [
        "no treatment",
        "start norepi",
        "continue norepi + give fluid >0",
        "raise norepi",
        "lower norepi",
        "stop norepi",
        "give fluid >0",
    ]


def test_each_end_of_a_range_rests_on_eleven_patients():
    values, patient = np.r_[np.arange(30.0), np.full(500, 99)], np.r_[np.arange(30), [30] * 500]
    assert inner_range(values, patient) == (10, 20)
    assert inner_range(values[:21], patient[:21]) is None
