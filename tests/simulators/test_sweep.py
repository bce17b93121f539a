import polars as pl
import pytest

import dpcli
from dpcli.artifacts.stored_policy import policy_adviser
from dpcli.artifacts.true_value import true_value
from dpcli.io import storage
from dpcli.report.figures.sweep import sweep_plot
from dpcli.simulators import hypotension

GRID = {"delta": [1, 0], "min_neighbors": [1, 30], "method": ["fqi", "cautious"]}


@pytest.fixture(scope="module")
def room():
    table = dpcli.simulate(dpcli.SimulateSettings(world="robot-room", trajectories=150))
    table = dpcli.prepare(table, dpcli.PrepareSettings())
    return table, dpcli.learn_kernel(table, dpcli.KernelSettings(training_steps=20))


def test_each_cell_is_what_the_single_steps_give(room):
    table, kernel = room
    settings = dpcli.SweepSettings(simulator="robot-room", seeds=1, seed=3, **GRID)
    frame = dpcli.sweep(table, settings, kernel).frame
    assert len(frame) == len(frame.unique(list(GRID))) == 8
    for cell in frame.to_dicts():
        support = dpcli.SupportSettings(
            delta=cell["delta"], min_neighbors=cell["min_neighbors"], seed=cell["seed"]
        )
        dps = dpcli.find_dps(table, kernel, support)
        policy = dpcli.fit_q(dps, dpcli.PolicySettings(method=cell["method"], gamma=1, seed=3))
        truth = true_value("robot-room", policy_adviser(policy), policy)
        assert cell["value"] == pytest.approx(truth.value)
        assert cell["share_decision_points"] == pytest.approx(dps.frame["is_decision_point"].mean())
        assert cell["share_unsupported"] == pytest.approx(1 - dps.frame["is_supported"].mean())


def test_without_a_simulator_values_are_estimated_on_the_test_rows(room):
    table, kernel = room
    settings = dpcli.SweepSettings(delta=[1], method=["fqi", "dprl"], seeds=1)
    cell = dpcli.sweep(table, settings, kernel).frame.row(1, named=True)
    dps = dpcli.find_dps(table, kernel, dpcli.SupportSettings(delta=1))
    policy = dpcli.fit_q(dps, dpcli.PolicySettings(method="dprl"))
    direct = dpcli.evaluate(table, {"p": policy}, dpcli.EvaluateSettings()).frame.filter("primary")
    assert [cell["value"], cell["value_lower"]] == list(direct["value", "value_lower"].row(0))


def test_the_default_grid_surrounds_the_radius_chosen_from_the_data():
    extract = dpcli.simulate(dpcli.SimulateSettings(world="hypotension", trajectories=150))
    table = dpcli.prepare(extract, dpcli.PrepareSettings(**hypotension.ROLES))
    kernel = dpcli.learn_kernel(table, dpcli.KernelSettings(training_steps=20))
    settings = dpcli.SweepSettings(method=["fqi"], seeds=1)
    swept = dpcli.sweep(table, settings, kernel)
    frame = swept.frame
    assert frame["value"].has_nulls()  # plain FQI strays too far to be estimated
    assert sweep_plot(swept).startswith(b"\x89PNG")
    default = dpcli.find_dps(table, kernel, dpcli.SupportSettings()).header.summary["find_dps"]
    assert frame.filter(radius=1)["delta"].item() == default["delta"]
    assert (
        frame.filter(radius=1)["share_decision_points"].item() == default["share_decision_points"]
    )
    assert frame["delta"].is_sorted() and frame["delta"].n_unique() == 5


def test_on_discrete_states_the_default_grid_still_varies(room):
    settings = dpcli.SweepSettings(simulator="robot-room", method=["fqi"], seeds=1)
    frame = dpcli.sweep(room[0], settings, room[1]).frame
    assert frame["delta"].to_list() == [0, 0.5, 0.7, 0.9, 1]


def test_the_command_writes_a_table_and_a_plot_whatever_the_threads(room, call, tmp_path):
    storage.write(room[1], tmp_path / "kernel.npz")
    command = "sweep --simulator robot-room --trajectories 50 --kernel kernel.npz --seeds 2"
    command += " --delta 0 --delta 1 --method fqi-mask --regressor tabular"
    call(f"{command} --jobs 1 -o one.parquet")
    call(f"{command} --jobs 2 -o two.parquet --plot two.svg")
    assert (tmp_path / "one.parquet").read_bytes() == (tmp_path / "two.parquet").read_bytes()
    assert pl.read_parquet(tmp_path / "one.parquet")["seed"].to_list() == [0, 0, 1, 1]
    assert (tmp_path / "one.png").read_bytes().startswith(b"\x89PNG")
    assert "fqi-mask" in (tmp_path / "two.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "or --simulator"),
        ("table.parquet", "no test rows"),
        ("table.parquet --simulator robot-room --slip 0", "leave out --slip"),
        ("--simulator sepsis --delta 2", "--delta"),
        ("--simulator sepsis --plot plot.gif", "--plot must end"),
    ],
)
def test_bad_usage_is_refused_before_any_work(call, tmp_path, arguments, message):
    call("simulate robot-room --trajectories 5 -o table.parquet")
    assert message in call(f"sweep {arguments} -o sweep.parquet", status=2).stderr
    assert not list(tmp_path.glob("sweep.*"))
