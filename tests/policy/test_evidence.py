from dataclasses import replace

import pytest

from dpcli.policy.evidence import Evidence

SOUND = Evidence(
    z=6,
    strength=0.1,
    outcome_z=1,
    lasting=1,
    lasting_z=0,
    recorded=0,
    habit=0,
    habit_z=0,
    spillover=0,
)


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ({}, None),
        ({"z": 2.9}, "held up"),
        ({"habit": 0.01, "habit_z": 3}, None),
        ({"recorded": 0.9, "outcome_z": 2}, "final outcomes"),
        ({"recorded": 0.9, "outcome_z": 3}, None),
        ({"habit": 0.1, "habit_z": 3}, "final outcomes"),
        ({"habit": 0.1, "habit_z": 3, "outcome_z": 3}, None),
        ({"habit": 0.5, "habit_z": 3, "outcome_z": 3}, "the table lacks"),
        ({"lasting": 0.3, "lasting_z": -3}, "final outcomes"),
    ],
)
def test_what_closes_the_gate(change, doubt):
    found = replace(SOUND, **change).doubt
    assert found is None if doubt is None else doubt in found
