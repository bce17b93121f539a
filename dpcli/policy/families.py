"""The candidate ways to group states. No one of them suits every cohort, so they are blended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcli.kernel.scaling import robust_scale
from dpcli.policy.bellman import Bellman
from dpcli.policy.model import StateGrouping, find_cells, side_by_side
from dpcli.runtime.arrays import Floats, Ints, Rng
from dpcli.runtime.parallel import map_blocks
from dpcli.stats.bins import Binned
from dpcli.stats.prototypes import Prototypes, find_prototypes
from dpcli.stats.trees import Growth, grow_tree, join, single_leaf
from dpcli.support.tiles import distinct_rows

MOST_DISTINCT_STATES = 20_000
ROWS_PER_PROTOTYPE = (100, 60, 160)
FEWEST_PROTOTYPES = 100
MOST_PROTOTYPES = 1500
PROTOTYPE_WORK = 5e7  # states times features, over all the runs of k-means after the first
MOST_ROWS_PER_TREE = 100_000
PATIENT_SHARE_PER_TREE = 0.7
ROWS_FOR_SCALE = 20_000


@dataclass(frozen=True, eq=False)
class Family:
    """Partitions of one kind, which share a weight equally."""

    name: str
    partitions: Sequence[StateGrouping]
    cells: Ints  # of the logged states

    @property
    def n_cells(self) -> int:
        return sum(partition.n_cells for partition in self.partitions)


def family(name: str, partition: StateGrouping, bellman: Bellman) -> Family:
    return Family(name, [partition], find_cells([partition], bellman.inputs))


def merge(families: Sequence[Family]) -> Family:
    partitions = [partition for member in families for partition in member.partitions]
    cells = side_by_side([(member.cells, member.n_cells) for member in families])
    return Family(families[0].name, partitions, cells)


def everyone(bellman: Bellman) -> Family:
    """One cell, which answers for a state whose other cells are empty."""
    return Family("everyone", [single_leaf()], np.zeros((len(bellman.inputs), 1), np.int32))


def identical_states(bellman: Bellman) -> Family | None:
    """A cell per distinct state, unless there are too many. A new state joins the nearest."""
    distinct, place = distinct_rows(bellman.inputs)
    if len(distinct) > MOST_DISTINCT_STATES:
        return None
    partition = Prototypes(_stretch(bellman), bellman.inputs[distinct])
    return Family("identical states", [partition], place.astype(np.int32)[:, None])


def similar_states(bellman: Bellman, rng: Rng, most_work: float = np.inf) -> Family:
    """Group by the features alone: identical states where they repeat, k-means otherwise.

    `most_work` bounds states times features times centres, though not below FEWEST_PROTOTYPES.
    """
    identical = identical_states(bellman)
    if identical is not None and 2 * identical.n_cells <= len(bellman.inputs):
        return identical
    n_runs = min(1 + int(PROTOTYPE_WORK / bellman.inputs.size), len(ROWS_PER_PROTOTYPE))
    sizes = [min(len(bellman.inputs) // rows + 1, MOST_PROTOTYPES) for rows in ROWS_PER_PROTOTYPE]
    if sum(sizes[:n_runs]) * bellman.inputs.size > most_work:
        affordable = max(int(most_work / 2 / bellman.inputs.size), FEWEST_PROTOTYPES)
        sizes, n_runs = [min(sizes[0], affordable)], 1
    runs = list(zip(sizes, rng.spawn(n_runs), strict=False))
    return merge(map_blocks(_k_means, runs, bellman, _stretch(bellman), title="Grouping states"))


def forests(
    bellman: Bellman, binned: Binned, rows: Ints, target: Floats, td_residual: Floats, rng: Rng
) -> list[Family]:
    """Grow forests of three sizes of leaf on `rows`.

    Small leaves follow sharp structure in the `target` and in the choice of action. The shallow
    trees look only for features that change an action's effect on `td_residual`, the target less
    the state's own value, which finds weak effects that small leaves would lose in noise.
    """
    n_rows = min(len(rows), MOST_ROWS_PER_TREE)
    least = max(10, bellman.trajectories.n_actions // 2, n_rows // 4000)
    small = Growth(least, effect=0.3, choice=2)
    medium = Growth(max(4 * least, int(n_rows**0.5 / 2)), effect=1, choice=1)
    shallow = Growth(max(40, n_rows // 50), max_depth=3, feature_share=1, level=0, effect=1)
    return [
        forest("small leaves", bellman, binned, rows, target, small, 4, rng),
        forest("medium leaves", bellman, binned, rows, target, medium, 4, rng),
        forest("shallow trees", bellman, binned, rows, td_residual, shallow, 2, rng),
    ]


def forest(
    name: str,
    bellman: Bellman,
    binned: Binned,
    rows: Ints,
    target: Floats,
    growth: Growth,
    n_trees: int,
    rng: Rng,
) -> Family:
    trajectories, trees = bellman.trajectories, []
    rows = bellman.with_action(rows)
    for _ in range(n_trees):
        is_drawn = rng.random(trajectories.n_patients) < PATIENT_SHARE_PER_TREE
        drawn = rows[is_drawn[trajectories.patient[rows]]]
        drawn = drawn if len(drawn) else rows
        drawn = drawn[rng.random(len(drawn)) * len(drawn) < MOST_ROWS_PER_TREE]
        trees.append(
            grow_tree(binned, drawn, target[drawn], trajectories.action[drawn], growth, rng)
        )
    grown = join(trees)
    return Family(name, [grown], grown.cells(bellman.inputs))


def _k_means(run: tuple[int, Rng], bellman: Bellman, stretch: Floats) -> Family:
    n_centres, rng = run
    prototypes = find_prototypes(bellman.inputs, stretch, n_centres, rng)
    return Family("similar states", [prototypes], prototypes.cells(bellman.inputs))


def _stretch(bellman: Bellman) -> Floats:
    """Weigh the features alike, and leave out the kernel's points."""
    sample = bellman.inputs[:: len(bellman.inputs) // ROWS_FOR_SCALE + 1, : bellman.n_features]
    return np.pad(1 / robust_scale(sample)[1], (0, bellman.inputs.shape[1] - bellman.n_features))
