"""What `sweep` reads of an evaluation."""

from typing import Any

from dpcli.artifacts.answering import true_rows
from dpcli.evaluation.endpoints import Endpoint
from dpcli.evaluation.findings import Finding
from dpcli.simulators.truth import TrueValue

Row = dict[str, Any]
COLUMNS = Finding.frame([]).schema


def simulated_row(name: str, truth: TrueValue, n_comparisons: int) -> Row:
    truths = {f"{name}{n}": truth for n in range(n_comparisons)}
    return vars(true_rows(truths, Endpoint("reward", "reward"))[0])
