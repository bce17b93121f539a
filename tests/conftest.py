import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from dpcli.cli.main import main
from dpcli.runtime.threads import limit_threads

ROOT = Path(__file__).resolve().parent.parent

limit_threads(None)  # as the command does, so that tests of the API get the command's bytes


def run_dpcli(folder, arguments, status=0, stdin=b"", env=None):
    done = subprocess.run(
        [sys.executable, "-m", "dpcli", *shlex.split(arguments)],
        cwd=folder,
        input=stdin,
        capture_output=True,
        env=os.environ | (env or {}),
    )
    done.stderr = done.stderr.decode()
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def dpcli(tmp_path):
    """Run the real command in `tmp_path`, and check its exit status."""
    return partial(run_dpcli, tmp_path)


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Like `dpcli`, but in this process: much quicker, with no pipes, and stdout is text."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, status=0):
        capsys.readouterr()
        with patch.dict(os.environ), pytest.raises(SystemExit) as ended:
            main(shlex.split(arguments))
        stdout, stderr = capsys.readouterr()
        assert ended.value.code == status, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return run


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder that `make demo` writes, made once for all of pytest's processes. Only read it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    run_dpcli(ROOT / "sample_data", f"run hypotension.csv --config dpcli.toml -o '{folder}'")
    return folder


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout; tests skip without it."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder
