"""Time `dpcli learn-kernel` against the thesis's recipe, on the same fitting and held-out rows.

The recipe is a forest of 100 balanced trees of depth 3 on all rows, then 10 epochs in batches of
64. It is given dpcli's scaling, Adam and a good start, and is not charged for imports or reading.

    python tests/benchmarks/learn_kernel_speed.py icu.parquet
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from timing import time_call, time_dpcli

from dpcli.cohort.transitions import read_cohort
from dpcli.io import storage
from dpcli.io.sources import read_table
from dpcli.kernel.random_features import RandomFeatures
from dpcli.kernel.scaling import robust_scale, standardise
from dpcli.steps.learn_kernel import choose_rows


def thesis_screening(states, action, seed):
    forest = RandomForestClassifier(100, max_depth=3, class_weight="balanced", random_state=seed)
    return np.argsort(-forest.fit(states, action).feature_importances_)[:20]


def thesis_training(standard, action, held_out, epochs, rng):
    """Return the held-out log-loss after the last epoch."""
    inputs, targets = torch.tensor(standard), torch.tensor(action)
    width = inputs.shape[1]
    fourier = RandomFeatures.draw(width, 500, rng)
    frequencies, phases = torch.tensor(fourier.frequencies), torch.tensor(fourier.phases)
    log_weights = torch.full((width,), -0.5 * np.log(2 * width), requires_grad=True)
    coefficients = torch.ones(500, action.max() + 1, requires_grad=True)
    optimiser = torch.optim.Adam([log_weights, coefficients], lr=0.003)

    def loss(rows):
        waves = torch.cos((inputs[rows] * log_weights.exp()) @ frequencies + phases)
        logits = fourier.amplitude * waves @ coefficients
        return torch.nn.functional.cross_entropy(logits, targets[rows])

    for _ in range(epochs):
        for batch in torch.tensor(rng.permutation(np.flatnonzero(~held_out))).split(64):
            optimiser.zero_grad()
            loss(batch).backward()
            optimiser.step()
    return loss(torch.tensor(held_out)).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernel.npz")
        for options in (["--network"], []):
            ours = time_dpcli(
                "learn-kernel", args.table, "--seed", args.seed, *options, "-o", output
            )
            header = storage.read(output).header
            log_loss = header.summary["learn_kernel"]["log_loss"]
            print("learn-kernel", *options, f"{ours}; log-loss {log_loss:.4f}", flush=True)

    train, rng = read_cohort(read_table(args.table)).train, np.random.default_rng(args.seed)
    rows, held_out = choose_rows(train, rng)
    states = train.states(header.fitted["features"]["names"])[rows]
    action = train.trajectories.action[rows]
    kept, screening = time_call(thesis_screening, states[~held_out], action[~held_out], args.seed)
    standard = standardise(states[:, kept], *robust_scale(states[:, kept]))
    log_loss, training = time_call(thesis_training, standard, action, held_out, args.epochs, rng)
    print(f"thesis recipe: forest {screening}; training {training}; log-loss {log_loss:.4f}")
    print(f"learn-kernel takes {(screening.cpu + training.cpu) / ours.cpu:.1f} times less CPU")


if __name__ == "__main__":
    main()
