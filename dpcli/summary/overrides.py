"""What an expert may change in a plan, as read from a TOML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dpcli.io.columns import LARGEST_VALUE, Label, label_texts
from dpcli.runtime.errors import InputError

EXAMPLE = 'write, for example, [cluster.3] with force = "x", forbid = ["x", "y"] or defer = true'


@dataclass(frozen=True)
class Order:
    """An instruction for one cluster."""

    text: str
    cluster: int
    verb: Literal["force", "forbid", "defer"]
    actions: tuple[int, ...]


@dataclass(frozen=True)
class EndReward:
    text: str
    end_state: int
    reward: float


Override = Order | EndReward


@dataclass(frozen=True)
class Vocabulary:
    """What an override may name."""

    clusters: Sequence[str]  # each one's name, or ""
    actions: Sequence[Label]
    end_states: Sequence[str]
    are_treatments: bool  # bit i of an action's index says whether it gives treatment i


def parse_overrides(document: Mapping[str, Any], vocabulary: Vocabulary) -> list[Override]:
    """Read the tables `cluster` and `rewards`."""
    for key, table in document.items():
        if key not in ("cluster", "rewards") or not isinstance(table, Mapping):
            raise InputError(
                f"overrides: unknown entry {key!r}; the sections are [cluster.N] and [rewards]"
            )
    orders = [
        _order(_cluster(str(key), vocabulary.clusters), entry, vocabulary)
        for key, entry in document.get("cluster", {}).items()
    ]
    if len({order.cluster for order in orders}) < len(orders):
        raise InputError("overrides: a cluster appears twice; give each one section")
    rewards = [
        _end_reward(state, reward, vocabulary.end_states)
        for state, reward in sorted(document.get("rewards", {}).items())
    ]
    return [*sorted(orders, key=lambda order: order.cluster), *rewards]


def _cluster(key: str, names: Sequence[str]) -> int:
    if key.isdecimal() and 1 <= int(key) <= len(names):
        return int(key)
    if key and key in names:
        return names.index(key) + 1
    raise InputError(
        f"overrides: there is no cluster {key!r}; use a number from 1 to {len(names)} or a name "
        "given with `dpcli cluster --rename`"
    )


def _order(cluster: int, entry: Any, vocabulary: Vocabulary) -> Order:
    actions = vocabulary.actions
    match list(entry.items()) if isinstance(entry, Mapping) else None:
        case [("defer", True)]:
            return Order(f"cluster {cluster}: defer", cluster, "defer", ())
        case [("force" | "forbid" as verb, str() | int() | float() as label)]:
            labels = [label]
        case [("forbid" as verb, [_, *_] as labels)]:
            pass
        case _:
            raise InputError(f"overrides: cluster {cluster} needs one instruction; {EXAMPLE}")
    named = {_action(label, actions) for label in labels}
    if verb == "forbid" and vocabulary.are_treatments:  # nor may it be given with something else
        named |= {
            code for part in named if part for code in range(len(actions)) if code & part == part
        }
    codes = tuple(sorted(named))
    text = f"cluster {cluster}: {verb} " + ", ".join(str(actions[code]) for code in codes)
    return Order(text, cluster, verb, codes)


def _action(label: Any, actions: Sequence[Label]) -> int:
    known = label_texts(actions)
    if isinstance(label, Label) and (text := label_texts([label])[0]) in known:
        return known.index(text)
    raise InputError(f"overrides: there is no action {label!r}; choose from {', '.join(known)}")


def _end_reward(state: str, reward: Any, end_states: Sequence[str]) -> EndReward:
    if state not in end_states:
        raise InputError(
            f"overrides: there is no end state {state!r}; choose from {', '.join(end_states)}"
        )
    if type(reward) not in (int, float) or not abs(reward) <= LARGEST_VALUE:
        raise InputError(f"overrides: the reward of {state!r} must be a finite number")
    return EndReward(f"reward of {state}: {reward:g}", end_states.index(state), float(reward))
