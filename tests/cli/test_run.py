import os
import re
import shlex
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from dpcli.io import storage
from dpcli.runtime.errors import InputError
from dpcli.steps import RUN_FILES

SAMPLES = Path(__file__).parents[2] / "sample_data"
RUN = "run hypotension.csv --config dpcli.toml -o out"
NOT_IN_THE_DEMO = {"sites.parquet", "strategies-evaluation.parquet"}


@pytest.fixture
def out(demo, tmp_path):
    """A copy of the demo's finished folder, beside its inputs."""
    for name in ("hypotension.csv", "dpcli.toml"):
        shutil.copy(SAMPLES / name, tmp_path)
    return shutil.copytree(demo, tmp_path / "out")


def contents(folder):
    return {name: (folder / name).read_bytes() for name in RUN_FILES if (folder / name).exists()}


def steps_run(log):
    """Name the files that were made afresh."""
    return re.findall(r"^\[[a-z-]+\] (\S+)$", log, re.MULTILINE)


def test_the_demo_finds_the_gain_that_its_world_holds(demo):
    assert set(RUN_FILES) - set(contents(demo)) == NOT_IN_THE_DEMO
    primary = pl.read_parquet(demo / "evaluation.parquet").filter("primary")
    assert primary.select("policy", "verdict").rows() == [("policy", "better")]


def test_an_unchanged_run_touches_nothing_whatever_the_dates(call, out, tmp_path):
    (tmp_path / "hypotension.csv").touch()
    before = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert steps_run(call(RUN).stderr) == []
    assert {path: path.stat().st_mtime_ns for path in out.iterdir()} == before


@pytest.mark.parametrize("changed", ["extract", "code"])
def test_another_extract_or_other_code_starts_again(call, out, tmp_path, monkeypatch, changed):
    def learn_kernel(*arguments):
        raise InputError("far enough")

    monkeypatch.setattr("dpcli.steps.run.learn_kernel", learn_kernel)
    if changed == "code":
        monkeypatch.setattr("dpcli.steps.run.code_digest", lambda: "another")
    else:
        extract = tmp_path / "hypotension.csv"
        pl.read_csv(extract).with_columns(pl.col("age") + 1).write_csv(extract)
        os.utime(extract, (0, 0))
    assert steps_run(call(RUN, status=2).stderr) == ["cohort.parquet", "kernel.npz"]


def test_a_failure_midway_leaves_the_earlier_result_whole(call, out, demo):
    log = call(f"{RUN} --clusters 2 --drop 9 --horizon 2", status=2).stderr
    assert steps_run(log) == ["evaluation.parquet", "rules-evaluation.parquet", "clusters.parquet"]
    assert contents(out) == contents(demo)


def test_a_killed_run_resumes_to_the_same_bytes(call, out, demo, tmp_path):
    for name in RUN_FILES[RUN_FILES.index("mdp.npz") :]:
        (out / name).unlink()
    command = [sys.executable, "-m", "dpcli", *RUN.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        assert "[plan] plan.npz\n" in job.stderr
        job.kill()
    assert job.returncode == -signal.SIGKILL
    assert "report.html" not in contents(out)
    assert "mdp.npz" not in steps_run(call(RUN).stderr)
    assert contents(out) == contents(demo)


def test_a_prepared_table_is_used_as_it_is(call, out, demo):
    assert steps_run(call("run out/cohort.parquet --config dpcli.toml -o out").stderr) == []
    assert contents(out) == contents(demo)
    assert "--bins cannot apply" in call("run out/cohort.parquet --bins 2 -o x", status=2).stderr


def test_changes_repeat_only_their_steps_and_a_gate_comes_last(call, out, demo, tmp_path):
    (tmp_path / "experts.toml").write_text("[rewards]\ndead = -2.0")
    with (tmp_path / "dpcli.toml").open("a") as config:
        config.write('[plan]\nmin_patients = 30\noverrides = "experts.toml"\noutput = "elsewhere"')
    # Hardly a stay ends within one step, so there is nothing to gain.
    command = f"{RUN} --require better --horizon 1"
    repeated = steps_run(call(command, status=3).stderr)
    changed = [name for name, payload in contents(demo).items() if contents(out)[name] != payload]
    assert changed == repeated
    assert {name for name in changed if name.endswith(".npz")} == {"plan.npz"}
    assert "evaluation.parquet" in changed and "clusters.parquet" not in changed
    header = storage.read(out / "plan.npz").header
    assert header.settings["min_patients"] == 30
    assert header.summary["plan"]["end_rewards"]["dead"] == -2
    assert steps_run(call(command, status=3).stderr) == []


def test_kept_files_are_closed_when_the_extract_is(call, out, tmp_path):
    (tmp_path / "hypotension.csv").chmod(0o600)
    call(RUN)
    for name in ("cohort.parquet", "dps.parquet", "policy.npz", "clusters.parquet"):
        assert stat.S_IMODE((out / name).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out/dps.parquet -o out", "also an input"),
        ("out/cohort.parquet -o -", "is a folder"),
        ("out/cohort.parquet -o dpcli.toml", "is a folder"),
        ("out/policy.npz -o out", "is a policy file"),
        ("out/cohort.parquet -o out --learning-rate 0.1", "[learn-kernel] or [fit-q]"),
        ("hypotension.csv -o out --id stay_id --dose fluid_ml --exclude died", "'reward'"),
    ],
)
def test_a_hopeless_run_is_refused_before_any_fitting(call, out, demo, arguments, message):
    log = call(f"run {arguments}", status=2).stderr
    assert message in log and "kernel.npz" not in steps_run(log)
    assert contents(out) == contents(demo)


def test_the_sample_makefile_gives_the_bytes_of_run_as_cron_would_start_it(demo, tmp_path):
    """Single commands, two at a time, with no terminal, no environment and no usable home."""
    variables = [f"DPCLI={shlex.quote(sys.executable)} -m dpcli --jobs 3", f"OUT={tmp_path}"]
    # These choose among arithmetic routines, as the processor would.
    machine = {
        k: os.environ[k] for k in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if k in os.environ
    }
    done = subprocess.run(
        [shutil.which("make"), "--silent", "-j2", *variables],
        cwd=SAMPLES,
        env={"PATH": os.defpath, "HOME": os.devnull, "PYTHONPATH": SAMPLES.parent, **machine},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert [name for name, made in contents(demo).items() if contents(tmp_path)[name] != made] == []


def test_an_extract_needs_no_flag_and_its_sites_are_compared(call, tmp_path):
    call(f"extract {SAMPLES}/events -o whole.parquet")
    extract = storage.read(tmp_path / "whole.parquet")
    extract.frame = extract.frame.filter(pl.col("patient_id").rank("dense") <= 400)
    storage.write(extract, tmp_path / "extract.parquet")
    call("run extract.parquet -o out --tables tables")
    assert pl.read_parquet(tmp_path / "out/sites.parquet")["group"].n_unique() == 4
    assert any((tmp_path / "tables").glob("*.csv"))


def test_a_table_without_situations_or_test_rows_still_gets_its_report(call, tmp_path):
    x = np.random.default_rng(0).integers(2, size=400)
    rows = {"trajectory_id": range(400), "x": x, "action": x, "reward": np.arange(400) % 3}
    pl.DataFrame(rows).write_parquet(tmp_path / "rows.parquet")
    call("run rows.parquet -o out")
    assert storage.read(tmp_path / "out/plan.npz").arrays["choice"].size == 0
    scores = pl.read_parquet(tmp_path / "out/plan-evaluation.parquet").filter("primary")
    assert scores["verdict"][0] not in ("better", "worse")
    assert "the plan is untested" in call("run rows.parquet --test-share 0 -o out").stderr
    assert "plan-evaluation.parquet" not in contents(tmp_path / "out")


def test_strategies_get_a_file_of_their_own_and_the_policy_keeps_its(call, out, demo, tmp_path):
    for name, dose in (("wet", "fluid_ml > 0"), ("dry", "fluid_ml == 0")):
        rule = f'when = ["heart_failure == 1", "map_mmhg < 65"]\ngive = "{dose}"'
        (tmp_path / f"{name}.toml").write_text(f"[[rule]]\n{rule}")
    log = call(f"{RUN} --strategy dry.toml --strategy wet.toml --versus wet").stderr
    assert steps_run(log) == ["strategies-evaluation.parquet", "report.html"]
    scores = pl.read_parquet(out / "strategies-evaluation.parquet")
    dry = scores.filter("primary", policy="dry").row(0, named=True)
    assert (dry["versus"], dry["verdict"], dry["n_trajectories"]) == ("wet", "better", 2000)
    call(RUN)
    assert contents(out) == contents(demo)
