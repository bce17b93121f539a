"""Tables 5.3 and 5.4."""

from dataclasses import replace

import numpy as np
import polars as pl

import dpcli
from dpcli.runtime.parallel import map_blocks
from dpcli.simulators.settings import WorldSettings
from dpcli.simulators.world import play
from dpcli.simulators.worlds import make_world
from reproduction.tables import markdown, raw_weight, score, spread

THESIS = {
    "heart_rate": "1.246 (0.084)",
    "blood_pressure": "1.241 (0.034)",
    "oxygen": "0.952 (0.095)",
    "glucose": "1.062 (0.042)",
    "antibiotics": "1.230 (0.125)",
    "vasopressors": "1.120 (0.109)",
    "ventilation": "1.309 (0.066)",
}


def results(trials):
    seeing = make_world("sepsis", WorldSettings(behavior="optimal"))
    as_non_diabetic = np.split(seeing.experts, 2, axis=1)[0]
    blind = replace(seeing, experts=np.tile(as_non_diabetic, (1, 2, 1)))
    columns = []
    for world in (seeing, blind):
        kernels = map_blocks(_kernel, range(trials), world, title="Sepsis kernels")
        columns.append(
            [
                *(spread([raw_weight(kernel, name) for kernel in kernels]) for name in THESIS),
                *(spread([score(one, name) for one in kernels]) for name in ("accuracy", "auc")),
                f"{_ceiling(world):.3f}",
            ]
        )
    names = [*(f"Weight of `{name}`" for name in THESIS), "Accuracy", "AUC", "Best accuracy"]
    known = [*THESIS.values(), "0.977 (0.003)", "0.963 (0.005)", ""]
    header = ["Quantity", "Thesis", "Optimal clinicians", "Clinicians blind to diabetes"]
    yield "sepsis-kernel", markdown(header, zip(names, known, *columns, strict=True))


def _kernel(seed, world):
    log = play(world, 1000, world.horizon, np.random.default_rng(seed))
    return dpcli.learn_kernel(dpcli.Table(log), dpcli.KernelSettings(seed=seed))


def _ceiling(world):
    """Return the accuracy of guessing each logged state's commonest action, on a large sample."""
    log = play(world, 50_000, world.horizon, np.random.default_rng(0))
    counts = log.group_by(*THESIS, "action").len()
    return counts.group_by(*THESIS).agg(pl.col("len").max())["len"].sum() / len(log)
