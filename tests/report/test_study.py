"""The cohort's flow, Table 1 and missingness, on a table small enough to count by hand."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from dpcli.artifacts.cohort import Prepared
from dpcli.io.containers import Table
from dpcli.preparation.settings import PrepareSettings
from dpcli.preparation.tally import FlowStep
from dpcli.steps.prepare import prepare
from dpcli.steps.report import render_report as report


@pytest.fixture(scope="module")
def cohort():
    """201 stays of two hours. Every third has a lactate at once, and every sixth another."""
    stay, hour = np.divmod(np.arange(402), 2)
    frame = pl.DataFrame(
        {
            "stay": stay,
            "hour": hour,
            "age": 20 + (stay * 37 % 201) / 5,
            "admission": np.array(["medical", "surgical", "cardiac"])[
                np.digitize(stay, [120, 171])
            ],
            "lactate": np.where(stay % (3 + 3 * hour) == 0, 2.5 + (stay + hour) % 7, np.nan),
            "drug": (stay % 2).astype(float),
            "died": stay % 5 == 0,
        },
        nan_to_null=True,
    )
    roles = {"id": "stay", "time": "hour", "dose": ["drug"], "death": "died", "lag": 0}
    return prepare(Table(frame), PrepareSettings(**roles, keep=["age"]))


def test_table_1_describes_each_patient_once_and_by_their_first_treatment(cohort):
    table = report([cohort]).tables["baseline"]
    rows = {name: cells for name, *cells in table.rows}
    assert table.columns[1:] == ["All patients", "no drug", "drug"]
    assert rows["Patients"] == ["201", "101", "100"]
    assert rows["age"][0] == "40 (30 to 50)"
    assert rows["admission: medical"] == ["120 (60%)", "60 (59%)", "60 (60%)"]
    assert "admission: cardiac" not in rows


def test_missingness_tells_new_values_from_carried_and_absent_ones(cohort):
    rows = {name: cells for name, *cells in report([cohort]).tables["missingness"].rows}
    assert rows["lactate"] == ["134 (67%)", "25%", "8%", "67%"]
    assert rows["age"] == ["0 (0%)", "", "", ""]


@pytest.mark.parametrize(
    ("left", "shown"),
    [
        ([300, 250, 201], [("a", "300"), ("b", "250"), ("c", "201")]),
        ([300, 296, 201], [("a", "300"), ("b; c", "201")]),
        ([300, 205, 201], [("a", "300"), ("b; c", "201")]),
        ([207, 205, 201], [("a; b; c", "201")]),
    ],
)
def test_the_flow_never_shows_a_few_patients_leaving(cohort, left, shown):
    record = Prepared.of(cohort)
    flow = [FlowStep(criterion, n, n) for criterion, n in zip("abc", left, strict=True)]
    record = replace(record, summary=replace(record.summary, flow=flow))
    table = report([record.table(cohort.frame, PrepareSettings(), {})]).tables["flow"]
    assert [row[:2] for row in table.rows] == shown
