"""Algorithm 4 of the thesis: a cohort's trajectories, condensed to visits and their actions."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dpcli.cohort.trajectories import UNKNOWN_ACTION
from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import as_text
from dpcli.runtime.arrays import Bools, Floats, Ints, Rng
from dpcli.runtime.errors import InputError
from dpcli.summary.actions import SummaryAction, SummaryActions, summarise
from dpcli.summary.model import FirstRows, estimate_model
from dpcli.summary.settings import MAX_CLUSTERS
from dpcli.summary.tally import describe_visits
from dpcli.summary.visits import CUT_OFF, START, Nodes, Visits, find_visits
from dpcli.support.evidence import decisions

MAX_OUTCOMES = 20


@dataclass(frozen=True, eq=False)
class Compression:
    cohort: Cohort
    nodes: Nodes
    actions: SummaryActions
    rule: SummaryAction
    gamma: float
    end: Ints  # each trajectory's, among the end states
    with_starts: Visits
    visits: Visits  # those to clusters
    action: Ints  # of each of `visits`, as is the next
    first_action: Ints

    def descriptive_arrays(self) -> dict[str, np.ndarray]:
        """Equations 6.1 and 6.2, with their counts, and the outcomes that followed."""
        shape = self.nodes.n_clusters, len(self.actions.labels), len(self.nodes.states)
        arrays = describe_visits(self.visits, self.action, self.first_action, self.end, shape)
        if "reward" not in self.cohort:
            del arrays["rewards"]
        labels = {"states": self.nodes.states, "actions": self.actions.labels}
        return arrays | {name: np.array(names) for name, names in labels.items()}

    def planning_arrays(
        self, safe: Bools, points: Floats, n_resamples: int, rng: Rng
    ) -> dict[str, np.ndarray]:
        """`safe`, by raw action, and the `points` to adjust for are those of `with_starts`."""
        trajectories, actions = self.cohort.trajectories, self.actions
        given = decisions(self.cohort)[self.with_starts.row]
        first_rows = FirstRows(
            action=actions.of(given),
            was_safe=safe[np.arange(len(given)), given],
            safe=safe @ np.equal.outer(actions.of_raw, range(len(actions.labels))),
            points=points,
        )
        model = estimate_model(
            self.with_starts, first_rows, self.nodes, self.gamma, n_resamples, rng
        )
        last_reward = trajectories.reward[trajectories.is_last]
        return {f"model_{name}": array for name, array in vars(model).items()} | {
            "end_rewards": np.bincount(self.end, last_reward) / np.bincount(self.end),
            "raw_actions": np.array(self.cohort.labels),
            "raw_to_summary": actions.of_raw,
        }

    def frame(self) -> pl.DataFrame:
        """Return a row per visit."""
        cohort, visits, labels = self.cohort, self.visits, pl.Series(self.actions.labels)

        def labelled(codes: Ints) -> pl.Series:
            return labels.gather(pl.Series(codes).replace(UNKNOWN_ACTION, None))

        keys = [name for name in ("trajectory_id", "patient_id", "step") if name in cohort]
        return pl.DataFrame([cohort.column(name).gather(visits.row) for name in keys]).with_columns(
            visit=np.arange(len(visits)) - np.searchsorted(visits.trajectory, visits.trajectory),
            cluster=visits.node,
            action=labelled(self.action),
            first_action=labelled(self.first_action),
            length=visits.length,
            elapsed=visits.elapsed,
            next_state=pl.Series(self.nodes.states).gather(visits.next_node - 1),
            **{"reward": visits.reward} if "reward" in cohort else {},
        )


def compress_trajectories(
    cohort: Cohort,
    cluster: Ints,
    n_clusters: int,
    actions: SummaryActions,
    rule: SummaryAction,
    gamma: float,
) -> Compression:
    """Algorithm 4, for all trajectories at once. `cluster` is 0 outside decision points.

    Entering a cluster appends it to X̄, the end state I_m closes X̄, and leaving a cluster appends
    h(the actions taken in it) to Ā. Each visit also keeps its reward and elapsed steps.
    """
    end_states, end = _end_states(cohort)  # I_m
    nodes = Nodes(n_clusters, end_states)
    with_starts = find_visits(cohort.trajectories, cluster, nodes.first_end + end, gamma)
    visits = with_starts.subset(with_starts.node != START)  # X̄
    by_row = actions.of(decisions(cohort))
    action = summarise(visits, by_row, len(actions.labels), rule)  # Ā, with h = rule
    return Compression(
        cohort, nodes, actions, rule, gamma, end, with_starts, visits, action, by_row[visits.row]
    )


def cluster_numbers(cohort: Cohort) -> Ints:
    """Read and check the `cluster` column."""
    if "cluster" not in cohort:
        raise InputError("the table has no column 'cluster'; run `dpcli cluster` first")
    numbers = as_text(cohort.column("cluster")).cast(pl.Int64, strict=False)
    if n_bad := (~numbers.is_between(0, MAX_CLUSTERS).fill_null(False)).sum():
        raise InputError(
            f"column 'cluster' is not a whole number from 0 to {MAX_CLUSTERS} in {n_bad} of "
            f"{len(numbers)} rows; number the clusters from 1, with 0 outside decision points"
        )
    return numbers.to_numpy()


def _end_states(cohort: Cohort) -> tuple[list[str], Ints]:
    """Name the end states, with any cut-off state last, and index each trajectory's."""
    last = cohort.trajectories.is_last
    if "outcome" in cohort:
        outcome = as_text(cohort.column("outcome").filter(last))
    elif "reward" in cohort:
        sign = np.sign(cohort.trajectories.reward[last]).astype(int)
        outcome = pl.Series(["negative", "zero", "positive"]).gather(sign + 1)
    else:
        raise InputError("the table needs a column 'outcome' or 'reward' to say how stays ended")
    cut_off = np.flatnonzero(~cohort.trajectories.terminal[last])
    outcome = outcome.fill_null("unknown").scatter(cut_off, CUT_OFF)
    names = sorted(outcome.unique(), key=lambda name: (name == CUT_OFF, name))
    if len(names) > MAX_OUTCOMES:
        raise InputError(
            f"column 'outcome' has {len(names)} distinct values and the limit is {MAX_OUTCOMES}; "
            "group them into a few end states"
        )
    return names, outcome.replace_strict(names, range(len(names))).to_numpy()
