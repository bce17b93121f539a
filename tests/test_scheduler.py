"""Real Dask processes, all on loopback. Other addresses meet only a stand-in for the client."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dpcli.runtime import scheduler as module
from dpcli.runtime.errors import InputError
from dpcli.runtime.parallel import map_blocks, workers
from dpcli.runtime.scheduler import Scheduler, connect, is_private

distributed = pytest.importorskip("distributed")


@contextmanager
def cluster(folder, n_workers, *options):
    """Start a scheduler and workers with no nanny, so that a killed worker stays dead."""
    announcement = folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *local, *options]
        processes.append(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))

    with (folder / "dask.log").open("wb") as log:
        try:
            start("scheduler", "--port", "0", "--scheduler-file", announcement)
            for _ in range(n_workers):
                start("worker", "--scheduler-file", announcement, "--no-nanny", "--nthreads", "1")
            deadline = time.monotonic() + 120
            while Path(log.name).read_text().count("Registered to") < n_workers:
                assert time.monotonic() < deadline, Path(log.name).read_text()
                time.sleep(0.1)
            address = json.loads(announcement.read_text())["address"]
            yield SimpleNamespace(address=address, processes=processes, log=Path(log.name))
        finally:
            for process in processes:
                process.kill()
                process.wait()


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("dask"), 2) as running:
        yield running


@pytest.fixture
def no_client(monkeypatch):
    def connected(*arguments, **options):
        raise AssertionError("it tried to connect")

    monkeypatch.setattr(distributed, "Client", connected)


def test_a_command_writes_the_same_bytes_on_a_cluster(two_workers, dpcli, tmp_path, demo):
    command = f"find-dps {demo}/cohort.parquet --kernel {demo}/kernel.npz -o dps.parquet"
    with connect(two_workers.address) as scheduler:

        def n_tasks_done():
            return sum(
                scheduler.client.run(lambda dask_worker: dask_worker.state.executed_count).values()
            )

        before = n_tasks_done()
        assert dpcli(f"{command} --quiet --scheduler {two_workers.address}").stderr == ""
        assert n_tasks_done() > before
    assert (tmp_path / "dps.parquet").read_bytes() == (demo / "dps.parquet").read_bytes()


def test_both_workers_work_but_local_blocks_stay_here(two_workers):
    def process(block):
        time.sleep(0.05)
        return os.getpid()

    with connect(two_workers.address) as scheduler, workers(scheduler=scheduler):
        remote = map_blocks(process, range(20), title="Remote")
        local = map_blocks(process, range(2), title="Local", local=True)
    assert set(remote) == {worker.pid for worker in two_workers.processes[1:]}
    assert set(local) == {os.getpid()}


def test_a_failure_reaches_the_caller_and_not_the_logs_of_the_cluster(two_workers):
    def convert(block, cells):
        return float(cells[block])

    with (
        connect(two_workers.address) as scheduler,
        workers(scheduler=scheduler),
        pytest.raises(ValueError, match="MRN-4417"),
    ):
        map_blocks(convert, range(2), ["1.5", "MRN-4417"], title="Converting")
    assert "MRN-4417" not in two_workers.log.read_text()


def test_an_answer_from_a_worker_whose_version_was_not_checked_is_refused(two_workers):
    def pose_as(version):
        from dpcli.runtime import installation, scheduler

        scheduler.code_digest = (lambda: version) if version else installation.code_digest

    with connect(two_workers.address) as scheduler:
        square = scheduler.share(lambda block: block**2)
        assert square(3) == 9
        scheduler.client.run(pose_as, "another")
        try:
            with pytest.raises(InputError, match="on every Dask worker"):
                square(3)
        finally:
            scheduler.client.run(pose_as, None)


def test_work_survives_a_killed_worker_and_stops_once_none_is_left(tmp_path, monkeypatch):
    def total(block, values, fuse):
        if block == 10 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return values[block].sum()

    monkeypatch.setattr(module, "PIECE_BYTES", 50_000)  # so that the values travel in pieces
    monkeypatch.setattr(module, "NO_WORKER_SECONDS", 0.2)
    monkeypatch.setattr(module, "POLL_SECONDS", 0.05)
    values, fuse = np.arange(20_000).reshape(20, 1000), tmp_path / "fuse"
    with (
        cluster(tmp_path, 2) as running,
        connect(running.address) as scheduler,
        workers(scheduler=scheduler),
    ):
        fuse.touch()
        assert map_blocks(total, range(20), values, fuse, title="Sums") == list(values.sum(axis=1))
        assert len(scheduler.client.nthreads()) == 1
        fuse.touch()
        with pytest.raises(InputError, match="no worker"):
            map_blocks(total, range(20), values, fuse, title="Sums")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_work_goes_over_tls_and_stops_if_the_scheduler_dies(tmp_path, monkeypatch):
    def end_scheduler(block, pid):
        os.kill(pid, signal.SIGKILL)

    monkeypatch.setattr(module, "CONNECT_SECONDS", 3)
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
    subprocess.run(
        [*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    options = ["--protocol", "tls", "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
    with (
        cluster(tmp_path, 1, *options) as running,
        connect(running.address, tls_ca_file=cert, tls_cert=cert, tls_key=key) as scheduler,
        workers(scheduler=scheduler),
    ):
        assert running.address.startswith("tls://127.0.0.1:")
        assert map_blocks(pow, [2, 3], 2, title="Squaring") == [4, 9]
        with pytest.raises(InputError, match="lost the connection"):
            map_blocks(end_scheduler, range(2), running.processes[0].pid, title="Ending")
        with pytest.raises(InputError, match="lost the connection"):  # and so between steps
            map_blocks(pow, [2, 3], 2, title="Squaring")


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1:1", "tcp://127.8.8.8:1", "tcp://[::1]:1", "LOCALHOST:1", "tls://a.test:1"],
)
def test_loopback_and_tls_are_private(address):
    assert is_private(address)


@pytest.mark.parametrize(
    "address", ["tcp://a.test:1", "192.0.2.1:1", "localhost.a.test:1", "127.0.0.1.a.test:1"]
)
def test_any_other_address_is_refused_before_connecting(address, no_client):
    with pytest.raises(InputError, match="--allow-unencrypted"), connect(address):
        pass
    with pytest.raises(AssertionError, match="tried"), connect(address, allow_unencrypted=True):
        pass


@pytest.mark.parametrize(
    "address", ["", "localhost", "ws://localhost:1", "tcp://a.test@localhost:1", "localhost:1/x"]
)
def test_an_address_of_another_form_is_refused(address, no_client):
    with pytest.raises(InputError, match="HOST:PORT"), connect(address, allow_unencrypted=True):
        pass


def test_tls_needs_its_files_and_its_files_need_tls(no_client):
    with pytest.raises(InputError, match="--tls-ca-file"), connect("tls://127.0.0.1:1"):
        pass
    with pytest.raises(InputError, match="tls://"), connect("127.0.0.1:1", tls_cert="cert.pem"):
        pass


def test_a_local_scheduler_with_unencrypted_workers_elsewhere_gets_no_data():
    client = SimpleNamespace(nthreads=lambda: {"tcp://127.0.0.1:1": 2, "tcp://192.0.2.1:1": 4})
    with pytest.raises(InputError, match="1 of the Dask workers"):
        Scheduler(client, allow_unencrypted=False).share(print)
    assert Scheduler(client, allow_unencrypted=True).capacity() == 12


def test_workers_with_another_version_are_refused():
    client = SimpleNamespace(
        nthreads=lambda: {"127.0.0.1:1": 1}, run=lambda *_, **__: {"a": "0.0.1"}
    )
    with pytest.raises(InputError, match="on every Dask worker"):
        Scheduler(client, allow_unencrypted=False).require_same_version()


def test_a_scheduler_that_is_not_there_is_a_clear_failure(monkeypatch):
    monkeypatch.setattr(module, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot connect"), connect(address):
            pass
