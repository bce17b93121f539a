import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dpcli.io.access import EVERYONE_ELSE, GROUP, Origin, restrict
from dpcli.io.atomic import lock, write_bytes
from dpcli.runtime.errors import InputError


@pytest.fixture
def target(tmp_path):
    path = tmp_path / "result.bin"
    path.write_bytes(b"old")
    return path


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def write_in_child(target, setup):
    script = (
        "import os, resource, signal, sys, pathlib\n"
        f"from dpcli.io.atomic import write_bytes\n{setup}\n"
        "write_bytes(pathlib.Path(sys.argv[1]), b'new' * 10_000)"
    )
    return subprocess.run([sys.executable, "-c", script, target], capture_output=True, text=True)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_killed_writer_leaves_the_old_file_and_the_next_one_tidies_up(target):
    done = write_in_child(target, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert done.returncode == -signal.SIGKILL
    assert target.read_bytes() == b"old"
    assert len(list(target.parent.iterdir())) == 2
    write_bytes(target, b"newer")
    assert list(target.parent.iterdir()) == [target]


def test_running_out_of_space_leaves_the_old_file_and_nothing_else(target):
    done = write_in_child(target, "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))")
    assert "InputError: cannot write" in done.stderr
    assert target.read_bytes() == b"old"
    assert list(target.parent.iterdir()) == [target]


def test_the_unfinished_file_of_a_live_writer_is_left_alone(target):
    other = target.with_name(f".{target.name}.0a.partial")
    other.write_bytes(b"half")
    with other.open("r+b") as held:
        lock(held, wait=True)
        write_bytes(target, b"new")
    assert other.exists()


def test_racing_writers_all_succeed_and_readers_see_whole_files(target):
    payloads = [bytes([value]) * 300_000 for value in range(4)]

    def write_then_read(payload):
        write_bytes(target, payload)
        return target.read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert all(seen in payloads for seen in pool.map(write_then_read, payloads * 10))
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_not_overwritten_under_another_name(target, link):
    alias = target.with_name("alias")
    link(alias, target)
    with pytest.raises(InputError, match="also an input"):
        write_bytes(alias, b"new", [Origin.of(target)])
    assert alias.read_bytes() == b"old"


def test_a_link_to_the_output_stays_a_link(target):
    latest = target.with_name("latest")
    latest.symlink_to(target)
    write_bytes(latest, b"new")
    assert latest.is_symlink() and target.read_bytes() == b"new"


def test_a_named_pipe_is_written_into_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        write_bytes(pipe, b"new")
        assert received.result() == b"new"
    assert pipe.is_fifo()


def test_the_longest_file_name_can_be_written(tmp_path):
    write_bytes(tmp_path / ("x" * 255), b"new")
    assert (tmp_path / ("x" * 255)).read_bytes() == b"new"


@pytest.mark.parametrize(
    ("name", "message"), [(".", "is a folder"), ("no/such", "not exist"), ("x" * 300, "too long")]
)
def test_an_impossible_target_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_bytes(tmp_path / name, b"new")


@pytest.mark.usefixtures("open_umask")
class TestPermissions:
    @pytest.mark.parametrize(
        ("given", "expected"), [(0o400, 0o600), (0o640, 0o640), (0o755, 0o644)]
    )
    def test_patient_rows_are_no_more_readable_than_their_input(self, target, given, expected):
        target.chmod(given)
        write_bytes(output := target.with_name("output"), b"", [Origin.of(target)], private=True)
        assert mode_of(output) == expected

    def test_aggregates_follow_the_umask(self, target):
        target.chmod(0o600)
        write_bytes(output := target.with_name("output"), b"", [Origin.of(target)])
        assert mode_of(output) == 0o666

    def test_access_for_one_group_is_not_handed_to_another(self, target):
        origin = Origin(target.stat(), {(GROUP, os.getegid() + 1): 4, EVERYONE_ELSE: 0})
        write_bytes(output := target.with_name("output"), b"", [origin], private=True)
        assert mode_of(output) == 0o600

    def test_an_output_that_was_closed_stays_closed(self, target):
        target.chmod(0o600)
        write_bytes(target, b"new")
        assert mode_of(target) == 0o600

    def test_a_kept_file_is_closed_when_its_input_is(self, target):
        write_bytes(output := target.with_name("output"), b"")
        target.chmod(0o640)
        restrict(output, [Origin.of(target)])
        assert mode_of(output) == 0o640


def set_acl(path, entries, *options):
    if not shutil.which("setfacl") or subprocess.call(["setfacl", *options, "-m", entries, path]):
        pytest.skip("there are no access control lists here")


def readers(path):
    """Return who may read a file besides its owner, as getfacl sees it."""
    lines = subprocess.check_output(["getfacl", "-cenp", path], text=True).split("\n")
    granted = (line for line in lines if line[-3:-2] == "r")
    return {line.rsplit(":", 1 + ("#" in line))[0] for line in granted} - {"user:", "mask:"}


@pytest.mark.usefixtures("open_umask")
@pytest.mark.parametrize(
    ("of_input", "of_folder", "expected"),
    [
        ("g::-,o::-,u:4001:r", None, set()),  # its mode reads 640, but that is the mask
        ("g::r,o::r,u:4001:-", None, set()),  # the barred user may be in the group, or not
        ("g::r,o::-,u:4001:r", None, {"group:"}),
        ("g::r,o::-", "g::r,o::-,u:4001:r", {"group:"}),
        ("g::-,o::-,g:4002:r", "g::r,o::r,g:4002:r", {"group:4002"}),
        ("g::r,o::r,u:4001:-", "g::r,o::r,u:4001:r", {"group:", "other:"}),
    ],
)
def test_an_access_control_list_lets_nobody_new_read(target, of_input, of_folder, expected):
    set_acl(target, of_input)
    if of_folder:
        set_acl(target.parent, of_folder, "--default")
    write_bytes(output := target.with_name("output"), b"", [Origin.of(target)], private=True)
    assert readers(output) == expected
