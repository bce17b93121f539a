"""The folder's promises, with steps that write the name of their run."""

import itertools
import threading
from pathlib import Path

import pytest

from dpcli.io.access import Origin
from dpcli.io.folder import COHORT, open_folder
from dpcli.runtime.errors import InputError
from dpcli.steps import RUN_FILES as FILES


class Killed(BaseException):
    pass


def fill(path, version, names=FILES, origins=()):
    """Run every step, and return the names of those that could not be reused."""
    made = []
    with open_folder(path, FILES, names, origins) as folder:
        for name in names:
            content = f"{version} {name}"
            if folder.find(name, content) is None:
                folder.add(name, content, lambda target, text=content: target.write_text(text))
                made.append(name)
    return made


def visible(path):
    return {name: (path / name).read_text().split()[0] for name in FILES if (path / name).exists()}


def die_at_change(patch, n_allowed):
    """Stop the process, in effect, just before a file is renamed or removed."""
    calls = itertools.count()

    def mortal(change):
        def call(*arguments, **options):
            if next(calls) >= n_allowed:
                raise Killed
            return change(*arguments, **options)

        return call

    patch.setattr(Path, "replace", mortal(Path.replace))
    patch.setattr(Path, "unlink", mortal(Path.unlink))


@pytest.mark.parametrize("old_names", [FILES, FILES[:5]], ids=["whole", "unfinished"])
def test_killed_at_any_change_it_shows_the_first_steps_of_one_run(tmp_path, monkeypatch, old_names):
    monkeypatch.setattr("os.fsync", lambda file: None)  # a hundred folders need not reach the disk
    for n_allowed in itertools.count():
        path = tmp_path / str(n_allowed)
        fill(path, "old", old_names)
        with monkeypatch.context() as patch:
            die_at_change(patch, n_allowed)
            try:
                fill(path, "new")
                break
            except Killed:
                pass
        shown = visible(path)
        assert len(set(shown.values())) <= 1
        assert tuple(shown) == FILES[: len(shown)]
        assert not set(fill(path, "new")) & {name for name in shown if shown[name] == "new"}
        assert visible(path) == dict.fromkeys(FILES, "new")
        assert {file.name for file in path.iterdir()} == {*FILES, ".run.json", ".run.lock"}
    assert n_allowed > 2 * len(FILES)


@pytest.mark.parametrize("old_names", [FILES, FILES[:5]], ids=["whole", "unfinished"])
def test_a_failed_run_leaves_the_old_files_and_its_own_work_for_the_next(tmp_path, old_names):
    fill(tmp_path, "old", old_names)
    with pytest.raises(InputError), open_folder(tmp_path, FILES, FILES, ()) as folder:
        folder.add(COHORT, f"new {COHORT}", lambda target: target.write_text(f"new {COHORT}"))
        raise InputError("the second step fails")
    assert visible(tmp_path) == dict.fromkeys(old_names, "old")
    assert fill(tmp_path, "new") == list(FILES[1:])


def test_only_missing_or_altered_files_are_made_again(tmp_path):
    fill(tmp_path, "old")
    (tmp_path / "kernel.npz").unlink()
    (tmp_path / "mdp.npz").write_text("edited")
    (tmp_path / "report.html").unlink()
    assert fill(tmp_path, "old") == ["kernel.npz", "mdp.npz", "report.html"]
    assert fill(tmp_path, "old") == []


def test_a_file_that_was_closed_stays_closed(tmp_path):
    fill(tmp_path, "old")
    (tmp_path / "mdp.npz").chmod(0o600)
    fill(tmp_path, "new")
    assert (tmp_path / "mdp.npz").stat().st_mode & 0o077 == 0


def test_a_damaged_ledger_means_starting_again(tmp_path):
    fill(tmp_path, "old")
    (tmp_path / ".run.json").write_text("[1")
    assert fill(tmp_path, "old") == list(FILES)


def test_files_of_steps_that_no_longer_run_are_removed(tmp_path):
    fill(tmp_path, "old")
    fewer = ("kernel.npz", "dps.parquet", "report.html")
    fill(tmp_path, "new", fewer)
    assert visible(tmp_path) == dict.fromkeys(fewer, "new")


def test_a_cohort_that_is_the_input_or_the_users_own_is_kept(tmp_path):
    fill(tmp_path, "old")
    fill(tmp_path, "new", FILES[1:], [Origin.of(tmp_path / COHORT)])
    assert visible(tmp_path)[COHORT] == "old"
    (tmp_path / COHORT).write_text("mine")
    fill(tmp_path, "newer", FILES[1:])
    assert visible(tmp_path)[COHORT] == "mine"


def test_an_input_under_the_name_of_an_output_is_refused(tmp_path):
    (source := tmp_path / COHORT).write_text("raw")
    with pytest.raises(InputError, match="also an input"):
        fill(tmp_path, "new", origins=[Origin.of(source)])
    assert visible(tmp_path) == {COHORT: "raw"}


def test_a_second_run_waits_for_the_first(tmp_path):
    second = threading.Thread(target=fill, args=(tmp_path, "second"))
    with open_folder(tmp_path, FILES, FILES, ()) as folder:
        second.start()
        second.join(0.3)
        folder.add(COHORT, "first", lambda target: target.write_text("first"))
        assert visible(tmp_path) == {COHORT: "first"}
    second.join()
    assert visible(tmp_path) == dict.fromkeys(FILES, "second")
