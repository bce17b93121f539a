"""Building a world from its name and options."""

import numpy as np
import polars as pl

from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import flag
from dpcli.simulators import hospital, hypotension, robot_room, sepsis
from dpcli.simulators.finite import FiniteMdp, FiniteWorld, epsilon_greedy, mixture_of_experts
from dpcli.simulators.gridworld import Gridworld
from dpcli.simulators.settings import WorldName, WorldSettings
from dpcli.simulators.world import World

# What `prepare` must be told about the worlds that export a raw extract.
ROLES = {"hypotension": hypotension.ROLES, "hospital": hospital.ROLES}


def make_world(name: WorldName, settings: WorldSettings) -> World:
    _refuse_unused_options(name, settings)
    if name == "gridworld":
        return Gridworld()
    if name == "hypotension":
        return hypotension.Hypotension()
    if name == "hospital":
        return hospital.Hospitals(settings.effect, settings.spread, seed=settings.expert_seed)
    if name == "sepsis":
        mdp, actions, horizon = sepsis.mdp(), pl.Series(sepsis.ACTIONS), sepsis.HORIZON
        features = sepsis.states().drop([] if settings.show_diabetes else "diabetic")
    else:
        mdp, actions = robot_room.mdp(settings.slip), pl.Series(robot_room.ACTIONS)
        features, horizon = robot_room.states(), robot_room.HORIZON
    return FiniteWorld(mdp, _experts(mdp, settings), features, actions.to_frame("action"), horizon)


def _experts(mdp: FiniteMdp, settings: WorldSettings) -> Floats:
    if settings.behavior == "mixture":
        return mixture_of_experts(mdp, np.random.default_rng(settings.expert_seed))
    return epsilon_greedy(mdp, 0.0 if settings.behavior == "optimal" else settings.epsilon)


def _refuse_unused_options(name: WorldName, settings: WorldSettings) -> None:
    is_finite = name in ("sepsis", "robot-room")
    needs = {
        "behavior": (is_finite, "sepsis or robot-room"),
        "epsilon": (
            is_finite and settings.behavior == "epsilon-greedy",
            "--behavior epsilon-greedy in sepsis or robot-room",
        ),
        "expert_seed": (
            settings.behavior == "mixture" or name == "hospital",
            "--behavior mixture and hospital",
        ),
        "show_diabetes": (name == "sepsis", "sepsis"),
        "slip": (name == "robot-room", "robot-room"),
        "effect": (name == "hospital", "hospital"),
        "spread": (name == "hospital", "hospital"),
    }
    for option, (applies, place) in needs.items():
        if not applies and getattr(settings, option) != WorldSettings.model_fields[option].default:
            raise InputError(f"{flag(option)} applies only to {place}")
