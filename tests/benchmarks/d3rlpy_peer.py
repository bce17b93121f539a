"""Run one d3rlpy algorithm on problem.npz in the working folder, in an environment that has it.

    d3rlpy_peer.py ALGORITHM STEPS

A learner writes its actions in the problem's `probes` to actions.npy. FQE prints its CPU seconds.
"""

import sys
import time

import d3rlpy
import numpy as np
import torch

algorithm, n_steps = sys.argv[1], int(sys.argv[2])
problem = np.load("problem.npz")
torch.set_num_threads(1)
d3rlpy.seed(int(problem["seed"]))
dataset = d3rlpy.dataset.MDPDataset(
    *(problem[name] for name in ("states", "action", "reward", "terminal", "cut_off")),
    action_space=d3rlpy.ActionSpace.DISCRETE,
    action_size=int(problem["n_actions"]),
)
common = {
    "gamma": float(problem["gamma"]),
    "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
}


def fitted(learner, n_steps):
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(dataset, n_steps=n_steps, n_steps_per_epoch=n_steps, **quiet)
    return learner


if algorithm == "FQE":
    policy = fitted(d3rlpy.algos.DoubleDQNConfig(**common).create(), 100)
    began = time.process_time()
    fitted(d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(**common)), n_steps)
    print(time.process_time() - began)
else:
    # Its default of 8,000 steps between target updates would pass a reward back only twice.
    tuning = {} if algorithm == "DiscreteBC" else {"target_update_interval": 500}
    learner = getattr(d3rlpy.algos, f"{algorithm}Config")(**common, **tuning).create()
    np.save("actions.npy", fitted(learner, n_steps).predict(problem["probes"]))
