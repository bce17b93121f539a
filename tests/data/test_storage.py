import hashlib
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from dpcli.io import storage
from dpcli.io.containers import Archive, Header, Table
from dpcli.runtime.errors import InputError


def table():
    frame = pl.DataFrame({"trajectory_id": ["a", "b"], "map": [61.5, None]})
    return Table(frame, header=Header("cohort", fitted={"recipe": {"lag": 1}}))


def archive():
    return Archive({"weights": np.array([0.5, 2.0])}, header=Header("kernel", seed=3))


def rewrite(path, header=(), **arrays):
    """Change an NPZ artifact as another program might. An array given as None is removed."""
    stored = dict(np.load(path))
    text = json.dumps(json.loads(stored["dpcli"].tobytes()) | dict(header))
    stored |= {"dpcli": np.frombuffer(text.encode(), np.uint8)} | arrays
    np.savez(path, **{name: array for name, array in stored.items() if array is not None})


@pytest.fixture
def kernel_file(tmp_path):
    storage.write(archive(), tmp_path / "kernel.npz")
    return tmp_path / "kernel.npz"


@pytest.mark.parametrize("make", [table, archive])
def test_an_artifact_comes_back_whole_with_the_digest_of_its_file(make, tmp_path):
    storage.write(make(), first := tmp_path / "x[1]")
    back = storage.read(first)
    storage.write(back, second := tmp_path / "again")
    assert back.header == make().header
    assert first.read_bytes() == second.read_bytes()
    assert storage.digest(make()) == back.digest == hashlib.sha256(first.read_bytes()).hexdigest()


def test_bytes_do_not_depend_on_the_layout_in_memory():
    frame, matrix = pl.DataFrame({"x": np.arange(1000)}), np.arange(6.0).reshape(2, 3)
    pieces = pl.concat([frame[:10], frame[10:]], rechunk=False)
    assert storage.digest(Table(frame)) == storage.digest(Table(pieces))
    assert storage.digest(Archive({"a": matrix, "b": matrix})) == storage.digest(
        Archive({"b": matrix, "a": np.asfortranarray(matrix)})
    )


def test_bytes_of_a_table_of_several_row_groups_do_not_depend_on_its_pieces():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.random(300_000), "code": rng.integers(0, 9, 300_000)})
    frame = frame.with_columns(
        text=pl.col("code").cast(pl.String).replace("3", None),
        labels=pl.concat_list(pl.col("code").cast(pl.String)),
        flag=pl.col("x") > 0.5,
    ).rechunk()
    pieces = pl.concat([frame[:11], frame[11:200_003], frame[200_003:]], rechunk=False)
    assert storage.digest(Table(frame)) == storage.digest(Table(pieces))


@pytest.mark.parametrize("header", [None, {"dpcli": json.dumps(vars(Header()))}])
def test_the_limit_on_rows_is_checked_before_they_are_read(tmp_path, monkeypatch, header):
    monkeypatch.setattr("dpcli.io.inputs.MAX_ROWS", 99)
    pl.DataFrame({"x": range(100)}).write_parquet(path := tmp_path / "t.parquet", metadata=header)
    path.write_bytes(b"PAR1" + bytes(40) + path.read_bytes()[44:])  # reading the rows would fail
    with pytest.raises(InputError, match="100 rows and the limit"):
        storage.read(path)


def test_results_can_be_csv_in_which_text_stays_text(tmp_path):
    frame = pl.DataFrame({"=x": ["=1+1", "-5", None], "y": [-1.5, 0, 2], "z": [["a"], [], None]})
    storage.write(Table(frame, header=Header("advice")), tmp_path / "advice.csv")
    expected = "'=x,y,z\n'=1+1,-1.5," + '"[""a""]"\n-5,0.0,[]\n,2.0,\n'
    assert (tmp_path / "advice.csv").read_text() == expected


@pytest.mark.parametrize("name", ["x.csv", "x.TSV", "x.xlsx", "x.csv.gz", "x.dta"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"\.parquet"):
        storage.write(table(), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", [table, archive])
def test_a_file_cut_short_anywhere_is_refused(make, tmp_path):
    storage.write(make(), path := tmp_path / "artifact")
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"empty|truncated|neither"):
            storage.read(path)


def test_a_changed_byte_in_an_archive_is_refused_or_changes_nothing(kernel_file):
    whole = kernel_file.read_bytes()
    n_refused = 0
    for position in range(len(whole)):
        kernel_file.write_bytes(
            whole[:position] + bytes([whole[position] ^ 0x15]) + whole[position + 1 :]
        )
        try:
            assert storage.read(kernel_file).arrays["weights"].tolist() == [0.5, 2.0]
        except InputError:
            n_refused += 1
    assert n_refused > len(whole) / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": {"format_version": 99}}, "newer dpcli"),
        ({"header": {"kind": "not invented yet"}}, "newer dpcli"),
        ({"header": {"fitted": []}}, "damaged dpcli header"),
        ({"dpcli": np.arange(3)}, "damaged dpcli header"),
        ({"dpcli": None}, "not written by dpcli"),
        ({"weights": None}, "lacks the arrays weights"),
        ({"weights": np.array([np.nan, 1])}, "weights must be finite"),
    ],
)
def test_foreign_damaged_and_newer_archives_are_refused(kernel_file, change, message):
    rewrite(kernel_file, **change)
    with pytest.raises(InputError, match=message):
        storage.read(kernel_file)


def test_the_wrong_kind_is_named_with_the_command_that_makes_the_right_one(kernel_file):
    with pytest.raises(InputError, match=r"`dpcli fit-q`, but .*kernel.npz is a kernel file"):
        storage.read_archive(kernel_file, "policy")


def test_loading_never_runs_code(kernel_file):
    marker = kernel_file.with_name("ran")

    class Touches:
        def __reduce__(self):
            return Path.touch, (marker,)

    rewrite(kernel_file, weights=np.array([Touches()]))
    with pytest.raises(InputError):
        storage.read(kernel_file)
    assert not marker.exists()


@pytest.mark.parametrize(
    "result",
    [
        Archive({"q": np.array([np.inf])}, header=Header("policy")),
        Table(pl.DataFrame({"value": [None, float("nan")]}), header=Header("evaluation")),
        Archive({}, header=Header("plan", summary={"plan": {"gain": float("nan")}})),
    ],
)
def test_a_result_that_is_not_finite_is_never_written(result, tmp_path):
    with pytest.raises((AssertionError, ValueError)):
        storage.write(result, tmp_path / "result")
    assert not list(tmp_path.iterdir())
