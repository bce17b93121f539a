"""Small tables whose answers can be worked by hand."""

import numpy as np
import polars as pl

from dpcli.artifacts.kernel import KernelSummary, LearnedKernel
from dpcli.artifacts.stored_policy import action_values
from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Table
from dpcli.kernel.settings import KernelSettings
from dpcli.kernel.similarity import Kernel
from dpcli.runtime.settings import FeatureSettings
from dpcli.steps.find_dps import SupportSettings, find_dps
from dpcli.steps.fit_q import PolicySettings, fit_q
from dpcli.steps.recommend import RecommendSettings, recommend


def stays(*groups):
    """Build a table from (number of stays, [(x, action, reward), ...]) groups."""
    paths = [path for n_stays, path in groups for _ in range(n_stays)]
    rows = [
        (number, step, float(x), action, float(reward))
        for number, path in enumerate(paths)
        for step, (x, action, reward) in enumerate(path)
    ]
    return pl.DataFrame(rows, ["trajectory_id", "step", "x", "action", "reward"], orient="row")


def marked(frame, delta=1.0, **support):
    """Find safe actions under plain Euclidean similarity."""
    table = frame if isinstance(frame, Table) else Table(frame)
    features = choose_features(read_cohort(table), FeatureSettings(keep=["*"]))
    ones = np.ones(len(features.names))
    plain = Kernel(features.names, 0 * ones, ones, ones)
    record = LearnedKernel(summary=KernelSummary(), features=features, kernel=plain)
    kernel = record.archive(plain.to_arrays(), KernelSettings(), {})
    return find_dps(table, kernel, SupportSettings(delta=delta, **support))


def learn(frame, rules=None, delta=1.0, min_neighbors=5, **settings):
    dps = marked(frame, delta, min_neighbors=min_neighbors)
    return fit_q(dps, PolicySettings(**settings), rules)


def probes(**columns):
    return Table(pl.DataFrame(columns).with_row_index("trajectory_id"))


def advise(policy, rules=None, **columns):
    return recommend(probes(**columns), policy, RecommendSettings(), rules).frame


def q_values(policy, **columns):
    cohort = read_cohort(probes(**columns))
    return action_values(cohort, policy)[np.argsort(cohort.rows)]


# At x = 1, "gamble" paid best but only two patients tried it.
FORK = stays(
    (10, [(0, "leave", 3)]),
    (8, [(0, "stay", 0), (1, "steady", 2)]),
    (2, [(0, "stay", 0), (1, "gamble", 10)]),
)
GAMBLE, LEAVE, STAY, STEADY = range(4)
