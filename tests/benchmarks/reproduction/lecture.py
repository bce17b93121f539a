"""The lecture's robot: Q-learning through `fit-q`, and value iteration."""

import polars as pl

import dpcli
from dpcli.simulators import robot_room
from reproduction.tables import markdown

SWEEPS = [
    (1, (3, 3), "right", 0.96),
    (1, (3, 2), "right", -1.04),
    (1, (1, 1), "up", -0.04),
    (2, (2, 3), "right", 0.92),
]
VALUES = {(1, 1): 0.705, (4, 1): 0.388, (3, 3): 0.918}


def results(trials):
    table = dpcli.simulate(dpcli.SimulateSettings(world="robot-room", slip=0, epsilon=1))
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings())
    dps = dpcli.find_dps(table, kernel, dpcli.SupportSettings(delta=0))
    rows = [
        [f"Q-learning, sweep {n}: Q({tile}, {action})", known, f"{_q(dps, n, tile, action):.3f}"]
        for n, tile, action, known in SWEEPS
    ]
    value = robot_room.mdp(slip=0.1).optimal_q.max(axis=1)
    rows += [
        [
            f"Value iteration with slips: V{tile}",
            known,
            f"{value[robot_room.TILES.index(tile)]:.3f}",
        ]
        for tile, known in VALUES.items()
    ]
    yield "lecture", markdown(["Quantity", "Known", "dpcli"], rows)


def _q(dps, n_sweeps, tile, action):
    settings = dpcli.PolicySettings(method="fqi", regressor="tabular", gamma=1, iterations=n_sweeps)
    probe = dpcli.Table(pl.DataFrame({"trajectory_id": 0, "x": tile[0], "y": tile[1]}))
    advice = dpcli.recommend(probe, dpcli.fit_q(dps, settings), dpcli.RecommendSettings())
    return next(one["q"] for one in advice.frame["evidence"][0] if one["action"] == action)
