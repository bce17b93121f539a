"""Figure 5.3, and the sweep over n that the thesis leaves open."""

import polars as pl

import dpcli
from dpcli.report.figures.sweep import sweep_plot
from dpcli.runtime.parallel import map_blocks
from reproduction.tables import VARIANTS, markdown, spread

GRIDS = {
    "delta": {"delta": [0, 0.3, 0.5, 0.7, 0.8, 0.9, 1], "min_neighbors": [1], "method": VARIANTS},
    "min_neighbors": {"delta": [0.9], "min_neighbors": [1, 2, 5, 20], "method": ["safe-fqi-mask"]},
}


def results(trials):
    for behavior in ("optimal", "mixture"):
        runs = map_blocks(_trial, range(trials), behavior, title="Sepsis policies")
        for axis in GRIDS:
            frame = pl.concat(run[axis].frame for run in runs)
            yield f"sepsis-{behavior}-{axis}", _table(frame, axis)
            if axis == "delta":
                whole = dpcli.Table(frame, header=runs[0][axis].header)
                yield f"sepsis-{behavior}", sweep_plot(whole)


def _trial(seed, behavior):
    experts = {"expert_seed": seed} if behavior == "mixture" else {}
    table = dpcli.simulate(
        dpcli.SimulateSettings(world="sepsis", behavior=behavior, seed=seed, **experts)
    )
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings(seed=seed))
    shared = {"simulator": "sepsis", "regressor": "extra-trees", "seed": seed, "seeds": 1}
    return {
        axis: dpcli.sweep(table, dpcli.SweepSettings(**shared, **grid, min_disagreement=0), kernel)
        for axis, grid in GRIDS.items()
    }


def _table(frame, axis):
    methods = GRIDS[axis]["method"]
    rows = [
        [
            f"{level:g}",
            f"{cells['share_decision_points'].mean():.0%}",
            f"{cells['share_unsupported'].mean():.0%}",
            *(spread(cells.filter(method=method)["value"].to_numpy()) for method in methods),
        ]
        for (level,), cells in frame.group_by(axis, maintain_order=True)
    ]
    header = ["δ" if axis == "delta" else "n", "Decision points", "Unsupported"]
    table = markdown([*header, *(f"`{method}`" for method in methods)], rows)
    return f"Usual care: {frame['usual_care_value'].mean():.3f}.\n\n{table}"
