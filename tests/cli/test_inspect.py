import hashlib
import json

import polars as pl
import pytest

from dpcli.io import storage
from dpcli.io.containers import Archive, Header, Table

PATIENT_LEVEL = {"cohort.parquet", "dps.parquet", "policy.npz", "clusters.parquet"}
SHAREABLE = {"kernel.npz", "evaluation.parquet", "mdp.npz", "plan.npz"}


@pytest.mark.parametrize("name", sorted(PATIENT_LEVEL | SHAREABLE))
def test_it_says_what_each_file_is_and_whether_it_is_patient_level(call, demo, name):
    described = json.loads(call(f"inspect {demo / name} --json").stdout)
    is_patient_level = name in PATIENT_LEVEL or bool(described["patient_level_because"])
    assert described["kind"] == name.split(".")[0]
    assert described["patient_level"] == is_patient_level
    assert described["sha256"] == hashlib.sha256((demo / name).read_bytes()).hexdigest()
    answer = "yes" if is_patient_level else "no"
    assert call(f"inspect {demo / name}").stdout.splitlines()[1].split() == [
        "patient_level",
        answer,
    ]


def test_inputs_are_named_by_the_digests_of_their_files(call, demo):
    inputs = json.loads(call(f"inspect {demo}/plan.npz --json").stdout)["inputs"]
    assert inputs == {"mdp": hashlib.sha256((demo / "mdp.npz").read_bytes()).hexdigest()}


def test_another_programs_table_is_described_without_any_of_its_cells(call, tmp_path):
    ids = pl.Series(["MRN-4417", None], dtype=pl.Enum(["MRN-4417"]))
    pl.DataFrame({"id\x1b[2J\n": ids, "map": [61.25, 70.0]}).write_parquet(tmp_path / "x.parquet")
    text, as_json = (call(f"inspect x.parquet {flag}").stdout for flag in ("", "--json"))
    assert not any(cell in text + as_json for cell in ("MRN-4417", "61.25", "\x1b"))
    assert "id\\x1b[2J\\n" in text
    described = json.loads(as_json)
    assert (described["kind"], described["rows"], described["dpcli_version"]) == ("table", 2, None)
    assert described["columns"]["id\x1b[2J\n"] == {"type": "Enum", "missing": 1}


def test_the_description_can_go_to_a_file(call, demo, tmp_path):
    assert call(f"inspect {demo}/kernel.npz --json -o kernel.json").stdout == ""
    assert (
        json.loads((tmp_path / "kernel.json").read_text())["arrays"]["features"]["type"] == "text"
    )


def test_a_shareable_kind_with_a_rare_label_is_shown_and_protected_as_patient_level(call, tmp_path):
    storage.write(Table(pl.DataFrame({"x": [1]})), source := tmp_path / "table.parquet")
    source.chmod(0o600)
    header = Header("mdp", patient_level_because=["an action's label"])
    storage.write(Archive({}, header=header, origins=storage.read(source).origins), "mdp.npz")
    call("inspect mdp.npz --json -o mdp.json")
    described = json.loads((tmp_path / "mdp.json").read_text())
    assert described["patient_level"]
    assert described["patient_level_because"] == ["an action's label"]
    assert not any((tmp_path / name).stat().st_mode & 0o077 for name in ("mdp.npz", "mdp.json"))
