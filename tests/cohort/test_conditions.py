import numpy as np
import polars as pl
import pytest

from dpcli.cohort.conditions import (
    Condition,
    cohort_meets,
    meets,
    parse_conditions,
    require_levels,
)
from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Table
from dpcli.policy.contraindications import (
    Contraindication,
    forbidden_actions,
    parse_contraindications,
)
from dpcli.runtime.errors import InputError

RAW = pl.DataFrame(
    {
        "MAP": [60.0, 70.0, None, float("nan")],
        "sex": ["F", " f", "M", "NA"],
        "flag": ["yes", "no", None, "TRUE"],
        "dose": pl.Series([0.1, 0.2, 0.0, 0.1], dtype=pl.Float32),
    }
)
PREPARED = pl.DataFrame(
    {
        "lactate": [1.6, 1.6, 4.0],
        "lactate_measured": [False, False, True],
        "lactate_ever_measured": [False, True, True],
        "sex=F": [True, False, False],
        "sex=M": [False, True, False],
        "sex=M_lag1": [True, True, True],
        "grade=1": [True, False, False],
        "grade=3": [False, True, True],
    }
)


def rows(texts, frame):
    return np.flatnonzero(meets(parse_conditions(texts), frame)).tolist()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("map<65", ("map", "<", 65)),
        (" heart failure == TRUE ", ("heart failure", "==", 1)),
        ("x >= -1e-2", ("x", ">=", -0.01)),
        ("site != '007'", ("site", "!=", "007")),
        ("previous_action == norepi >0.1", ("previous_action", "==", "norepi >0.1")),
        ("previous_action=norepi >0.1 == true", ("previous_action=norepi >0.1", "==", 1)),
        ("unit == Head and neck", ("unit", "==", "Head and neck")),
    ],
)
def test_a_condition_is_split_into_its_parts(text, parts):
    assert Condition.parse(text) == parts


@pytest.mark.parametrize("text", ["map = 65", "map < low", "map", "a < 1 and b > 2", "a < nan"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="not a condition"):
        Condition.parse(text)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("map < 65", [0]),
        ("map != 60", [1]),
        ("sex == F", [0, 1]),
        ("sex != F", [2]),
        ("flag == true", [0, 3]),
        ("dose <= 0.1", [0, 2, 3]),
        (["dose == 0.1", "sex == f"], [0]),
        ([], [0, 1, 2, 3]),
    ],
)
def test_an_unknown_value_of_an_extract_meets_nothing(texts, expected):
    assert rows(texts, RAW) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lactate < 2", [1]),
        ("lactate_ever_measured == no", [0]),
        ("sex == f", [0]),
        ("sex != F", [1]),
        ("sex=F == false", [1, 2]),
        ("grade >= 2", [1, 2]),
    ],
)
def test_a_prepared_table_is_read_as_the_extract_it_came_from(text, expected):
    assert rows(text, PREPARED) == expected


def test_a_misspelt_name_or_level_is_refused():
    for text, message in [
        ("lactat > 1", "'lactat' is not a feature"),
        ("sex != female", "levels 'F', 'M'"),
        ("lactate == high", "holds numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            rows(text, PREPARED)
    with pytest.raises(InputError, match="never 'female'"):
        require_levels(parse_conditions("sex != female"), RAW)


def test_a_cohort_counts_steps_from_time_zero_and_hides_the_future():
    frame = pl.DataFrame({"trajectory_id": 1, "step": [9, 7, 8], "x": [3, 1, 2], "reward": 0})
    cohort = read_cohort(Table(frame))
    met = cohort_meets(parse_conditions(["step < 2", "x > 1"]), cohort)
    assert met.tolist() == [False, True, False]
    with pytest.raises(InputError, match="not known before"):
        cohort_meets(parse_conditions("reward > 0"), cohort)


def test_only_a_rule_stored_by_the_first_release_sees_filled_values():
    states, names = PREPARED.cast(pl.Float32).to_numpy(), PREPARED.columns
    document = {"rule": [{"never": "a", "when": "lactate < 2"}]}
    new = parse_contraindications(document, names, ["a"], {})
    old = [Contraindication("old", [0], [Condition("lactate", "<", 2.0)])]
    assert forbidden_actions(new, states, names, 1)[:, 0].tolist() == [False, True, False]
    assert forbidden_actions(old, states, names, 1)[:, 0].tolist() == [True, True, False]
