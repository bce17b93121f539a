"""What a policy is really worth in a simulated world."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from dpcli.artifacts.cohort import Prepared
from dpcli.artifacts.simulated import Simulated
from dpcli.cohort.advice import Advice, Adviser
from dpcli.cohort.transitions import read_cohort
from dpcli.io.columns import as_text, label_texts, quoted
from dpcli.io.containers import Artifact, Header, Table
from dpcli.preparation.settings import PrepareSettings
from dpcli.runtime.arrays import Floats
from dpcli.runtime.errors import InputError
from dpcli.runtime.progress import silenced, stage
from dpcli.simulators.finite import FiniteWorld
from dpcli.simulators.settings import WorldName, WorldSettings
from dpcli.simulators.truth import TrueValue, exact_value, rollout_value
from dpcli.simulators.world import World, play
from dpcli.simulators.worlds import make_world

ID = "trajectory_id"
KEYS = [ID, "step"]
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
    simulated = Simulated.carried_by(like)
    if simulated and simulated.simulation.world != name:
        world_used = simulated.simulation.world
        raise InputError(f"the data came from the world {world_used}, not from {name}")
    default = WorldSettings(show_diabetes="diabetic" in adviser.features)
    world = make_world(name, simulated.simulation.options if simulated else default)
    gamma, horizon = gamma or adviser.gamma or world.gamma, horizon or world.horizon
    reader = _Reader(name, world, adviser, Prepared.carried_by(like), gamma, horizon)
    with stage(f"Following the advice in {name}"), silenced():
        if isinstance(world, FiniteWorld) and not (reader.needs_recipe or adviser.reads_history):
            live = world.features.filter(~world.mdp.terminal).with_row_index(ID)
            return exact_value(world, reader.advice(live), gamma=gamma, horizon=horizon)
        # A reward may rest on what comes after the horizon, so stays are played to their end.
        length = max(horizon, world.horizon)
        return rollout_value(
            world, reader.decide, reader.returns, n_rollouts=n_rollouts, horizon=length, seed=seed
        )


@dataclass(frozen=True, eq=False)
class _Reader:
    """Shows a world's log to an adviser in the form that the adviser was fitted on."""

    name: WorldName
    world: World
    adviser: Adviser
    source: Prepared | None
    gamma: float
    horizon: int

    @cached_property
    def needs_recipe(self) -> bool:
        """Whether `prepare` made of the log anything other than the transition table it is."""
        if self.source is None:
            if "action" not in self.world.actions.columns:
                raise InputError(
                    f"{self.name} logs doses, so its actions come from `dpcli prepare --dose`; "
                    "give a prepared table, or a policy fitted on one"
                )
            return False
        recipe = self.source.recipe
        settings = recipe.settings
        return (
            (settings.action, settings.reward) != ("action", "reward")
            or any((settings.lag, settings.in_range, settings.max_steps))
            or any(name != source for name, source in recipe.features.items())
        )

    @cached_property
    def header(self) -> Header:
        """That of a prepared table, which says what doses each action stands for."""
        if self.source is None:
            return Header()
        return self.source.table(pl.DataFrame(), PrepareSettings(), {}).header

    @cached_property
    def specimens(self) -> pl.DataFrame:
        """A log in which every action is taken, under negative ids."""
        rng, horizon = np.random.default_rng(0), self.world.horizon
        log = play(self.world, N_SPECIMENS, horizon, rng, lambda _, usual: np.ones_like(usual))
        return log.with_columns(pl.col(ID) - N_SPECIMENS)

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
        assert self.source
        return self.source.follow(self.world.export(log))

    def prepared(self, log: pl.DataFrame) -> pl.DataFrame:
        """Return the rows within the horizon, as a transition table."""
        if self.needs_recipe:
            # Alone, a first hour with nothing charted would be refused as a broken extract.
            log = self._follow_recipe(pl.concat([self.specimens, log]).sort(KEYS))
        return log.filter(pl.col(ID) >= 0, pl.col("step") < self.horizon).sort(KEYS)

    def advice(self, rows: pl.DataFrame) -> Advice:
        """Return the advice at each trajectory's last row, over the world's actions."""
        if missing := [name for name in self.adviser.features if name not in rows.columns]:
            raise InputError(
                f"the world {self.name} lacks {len(missing)} of the policy's features "
                f"({quoted(missing)}); fit it on a table from `dpcli simulate {self.name}`"
            )
        cohort = read_cohort(Table(rows, header=self.header))
        advice, last = self.adviser.advise(cohort), np.flatnonzero(cohort.trajectories.is_last)
        last = last[np.argsort(cohort.rows[last])]
        stands_for = np.equal.outer(label_texts(advice.labels), self.action_labels)
        chosen = advice.chosen @ stands_for
        if (impossible := advice.is_advised & ~chosen.any(axis=1)).any():
            unknown = np.array(label_texts(advice.labels))[advice.chosen[impossible].any(axis=0)]
            raise InputError(
                f"{self.name} has no action {quoted(unknown.tolist())}; "
                f"its actions are {quoted(list(dict.fromkeys(self.action_labels)))}"
            )
        odds = None if advice.odds is None else advice.odds[last]
        return Advice([*self.action_labels], chosen[last], odds=odds)

    def decide(self, log: pl.DataFrame, usual_care: Floats) -> Floats:
        """Usual care goes on past the horizon, and wherever `prepare` keeps no row."""
        rows = self.prepared(log).drop("reward", "outcome", "terminal", "split", strict=False)
        is_now = pl.col("step") == log["step"].max()
        rows = rows.filter(is_now.any().over(ID) if self.adviser.reads_history else is_now)
        probability = usual_care.copy()
        if len(rows):
            at = np.isin(log[ID].unique().sort(), rows[ID])
            probability[at] = self.advice(rows).probabilities(usual_care[at])
        return probability

    def returns(self, log: pl.DataFrame) -> Floats:
        """Return each trajectory's discounted sum of the reward that the policy was fitted on."""
        logged = read_cohort(Table(self.prepared(log))).trajectories
        return np.bincount(logged.trajectory, logged.reward * self.gamma**logged.step).astype(float)
