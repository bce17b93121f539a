"""The Python API as type checkers see it. At run time it follows from the list of steps."""

from dpcli.evaluation.settings import EvaluateSettings
from dpcli.io.containers import Archive, Table
from dpcli.io.sources import read_extract, read_table
from dpcli.io.storage import read, read_archive, write
from dpcli.kernel.settings import KernelSettings
from dpcli.preparation.settings import PrepareSettings
from dpcli.report.settings import ReportSettings
from dpcli.runtime.errors import GateError, InputError
from dpcli.runtime.parallel import workers
from dpcli.runtime.scheduler import connect
from dpcli.simulators.settings import SimulateSettings
from dpcli.steps.cluster import cluster
from dpcli.steps.compare import CompareSettings, compare
from dpcli.steps.compress import CompressSettings, compress, edge_table, visit_table
from dpcli.steps.evaluate import evaluate, require_verdict
from dpcli.steps.extract import ExtractSettings, extract
from dpcli.steps.find_dps import SupportSettings, find_dps, find_dps_like
from dpcli.steps.fit_q import PolicySettings, fit_q
from dpcli.steps.inspect import inspect
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import PlanSettings, plan
from dpcli.steps.pool import PoolSettings, pool
from dpcli.steps.precedents import PrecedentSettings, precedents
from dpcli.steps.prepare import prepare
from dpcli.steps.recommend import RecommendSettings, recommend
from dpcli.steps.report import render_report
from dpcli.steps.run import RunSettings, run
from dpcli.steps.simulate import simulate
from dpcli.steps.sweep import SweepSettings, sweep
from dpcli.summary.settings import ClusterSettings

__all__ = [
    "Archive",
    "ClusterSettings",
    "CompareSettings",
    "CompressSettings",
    "EvaluateSettings",
    "ExtractSettings",
    "GateError",
    "InputError",
    "KernelSettings",
    "PlanSettings",
    "PolicySettings",
    "PoolSettings",
    "PrecedentSettings",
    "PrepareSettings",
    "RecommendSettings",
    "ReportSettings",
    "RunSettings",
    "SimulateSettings",
    "SupportSettings",
    "SweepSettings",
    "Table",
    "cluster",
    "compare",
    "compress",
    "connect",
    "edge_table",
    "evaluate",
    "extract",
    "find_dps",
    "find_dps_like",
    "fit_q",
    "inspect",
    "learn_kernel",
    "plan",
    "pool",
    "precedents",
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
