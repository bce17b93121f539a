"""Handing a logged table to d3rlpy, which runs in an environment of its own."""

from pathlib import Path

import numpy as np
import polars as pl

from dpcli.io.columns import ROLES

PEER_SCRIPT = Path(__file__).with_name("d3rlpy_peer.py").resolve()


def write_problem(folder, log, **more):
    """`log` is sorted by trajectory and step."""
    is_last = log.select(pl.col("trajectory_id").is_last_distinct()).to_series()
    np.savez(
        folder / "problem.npz",
        states=log.drop(ROLES, strict=False).to_numpy().astype(np.float32),
        cut_off=(is_last & ~log["terminal"]).to_numpy(),
        **{name: log[name].to_numpy() for name in ("action", "reward", "terminal")},
        **more,
    )
