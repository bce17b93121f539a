"""The presets, on CLIF tables built from its specification and on the public demos."""

import gzip
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import polars as pl
import pytest
from pytest import approx

from dpcli.artifacts.extract import Extracted, Label
from dpcli.events.mapping import PRESETS, preset_map
from dpcli.steps.extract import ExtractSettings, extract
from sample_data.events import simulate

PROMISED = "map heart_rate lactate creatinine fluid_bolus_ml norepinephrine vasopressor_ne_equiv"


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_agree_on_names_words_and_units(preset):
    variables, reference = preset_map(preset).variables, preset_map("mimic-iv").variables
    for name in [*PROMISED.split(), "age", "sex", "died"]:
        assert variables[name].label == reference[name].label
        assert variables[name].unit == reference[name].unit


def clif_tables(style=str):
    def at(*hours):
        return [datetime(2030, 3, 31, tzinfo=UTC) + timedelta(hours=hour) for hour in hours]

    return {
        "patient": {"patient_id": ["p1", "p2"], "sex_category": [style("Female"), style("Male")]},
        "hospitalization": {
            "patient_id": ["p1", "p2"],
            "hospitalization_id": ["h1", "h2"],
            "age_at_admission": [70, 55],
            "discharge_category": [style("Expired"), style("Still Admitted")],
        },
        "adt": {
            "hospitalization_id": ["h1"] * 5 + ["h2"],
            "hospital_id": ["A"] * 5 + ["B"],
            "location_category": ["ed", "icu", "ICU", "ward", "icu", "icu"],
            "in_dttm": at(-3, 0, 1, 3, 48, 0),
            "out_dttm": at(0, 1, 3, 48, 49, 1),
        },
        "vitals": {
            "hospitalization_id": ["h1", "h1", "h1", "h2"],
            "recorded_dttm": at(-2, 0, 1.5, 0),
            "vital_category": ["weight_kg", "map", "map", "heart_rate"],
            "vital_value": [80.0, 58, 71, 90],
        },
        "labs": {
            "hospitalization_id": ["h1", "h1"],
            "lab_collect_dttm": at(-1, -1),
            "lab_result_dttm": at(-0.5, 0.5),
            "lab_category": ["lactate", "creatinine"],
            "lab_value": [">15", "1.4"],
            "reference_unit": ["mmol/L", "mg/dL"],
        },
        "medication_admin_continuous": {
            "hospitalization_id": "h1",
            "med_order_id": ["1", "2", "1", "2", "2", "3", "3"],
            "admin_dttm": at(0.5, 1, 1, 1.5, 2.5, 2, 3),
            "med_category": ["norepinephrine"] * 5 + ["vasopressin"] * 2,
            "med_dose": [8.0, 0.2, 0, 0.2, 0, 0.04, None],
            "med_dose_unit": ["mcg/min", *["mcg/kg/min"] * 4, "Units/min", None],
            "mar_action_category": ["start", "start", "stop", "verify", "stop", "start", "stop"],
        },
        "medication_admin_intermittent": {
            "hospitalization_id": "h1",
            "admin_dttm": at(0.2, 1.2),
            "med_category": "lactated_ringers_solution",
            "med_dose": [1.0, 500],
            "med_dose_unit": ["L", "mL"],
            "mar_action_category": ["bolus", "not_given"],
            "mar_action_group": ["administered", "not_administered"],
        },
    }


@pytest.mark.parametrize("version", ["2.1", "3.0 as text, with no order ids"])
def test_clif_tables_give_the_rows_worked_by_hand(tmp_path, version):
    style = str if version == "2.1" else lambda text: text.lower().replace(" ", "_")
    for name, columns in clif_tables(style).items():
        if version == "2.1":
            pl.DataFrame(columns).write_parquet(tmp_path / f"clif_{name}.parquet")
        else:  # in a zone whose clocks go forward during the first stay
            frame = pl.DataFrame(columns).drop("med_order_id", strict=False)
            local = pl.selectors.datetime().dt.convert_time_zone("Europe/London")
            frame.with_columns(local).write_csv(tmp_path / f"clif_{name}.csv")
    table = extract(tmp_path, ExtractSettings(preset="clif"))
    expected = {
        "trajectory_id": ["h1", "h1", "h1", "h1#2", "h2"],
        "patient_id": ["p1"] * 4 + ["p2"],
        "site_id": ["A"] * 4 + ["B"],
        "sex": ["F"] * 4 + ["M"],
        "age": [70] * 4 + [55],
        "map": [58, None, 71, None, None],
        "lactate": [15, None, None, None, None],
        "creatinine": [None, 1.4, None, None, None],
        "fluid_bolus_ml": [1000, 0, 0, 0, None],
        "norepinephrine": [0.05, 0.2, 0.1, 0, None],
        "vasopressor_ne_equiv": [0.05, 0.2, 0.2, 0, None],
        "died": [True] * 4 + [None],
    }
    assert table.frame.select(list(expected)).to_dict(as_series=False) == expected
    record = Extracted.of(table)
    assert record.roles.doses == ["fluid_bolus_ml", "vasopressor_ne_equiv"]
    assert record.labels["map"] == Label("Mean arterial pressure", "mmHg")


@cache
def demo_extract(folder, preset, step="1h"):
    return extract(folder, ExtractSettings(preset=preset, step=step)).frame


@pytest.mark.parametrize("hours", [1, 4])
def test_the_mimic_iv_demo_conserves_its_doses_in_both_forms(shared_data, hours):
    native = demo_extract(shared_data / "mimic4_demo", "mimic-iv", f"{hours}h")
    meds = demo_extract(shared_data / "mimic4_demo_meds", "meds-mimic-iv", f"{hours}h")
    for frame in (native, meds):
        assert frame["norepinephrine"].sum() * 60 * hours == approx(16_433.31, abs=0.01)
    for name in ("trajectory_id", "step", "age", "sex", "care_unit", "died", "fluid_bolus_ml"):
        assert native[name].equals(meds[name]), name


def test_the_mimic_iii_demo_leaves_out_rewritten_orders(shared_data):
    raw = shared_data / "mimic3_demo/raw"
    minutes = (pl.col("endtime") - pl.col("starttime")).dt.total_minutes()
    given = pl.read_parquet(raw / "inputevents_mv.parquet").filter(
        pl.col("itemid") == 221906, pl.col("statusdescription") != "Rewritten"
    )
    frame = demo_extract(raw, "mimic-iii")
    stays = frame.filter(pl.col("trajectory_id").is_in(given["icustay_id"].implode()))
    total = given.select((minutes * pl.col("rate")).sum()).item()
    assert stays["norepinephrine"].sum() * 60 == approx(total, rel=0.02)  # some is outside a stay
    assert frame["age"].max() == 90


def test_eicu_hospitals_with_no_infusion_rows_have_unknown_doses(shared_data):
    raw = shared_data / "eicu_demo/raw"
    frame = demo_extract(raw, "eicu")
    infused = pl.read_csv(raw / "infusiondrug.csv.gz", columns=["patientunitstayid"]).to_series()
    sites = frame.group_by("site_id").agg(
        has_rows=pl.col("trajectory_id").is_in(infused.implode()).any(),
        n_known=pl.col("vasopressor_ne_equiv").count(),
    )
    assert sites.filter(has_rows=False)["n_known"].to_list() == [0] * 63
    assert frame["vasopressor_ne_equiv"].min() == 0


def test_the_sample_tables_are_those_of_their_script():
    for name, table in simulate.sample().items():
        saved = Path(simulate.__file__).with_name(f"{name}.csv.gz").read_bytes()
        assert gzip.decompress(saved) == simulate.as_csv(table), name
