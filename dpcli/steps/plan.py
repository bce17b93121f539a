"""Plan in the summary MDP, and turn a plan into advice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from pydantic import Field

from dpcli.artifacts.cohort import Prepared
from dpcli.artifacts.mdp import SMALL_CELLS, Compressed
from dpcli.artifacts.plan import OverrideCost, Planned, PlanSummary
from dpcli.io import storage
from dpcli.io.columns import Label
from dpcli.io.containers import MIN_PATIENTS, Archive
from dpcli.io.toml import read_toml
from dpcli.runtime.arrays import Floats, Ints
from dpcli.runtime.progress import note
from dpcli.runtime.settings import Settings
from dpcli.steps.options import Output
from dpcli.summary.model import USUAL_CARE
from dpcli.summary.overrides import EndReward, Order, Override, Vocabulary, parse_overrides
from dpcli.summary.planner import Problem, solve
from dpcli.summary.steering import SummaryMdp
from dpcli.summary.visits import CUT_OFF, START, Nodes


class PlanSettings(Settings):
    min_patients: int = Field(
        default=20, ge=1, description="Patients that an action needs in a cluster to be advised."
    )
    confidence: float = Field(
        default=0.9,
        ge=0.5,
        lt=1,
        description="How sure a gain must be; 0.5 takes the best estimate.",
    )


COPIED = ("states", "actions", "first_patients", "raw_actions", "raw_to_summary", "trained_on")
REASONS = {"force": "forced", "defer": "deferred by an override"}


def plan(
    mdp: Archive, settings: PlanSettings | None = None, overrides: Mapping[str, Any] | None = None
) -> Archive:
    """Choose an action for each cluster, or defer. `overrides` is the parsed TOML document."""
    settings = settings or PlanSettings()
    mdp.require("mdp")
    record = Compressed.of(mdp)
    summary_mdp = SummaryMdp.from_arrays(mdp.arrays, record.summary.gamma)
    vocabulary = _vocabulary(record, summary_mdp.nodes, mdp.arrays["actions"].tolist())
    changes = parse_overrides(overrides or {}, vocabulary)
    problem = summary_mdp.problem(changes, settings.min_patients)
    choice = solve(problem, settings.confidence)
    unsteered = summary_mdp.problem(_rewards(changes), settings.min_patients)
    usual, planned = unsteered.values(unsteered.fallback), problem.values(choice[0])
    is_mortality = isinstance(record.source, Prepared) and bool(record.source.mortality)
    if is_mortality:  # the adjustments are linear, so they can overshoot what is possible
        possible = [-1, 1, *(each.reward for each in _rewards(changes))]
        usual, planned = np.clip([usual, planned], min(possible), max(possible))
    values = {"usual_value": usual[0], "plan_value": planned[0]}
    values |= zip(("gain", "gain_lower", "gain_upper"), _interval(planned - usual), strict=True)
    arrays = {name: mdp.arrays[name] for name in COPIED} | {"usual_care": summary_mdp.usual_care}
    arrays |= {name: by_node[1:] for name, by_node in values.items()}
    arrays |= _by_action(summary_mdp, problem, choice[0])
    arrays |= _decisions(summary_mdp, choice, changes, arrays["eligible"])
    summary = PlanSummary(
        **{name: float(by_node[START]) for name, by_node in values.items()},
        min_patients=settings.min_patients,
        confidence=settings.confidence,
        n_advised=int((arrays["choice"] != USUAL_CARE).sum()),
        n_deferred=int((arrays["choice"] == USUAL_CARE).sum()),
        overrides=[_cost(summary_mdp, each, changes, choice[0], settings) for each in changes],
        end_rewards=_end_rewards(summary_mdp, changes),
        is_survival=is_mortality and summary_mdp.gamma == 1 and not _rewards(changes),
    )
    _show_clusters(arrays, vocabulary.clusters)
    _show_totals(arrays, summary)
    is_small = arrays["first_patients"] < MIN_PATIENTS
    arrays |= {name: arrays[name] * ~is_small for name in ("usual_care", "first_patients")}
    made = Planned(mdp=record, summary=summary).archive(arrays, settings, {"mdp": mdp})
    if not _rests_on_few(summary_mdp, problem, changes):  # the MDP's small cells stay behind
        reasons = [why for why in made.header.patient_level_because if why != SMALL_CELLS]
        made.header = replace(made.header, patient_level_because=reasons)
    return made


def _rests_on_few(mdp: SummaryMdp, problem: Problem, overrides: Sequence[Override]) -> bool:
    """Say whether a value in the plan comes from the outcomes of a handful of patients."""
    model, orders = mdp.model, [each for each in overrides if isinstance(each, Order)]
    is_used = problem.allowed | (model.action == USUAL_CARE)
    is_used |= np.isin(model.node, [order.cluster for order in orders if order.verb != "defer"])
    return bool((is_used & (model.patients > 0) & (model.patients < MIN_PATIENTS)).any())


def _vocabulary(record: Compressed, nodes: Nodes, actions: list[Label]) -> Vocabulary:
    names = record.clustered.clusters.names if record.clustered else []
    return Vocabulary(
        clusters=names if len(names) == nodes.n_clusters else [""] * nodes.n_clusters,
        actions=actions,
        end_states=nodes.end_states,
        are_treatments=record.summary.rule == "treatments",
    )


def _rewards(overrides: Sequence[Override]) -> list[EndReward]:
    return [each for each in overrides if isinstance(each, EndReward)]


def _end_rewards(mdp: SummaryMdp, overrides: Sequence[Override]) -> dict[str, float]:
    names = mdp.nodes.end_states
    rewards = dict(zip(names, mdp.end_rewards.tolist(), strict=True))
    rewards.pop(CUT_OFF, None)
    return rewards | {names[each.end_state]: each.reward for each in _rewards(overrides)}


def _interval(draws: Floats) -> tuple[Floats, Floats, Floats]:
    lower, upper = np.quantile(draws[1:], [0.025, 0.975], axis=0)
    return draws[0], np.minimum(lower, draws[0]), np.maximum(upper, draws[0])


def _by_action(mdp: SummaryMdp, problem: Problem, choice: Ints) -> dict[str, np.ndarray]:
    """Lay each alternative's evidence out as (n_clusters, n_actions)."""
    advantage, error = problem.advantages(choice)
    model, arrays = mdp.model, {}
    evidence = {
        "eligible": problem.allowed,
        "advantage": advantage[0],
        "advantage_se": error,
        "reach": model.reach,
    }
    for name, values in evidence.items():
        arrays[name] = np.zeros(mdp.usual_care.shape, values.dtype)
        place = model.node[problem.allowed] - 1, model.action[problem.allowed]
        arrays[name][place] = values[problem.allowed]
    return arrays


def _decisions(
    mdp: SummaryMdp, choice: Ints, overrides: Sequence[Override], eligible: np.ndarray
) -> dict[str, np.ndarray]:
    action = mdp.model.action[choice[0, 1:]]
    reason = np.where(eligible.any(axis=1), "no clear gain", "too few patients").astype(object)
    reason[action != USUAL_CARE] = "clear gain"
    forced, forbidden = np.zeros(len(action), bool), np.zeros(mdp.usual_care.shape, bool)
    for order in overrides:
        if isinstance(order, Order):
            index = order.cluster - 1
            reason[index] = REASONS.get(order.verb, reason[index])
            if order.verb == "force":
                action[index], forced[index] = order.actions[0], True
            else:
                forbidden[index, list(order.actions)] = True
    return {
        "choice": action,
        "reason": reason.astype(str),
        "agreement": (choice[1:] == choice[0]).mean(axis=0)[1:],
        "forced": forced,
        "forbidden": forbidden,
    }


def _cost(
    mdp: SummaryMdp,
    override: Override,
    overrides: Sequence[Override],
    choice: Ints,
    settings: PlanSettings,
) -> OverrideCost:
    """Return the value per trajectory that planning without this one override would add.

    A changed end reward costs what the plan that it leads to loses by the unchanged reward.
    """
    without = mdp.problem([each for each in overrides if each != override], settings.min_patients)
    steered = without
    if isinstance(override, Order):
        steered = mdp.problem(overrides, settings.min_patients)
    cost = without.values(solve(without, settings.confidence)[0]) - steered.values(choice)
    return OverrideCost(override.text, *map(float, _interval(cost[:, START])))


def _show_clusters(arrays: dict[str, np.ndarray], names: Sequence[str]) -> None:
    actions = arrays["actions"]
    rows = [("cluster", "usual care", "value", "plan", "value", "same in resamples")]
    for index, choice in enumerate(arrays["choice"]):
        shares = arrays["usual_care"][index]
        commonest = [a for a in np.argsort(-shares, kind="stable")[:3] if shares[a]]
        advice = "defer" if choice == USUAL_CARE else actions[choice]
        barred = "".join(f", never {label}" for label in actions[arrays["forbidden"][index]])
        rows.append(
            (
                f"{index + 1} {names[index]}",
                ", ".join(f"{actions[a]} {shares[a]:.0%}" for a in commonest),
                f"{arrays['usual_value'][index]:.3f}",
                f"{advice} ({arrays['reason'][index]}){barred}",
                f"{arrays['plan_value'][index]:.3f}",
                f"{arrays['agreement'][index]:.0%}",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if names else []:
        note("  ".join(map(str.ljust, row, widths)).rstrip())


def _show_totals(arrays: dict[str, np.ndarray], summary: PlanSummary) -> None:
    note(f"The plan advises in {summary.n_advised} of {len(arrays['choice'])} clusters.")
    if summary.n_advised:
        note(
            f"In the summary MDP a trajectory is worth {summary.plan_value:.3f} against "
            f"{summary.usual_value:.3f} under usual care. That is optimistic, since the plan was "
            "chosen on the same patients: test it on others with `dpcli evaluate`."
        )
    for index in np.flatnonzero(arrays["forced"]):
        if arrays["first_patients"][index, arrays["choice"][index]] < summary.min_patients:
            note(
                f"The action forced in cluster {index + 1} was given to fewer than "
                f"{summary.min_patients} patients there, so its cost is a guess."
            )
    for each in summary.overrides:
        note(
            f"Override '{each.text}' costs {each.cost:.3f} per trajectory "
            f"({each.cost_lower:.3f} to {each.cost_upper:.3f})."
        )


def command(
    mdp: Annotated[
        Path, typer.Argument(metavar="MDP", help="Summary MDP, or - for standard input.")
    ],
    output: Output,
    settings: PlanSettings,
    overrides: Annotated[
        Path | None,
        typer.Option(help="TOML file that forces, forbids or defers, or sets end-state rewards."),
    ] = None,
) -> None:
    """Example: dpcli plan mdp.npz --overrides experts.toml -o plan.npz"""

    summary = storage.read_archive(mdp, "mdp")
    storage.write(plan(summary, settings, read_toml(overrides) if overrides else None), output)
