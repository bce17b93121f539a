"""Time every command and its costly options, as whole processes: wall, CPU and peak memory.

    python tests/benchmarks/commands.py icu.parquet --large icu_x10.parquet

TABLE is any table that `dpcli prepare` takes with the `--prepare` options. The groups are run in
the order of GROUPS; `options` and `pipes` use the files of `steps`. Prints Markdown rows.
"""

import argparse
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import time_process

SAMPLES = Path(__file__).resolve().parents[2] / "sample_data"
PYTHON = shlex.quote(sys.executable)
DEMO = f"dpcli run {SAMPLES}/hypotension.csv --config {SAMPLES}/dpcli.toml"
STEPS = (
    "dpcli learn-kernel cohort.parquet -o kernel.npz",
    "dpcli find-dps cohort.parquet --kernel kernel.npz -o dps.parquet",
    "dpcli fit-q dps.parquet -o policy.npz",
    "dpcli evaluate cohort.parquet --policy policy.npz -o evaluation.parquet",
    "dpcli cluster dps.parquet -o clusters.parquet",
    "dpcli compress clusters.parquet -o mdp.npz",
    "dpcli plan mdp.npz -o plan.npz",
    "dpcli report . -o report.html",
)
OPTIONS = (
    "dpcli learn-kernel cohort.parquet --network -o other",
    "dpcli find-dps cohort.parquet --kernel kernel.npz --delta 0.01 -o other",
    "dpcli find-dps cohort.parquet --kernel kernel.npz --delta 0.9999 -o other",
    "dpcli fit-q dps.parquet --regressor extra-trees --method safe-fqi-mask -o other",
    "dpcli fit-q dps.parquet --regressor kernel -o other",
    "dpcli fit-q dps.parquet --method bcq -o other",
    "dpcli recommend cohort.parquet --policy policy.npz -o other",
    "dpcli evaluate clusters.parquet --policy plan.npz -o other",
    "dpcli report . --figures figures -o other",
    "dpcli inspect dps.parquet",
    "dpcli simulate sepsis --trajectories 100000 -o other",
    "dpcli sweep --simulator sepsis -o sweep.parquet",
)
API = """import dpcli
cohort, kernel = dpcli.read_table("cohort.parquet"), dpcli.read("kernel.npz")
dps = dpcli.find_dps(cohort, kernel, dpcli.SupportSettings())
dpcli.write(dpcli.compress(dpcli.cluster(dps)), "other")"""


def measure(script, folder, label=None, **env):
    """Time a line of shell. In a pipeline, the memory is that of the largest process."""
    prelude = f'set -eo pipefail; dpcli() {{ {PYTHON} -m dpcli "$@"; }}; '
    cost = time_process(["bash", "-c", prelude + script], cwd=folder, env=env)
    label = label or f"`{script.removeprefix('dpcli ').split(' -o ')[0]}`"
    print(f"| {label} | {cost.wall:.2f} | {cost.cpu:.2f} | {cost.peak_mb:,.0f} |", flush=True)
    return cost


def start(options, folder):
    measure("dpcli --help", folder)
    cold = {"NUMBA_CACHE_DIR": str(folder / "numba"), "MPLCONFIGDIR": str(folder / "fonts")}
    measure(f"{DEMO} -o cold", folder, "the demo, with no caches", **cold)
    measure(f"{DEMO} -o warm", folder, "the demo", **cold)
    measure(f"{DEMO} -o warm", folder, "the demo, up to date", **cold)


def steps(options, folder):
    measure(
        f"dpcli prepare {options.table} {options.prepare} -o cohort.parquet", folder, "`prepare`"
    )
    for command in STEPS:
        measure(command, folder)
    pl.scan_parquet(folder / "cohort.parquet").head(100).sink_parquet(folder / "new")
    measure("dpcli recommend new --policy policy.npz -o other", folder, "`recommend`, 100 rows")


def costly_options(options, folder):
    prepare = f"dpcli prepare {options.table} {options.prepare} --history 2 -o other"
    measure(prepare, folder, "`prepare --history 2`")
    for command in OPTIONS:
        measure(command, folder)


def pipes(options, folder):
    find = "dpcli find-dps cohort.parquet --kernel kernel.npz"
    files = f"{find} -o a; dpcli cluster a -o b; dpcli compress b -o other"
    measure(files, folder, "`find-dps`, `cluster`, `compress` through files")
    measure(f"{find} -o - | dpcli cluster - -o - | dpcli compress - -o other", folder, "in a pipe")
    measure(f"{PYTHON} -c {shlex.quote(API)}", folder, "in Python")


def whole_runs(options, folder):
    costs = []
    for table in filter(None, (options.table, options.large)):
        n_rows = pl.scan_parquet(table).select(pl.len()).collect().item()
        command = f"dpcli run {table} {options.prepare} -o whole"
        costs.append(measure(command, folder, f"`run`, {n_rows:,} rows"))
        shutil.rmtree(folder / "whole")
    if options.large:
        small, large = (np.array([cost.wall, cost.cpu, cost.peak_mb]) for cost in costs)
        print("| times as much | {:.1f} | {:.1f} | {:.1f} |".format(*large / small))


def awkward_table(rng, n_rows, n_features=10, n_actions=4, length=20, levels=None):
    """Every feature bears equally on the action, and the last row's state on the reward."""
    states = rng.normal(size=(n_rows, n_features))
    if levels:
        states = rng.integers(levels, size=states.shape) - (levels - 1) / 2
    severity = states.sum(axis=1) / states.sum(axis=1).std()
    rank = (severity + rng.normal(size=n_rows)).argsort().argsort()
    step = np.arange(n_rows) % length
    outcome = np.where(severity + rng.normal(size=n_rows) > 1, -1.0, 1.0)
    return pl.DataFrame(states.astype(np.float32)).with_columns(
        trajectory_id=np.arange(n_rows) // length,
        step=step,
        action=rank * n_actions // n_rows,
        reward=outcome * (step == length - 1),
    )


def shapes(options, folder):
    rng, n_rows = np.random.default_rng(0), options.shape_rows
    huge = awkward_table(rng, n_rows // 2, length=n_rows // 2).with_columns(trajectory_id=-1)
    tables = {
        "81 distinct states": awkward_table(rng, n_rows, n_features=4, levels=3),
        "100 equal features": awkward_table(rng, n_rows, n_features=100),
        "200 actions": awkward_table(rng, n_rows, n_actions=200),
        "one step each": awkward_table(rng, n_rows, length=1),
        "half in one trajectory": pl.concat(
            [awkward_table(rng, n_rows // 2), huge], how="vertical_relaxed"
        ),
    }
    for number, (name, table) in enumerate(tables.items()):
        table.write_parquet(folder / "shape")
        command = f"dpcli run shape --max-features 100 -o shape{number}"
        measure(command, folder, f"`run`, {n_rows:,} rows, {name}")


GROUPS = {
    "start": start,
    "steps": steps,
    "options": costly_options,
    "pipes": pipes,
    "run": whole_runs,
    "shapes": shapes,
}


def main():
    def resolved(path):
        return Path(path).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=resolved, help="a Parquet file")
    parser.add_argument("--prepare", default="", help="options of `prepare`, as one string")
    parser.add_argument("--large", type=resolved, help="a like table with more rows, for `run`")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--shape-rows", type=int, default=50_000)
    options = parser.parse_args()
    wanted = {*options.only, *(["steps"] if {"options", "pipes"} & {*options.only} else [])}
    print("| Command | Wall, s | CPU, s | Peak, MB |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name, group in GROUPS.items():
            if name in wanted:
                group(options, Path(folder))


if __name__ == "__main__":
    main()
