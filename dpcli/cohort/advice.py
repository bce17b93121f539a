"""The one form in which policies, plans, columns and strategies say what may be done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dpcli.cohort.transitions import Cohort
from dpcli.io.columns import Label, as_text, label_texts, quoted
from dpcli.runtime.arrays import Bools, Floats
from dpcli.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Advice:
    """Which actions are allowed in each row, as masks of shape (n_rows, len(labels)).

    A row of `chosen` with no mark defers to usual care. One mark is that action. Several stand
    for those actions in usual-care proportions. With `odds`, the marked actions are only made
    likelier: their odds under usual care are multiplied by it (Kennedy's incremental
    intervention). Rows beyond the cohort's are its explicit next states, and are optional.
    """

    labels: list[Label]
    chosen: Bools
    safe: Bools | None = None  # the actions with precedent, where the adviser knows them
    odds: Floats | None = None  # (n_rows,); infinite, like None, is a strict rule

    @property
    def is_advised(self) -> Bools:
        return np.asarray(self.chosen.any(axis=1))

    def over(self, labels: Sequence[Label], n_rows: int | None = None) -> "Advice":
        """Reorder the first rows to `labels`, with one more column for all other actions."""
        texts = label_texts(labels)
        position = {text: column for column, text in enumerate(texts)}

        def moved(mask: Bools) -> Bools:
            result = np.zeros((len(mask[:n_rows]), len(texts) + 1), bool)
            for column, text in enumerate(label_texts(self.labels)):
                result[:, position.get(text, -1)] |= mask[:n_rows, column]
            return result

        return Advice(
            [*texts, max(texts, key=len) + "?"],
            moved(self.chosen),
            None if self.safe is None else moved(self.safe),
            None if self.odds is None else self.odds[:n_rows],
        )

    def at(self, rows: Bools) -> "Advice":
        safe = None if self.safe is None else self.safe[rows]
        odds = None if self.odds is None else self.odds[rows]
        return Advice(self.labels, self.chosen[rows], safe, odds)

    def probabilities(self, usual: Floats) -> Floats:
        """Return each action's chance under the advice, given its chance under usual care.

        Where usual care never does what a strict rule allows, the allowed actions share equally.
        """
        others = 0.0 if self.odds is None else 1 / self.odds[:, None]
        weights = usual * np.where(self.chosen | ~self.is_advised[:, None], 1.0, others)
        weights = np.where(weights.any(axis=1, keepdims=True), weights, self.chosen)
        return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Adviser:
    """Anything that advises on a cohort. The defaults are those of one that was never trained."""

    advise: Callable[[Cohort], Advice]
    gamma: float | None = None  # None: it has no discount of its own
    features: list[str] = field(default_factory=list)  # as passed to `Cohort.fingerprints`
    # The fingerprints of its training trajectories.
    trained_on: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))
    # Whether it advises each patient that it learned from by a policy that never saw them.
    is_cross_fitted: bool = False
    reads_history: bool = False  # whether its advice depends on earlier rows, or on the step


def always(label: str) -> Adviser:
    return Adviser(lambda cohort: Advice([label], np.ones((cohort.trajectories.n_states, 1), bool)))


def from_column(name: str) -> Adviser:
    """Advise what a column holds: an action, or a list of allowed actions. Null defers."""

    def advise(cohort: Cohort) -> Advice:
        column = cohort.column(name)
        rows = pl.DataFrame({"row": np.arange(len(cohort)), "label": column})
        if isinstance(column.dtype, pl.List):
            rows = rows.explode("label")
        if rows["label"].dtype.is_nested() or column.dtype == pl.Binary:
            raise InputError(f"column {name!r} must hold one action per row, or null to defer")
        rows = rows.with_columns(as_text(rows["label"])).drop_nulls()
        labels = as_text(cohort.table.frame["action"].unique()).drop_nulls().sort().to_list()
        if len(unknown := rows.filter(~pl.col("label").is_in(labels))["label"]):
            # A label that few rows hold may be a patient's value from the wrong column.
            common = unknown.value_counts().filter(pl.col("count") > 10)["label"].sort()
            raise InputError(
                f"column {name!r} holds {quoted(common, 5) or 'labels'} in {len(unknown)} rows, "
                f"not among the table's actions: {', '.join(labels[:30])}; null defers"
            )
        chosen = np.zeros((len(cohort), len(labels)), bool)
        codes = rows["label"].cast(pl.Enum(labels)).to_physical()
        chosen[rows["row"].to_numpy(), codes.to_numpy()] = True
        # An explicit next state has no advice of its own, so it keeps its row's.
        leading_on = cohort.trajectories.next_state >= len(cohort)
        return Advice(labels, np.vstack([chosen, chosen[leading_on]]))

    return Adviser(advise)


def known_label(text: str, labels: Sequence[Label]) -> str:
    """Return the table's spelling of an action that a user typed: `1.0` may be `1`."""
    known = label_texts(labels)
    number = as_text(pl.Series([text]).cast(pl.Float64, strict=False)).item()
    for spelling in (text, number, text.lower()):
        if spelling in known:
            return str(spelling)
    raise InputError(f"{text!r} is not among the table's actions: {', '.join(known[:30])}")
