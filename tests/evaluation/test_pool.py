import numpy as np
import pytest

from dpcli import EvaluateSettings, PoolSettings, evaluate, pool
from dpcli.evaluation.findings import Finding, PooledFinding
from dpcli.io import storage
from dpcli.runtime.errors import InputError
from tests.evaluation.pressors import Guideline, cohort, simulate

RULE = Guideline().document


def evaluation(draw, document=RULE, n_stays=500, **options):
    return evaluate(
        cohort(simulate(n_stays, draw)), {"rule": document}, EvaluateSettings(**options)
    )


@pytest.fixture(scope="module")
def north():
    return evaluation(0)


def test_two_hospitals_are_weighed_by_precision_and_named_after_their_folders(
    call, north, tmp_path
):
    reworded = {"rule": [{"name": "ours", "when": ["MAP<70.0"], "give": "pressor > 0"}]}
    tables = {"north": north, "south": evaluation(1, reworded)}
    for name, table in tables.items():
        (tmp_path / name).mkdir()
        storage.write(table, tmp_path / name / "e.parquet")
    call("pool north/e.parquet south/e.parquet -o pooled.parquet")
    random, common, *own = PooledFinding.read(storage.read("pooled.parquet").frame)
    rows = [Finding.read(table.frame.filter("primary"))[0] for table in tables.values()]
    weights = [row.standard_error**-2 for row in rows]
    assert common.gain == pytest.approx(np.average([row.gain for row in rows], weights=weights))
    assert common.standard_error == pytest.approx(sum(weights) ** -0.5)
    assert random.primary and random.n_patients == 1000
    assert random.risk_difference == pytest.approx(-random.gain / 2)
    assert [row.hospital for row in own] == ["north", "south"]


@pytest.mark.parametrize(
    ("seed", "document", "options", "message"),
    [
        (1, Guideline(65).document, {}, "differ in the policy 'rule'"),
        (1, RULE, {"horizon": 3}, "differ in --horizon"),
        (0, RULE, {"seed": 1}, "the same patients"),
    ],
)
def test_different_questions_and_the_same_patients_are_refused(
    north, seed, document, options, message
):
    with pytest.raises(InputError, match=message):
        pool({"north": north, "south": evaluation(seed, document, **options)}, PoolSettings())


def test_an_estimate_that_failed_its_checks_is_listed_but_not_pooled(north):
    pooled = pool({"north": north, "tiny": evaluation(2, n_stays=25)}, PoolSettings())
    together, _, tiny = PooledFinding.read(pooled.frame)
    assert together.gain is None and "fewer than two" in together.reason
    assert tiny.hospital == "tiny" and tiny.weight is None
