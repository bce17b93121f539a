"""Time `dpcli find-dps` against the exact radius searches of SciPy, scikit-learn and faiss.

Each peer lists the neighbours of a sample of rows and counts their patients. Its time is its build
plus the sample's time scaled to all rows; it is not charged for imports, files, choosing delta or
the nearest-row fallback, nor for a model of disagreement. Widening is off, since no peer does it.
faiss is used if it is installed. `--shapes` times awkward inputs too.

    python tests/benchmarks/find_dps_speed.py icu.parquet --shapes
"""

import argparse
import importlib.util
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits
from timing import time_call, time_dpcli

from dpcli.artifacts.dps import DecisionPoints
from dpcli.cohort.transitions import read_cohort
from dpcli.io.sources import read_table
from dpcli.kernel.similarity import squared_radius
from dpcli.support.columns import safe_mask
from dpcli.support.marks import training_precedents
from dpcli.support.precedents import Precedents
from dpcli.support.rule import SupportRule, choose_delta, safe_sets


def scipy_tree(points, radius):
    tree = KDTree(points, leafsize=32)
    return lambda queries: tree.query_ball_point(queries, radius**0.5, return_sorted=False)


def sklearn_search(algorithm):
    def build(points, radius):
        index = NearestNeighbors(radius=radius**0.5, algorithm=algorithm).fit(points)
        return lambda queries: index.radius_neighbors(queries, return_distance=False)

    return build


def faiss_flat(points, radius):
    import faiss

    index = faiss.IndexFlatL2(points.shape[1])
    index.add(points)

    def ask(queries):
        ends, _, rows = index.range_search(queries, radius)
        return np.split(rows, ends[1:-1].astype(int))

    return ask


PEERS = {"SciPy k-d tree": scipy_tree} | {
    f"scikit-learn {name}": sklearn_search(name) for name in ("kd_tree", "ball_tree", "brute")
}
if importlib.util.find_spec("faiss"):
    PEERS["faiss flat"] = faiss_flat


def peer_safe_sets(ask, precedents, queries, min_neighbors):
    pair = precedents.patient * precedents.n_actions + precedents.action
    counts = []
    for block in np.array_split(queries, -(-len(queries) // 250)):
        for rows in ask(block):
            given = np.unique(pair[rows][precedents.action[rows] >= 0]) % precedents.n_actions
            counts.append(np.bincount(given, minlength=precedents.n_actions))
    return np.array(counts) >= min_neighbors


def race(peers, precedents, queries, rule, supported, our_cpu, n_sampled):
    """`supported` is our mask of safe actions, without the fallback."""
    n_sampled = min(n_sampled, len(queries))
    sample = np.random.default_rng(0).choice(len(queries), n_sampled, replace=False)
    for name in peers:
        ask, build = time_call(PEERS[name], precedents.points, squared_radius(rule.delta))
        safe, cost = time_call(peer_safe_sets, ask, precedents, queries[sample], rule.min_neighbors)
        cpu = build.cpu + cost.cpu * len(queries) / n_sampled
        n_same = (safe == supported[sample]).all(1).sum()
        print(
            f"  {name:23} {cpu:8,.0f} CPU s (extrapolated), {cpu / our_cpu:6.1f} times ours; "
            f"same safe set in {n_same} of {n_sampled}",
            flush=True,
        )


def race_the_command(table, n_sampled, options):
    with tempfile.TemporaryDirectory() as folder:
        kernel, output = Path(folder, "kernel.npz"), Path(folder, "dps.parquet")
        time_dpcli("learn-kernel", table, "-o", kernel)
        command = (
            "find-dps",
            table,
            "--kernel",
            kernel,
            "-o",
            output,
            "--min-delta",
            "1",
            *options,
        )
        time_dpcli(*command)  # fills numba's cache
        ours = time_dpcli(*command)
        cohort = read_cohort(read_table(output))
    marked = DecisionPoints.of(cohort.table)
    similarity, rule = marked.kernel, marked.support
    print(f"find-dps on {len(cohort):,} rows at delta {rule.delta}: {ours}")
    queries = similarity.embed(cohort.states(similarity.features)[: len(cohort)])
    supported = safe_mask(cohort, cohort.labels) & cohort.column("is_supported").to_numpy()[:, None]
    (rule, _), search = time_call(
        find_safe_sets, training_precedents(cohort, similarity), rule.delta
    )
    print(f"its search alone, of the training rows: {search}")
    race(
        PEERS,
        training_precedents(cohort, similarity),
        queries,
        rule,
        supported,
        ours.cpu,
        n_sampled,
    )


def shapes(n_rows):
    """Yield a name, precedents and a delta (None to choose it from the data)."""
    rng = np.random.default_rng(0)

    def logged(points, n_actions=20, rows_per_patient=40):
        share = 1 / np.arange(1, n_actions + 1) ** 1.5
        action = rng.choice(n_actions, n_rows, p=share / share.sum())
        patient = np.arange(n_rows) // rows_per_patient
        return Precedents(points.astype(np.float32), action, patient, n_actions)

    def cloud():
        return rng.normal(size=(n_rows, 20)) * 0.4 / np.arange(1, 21)

    yield "20 features of falling weight", logged(cloud()), None
    yield "heavily repeated states", logged(rng.integers(3, size=(n_rows, 6))), None
    yield "100 equally weighted features", logged(rng.normal(size=(n_rows, 100)) / 14), None
    yield "very small delta", logged(cloud()), 1e-6
    yield "very large delta", logged(cloud()), 0.999999
    yield "one huge trajectory", logged(cloud(), rows_per_patient=n_rows), None
    yield "one row per patient", logged(cloud(), rows_per_patient=1), None
    yield "200 actions", logged(cloud(), n_actions=200), None


def find_safe_sets(precedents, delta):
    delta = delta or choose_delta(precedents, 5, np.random.default_rng(0))
    rule = SupportRule(delta, 5)
    safe, is_supported = safe_sets(precedents, precedents.points, rule)
    return rule, safe & is_supported[:, None]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path, nargs="?")
    parser.add_argument("--delta")
    parser.add_argument("--sample", type=int, default=1000, help="queries given to each peer")
    parser.add_argument("--shapes", action="store_true")
    parser.add_argument("--shape-rows", type=int, default=100_000)
    args = parser.parse_args()
    threadpool_limits(1)
    if args.table:
        race_the_command(args.table, args.sample, ["--delta", args.delta] if args.delta else [])
    for name, precedents, delta in shapes(args.shape_rows) if args.shapes else ():
        (rule, supported), ours = time_call(find_safe_sets, precedents, delta)
        print(f"{name}, {args.shape_rows:,} rows at delta {rule.delta}: {ours}")
        peers = ["SciPy k-d tree", "scikit-learn brute"]
        race(peers, precedents, precedents.points, rule, supported, ours.cpu, args.sample // 5)


if __name__ == "__main__":
    main()
