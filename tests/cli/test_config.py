import pytest

from dpcli.io import storage


@pytest.fixture
def simulated(call, tmp_path):
    """Run `simulate` with a config file, and return the settings that its output records."""

    def run(config, flags=""):
        (tmp_path / "job.toml").write_text(config)
        call(f"simulate --config job.toml {flags}")
        return storage.read(tmp_path / "log.parquet").header.settings

    return run


def test_a_flag_beats_a_section_which_beats_the_top_level(simulated):
    config = """
        seed = 1
        horizon = 7
        trajectories = 2
        [simulate]
        horizon = 8
        trajectories = 3
        [find-dps]
        seed = 9
    """
    settings = simulated(config, "gridworld -o log.parquet --trajectories 4")
    assert (settings["seed"], settings["horizon"], settings["trajectories"]) == (1, 8, 4)


def test_a_flag_at_its_default_still_beats_the_file(simulated):
    assert simulated("seed = 1", "gridworld -o log.parquet --seed 0 --trajectories 2")["seed"] == 0


def test_the_file_can_name_the_output_and_silence_the_command(call, tmp_path):
    (tmp_path / "job.toml").write_text('quiet = true\n[simulate]\noutput = "log.parquet"')
    assert call("--config job.toml simulate gridworld --trajectories 2").stderr == ""
    assert (tmp_path / "log.parquet").exists()


def test_one_value_will_do_for_a_repeatable_option_and_hyphens_for_underscores(call, tmp_path):
    (tmp_path / "job.toml").write_text('[prepare]\nexclude = "noise*"\ntest-share = 0.5')
    call("simulate gridworld --trajectories 20 -o log.parquet")
    call("prepare log.parquet --config job.toml -o cohort.parquet")
    settings = storage.read(tmp_path / "cohort.parquet").header.settings
    assert (settings["exclude"], settings["test_share"]) == (["noise*"], 0.5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("seeed = 1", "unknown key 'seeed' (did you mean 'seed'?)"),
        ("[simulat]", "unknown section 'simulat' (did you mean 'simulate'?)"),
        ("[find-dps]\nmin_neighbours = 3", "[find-dps] key 'min_neighbours' (did you mean"),
        ("[simulate]\ndelta = 0.9", "unknown [simulate] key 'delta'"),
        ("[simulate]\ntrajectories = 0", "--trajectories"),
        ("[simulate]\nepsilon = nan", "--epsilon"),
        ("jobs = 'many'", "--jobs"),
        ("expert_seed = 1\nexpert-seed = 2", "twice"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_a_mistake_anywhere_in_the_file_stops_the_command(call, tmp_path, config, message):
    (tmp_path / "job.toml").write_text(config)
    assert message in call("simulate gridworld -o log.parquet --config job.toml", status=2).stderr
    assert not (tmp_path / "log.parquet").exists()
