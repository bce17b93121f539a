"""Time `dpcli evaluate` against d3rlpy's fitted Q evaluation, on 10,000 ICU-Sepsis trajectories.

The peer is charged for its 20,000 steps alone: not for imports, data or training a policy.

    python tests/benchmarks/evaluate_speed.py dynamics.npz OTHER_VENV/bin/python
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import evaluation_worlds as worlds
from peer_problem import PEER_SCRIPT, write_problem
from timing import time_dpcli

from dpcli.io import storage


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dynamics", type=Path, help="dynamics.npz of the icu-sepsis package")
    parser.add_argument("d3rlpy", help="absolute path of a Python that has d3rlpy")
    args = parser.parse_args()
    case = worlds.icu_sepsis(args.dynamics, trained=True)
    log = case.draw(1).frame.sort("trajectory_id", "step")
    with tempfile.TemporaryDirectory() as folder:
        log.write_parquet(Path(folder, "test.parquet"))
        storage.write(case.policies["policy"], Path(folder, "policy.npz"))
        command = ("evaluate", "test.parquet", "--policy", "policy.npz", "-o", "evaluation.parquet")
        time_dpcli(*command, cwd=folder)  # fills numba's cache
        ours = time_dpcli(*command, cwd=folder)
        write_problem(Path(folder), log, n_actions=25, gamma=1.0, seed=0)
        said = subprocess.check_output([args.d3rlpy, PEER_SCRIPT, "FQE", "20000"], cwd=folder)
    peer = float(said.split()[-1])
    print(f"evaluate on {len(log):,} rows: {ours}")
    print(f"d3rlpy FQE: {peer:.1f} CPU s, {peer / ours.cpu:.1f} times ours")


if __name__ == "__main__":
    main()
