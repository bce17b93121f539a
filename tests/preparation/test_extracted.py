"""An artifact of `extract` needs no option."""

from pathlib import Path

from dpcli.artifacts.cohort import Prepared
from dpcli.io import storage

EVENTS = Path(__file__).parents[2] / "sample_data" / "events"


def test_the_roles_alignment_and_labels_come_from_the_extract(call):
    call(f"extract {EVENTS} --mapping {EVENTS}/mapping.toml -o extract.parquet")
    call("prepare extract.parquet -o cohort.parquet")
    cohort = storage.read("cohort.parquet")
    record = Prepared.of(cohort)
    roles = record.extracted.roles
    assert (record.doses.names, record.mortality) == (roles.doses, True)
    assert (record.recipe.settings.lag, record.summary.lag, record.step_hours) == (0, "stated", 1)
    assert set(record.recipe.features.values()) <= {*roles.features, *roles.doses}

    call("prepare extract.parquet --like cohort.parquet -o again.parquet")
    assert storage.read("again.parquet").frame.equals(cohort.frame)
    assert "aligned" in call("prepare extract.parquet --lag 1 -o x.parquet", status=2).stderr
    call("prepare extract.parquet --step 4h --dose-totals -o coarse.parquet")
    assert Prepared.of(storage.read("coarse.parquet")).step_hours == 4
