"""What every command promises to the shell that starts it."""

import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from unittest.mock import Mock

import pytest

from dpcli import __version__
from dpcli.cli.commands import load
from dpcli.io import storage
from dpcli.steps import STEPS

DPCLI = f"{shlex.quote(sys.executable)} -m dpcli"
SIMULATE = "simulate gridworld --trajectories 200"


def shell(script, folder):
    command = ["bash", "-o", "pipefail", "-c", f'dpcli() {{ {DPCLI} "$@"; }}; {script}']
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def after_main(arguments, expression, folder):
    """Run the command in a new process, and return what `expression` is there once it is done."""
    script = (
        "import atexit, json, sys\n"
        f"atexit.register(lambda: print(json.dumps({expression})))\n"
        "from dpcli.cli.main import main; main()"
    )
    unlimited = {k: v for k, v in os.environ.items() if "THREADS" not in k and "LOKY" not in k}
    command = [sys.executable, "-c", script, *shlex.split(arguments)]
    done = subprocess.run(command, cwd=folder, env=unlimited, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def test_version(call):
    assert call("--version").stdout == f"dpcli {__version__}\n"


def test_help_imports_nothing_heavy(tmp_path):
    heavy = {"joblib", "matplotlib", "numba", "numpy", "polars", "scipy", "sklearn", "torch"}
    assert not heavy & set(after_main("--help", "list(sys.modules)", tmp_path))


@pytest.mark.parametrize("name", STEPS)
def test_each_command_has_an_example_and_help_for_every_option(call, name):
    assert f"dpcli {name} " in call(f"{name} --help").stdout.split("Example:")[1]
    for parameter in load(name).parameters.values():
        assert parameter.annotation.__metadata__[-1].help, parameter.name


def test_jobs_limits_every_librarys_threads(demo, tmp_path):
    pools = (
        "[sys.modules['polars'].thread_pool_size(), __import__('joblib').cpu_count()]"
        "+ [pool['num_threads'] for pool in __import__('threadpoolctl').threadpool_info()]"
    )
    sizes = after_main(f"cluster {demo}/dps.parquet --clusters 2 -o c --jobs 1", pools, tmp_path)
    assert len(sizes) > 3 and set(sizes) == {1}


def test_real_pipes_give_the_bytes_of_files(demo, tmp_path):
    done = shell(
        f"dpcli find-dps {demo}/cohort.parquet --kernel {demo}/kernel.npz -o - "
        "| dpcli cluster - -o - | dpcli compress - -o - | dpcli plan - -o plan.npz",
        tmp_path,
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert (tmp_path / "plan.npz").read_bytes() == (demo / "plan.npz").read_bytes()


def test_piped_new_rows_get_advice_that_only_their_owner_can_read(demo, tmp_path, pytestconfig):
    done = shell(
        f"head -n 50 {pytestconfig.rootpath}/sample_data/hypotension.csv "
        f"| dpcli prepare - --like {demo}/policy.npz -o - "
        f"| dpcli recommend - --policy {demo}/policy.npz -o advice.parquet",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert len(storage.read(tmp_path / "advice.parquet", "advice").frame) == 49
    assert (tmp_path / "advice.parquet").stat().st_mode & 0o077 == 0


def test_a_failure_upstream_leaves_the_earlier_output(tmp_path):
    (tmp_path / "mdp.npz").write_text("earlier")
    done = shell("false | dpcli compress - -o mdp.npz", tmp_path)
    assert (done.returncode, done.stderr) == (2, "dpcli: error: standard input is empty\n")
    assert (tmp_path / "mdp.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("redirection", "reason"), [("| true", "Broken pipe"), ("> /dev/full", "No space left")]
)
def test_an_output_that_cannot_take_the_data_is_one_line_and_status_2(
    tmp_path, redirection, reason
):
    done = shell(f"dpcli {SIMULATE} --quiet -o - {redirection}", tmp_path)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and reason in done.stderr


@pytest.mark.parametrize("redirection", ["2> /dev/full", "2>&- <&- >&-"])
def test_a_full_or_closed_log_does_not_cost_the_result(tmp_path, redirection):
    assert shell(f"dpcli {SIMULATE} -o log.parquet {redirection}", tmp_path).returncode == 0
    assert storage.read(tmp_path / "log.parquet").frame["trajectory_id"].n_unique() == 200


def test_a_terminal_gets_bars_and_a_log_gets_plain_lines(call, demo, tmp_path):
    arguments = f"compress {demo}/clusters.parquet -o mdp.npz"
    log = call(arguments).stderr
    assert log.startswith("Compressing trajectories...\n") and "\x1b" not in log
    screen, terminal = pty.openpty()
    command, env = shlex.split(f"{DPCLI} {arguments}"), os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env=env) as job:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the terminal has closed
            while part := os.read(screen, 4096):
                shown += part
    os.close(screen)
    assert job.returncode == 0
    assert "━" in shown.decode() and log.splitlines()[-1] in shown.decode()


def test_binary_data_is_neither_sent_to_a_terminal_nor_awaited_from_one(call, monkeypatch):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert "pipe a file" in call("inspect -", status=2).stderr
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "pipe or redirect" in call(f"{SIMULATE} -o -", status=2).stderr


def test_a_bad_output_is_refused_before_the_input_is_read(call):
    assert "does not exist" in call("learn-kernel absent -o no/kernel.npz", status=2).stderr


def test_no_file_that_a_command_reads_can_be_its_output(call, tmp_path):
    (tmp_path / "job.toml").write_text("seed = 1")
    assert "also an input" in call(f"{SIMULATE} --config job.toml -o job.toml", status=2).stderr
    assert (tmp_path / "job.toml").read_text() == "seed = 1"


def test_a_file_that_is_piped_in_cannot_be_the_output(call, tmp_path):
    call(f"{SIMULATE} -o log.csv")
    (tmp_path / "log").write_bytes(before := (tmp_path / "log.csv").read_bytes())
    done = shell("cat log | dpcli prepare - -o log", tmp_path)
    assert done.returncode == 2 and "also an input" in done.stderr
    assert (tmp_path / "log").read_bytes() == before
    assert "cannot hold" in call("prepare absent.csv -o log.csv", status=2).stderr


def test_a_command_works_without_what_windows_lacks(tmp_path):
    script = (
        "import os, sys; sys.modules.update(fcntl=None, pwd=None, grp=None, resource=None)\n"
        "del os.getxattr, os.setxattr, os.getegid, os.fchmod\n"
        "from dpcli.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, *f"{SIMULATE} -o log.parquet".split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert storage.read(tmp_path / "log.parquet").frame["trajectory_id"].n_unique() == 200


def test_a_bug_is_status_1_and_shows_its_message_only_on_request(call, monkeypatch):
    cell = "MRN-4417"
    monkeypatch.delenv("DPCLI_DEBUG", raising=False)
    monkeypatch.setattr("dpcli.steps.inspect.read", lambda source: float(cell))
    log = call("inspect anything", status=1).stderr
    assert "ValueError" in log and cell not in log
    monkeypatch.setenv("DPCLI_DEBUG", "1")
    with pytest.raises(ValueError, match=cell):
        call("inspect anything")


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (MemoryError(), 2, "out of memory"),
        (OSError(12, "Cannot allocate memory"), 2, "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 2, "out of memory"),
        (RuntimeError("can't start new thread"), 2, "out of memory"),
        (ImportError("libtorch.so: failed to map segment from shared object"), 2, "out of memory"),
        (EOFError(), 1, "a bug in dpcli"),
    ],
)
def test_a_failure_in_a_library_is_named_for_its_cause(call, monkeypatch, error, status, said):
    monkeypatch.delenv("DPCLI_DEBUG", raising=False)
    monkeypatch.setattr("dpcli.steps.inspect.read", Mock(side_effect=error))
    assert said in call("inspect anything", status=status).stderr


def test_control_characters_in_a_message_cannot_steer_the_terminal(call):
    assert "\\x1b[2J" in call("inspect \x1b[2J", status=2).stderr
