"""What a policy is really worth in a simulated world."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from dpcli.cohort.advice import Adviser
from dpcli.cohort.transitions import read_cohort
from dpcli.io.columns import ROLES, as_text, label_texts, quoted
from dpcli.io.containers import Artifact, Table
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import silenced, stage
from dpcli.simulators.finite import FiniteWorld
from dpcli.simulators.settings import WorldName, WorldSettings
from dpcli.simulators.truth import TrueValue, exact_value, rollout_value
from dpcli.simulators.world import World, play
from dpcli.simulators.worlds import make_world
from dpcli.steps.prepare import prepare

KEYS = ["trajectory_id", "step"]
N_SPECIMENS = 200


def true_value(
    name: WorldName,
    adviser: Adviser,
    like: Artifact,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    seed: int = 0,
    n_rollouts: int = 10_000,
) -> TrueValue:
    """Return the value of following the advice in a world, and usual care where it defers.

    `like` is the policy, or any artifact of its chain. It says which variant of the world was
    simulated and how its rows were prepared. The value is exact where the world has finitely many
    states and the advice depends on the current one alone.
    """
    world = _world(name, adviser, like)
    gamma, horizon = gamma or adviser.gamma or world.gamma, horizon or world.horizon
    reader = _Reader(name, world, adviser, like, gamma, horizon)
    with stage(f"Following the advice in {name}"), silenced():
        if isinstance(world, FiniteWorld) and not reader.needs_recipe:
            chosen = np.zeros(world.mdp.reward.shape, bool)
            chosen[~world.mdp.terminal] = reader.marks(world.features.filter(~world.mdp.terminal))
            return exact_value(world, chosen, gamma=gamma, horizon=horizon)
        # A reward may rest on what comes after the horizon, so stays are played to their end.
        length = max(horizon, world.horizon)
        return rollout_value(
            world, reader.choose, reader.returns, n_rollouts=n_rollouts, horizon=length, seed=seed
        )


def _world(name: WorldName, adviser: Adviser, like: Artifact) -> World:
    default = {"world": name, "options": {"show_diabetes": "diabetic" in adviser.features}}
    simulation = like.header.fitted.get("simulation", default)
    if simulation["world"] != name:
        raise InputError(f"the data came from the world {simulation['world']}, not from {name}")
    return make_world(name, WorldSettings(**simulation["options"]))


@dataclass(frozen=True, eq=False)
class _Reader:
    """Shows a world's log to an adviser in the form that the adviser was fitted on."""

    name: WorldName
    world: World
    adviser: Adviser
    like: Artifact
    gamma: float
    horizon: int

    @cached_property
    def needs_recipe(self) -> bool:
        """Whether `prepare` made of the log anything other than the transition table it is."""
        recipe = self.like.header.fitted.get("recipe")
        if recipe is None:
            if "action" not in self.world.actions.columns:
                raise InputError(
                    f"{self.name} logs doses, so its actions come from `dpcli prepare --dose`; "
                    "give a prepared table, or a policy fitted on one"
                )
            return False
        settings = recipe["settings"]
        return (
            (settings["action"], settings["reward"]) != ("action", "reward")
            or any(settings[option] for option in ("lag", "in_range", "max_steps"))
            or any(name != source for name, source in recipe["features"].items())
        )

    @cached_property
    def specimens(self) -> pl.DataFrame:
        """A log in which every action is taken, under negative ids."""
        rng, horizon = np.random.default_rng(0), self.world.horizon
        log = play(self.world, N_SPECIMENS, horizon, rng, lambda _, usual: np.ones_like(usual))
        return log.with_columns(pl.col("trajectory_id") - N_SPECIMENS)

    @cached_property
    def action_labels(self) -> list[str]:
        """The label of each of the world's actions, which doses get only from the recipe."""
        actions = self.world.actions
        if not self.needs_recipe:
            return as_text(actions["action"]).to_list()
        labels = self._follow_recipe(self.specimens).select(*KEYS, label="action")
        labelled = self.specimens.join(labels, KEYS).select(*actions.columns, "label").unique()
        found = actions.join(labelled, actions.columns, "left", maintain_order="left")
        return as_text(found["label"]).fill_null("").to_list()

    def _follow_recipe(self, log: pl.DataFrame) -> pl.DataFrame:
        return prepare(Table(self.world.export(log)), PrepareSettings(), self.like).frame

    def prepared(self, log: pl.DataFrame) -> pl.DataFrame:
        """Return the rows within the horizon, as a transition table."""
        if self.needs_recipe:
            # Alone, a first hour with nothing charted would be refused as a broken extract.
            log = self._follow_recipe(pl.concat([self.specimens, log]).sort(KEYS))
        return log.filter(pl.col("trajectory_id") >= 0, pl.col("step") < self.horizon)

    def marks(self, states: pl.DataFrame) -> Bools:
        """Return the advice for each row, as a mask over the world's actions."""
        if missing := [name for name in self.adviser.features if name not in states.columns]:
            raise InputError(
                f"the world {self.name} lacks {len(missing)} of the policy's features "
                f"({quoted(missing)}); fit it on a table from `dpcli simulate {self.name}`"
            )
        rows = states.drop(ROLES, strict=False).with_columns(trajectory_id=np.arange(len(states)))
        cohort = read_cohort(Table(rows))
        advice = self.adviser.advise(cohort)
        stands_for = np.equal.outer(label_texts(advice.labels), self.action_labels)
        if (is_unknown := advice.chosen.any(axis=0) & ~stands_for.any(axis=1)).any():
            unknown = np.array(label_texts(advice.labels))[is_unknown].tolist()
            raise InputError(
                f"{self.name} has no action {quoted(unknown)}; "
                f"its actions are {quoted(list(dict.fromkeys(self.action_labels)))}"
            )
        return (advice.chosen @ stands_for)[np.argsort(cohort.rows)]

    def choose(self, log: pl.DataFrame) -> Bools:
        current = self.prepared(log).filter(step=log["step"].max())
        if current.is_empty():  # past the horizon or --max-steps, usual care takes over
            return np.zeros((log["trajectory_id"].n_unique(), len(self.world.actions)), bool)
        return self.marks(current.sort("trajectory_id"))

    def returns(self, log: pl.DataFrame) -> Floats:
        """Return each trajectory's discounted sum of the reward that the policy was fitted on."""
        rows = self.prepared(log).sort(KEYS)
        reward = rows["reward"].fill_null(0).to_numpy()
        discounted = reward * self.gamma ** rows["step"].to_numpy()
        return np.bincount(rows["trajectory_id"], discounted).astype(float)
