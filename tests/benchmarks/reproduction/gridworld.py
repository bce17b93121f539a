"""Tables 5.1 and 5.2, and Figures 5.1b and 5.2."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import dpcli
from dpcli.artifacts.stored_policy import action_values, policy_adviser
from dpcli.cohort.transitions import read_cohort
from dpcli.report.drawing import BLUE, GREY, INK, VERMILION, house_style, new_figure, render
from dpcli.runtime.parallel import map_blocks
from dpcli.simulators.gridworld import EDGE, FORKS, REWARD, Gridworld
from dpcli.simulators.world import play
from reproduction.tables import VARIANTS, markdown, raw_weight, score, spread

WORLD = Gridworld()
THESIS = {"horizontal": "1.227 (0.104)", "vertical": "1.016 (0.035)", "noise": "0.043 (0.016)"}
SUPPORTS = {
    "δ = 0.9": {"delta": 0.9, "min_disagreement": 0},
    "default δ": {"min_disagreement": 0},
}
POLICIES = [
    *((method, "extra-trees", "δ = 0.9") for method in VARIANTS),
    ("safe-fqi-mask", "extra-trees", "default δ"),
    ("cautious", "auto", "default δ"),
]
COLOUR = {0: "white", -10: "#c4c9cf", 10: "#8fd4b8", 5: "#f5e27a", 1: "#9ccbee"}
N_ROLLOUTS = 500


@dataclass
class Trial:
    kernel: dpcli.Archive
    dps: dict
    policies: list


def results(trials):
    runs = map_blocks(_trial, range(trials), title="Gridworld")
    yield "gridworld-kernel", _kernel_table([run.kernel for run in runs])
    yield "gridworld-ceiling", _ceiling_table()
    yield "gridworld-forks", _fork_table(runs)
    yield "gridworld-policies", _policy_table(runs)
    yield "gridworld", _figure(runs[0])


def _trial(seed):
    table = dpcli.simulate(dpcli.SimulateSettings(world="gridworld", trajectories=300, seed=seed))
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings(seed=seed))
    dps = {
        name: dpcli.find_dps(table, kernel, dpcli.SupportSettings(**options, seed=seed))
        for name, options in SUPPORTS.items()
    }
    policies = []
    for method, regressor, support in POLICIES:
        settings = dpcli.PolicySettings(method=method, regressor=regressor, gamma=0.98, seed=seed)
        policy = dpcli.fit_q(dps[support], settings)
        policies.append(_at_centres(policy) | _rollouts(policy, seed))
    return Trial(kernel, dps, policies)


def _cohort(states):
    ids = [f"{n:05}" for n in range(len(states))]  # a cohort is in the order of its ids' text
    rows = states.select(*THESIS, trajectory_id=pl.Series(ids))
    return read_cohort(dpcli.Table(rows))


def _at_centres(policy):
    """Read the policy at the centre of each square, as Figure 5.2 does, and follow the arrows."""
    row, column = np.indices(REWARD.shape).reshape(2, -1)
    cohort = _cohort(pl.DataFrame({"vertical": row, "horizontal": column, "noise": 0.0}))
    arrows = policy_adviser(policy).advise(cohort)
    usual = WORLD.usual_care({"vertical": row, "horizontal": column})
    goes_right = arrows.probabilities(usual).argmax(axis=1).reshape(REWARD.shape)
    square, rewards = np.zeros(2, int), []
    while square.max() < EDGE:
        square[goes_right[*square]] += 1
        rewards.append(REWARD[*square])
    q = action_values(cohort, policy).max(axis=1).reshape(REWARD.shape)
    return {"right": goes_right, "q": q, "arrows_reach_swamp": min(rewards) < 0}


def _rollouts(policy, seed):
    adviser = policy_adviser(policy)

    def decide(log, usual_care):
        current = _cohort(log.filter(step=log["step"].max()))
        return adviser.advise(current).probabilities(usual_care)

    log = play(WORLD, N_ROLLOUTS, WORLD.horizon, np.random.default_rng([seed, 1]), decide)
    return {
        "in_swamp": log.filter(pl.col("reward") < 0)["trajectory_id"].n_unique() / N_ROLLOUTS,
        "value": _mean_return(log),
    }


def _kernel_table(kernels):
    weight = {name: np.array([raw_weight(kernel, name) for kernel in kernels]) for name in THESIS}
    ratio = 100 * weight["noise"] / np.minimum(weight["horizontal"], weight["vertical"])
    rows = [[f"Weight of `{name}`", known, spread(weight[name])] for name, known in THESIS.items()]
    rows += [
        [
            "Noise over the smaller real weight",
            "4.2%",
            f"{ratio.mean():.1f}%, at most {ratio.max():.1f}%",
        ],
        ["Accuracy", "0.905 (0.007)", spread([score(kernel, "accuracy") for kernel in kernels])],
        ["AUC", "0.924 (0.002)", spread([score(kernel, "auc") for kernel in kernels])],
    ]
    return markdown(["Quantity", "Thesis", "dpcli"], rows)


def _ceiling_table():
    """Score classifiers that know equation 5.2, on side roads of several lengths."""
    log = play(WORLD, 20_000, WORLD.horizon, np.random.default_rng(0))
    rows = []
    for length in (1, 2, 3, EDGE):
        kept = log.filter(pl.col("horizontal") < length - 0.5)
        chance = WORLD.usual_care({name: kept[name].to_numpy() for name in THESIS})[:, 1]
        right = (kept["action"] == "right").to_numpy()
        row = [length]
        for guess in (chance > 0.5, chance > right.mean()):
            hard_auc = (guess[right].mean() + (~guess[~right]).mean()) / 2
            row += [f"{(guess == right).mean():.3f}", f"{hard_auc:.3f}"]
        rows.append(row)
    header = ["Best accuracy", "Its hard-label AUC", "With class weights", "Its hard-label AUC"]
    return markdown(["Side road, squares", *header], rows)


def _fork_table(runs):
    rows = []
    for name in SUPPORTS:
        near, summaries = [], [run.dps[name].header.summary["find_dps"] for run in runs]
        for run in runs:
            points = run.dps[name].frame.filter("is_decision_point")
            gaps = [np.hypot(points["horizontal"], points["vertical"] - fork) for fork in FORKS]
            near.append(100 * np.mean(np.min(gaps, axis=0) <= 1))
        rows.append(
            [
                name,
                f"{np.mean([one['delta'] for one in summaries]):.4g}",
                *(
                    f"{np.mean([one[key] for one in summaries]):.1%}"
                    for key in ("share_decision_points", "share_unsupported")
                ),
                f"{np.mean(near):.1f}%, at least {min(near):.1f}%",
            ]
        )
    header = ["Setting, n = 5", "Mean δ", "Decision points", "Unsupported", "Within 1 of a fork"]
    return markdown(header, rows)


def _policy_table(runs):
    rows = []
    for position, (method, _, support) in enumerate(POLICIES):
        found = [run.policies[position] for run in runs]
        rows.append(
            [
                f"`{method}`, {support}",
                f"{sum(one['arrows_reach_swamp'] for one in found)} of {len(found)}",
                f"{np.mean([one['in_swamp'] for one in found]):.1%}",
                spread([one["value"] for one in found], 1),
                f"{np.mean([one['q'][0, 0] for one in found]):.1f}",
                f"{np.mean([one['q'][7, EDGE - 1] for one in found]):.1f}",
            ]
        )
    header = [
        "Arrows lead into the swamp",
        "Rollouts that enter it",
        "True value",
        "Q at the start",
    ]
    rows.append(["Turning at once at either fork", "", "", f"{_best_value():.1f}", "", ""])
    return markdown(["Policy", *header, "Q beside the +5"], rows)


def _best_value():
    def decide(log, usual_care):
        return np.eye(2)[(usual_care[:, 1] > 0).astype(int)]

    return _mean_return(play(WORLD, N_ROLLOUTS, WORLD.horizon, np.random.default_rng(0), decide))


def _mean_return(log):
    return (log["reward"] * WORLD.gamma ** log["step"]).sum() / N_ROLLOUTS


def _figure(run):
    with house_style():
        figure = new_figure(5.6)
        top, bottom = figure.subplots(2, 3)
        for axes, (name, dps) in zip((top[0], bottom[0]), run.dps.items(), strict=True):
            _draw_world(axes, f"Decision points, {name}")
            for is_point, colour in ((False, GREY), (True, VERMILION)):
                rows = dps.frame.filter(is_decision_point=is_point)
                axes.scatter(rows["horizontal"], rows["vertical"], 2, colour, linewidths=0)
        panels = (*top[1:], *bottom[1:])
        for axes, method, found in zip(panels, VARIANTS, run.policies, strict=False):
            _draw_world(axes, method)
            for row, column in np.ndindex(EDGE, EDGE):
                arrow, colour = ("→", INK) if found["right"][row, column] else ("↓", BLUE)
                axes.text(column, row, arrow, ha="center", va="center", color=colour, size=11)
        return render(figure, "png")


def _draw_world(axes, title):
    from matplotlib.colors import to_rgb

    axes.imshow([[to_rgb(COLOUR[reward]) for reward in row] for row in REWARD])
    for row, column in np.argwhere(REWARD > 0):
        axes.text(column, row, f"+{REWARD[row, column]:g}", ha="center", va="center", size=6)
    axes.set_title(title)
