"""A card per cluster: who is in it, what was done, what followed, and what the plan says."""

from collections.abc import Mapping, Sequence
from statistics import median_high
from typing import Any

import numpy as np

from dpcli.report.results import Results
from dpcli.report.roster import Cluster
from dpcli.report.sections import Section
from dpcli.report.suppression import Suppression
from dpcli.report.wording import Scale, percent
from dpcli.runtime.arrays import Bools, Ints
from dpcli.summary.model import USUAL_CARE
from dpcli.summary.visits import CUT_OFF

Arrays = Mapping[str, np.ndarray]
DEAD = "dead"
LISTED_OUTCOMES = 3
LEADING_CLUSTERS = 3
STEADY_AGREEMENT = 0.7


def cards_section(results: Results, clusters: Sequence[Cluster]) -> Section:
    if not clusters:
        return None
    mdp = results.arrays("mdp")
    ends = _listed_ends(mdp, bool(results.fitted.get("mortality"))) if mdp else []
    cards = [_card(results, cluster, ends) for cluster in clusters]
    split = [card for card in cards if len(card["actions"]) > 1]
    # A further outcome earns its column only if most clusters may show it.
    n_ends = max(1, median_high(sum(map(bool, card["outcomes"])) for card in cards))
    # Disagreement matters most where it touches many patients and no one choice dominates.
    split.sort(key=lambda card: -card["cluster"].patients * (1 - card["actions"][0]["share"]))
    return {
        "cards": cards,
        "leading": split[:LEADING_CLUSTERS],
        "ends": [str(mdp["states"][len(clusters) + end]) for end in ends[:n_ends]],
        "rule": results.summary.get("compress", {}).get("rule"),
        "plan": _whole_plan(results, clusters),
    }


def shown_actions(mdp: Arrays, hide: Suppression) -> Bools:
    """Mark the (cluster, action) pairs that may be described."""
    return hide.shown_parts(mdp["behavior_patients"]) & mdp["observed"]


def _listed_ends(mdp: Arrays, is_mortality: bool) -> list[int]:
    names = mdp["states"][len(mdp["counts"]) :].tolist()
    if is_mortality:
        return [names.index(name) for name in (DEAD, CUT_OFF) if name in names]
    commonest = np.lexsort((-mdp["cluster_outcomes_counts"].sum(axis=0), np.equal(names, CUT_OFF)))
    return commonest[:LISTED_OUTCOMES].tolist()


def _card(results: Results, cluster: Cluster, ends: list[int]) -> dict[str, Any]:
    hide, mdp, index = results.suppression, results.arrays("mdp"), cluster.number - 1
    card: dict[str, Any] = {
        "cluster": cluster,
        "patients": hide.count(cluster.patients, of=results.n_training_patients),
        "actions": [],
        "outcomes": [],
        "plan": None,
    }
    if cluster.is_small:
        return card
    if mdp:
        whole = _listed_first(mdp["cluster_outcomes_patients"][index], ends)
        card["outcomes"] = _cells(
            mdp, "cluster_outcomes", (index,), hide.shown_in_turn(whole), ends
        )
        card["actions"] = _actions(results, cluster, ends)
    if results.arrays("plan"):
        card["plan"] = _plan(results, index, show_levels=any(card["outcomes"][:1]))
    return card


def _actions(results: Results, cluster: Cluster, ends: list[int]) -> list[dict[str, Any]]:
    mdp, hide, index = results.arrays("mdp"), results.suppression, cluster.number - 1
    shown, shares = shown_actions(mdp, hide)[index], mdp["behavior"][index]
    patients, labels = (
        mdp["behavior_patients"][index],
        [*map(results.glossary.action, mdp["actions"])],
    )
    told = _shown_outcomes(mdp, index, shown, ends, hide)
    rows = [
        {
            "label": labels[action],
            "share": shares[action],
            "patients": hide.count(patients[action], of=cluster.patients),
            "outcomes": _cells(mdp, "outcomes", (index, action), told[action], ends),
            "pooled": False,
        }
        for action in np.argsort(-shares, kind="stable")
        if shown[action]
    ]
    if rest := shares[~shown].sum():
        # An action that is hidden only to cover the small ones can still be named.
        cover = np.flatnonzero(~shown & (patients >= hide.min_count))
        label = labels[cover[0]] if len(cover) else None
        rows.append({"label": label, "share": rest, "outcomes": [], "pooled": True})
    return rows


def _listed_first(patients: Ints, ends: list[int]) -> Ints:
    """Reduce the last axis to the listed end states, and then all others pooled."""
    listed = patients[..., ends]
    return np.concatenate([listed, (patients.sum(-1) - listed.sum(-1))[..., None]], axis=-1)


def _shown_outcomes(
    mdp: Arrays, index: int, among: Bools, ends: list[int], hide: Suppression
) -> Bools:
    """Mark a cluster's (action, listed end state) cells that may be shown."""
    patients = _listed_first(mdp["outcomes_patients"][index], ends)
    whole = _listed_first(mdp["cluster_outcomes_patients"][index], ends)
    # A patient can be in several rows, so those missing from one may be fewer than the others hold.
    leaves_enough = np.array([hide.shown_in_turn(whole - row) for row in patients])
    return hide.shown_in_turn(patients, among & leaves_enough[:, 0]) & leaves_enough


def _cells(
    mdp: Arrays, tally: str, row: tuple[Any, ...], shown: Bools, ends: list[int]
) -> list[dict[str, float] | None]:
    share, lower, upper = (mdp[tally + suffix][row] for suffix in ("", "_lower", "_upper"))
    return [
        {"share": share[end], "lower": lower[end], "upper": upper[end]} if ok else None
        for end, ok in zip(ends, shown, strict=False)
    ]


def _plan_scale(results: Results) -> Scale:
    plan = results.arrays("plan")
    values = [*plan["usual_value"], *plan["plan_value"]]
    return Scale.suited_to(values, is_survival=results.summary["plan"]["is_survival"])


def _plan(results: Results, index: int, *, show_levels: bool) -> dict[str, Any]:
    plan, scale, hide = results.arrays("plan"), _plan_scale(results), results.suppression
    choice = int(plan["choice"][index])
    advises = choice != USUAL_CARE
    has_evidence = advises and not hide.is_small(plan["first_patients"][index, choice])
    share_shown = advises and hide.shown_parts(plan["first_patients"][index])[choice]
    levels = [scale.level(plan[key][index]) for key in ("usual_value", "plan_value")]
    return {
        "advice": results.glossary.action(plan["actions"][choice]) if advises else None,
        "reason": str(plan["reason"][index]),
        "forbidden": [*map(results.glossary.action, plan["actions"][plan["forbidden"][index]])],
        "usual_share": percent(plan["usual_care"][index, choice]) if share_shown else None,
        "agreement": percent(plan["agreement"][index]),
        "is_shaky": advises and plan["agreement"][index] < STEADY_AGREEMENT,
        "levels": levels if show_levels else None,
        "gain": scale.change(plan["gain"][index]) if has_evidence else None,
        "interval": scale.interval(plan["gain_lower"][index], plan["gain_upper"][index]),
    }


def _whole_plan(results: Results, clusters: Sequence[Cluster]) -> dict[str, Any] | None:
    if not results.arrays("plan"):
        return None
    summary, scale = results.summary["plan"], _plan_scale(results)
    return {
        "scale": scale,
        "n_advised": summary["n_advised"],
        "n_clusters": len(clusters),
        "gain": scale.change(summary["gain"]),
        "interval": scale.interval(summary["gain_lower"], summary["gain_upper"]),
        "overrides": [
            {
                "text": each["text"],
                "effect": scale.change(-each["cost"]),
                "interval": scale.interval(-each["cost_upper"], -each["cost_lower"]),
            }
            for each in summary["overrides"]
        ],
    }
