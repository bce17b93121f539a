"""Time `dpcli fit-q` against fitted Q iteration on scikit-learn's HistGradientBoostingRegressor.

The peer has default settings, and regresses on the same train rows, features and action. Each of
its iterations is one fit and a prediction for every action. A few are timed and scaled to 50; it
is not charged for imports, files or safe sets.

    python tests/benchmarks/fit_q_speed.py dps.parquet
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits
from timing import time_call, time_dpcli

from dpcli.cohort.transitions import read_cohort
from dpcli.io.sources import read_table
from dpcli.policy.bellman import Bellman

N_ITERATIONS = 50


def peer_iteration(bellman, value):
    trajectories, rows = bellman.trajectories, bellman.with_action(bellman.rows())
    pairs = np.column_stack([bellman.inputs, np.zeros(len(bellman.inputs), np.float32)])
    pairs[rows, -1] = trajectories.action[rows]
    model = HistGradientBoostingRegressor(random_state=0)
    model.fit(pairs[rows], bellman.target(value)[rows])
    best = np.full(len(pairs), -np.inf)
    for action in range(trajectories.n_actions):
        pairs[:, -1] = action
        best = np.maximum(best, model.predict(pairs))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dps", type=Path, help="the output of `dpcli find-dps`")
    parser.add_argument("--sample", type=int, default=1, help="iterations of the peer to time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "policy.npz")
        ours = time_dpcli("fit-q", args.dps, "-o", output)
    threadpool_limits(1)
    train = read_cohort(read_table(args.dps)).train
    names = train.table.header.fitted["features"]["names"]
    bellman = Bellman(
        train.trajectories, train.states(names), len(names), train.trajectories.default_gamma
    )
    # Starting from the logged returns makes the timed iterations like later ones.
    value, costs = np.resize(bellman.returns, len(bellman.inputs)), []
    for _ in range(args.sample):
        value, cost = time_call(peer_iteration, bellman, value)
        costs.append(cost.cpu)
    peer = N_ITERATIONS * np.mean(costs)
    print(f"peer: {np.round(costs, 1)} CPU s per iteration, {peer:,.0f} in all (extrapolated)")
    print(f"fit-q: {ours}; {peer / ours.cpu:.1f} times less CPU")


if __name__ == "__main__":
    main()
