"""An extract through the later steps."""

import pytest

from dpcli import EvaluateSettings, ExtractSettings, PrepareSettings, evaluate, extract, prepare
from sample_data.events import simulate

NO_FLUID = {"rule": [{"when": [], "give": "fluid_bolus_ml == 0"}]}


@pytest.mark.parametrize(("extracted", "prepared"), [("4h", None), ("1h", "4h")])
def test_steps_that_hide_the_readings_behind_doses_get_no_verdict(tmp_path, extracted, prepared):
    for name, events in simulate.World(effect=0).simulate(300, seed=1)[0].items():
        events.write_parquet(tmp_path / f"{name}.parquet")
    mapping = simulate.__file__.replace("simulate.py", "mapping.toml")
    table = extract(tmp_path, ExtractSettings(step=extracted), mapping)
    cohort = prepare(table, PrepareSettings(step=prepared))
    found = evaluate(cohort, {"none": NO_FLUID}, EvaluateSettings()).frame
    row = found.filter("primary").row(0, named=True)
    assert (row["verdict"], row["gain"]) == ("inconclusive", None)
    assert "shorter --step" in row["reason"]
