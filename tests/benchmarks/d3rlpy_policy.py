"""Train one d3rlpy algorithm for `policies.py`. Runs in an environment that has d3rlpy.

d3rlpy_policy.py ALGORITHM STEPS PROBLEM.npz ACTIONS.npy
"""

import sys

import d3rlpy
import numpy as np
import torch

algorithm, n_steps, problem_file, actions_file = sys.argv[1:]
problem = np.load(problem_file)
torch.set_num_threads(1)
d3rlpy.seed(int(problem["seed"]))
dataset = d3rlpy.dataset.MDPDataset(
    *(problem[name] for name in ("states", "action", "reward", "terminal", "cut_off")),
    action_space=d3rlpy.ActionSpace.DISCRETE,
    action_size=int(problem["n_actions"]),
)
config = getattr(d3rlpy.algos, f"{algorithm}Config")
scaler = d3rlpy.preprocessing.StandardObservationScaler()
# Its default of 8,000 steps between target updates would pass a reward back only twice.
tuning = {} if algorithm == "DiscreteBC" else {"target_update_interval": 500}
learner = config(gamma=float(problem["gamma"]), observation_scaler=scaler, **tuning).create()
learner.fit(
    dataset,
    n_steps=int(n_steps),
    n_steps_per_epoch=int(n_steps),
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
)
np.save(actions_file, learner.predict(problem["probes"]))
