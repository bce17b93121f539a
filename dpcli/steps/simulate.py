"""Synthetic tables from worlds whose answers are known."""

from typing import Annotated

import numpy as np
import polars as pl
import typer

from dpcli.artifacts.simulated import Simulated, SimulateSummary, Simulation
from dpcli.io import storage
from dpcli.io.containers import Table
from dpcli.runtime.progress import note
from dpcli.simulators.settings import (
    MAX_TRAJECTORIES,
    LogSettings,
    SimulateSettings,
    WorldName,
    WorldSettings,
)
from dpcli.simulators.world import play
from dpcli.simulators.worlds import make_world
from dpcli.steps.options import Output


def simulate(settings: SimulateSettings) -> Table:
    """Log trajectories under a world's usual care."""
    world = make_world(settings.world, settings)
    horizon = settings.horizon or world.horizon
    log = play(world, settings.trajectories, horizon, np.random.default_rng(settings.seed))
    # Tables from different seeds share no id, so that one can test a policy fitted on another.
    log = log.with_columns(pl.col("trajectory_id") + settings.seed * MAX_TRAJECTORIES)
    discounted = log["reward"].to_numpy() * world.gamma ** log["step"].to_numpy()
    rows = world.export(log).drop([] if settings.propensity else "propensity", strict=False)
    summary = SimulateSummary(
        n_rows=len(rows),
        n_trajectories=settings.trajectories,
        n_cut_off=settings.trajectories - int(log["terminal"].sum()),
        gamma=world.gamma,
        mean_return=float(discounted.sum() / settings.trajectories),
    )
    note(
        f"Simulated {settings.trajectories:,} synthetic {settings.world} trajectories in "
        f"{len(rows):,} rows; {summary.n_cut_off:,} were cut off. "
        f"Mean return {summary.mean_return:.3f} at gamma {world.gamma:g}."
    )
    options = WorldSettings(**settings.model_dump(include=set(WorldSettings.model_fields)))
    record = Simulated(summary=summary, simulation=Simulation(settings.world, options))
    return record.table(rows, settings, {})


WorldArgument = Annotated[
    WorldName,
    typer.Argument(metavar="WORLD", help="gridworld, sepsis, robot-room, hypotension or hospital."),
]


def command(world: WorldArgument, output: Output, settings: LogSettings) -> None:
    """Example: dpcli simulate sepsis --behavior mixture -o sepsis.parquet"""

    storage.write(simulate(SimulateSettings(world=world, **settings.model_dump())), output)
