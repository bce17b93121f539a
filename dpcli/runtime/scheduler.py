"""Sending blocks of work to a Dask cluster, without letting patient data travel in the clear."""

import ipaddress
import os
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from dpcli.runtime.errors import InputError
from dpcli.runtime.installation import code_digest
from dpcli.runtime.threads import limit_this_thread

CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60
POLL_SECONDS = 1
MAX_BLOCKS_IN_FLIGHT = 512
PIECE_BYTES = 2**24
OTHER_VERSION = "install this same version of dpcli on every Dask worker"

File = str | os.PathLike[str] | None


def is_private(address: str) -> bool:
    """Tell whether traffic to a Dask address is encrypted or stays on this machine.

    Names are not looked up, since what they resolve to can change.
    """
    scheme, host = _split(address)
    with suppress(ValueError):
        return scheme == "tls" or host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def _split(address: str) -> tuple[str, str]:
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        plain = address.endswith(parts.netloc) and "@" not in address
        if plain and parts.scheme in ("tcp", "tls") and parts.hostname and parts.port:
            return parts.scheme, parts.hostname
    raise InputError("--scheduler: give an address as tls://HOST:PORT or tcp://HOST:PORT")


@dataclass(frozen=True)
class Scheduler:
    """An open connection. `map_blocks` keeps one thread waiting on each block in flight."""

    client: Any
    allow_unencrypted: bool

    def capacity(self) -> int:
        """Return how many blocks to keep in flight: enough that no worker waits for the next."""
        return min(2 * sum(self.threads().values()), MAX_BLOCKS_IN_FLIGHT)

    def share(self, run: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Send `run` and the data bound to it once; return a function that calls it remotely."""
        import cloudpickle

        self.require_same_version()
        pieces = _Pieces(self._send)
        with warnings.catch_warnings(), self._connection():
            warnings.filterwarnings("ignore", "Sending large graph")
            cloudpickle.dump(run, pieces, protocol=5)  # it writes arrays without copying them
            pieces.send()
            shared = self.client.submit(_unpack, *pieces.sent, pure=False)
        return partial(self._call, shared)

    def _send(self, piece: bytes) -> Any:
        # As a task, not scattered data, so that it can be made again if its worker dies.
        future = self.client.submit(bytes, piece, pure=False)
        self._wait(future)
        return future

    def _call(self, shared: Any, block: Any) -> Any:
        import cloudpickle
        from distributed import KilledWorker

        try:
            with self._connection():
                future = self.client.submit(_try, shared, cloudpickle.dumps(block), pure=False)
                self._wait(future)
                version, succeeded, result = future.result()
        except KilledWorker:
            raise InputError(
                "one block of work ended several Dask workers in turn; give them more memory"
            ) from None
        except (ImportError, AttributeError, TypeError, ValueError):
            self.require_same_version()  # another version may not understand the task at all
            raise
        if version != code_digest():  # workers can join at any time, so each answer is checked
            raise InputError(OTHER_VERSION)
        if not succeeded:
            raise result
        return result

    @contextmanager
    def _connection(self) -> Iterator[None]:
        """A client that has lost its scheduler fails in many ways, depending on the moment."""
        from distributed import CancelledError

        try:
            yield
        except InputError:
            raise
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self.client.status != "running":
                raise InputError("lost the connection to the Dask scheduler") from None
            raise

    def _wait(self, future: Any) -> None:
        done = threading.Event()  # Dask's own timeout can lose a result that arrives just then
        future.add_done_callback(lambda _: done.set())
        while not done.wait(5 * POLL_SECONDS):
            self.threads()  # Dask itself would wait for ever on an empty cluster

    def threads(self) -> dict[str, int]:
        """Return each worker's number of threads, after waiting for there to be one."""
        deadline = time.monotonic() + NO_WORKER_SECONDS
        with self._connection():
            while not (threads := self.client.nthreads()):
                if time.monotonic() > deadline:
                    raise InputError(
                        f"the Dask cluster has had no worker for {NO_WORKER_SECONDS} s"
                    )
                time.sleep(POLL_SECONDS)
        n_exposed = sum(not is_private(address) for address in threads)
        if n_exposed and not self.allow_unencrypted:
            raise InputError(
                f"{n_exposed} of the Dask workers would receive patient data unencrypted; "
                "start them with TLS, or pass --allow-unencrypted"
            )
        return threads

    def require_same_version(self) -> None:
        self.threads()
        with self._connection():
            versions = self.client.run(code_digest, on_error="return")
        # A worker that has just gone is no other version: Dask gives its blocks to the rest.
        if any(v != code_digest() and not isinstance(v, OSError) for v in versions.values()):
            raise InputError(OTHER_VERSION)


@dataclass
class _Pieces:
    """A file that sends its bytes on as they come, so that the client holds no second copy."""

    submit: Callable[[bytes], Any]
    sent: list[Any] = field(default_factory=list)
    waiting: bytearray = field(default_factory=bytearray)

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        for start in range(0, len(view), PIECE_BYTES):
            self.waiting += view[start : start + PIECE_BYTES]
            if len(self.waiting) >= PIECE_BYTES:
                self.send()

    def send(self) -> None:
        self.sent.append(self.submit(bytes(self.waiting)))
        self.waiting.clear()


def _unpack(*pieces: bytes) -> Any:
    return pickle.loads(b"".join(pieces))


def _try(run: Callable[[Any], Any], packed_block: bytes) -> tuple[str, bool, Any]:
    """Return a failure instead of raising it: Dask would log its message and the arguments."""
    limit_this_thread()
    try:
        return code_digest(), True, run(pickle.loads(packed_block))
    except Exception as error:
        return code_digest(), False, error


@contextmanager
def connect(
    address: str,
    *,
    tls_ca_file: File = None,
    tls_cert: File = None,
    tls_key: File = None,
    allow_unencrypted: bool = False,
) -> Iterator[Scheduler]:
    """Connect to a Dask scheduler. TLS files that are not given come from Dask's configuration."""
    if not is_private(address) and not allow_unencrypted:
        raise InputError(
            "--scheduler: patient data would cross the network unencrypted; use a tls:// address "
            "with --tls-ca-file, --tls-cert and --tls-key, or pass --allow-unencrypted"
        )
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install '.[cluster]' in the clone") from None

    scheme, _ = _split(address)
    files = {"tls_ca_file": tls_ca_file, "tls_client_cert": tls_cert, "tls_client_key": tls_key}
    given = {name: os.fspath(file) for name, file in files.items() if file is not None}
    if given and scheme != "tls":
        raise InputError("--scheduler: TLS files were given, so the address must start with tls://")
    security = distributed.Security(**given)
    if scheme == "tls" and not (security.tls_ca_file and security.tls_client_cert):
        raise InputError("--scheduler: a tls:// address needs --tls-ca-file and --tls-cert")
    try:
        client = distributed.Client(
            address,
            security=security,
            timeout=CONNECT_SECONDS,
            set_as_default=False,
            direct_to_workers=False,
        )
    except OSError as error:
        raise InputError(f"cannot connect to the Dask scheduler at {address}: {error}") from None
    with client:
        scheduler = Scheduler(client, allow_unencrypted)
        scheduler.require_same_version()
        yield scheduler
