import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dpcli.parallel import limit_threads

ROOT = Path(__file__).resolve().parent.parent

limit_threads(None)  # as the command does, so that tests of the API get the command's bytes


@pytest.fixture
def dpcli(tmp_path):
    """Run the real command in `tmp_path`, and check its exit status."""

    def run(arguments, status=0, stdin=b"", env=None):
        done = subprocess.run(
            [sys.executable, "-m", "dpcli", *shlex.split(arguments)],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            env=os.environ | (env or {}),
        )
        done.stderr = done.stderr.decode()
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout; tests skip without it."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder
