"""Why, without a mask, the safe backup does worse than the plain one under optimal clinicians."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

import dpcli
from dpcli.artifacts.stored_policy import action_values
from dpcli.cohort.transitions import read_cohort
from dpcli.policy.refitting import safe_fitted_q_iteration
from dpcli.runtime.parallel import map_blocks
from dpcli.simulators import sepsis
from reproduction.tables import markdown, spread

N_TREES, N_ITERATIONS = 10, 30
HEADER = [
    *("Version", "Backup", "Q of the logged action", "Q of no treatment"),
    *("Rows advised no treatment", "True value", "If no treatment needs precedent"),
]


def results(trials):
    runs = map_blocks(_trial, range(trials), title="Sepsis backups")
    rows = [
        [*key, *(spread(column, 2) for column in np.transpose([run[key] for run in runs]))]
        for key in runs[0]
    ]
    yield "sepsis-backups", markdown(HEADER, rows)


def _trial(seed):
    table = dpcli.simulate(dpcli.SimulateSettings(world="sepsis", behavior="optimal", seed=seed))
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings(seed=seed))
    dps = dpcli.find_dps(table, kernel, dpcli.SupportSettings(delta=1, min_neighbors=1))
    cohort, world = read_cohort(table), sepsis.states().drop("diabetic")
    logged, states = cohort.trajectories, cohort.states(world.columns)
    everywhere = read_cohort(dpcli.Table(world.with_row_index("trajectory_id")))
    index = np.ravel_multi_index(states.T.astype(int), list(sepsis.LEVELS.values())[1:])
    seen = np.zeros((len(world), logged.n_actions), bool)
    seen[index, logged.action] = True
    safe = seen[index]

    def grown_once(method):
        options = {"method": method, "regressor": "extra-trees", "gamma": sepsis.GAMMA}
        policy = dpcli.fit_q(dps, dpcli.PolicySettings(**options, seed=seed))
        return action_values(everywhere, policy)

    def refitted(method):
        trees = ExtraTreesRegressor(N_TREES, random_state=seed)
        allowed = safe | (method == "fqi")
        return safe_fitted_q_iteration(
            states, logged, allowed, trees, gamma=sepsis.GAMMA, n_iterations=N_ITERATIONS
        )(everywhere.states(world.columns))

    def true_value(q):
        greedy = np.eye(len(sepsis.ACTIONS))[np.take(cohort.labels, q.argmax(axis=1))]
        return sepsis.mdp().value(greedy, gamma=sepsis.GAMMA, horizon=sepsis.HORIZON)

    found = {}
    # The table lacks diabetes, so the second half of the states looks like the first.
    untried = ~np.tile(seen[: len(seen) // 2], (2, 1)) & np.equal(cohort.labels, 0)
    for name, fit in (("`fit-q`", grown_once), ("As printed", refitted)):
        for method in ("fqi", "safe-fqi"):
            q = fit(method)
            found[name, f"`{method}`"] = (
                q[index, logged.action].mean(),
                q[index, 0].mean(),
                (q[index].argmax(axis=1) == 0).mean(),
                true_value(q),
                true_value(np.where(untried, -np.inf, q)),
            )
    return found
