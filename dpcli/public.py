"""The Python API: every name that `import dpcli` offers. See docs/python.md."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (only a library that is loaded can be limited)
from threadpoolctl import threadpool_limits

from dpcli.api.cluster import cluster
from dpcli.api.compress import compress, edge_table, visit_table
from dpcli.api.evaluate import evaluate, require_verdict
from dpcli.api.find_dps import find_dps, find_dps_like
from dpcli.api.fit_q import fit_q
from dpcli.api.inspect import inspect
from dpcli.api.learn_kernel import learn_kernel
from dpcli.api.plan import plan
from dpcli.api.prepare import prepare
from dpcli.api.recommend import recommend
from dpcli.api.report import report as render_report  # `dpcli.report` is a package
from dpcli.api.run import run
from dpcli.api.simulate import simulate
from dpcli.api.sweep import sweep
from dpcli.data.artifacts import Archive, Table
from dpcli.data.sources import read_extract, read_table
from dpcli.data.storage import read, read_archive, write
from dpcli.errors import GateError, InputError
from dpcli.parallel import workers
from dpcli.scheduler import connect
from dpcli.settings.cluster import ClusterSettings
from dpcli.settings.compress import CompressSettings
from dpcli.settings.evaluate import EvaluateSettings
from dpcli.settings.find_dps import SupportSettings
from dpcli.settings.fit_q import PolicySettings
from dpcli.settings.learn_kernel import KernelSettings
from dpcli.settings.plan import PlanSettings
from dpcli.settings.prepare import PrepareSettings
from dpcli.settings.recommend import RecommendSettings
from dpcli.settings.report import ReportSettings
from dpcli.settings.run import RunSettings
from dpcli.settings.simulate import SimulateSettings
from dpcli.settings.sweep import SweepSettings

__all__ = [
    "Archive",
    "ClusterSettings",
    "CompressSettings",
    "EvaluateSettings",
    "GateError",
    "InputError",
    "KernelSettings",
    "PlanSettings",
    "PolicySettings",
    "PrepareSettings",
    "RecommendSettings",
    "ReportSettings",
    "RunSettings",
    "SimulateSettings",
    "SupportSettings",
    "SweepSettings",
    "Table",
    "cluster",
    "compress",
    "connect",
    "edge_table",
    "evaluate",
    "find_dps",
    "find_dps_like",
    "fit_q",
    "inspect",
    "learn_kernel",
    "plan",
    "prepare",
    "read",
    "read_archive",
    "read_extract",
    "read_table",
    "recommend",
    "render_report",
    "require_verdict",
    "run",
    "simulate",
    "sweep",
    "visit_table",
    "workers",
    "write",
]


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Do for the length of a step what `limit_threads` does for a command, and for its reason."""
    with threadpool_limits(1, "blas"):
        yield


cluster = _one_blas_thread()(cluster)
compress = _one_blas_thread()(compress)
evaluate = _one_blas_thread()(evaluate)
find_dps = _one_blas_thread()(find_dps)
find_dps_like = _one_blas_thread()(find_dps_like)
fit_q = _one_blas_thread()(fit_q)
learn_kernel = _one_blas_thread()(learn_kernel)
plan = _one_blas_thread()(plan)
recommend = _one_blas_thread()(recommend)
render_report = _one_blas_thread()(render_report)
run = _one_blas_thread()(run)
sweep = _one_blas_thread()(sweep)
