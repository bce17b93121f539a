import hashlib
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from dpcli.io import storage
from dpcli.io.containers import Archive, Header, Table, provenance
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import SeededSettings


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


def test_provenance_carries_what_was_fitted_and_records_the_inputs():
    source = table()
    made = provenance(
        "dps", SeededSettings(seed=7), {"table": source}, step="find_dps", summary={"pair": (1, 2)}
    )
    assert made["header"] == Header(
        kind="dps",
        settings={"seed": 7},
        seed=7,
        inputs={"table": storage.digest(source)},
        fitted={"recipe": {"lag": 1}},
        summary={"find_dps": {"pair": [1, 2]}},
    )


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
