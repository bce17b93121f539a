import pytest
from pytest import approx


def drug(source, unit="mcg/kg/min", more="", name="x"):
    return (
        f'[treatments.{name}]\nunit = "{unit}"\n{more}\nfrom = {{ table = "events", {source} }}\n'
    )


INTERVAL = 'end = "end", unit_column = "unit"'
HELD = 'hold = "2h", unit = "mcg/kg/min", order = "order", stops.act = "stop", checks.act = "going"'
PAIRED = 'where.act = "start", ends.act = "end", order = "order", unit_column = "unit"'
WEIGHT = """[measurements.weight]
unit = "kg"
from = { table = "events", where.unit = "kg" }
"""


def test_a_rate_is_averaged_over_the_whole_step_and_cut_to_the_stay(binned):
    events = {"time": [-30, 90, 300], "end": [30, 400, 310], "value": [0.2, 0.1, 1]}
    out = binned(drug(INTERVAL), events | {"unit": "mcg/kg/min"}, {"end": 210})
    assert out["x"] == [0.1, 0.05, 0.1, 0.05]
    assert out["summary"].events["x"].dropped == {"outside the stay": 1}


def test_amounts_and_rates_of_fluid_add_up_in_millilitres(binned):
    events = {
        "time": [60, 90, 170],
        "end": [60, 150, None],
        "value": [0.5, 100, 250],
        "unit": ["L", "mL/hour", "cc"],
    }
    assert binned(drug(INTERVAL, "ml"), events)["x"] == [0, 550, 300, 0]


def test_a_volume_charted_afterwards_is_spread_over_the_time_before(binned):
    out = binned(drug('unit = "ml", given_over = "1h"', "ml"), {"time": [75], "value": [400]})
    assert out["x"] == [300, 100, 0, 0]


def test_a_rate_holds_until_its_orders_next_row_or_the_limit(binned):
    events = {
        "time": [60, 0, 30, 60, 60],
        "value": [0.3, 0.1, None, 0.1, 0.1],
        "order": ["b", "a", "a", "a", "a"],
        "act": ["start", "start", "going", "stop", "going"],
    }
    assert binned(drug(HELD), events)["x"] == [0.1, 0.3, 0.3, 0]


def test_a_stop_does_not_end_the_rate_that_starts_at_the_same_instant(binned):
    events = {"time": [0, 60, 60, 90], "value": [0.1, 0.2, None, 0], "order": None}
    out = binned(drug(HELD), events | {"act": ["start", "start", "stop", "stop"]})
    assert out["x"] == [0.1, 0.1, 0, 0]


def test_two_orders_add_up_unless_one_is_never_stopped(binned):
    events = {"time": [0, 60, 120, 120], "value": [0.1, 0.2, 0, 0], "order": ["a", "b", "b", "a"]}
    events["act"] = ["start", "start", "stop", "stop"]
    assert binned(drug(HELD), events)["x"] == [0.1, 0.3, 0, 0]
    assert binned(drug(HELD), {k: v[:3] for k, v in events.items()})["x"] == [0.1, 0.2, 0, 0]


def test_starts_and_ends_pair_by_order(binned):
    events = {
        "time": [0, 60, 60, 120, 130, 131],
        "value": [60, 120, 9999, 9999, None, 500],
        "unit": ["ml/h", "ml/h", "ml", "ml", None, "ml"],
        "order": [1, 2, 1, 2, 3, 3],
        "act": ["start", "start", "end", "end", "start", "end"],
    }
    out = binned(drug(PAIRED, "ml"), events)
    assert out["x"] == [60, 120, 500, 0]
    assert out["summary"].events["x"].used == 6


def test_a_start_with_no_end_is_unknown_unless_the_stay_is_still_open(binned):
    events = {"time": [90], "value": [60], "unit": "ml/h", "order": 1, "act": "start"}
    fluid = drug(PAIRED, "ml") + '[measurements.y]\nunit = ""\nfrom.table = "events"'
    assert binned(fluid, events)["x"] == [0, None, None, None]
    assert binned(fluid, events, {"end": None}, until="2030-01-01T03:00")["x"] == [0, 30, 60]


def test_weight_comes_from_the_row_or_else_the_latest_known(binned):
    events = {
        "time": [0, 60, 120, 180, 70, 150],
        "end": [60, 120, 180, 240, None, None],
        "value": [10, 10, 10, 10, 100, 50],
        "unit": ["mcg/min"] * 4 + ["kg"] * 2,
        "kg": [None, None, None, 80, None, None],
    }
    source = INTERVAL + ', weight = "kg", where.unit.not = "kg"'
    out = binned(drug(source) + WEIGHT, events)
    assert out["x"] == [None, 0.1, 0.1, 0.125]
    assert out["summary"].events["x"].dropped == {"no weight (dose unknown)": 1}


@pytest.mark.parametrize(
    ("value", "unit", "end", "reason"),
    [
        (5, "ml/hr", 120, "unit cannot be converted"),
        (5, None, 120, "unit cannot be converted"),
        (None, "mcg/kg/min", 120, "no number"),
        (0.1, "mg/kg/min", 120, "outside the limits"),
        (-0.1, "mcg/kg/min", 120, "outside the limits"),
        (0.1, "mcg/kg/min", 10, "ends before it starts"),
    ],
)
def test_a_dose_that_cannot_be_read_is_unknown_and_not_zero(binned, value, unit, end, reason):
    events = {"time": [0, 60, 130], "end": [30, end, 140], "value": [0.2, value, 0], "drug": "x"}
    events["unit"] = ["mcg/kg/min", unit, "ml/hr"]
    out = binned(drug(INTERVAL + ', where.drug = "x"', more="limits = [0, 5]"), events)
    assert out["x"] == [0.1, None, 0, 0]
    assert out["summary"].events["x"].dropped == {f"{reason} (dose unknown)": 1}


def test_a_stated_concentration_converts_a_pump_rate(binned):
    events = {"time": [0], "end": [60], "value": [30], "unit": "ml/hr", "kg": 80}
    out = binned(drug(INTERVAL + ', weight = "kg"', more="convert = { ml = 16 }"), events)
    assert out["x"][0] == 0.1  # 30 ml an hour of 16 mcg/ml is 8 mcg a minute


def test_a_rewritten_order_was_never_given(binned):
    events = {"time": [0, 0], "value": [5000, 500], "status": ["Rewritten", None]}
    out = binned(drug('unit = "ml", skip.status = "rewritten"', "ml"), events)
    assert out["x"] == [500, 0, 0, 0]
    assert out["summary"].events["x"].dropped == {"marked to skip": 1}


PRESSORS = {"norepinephrine": "mcg/kg/min", "phenylephrine": "mcg/kg/min"}
PRESSORS |= {"vasopressin": "units/min", "angiotensin": "ng/kg/min"}
EQUIVALENT = f'[treatments.all]\nunit = "mcg/kg/min"\nequivalent_of = {list(PRESSORS)}\n' + "".join(
    drug(f'{INTERVAL}, where.drug = "{name}"', unit, name=name) for name, unit in PRESSORS.items()
)


@pytest.mark.parametrize(
    ("equivalents", "expected"),
    [
        ("goradia-2021", [0.1 + 0.1, 0.1, 0.2, 0]),
        ("kotani-2023", [0.1 + 0.06, 0.1, 0.05, 0]),
        ("ricu", [0.1 + 0.1, 0.1, None, 0]),  # it has no factor for angiotensin
    ],
)
def test_equivalents_follow_the_named_table(binned, equivalents, expected):
    events = {"drug": list(PRESSORS), "time": [0, 0, 60, 120], "end": [60, 60, 120, 180]}
    events["value"] = [0.1, 1, 2.4, 20]
    events["unit"] = ["mcg/kg/min", "mcg/kg/min", "units/hour", "ng/kg/min"]
    assert binned(EQUIVALENT, events, equivalents=equivalents)["all"] == approx(expected)


def test_a_treatment_is_unknown_at_a_site_that_never_records_it(binned):
    stays = {"stay": [1, 2, 3], "patient": [1, 2, 3], "site": ["a", "a", "b"], "end": 60}
    events = {"drug": ["norepinephrine"], "time": 0, "end": 60, "value": 0.1, "unit": "mcg/kg/min"}
    out = binned(EQUIVALENT, events, stays)
    assert out["all"] == out["all_decided"] == [0.1, 0, None]
    assert out["phenylephrine"] == [0, 0, None]  # a site that records one vasopressor records all
    assert out["summary"].silent_sites["all"] == 1


def test_a_dose_is_decided_in_the_row_that_holds_the_reading_before_it(binned):
    mapping = drug('unit = "ml", where.what = "fluid"', "ml")
    mapping += '[measurements.map]\nunit = ""\nfrom = { table = "events", where.what = "map" }'
    events = {
        "what": ["map", "fluid", "map", "fluid", "map", "map", "fluid"],
        "time": [40, 45, 70, 75, 110, 200, 205],
        "value": [50, 500, 55, 250, 70, 60, 100],
    }
    out = binned(mapping, events)
    assert out["map"] == [None, 50, 70, None]
    assert out["x"] == [500, 250, 0, 100]
    # The 250 ml came before the reading of 70, so it may not be set against that reading.
    # The 100 ml answer a reading that came too late for any row.
    assert out["x_decided"] == [0, 750, 0, 0]
    assert out["summary"].unseen_share == approx(1 / 3)


def test_a_result_from_a_sample_taken_before_the_dose_does_not_part_it_from_its_reading(binned):
    mapping = drug('unit = "ml", where.what = "fluid"', "ml")
    mapping += '[measurements.y]\nunit = ""\n'
    mapping += 'from = { table = "events", where.what = "y", known = "known" }'
    events = {
        "what": ["y", "fluid", "y"],
        "time": [20, 25, 10],
        "known": [20, None, 50],
        "value": 9,
    }
    assert binned(mapping, events)["x_decided"] == [0, 9, 0, 0]
    assert binned(mapping, events | {"time": [20, 25, 30]})["x_decided"] == [9, 0, 0, 0]


def test_a_steady_rate_is_steady_whenever_the_readings_come(binned):
    mapping = drug('unit = "mcg/kg/min", end = "end", where.what = "drug"')
    mapping += '[measurements.map]\nunit = ""\nfrom = { table = "events", where.what = "map" }'
    events = {"what": ["drug", "map", "map"], "time": [0, 7, 119], "end": 999, "value": 0.1}
    assert binned(mapping, events, {"end": 190})["x_decided"] == [0.1] * 4
