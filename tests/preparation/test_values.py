"""Values that are easily misread, and values that must not reach a shareable file."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.artifacts.cohort import Prepared
from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import read_cohort
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import FeatureSettings

STAY, HOUR = pl.col("stay"), pl.col("hour")
SOMETIMES = pl.int_range(pl.len()) % 23 == 5


def changed(extract, name, where, value):
    return extract.with_columns(pl.when(where).then(value).otherwise(name).alias(name))


@pytest.mark.parametrize(
    ("where", "value"),
    [(HOUR >= 4, pl.col("age") + 1), ((STAY == 7000) & (HOUR == 3), 5), (HOUR > 0, None)],
    ids=["birthdays", "a slip", "first row only"],
)
def test_a_nearly_fixed_column_is_known_on_admission(make_extract, prepared, where, value):
    extract = make_extract()
    frame = prepared(changed(extract, "age", where, value)).frame
    assert frame.filter(step=0)["age"].to_list() == extract.filter(hour=0)["age"].to_list()
    assert "age_measured" not in frame


@pytest.mark.parametrize(
    ("name", "code"), [("map", 999), ("map", -1), ("lactate", -1), ("lactate", 99), ("vaso", 999)]
)
def test_a_code_for_missing_gives_what_a_blank_does(make_extract, prepared, name, code):
    coded, blank = (changed(make_extract(), name, SOMETIMES, value) for value in (code, None))
    table = prepared(coded)
    assert_frame_equal(table.frame, prepared(blank).frame)
    assert Prepared.of(table).summary.implausible == {name: (coded[name] == code).sum()}
    alone = prepared(coded.filter(stay=7000), like=table).frame
    assert_frame_equal(alone, table.frame.filter(trajectory_id=7000))


@pytest.mark.parametrize(
    "column",
    [
        pl.col("map") % 10 + 91,
        pl.col("map") % 9 - 4,
        pl.col("map") % 3 - 1,
        pl.col("map") * 12 + 15,
    ],
    ids=["saturation", "sedation", "trend", "wide"],
)
def test_a_real_value_that_looks_like_a_code_stays(make_extract, prepared, column):
    extract = make_extract().with_columns(x=column)
    assert extract["x"].is_in([99.0, -1.0, 999.0]).any()
    assert not Prepared.of(prepared(extract)).summary.implausible


def test_a_value_beyond_its_plausible_limits_is_missing(make_extract, prepared):
    odd, blank = (changed(make_extract(), "map", SOMETIMES, value) for value in (0, None))
    assert_frame_equal(prepared(odd, plausible=["map=20:200"]).frame, prepared(blank).frame)


def test_negative_doses_are_unknown_and_not_called_empty(by_hand):
    action = by_hand({"drug": [-5, 1, 1, 1, 1, 1]}, dose=["drug"]).frame["action"]
    assert action.to_list() == [None, *["drug >0"] * 5]


@pytest.mark.parametrize("site", [{}, {"site": "place"}])
def test_doses_in_another_unit_are_refused(make_extract, prepared, site):
    extract = make_extract().with_columns(place=STAY % 6, vaso=(pl.col("vaso") * 3).ceil() / 10)
    mixed = changed(extract, "vaso", pl.col("place") == 0, pl.col("vaso") * 80)
    with pytest.raises(InputError, match=r"'vaso' are about [5-9]0 times larger.*--keep vaso"):
        prepared(mixed, **site)
    prepared(mixed, **site, keep=["vaso"])
    prepared(changed(extract, "vaso", pl.col("place") == 0, pl.col("vaso") * 4), **site)


def test_one_very_long_stay_moves_no_median_bin_or_range(make_extract, prepared):
    extract = make_extract(n_stays=300)
    long = pl.concat([extract.head(1)] * 5000).with_columns(
        stay=1, person=1, hour=pl.int_range(pl.len()), map=110.0, fluid=5
    )
    plain, other = (
        Prepared.of(prepared(rows, test_share=0)).recipe
        for rows in (extract, pl.concat([extract, long], how="vertical_relaxed"))
    )
    one, two = (next(r for r in recipe.readings if r.name == "map") for recipe in (plain, other))
    assert abs(two.median - one.median) <= 1
    assert two.range.high == pytest.approx(one.range.high, rel=0.05)
    assert other.doses[0].edges == pytest.approx(plain.doses[0].edges, rel=0.1)


def test_nothing_of_a_few_patients_is_recorded(make_extract, prepared):
    def record(secret):
        extract = make_extract().with_columns(
            treat=pl.when(STAY == 7000, hour=0)
            .then(pl.lit(f"drug {secret}"))
            .otherwise("rhythm")
            .shuffle(0),
            rare_lab=pl.when(STAY == 7001).then(secret),
            sex=pl.when(STAY < 7003).then(pl.lit(f"level {secret}")).otherwise("sex"),
            age=pl.when(STAY == 7004).then(secret).otherwise("age"),
        )
        table = prepared(extract, dose=[], action="treat", test_share=0)
        cohort = read_cohort(table)
        assert cohort.labels == ["af", "paced", "sinus"]
        assert not table.header.patient_level_because
        features = choose_features(cohort, FeatureSettings())
        return json.dumps([table.header.fitted, table.header.summary, repr(features)])

    assert record(103) == record(117)


def test_a_dose_that_few_patients_had_gets_no_edges(make_extract, prepared):
    extract = changed(make_extract(), "vaso", STAY > 7015, 0)
    assert Prepared.of(prepared(extract)).doses.edges[1] == []


def test_what_cannot_be_done_without_makes_later_files_patient_level(by_hand):
    because = by_hand(
        {"x": [1, 2, 3, 4, 5, 6], "action": list("aabbab")}
    ).header.patient_level_because
    assert len(because) == 2
    assert "an action's label" in because


@pytest.fixture(scope="module")
def trained(make_extract, prepared):
    return prepared(make_extract().with_columns(frail=STAY % 2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pl.col("frail") + 1, "'frail'.*coding"),
        (pl.col("lactate") * 2.2, "'lactate' is 1.8 or more"),
    ],
)
def test_a_recoded_flag_or_a_doubled_lab_is_refused(make_extract, prepared, trained, change, cause):
    tonight = make_extract(1, n_stays=60).with_columns(frail=STAY % 2)
    prepared(tonight, like=trained)
    with pytest.raises(InputError, match=cause):
        prepared(tonight.with_columns(change), like=trained)


def test_a_feed_that_has_stopped_gets_no_advice(make_extract, prepared, trained):
    tonight = changed(make_extract(1).with_columns(frail=STAY % 2), "map", HOUR > 4, None)
    frame = prepared(tonight, like=trained).frame
    assert (frame["is_unfamiliar"] == (frame["step"] > 6)).all()


def test_another_hospitals_names_can_be_mapped(make_extract, prepared, trained):
    theirs = make_extract().with_columns(frail=STAY % 2).rename({"map": "ABPm", "stay": "visit"})
    with pytest.raises(InputError, match="--rename"):
        prepared(theirs, like=trained)
    mapped = prepared(theirs, like=trained, rename=["abpm=map", "visit=stay"])
    assert_frame_equal(mapped.frame, trained.frame)


def test_what_is_running_is_in_the_state_unless_asked(make_extract, prepared):
    extract = make_extract()
    for options, expected in (
        ({}, ["fluid_previous", "vaso_previous"]),
        ({"previous_action": False}, []),
    ):
        cohort = read_cohort(prepared(extract, **options))
        assert choose_features(cohort, FeatureSettings()).previous == expected
        before = extract.select(pl.col("fluid").cum_sum().over("stay") - pl.col("fluid"))
        assert np.array_equal(cohort.column("fluid_total"), before["fluid"])


def test_minus_one_in_a_fixed_flag_is_missing(make_extract, prepared):
    extract = make_extract().with_columns(frail=STAY % 2)
    coded, blank = (changed(extract, "frail", STAY % 7 == 0, value) for value in (-1, None))
    assert_frame_equal(prepared(coded).frame, prepared(blank).frame)
