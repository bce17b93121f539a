"""Synthetic tables from worlds whose answers are known."""

import numpy as np
import polars as pl

from dpcli.data.artifacts import Table, provenance
from dpcli.progress import note
from dpcli.settings.simulate import MAX_TRAJECTORIES, SimulateSettings, WorldSettings
from dpcli.simulators.world import play
from dpcli.simulators.worlds import make_world


def simulate(settings: SimulateSettings) -> Table:
    """Log trajectories under a world's usual care."""
    world = make_world(settings.world, settings)
    horizon = settings.horizon or world.horizon
    log = play(world, settings.trajectories, horizon, np.random.default_rng(settings.seed))
    # Tables from different seeds share no id, so that one can test a policy fitted on another.
    log = log.with_columns(pl.col("trajectory_id") + settings.seed * MAX_TRAJECTORIES)
    discounted = log["reward"].to_numpy() * world.gamma ** log["step"].to_numpy()
    summary = {
        "n_rows": len(log),
        "n_trajectories": settings.trajectories,
        "n_cut_off": settings.trajectories - int(log["terminal"].sum()),
        "gamma": world.gamma,
        "mean_return": float(discounted.sum() / settings.trajectories),
    }
    note(
        f"Simulated {settings.trajectories:,} synthetic {settings.world} trajectories in "
        f"{len(log):,} rows; {summary['n_cut_off']:,} were cut off. "
        f"Mean return {summary['mean_return']:.3f} at gamma {world.gamma:g}."
    )
    options = settings.model_dump(include=set(WorldSettings.model_fields))
    fitted = {"simulation": {"world": settings.world, "options": options}}
    return Table(
        world.export(log).drop([] if settings.propensity else "propensity", strict=False),
        **provenance("table", settings, {}, step="simulate", summary=summary, fitted=fitted),
    )
