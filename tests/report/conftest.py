import numpy as np
import polars as pl
import pytest

from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.report.settings import ReportSettings
from dpcli.steps import RUN_FILES
from dpcli.steps.cluster import cluster
from dpcli.steps.compress import compress
from dpcli.steps.evaluate import EvaluateSettings, evaluate
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.fit_q import PolicySettings, fit_q
from dpcli.steps.learn_kernel import learn_kernel
from dpcli.steps.plan import plan
from dpcli.steps.report import render_report as report
from dpcli.summary.settings import ClusterSettings


@pytest.fixture(scope="session")
def artifacts(demo):
    """The demo's files, by name."""
    paths = [demo / name for name in RUN_FILES if name.endswith((".parquet", ".npz"))]
    return {path.stem: storage.read(path) for path in paths if path.exists()}


@pytest.fixture(scope="session")
def awkward_report():
    """25 actions, and markup, TeX and a change of direction wherever a user can put text."""
    rng, n = np.random.default_rng(0), 6000
    pressure, cost = rng.normal(size=(2, n))
    action = np.where(rng.random(n) < 0.1, rng.integers(25, size=n), rng.integers(2, size=n))
    action += 2 * ((pressure > 0) & (action < 2))
    labels = np.array([f"<i>${code}^$ & a label that runs on and on and on" for code in range(25)])
    stay, step = np.divmod(np.arange(n), 4)
    frame = pl.DataFrame(
        {
            "trajectory_id": [f"MRN{number:05}" for number in stay],
            "step": step,
            "action": labels[action],
            "reward": (action % 2 == 1) + rng.normal(size=n),
            "split": np.where(stay % 4, "train", "test"),
            "<script>alert(1)</script>": pressure,
            "cost $\\frac{$ \u202e血圧" + "_long" * 20: cost,
        }
    )
    table = Table(frame)
    kernel = learn_kernel(table, KernelSettings(training_steps=100))
    dps = find_dps(table, kernel, SupportSettings())
    policy = fit_q(dps, PolicySettings(method="fqi-mask", regressor="kernel", iterations=3))
    scores = evaluate(table, {"<b>mine": policy}, EvaluateSettings())
    clusters = cluster(
        dps, ClusterSettings(grouping="kmeans", clusters=3, rename=['1=<img src="x"> $a$'])
    )
    mdp = compress(clusters)
    chosen = plan(mdp, overrides={"cluster": {"2": {"forbid": str(labels[0])}}})
    files = [table, kernel, policy, scores, clusters, mdp, chosen]
    return report(files, ReportSettings(title="</title><u>Title", figure_format="pdf"))
