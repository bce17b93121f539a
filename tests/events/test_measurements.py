import pytest

from dpcli.events.summary import Counts


def measurement(source="", unit="mmHg", more=""):
    return f'[measurements.x]\nunit = "{unit}"\n{more}\nfrom = {{ table = "events"{source} }}\n'


def test_a_row_holds_the_last_value_known_when_its_step_began(binned):
    out = binned(measurement(), {"time": [-30, 10, 60, 61, 200], "value": [1, 2, 3, 4, 5]})
    assert out["x"] == [1, 3, 4, None]
    assert out["summary"].events["x"] == Counts(5, {"in the last step": 1})


def test_a_lab_counts_from_its_result(binned):
    events = {"time": [10, 20], "known": [70, None], "value": [1, 2]}
    out = binned(measurement(', known = "known"'), events)
    assert out["x"] == [None, None, 1, None]
    assert out["summary"].events["x"].dropped == {"no time of result": 1}
    assert binned(measurement(', known = "known", delay = "2h"'), events)["x"] == [None, None, 1, 2]


def test_a_result_dated_before_its_draw_counts_from_the_draw(binned):
    events = {"time": [70], "known": [10], "value": [1]}
    assert binned(measurement(', known = "known"'), events)["x"] == [None, None, 1, None]


def test_a_slow_result_does_not_replace_a_later_sample(binned):
    events = {"time": [5, 30], "known": [100, 40], "value": [1, 2]}
    assert binned(measurement(', known = "known"'), events)["x"] == [None, 2, None, None]


def test_the_earlier_source_wins_a_tie_but_not_against_a_later_reading(binned):
    mapping = """[measurements.x]
unit = ""
from = [{ table = "events", where.by = "Arterial Line" }, { table = "events", where.by = "cuff" }]
"""
    by = ["cuff", "arterial_line", " ARTERIAL LINE", "cuff"]
    out = binned(mapping, {"time": [10, 10, 70, 80], "value": [1, 2, 3, 4], "by": by})
    assert out["x"] == [None, 2, 4, None]


def test_units_are_converted_before_the_limits_apply(binned):
    mapping = measurement(
        ', unit_column = "unit"', "mg/dL", 'limits = [0.1, 25]\nconvert = { "umol/L" = 0.01 }'
    )
    events = {
        "time": [0, 60, 120, 170, 175, 180],
        "value": ["200", "15", "0.3", "1", "haemolysed", "138"],
        "unit": ["µmol/l", "mg/L", "mmol/L", "furlongs", None, None],
    }
    out = binned(mapping, events)
    assert out["x"] == [2, 1.5, 3, None]
    dropped = {"no number": 1, "outside the limits": 1, "unit cannot be converted": 1}
    assert out["summary"].events["x"] == Counts(6, dropped)


def test_fahrenheit_becomes_celsius(binned):
    out = binned(measurement(', unit = "Deg. F"', "°C"), {"time": [0], "value": [98.6]})
    assert out["x"][0] == pytest.approx(37)


def test_a_total_sums_the_step_before_and_subtracts_irrigation(binned):
    mapping = """[measurements.x]
unit = "ml"
total = true
from = [{ table = "events", where.is_in = false }, { table = "events", where.is_in = true, subtract = true }]
"""  # noqa: E501
    events = {"time": [-90, 10, 50, 55, 130], "value": [900, 30, 250, 200, 0]}
    out = binned(mapping, events | {"is_in": [False, False, False, True, False]})
    assert out["x"] == [None, 80, None, 0]


def test_a_patients_lab_goes_to_each_stay_that_it_informs(binned):
    stays = {"stay": [1, 2, 3], "patient": [7, 7, 8], "start": [0, 600, 0], "end": [120, 720, 60]}
    events = {"patient": ["7.0", "7", "7", "9"], "time": [30, 630, -2000, 0], "value": [1, 2, 3, 4]}
    out = binned(measurement(', patient = "patient"'), events, stays)
    assert out["trajectory_id"] == [1, 1, 2, 2, 3]
    assert out["x"] == [None, 1, 1, 2, None]
    assert out["summary"].events["x"].dropped == {"of no listed stay": 1, "outside the stay": 1}


def test_a_result_with_only_a_date_counts_from_the_end_of_that_day(binned):
    events = {"day": ["2030-01-01"], "value": [1]}
    out = binned(measurement(', time = "day"'), events, {"end": 36 * 60}, step="12h")
    assert out["x"] == [None, None, 1]
