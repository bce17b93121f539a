import numpy as np
import polars as pl
import pytest

from dpcli.cohort.features import choose_features
from dpcli.cohort.transitions import read_cohort
from dpcli.io.containers import Table
from dpcli.runtime.errors import InputError
from dpcli.runtime.settings import FeatureSettings

N_STAYS = 400
STAY = np.arange(N_STAYS)
DIED = STAY < 32  # 8%, so that over 90% survive whatever else is true of them


def stays(seed=0, **per_stay):
    """Three rows a stay, with each of `per_stay` repeated on all three."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({"trajectory_id": STAY, "died": DIED} | per_stay, nan_to_null=True)
    return frame[STAY.repeat(3)].select(
        pl.exclude("died"),
        step=np.tile([0, 1, 2], N_STAYS),
        reward=np.tile([0, 0, 1], N_STAYS) * np.where(DIED, -1, 1).repeat(3),
        temp=rng.normal(37, 0.7, 3 * N_STAYS),
        lab=rng.lognormal(3, 1.2, 3 * N_STAYS),
        total=rng.lognormal(6, 1, 3 * N_STAYS) * (rng.random(3 * N_STAYS) < 0.2),
    )


def choose(frame, **settings):
    return choose_features(read_cohort(Table(frame)), FeatureSettings(**settings))


def test_roles_text_and_next_states_are_not_features():
    frame = stays(Age=STAY % 50, ward=["a"] * N_STAYS, cluster=STAY % 3)
    assert choose(frame.with_columns(next_lab="lab")).names == ["Age", "lab", "temp", "total"]


def test_names_and_globs_narrow_the_features_in_any_letter_case():
    assert choose(stays(), features=["T*"], exclude=["TOTAL", "has_*"]).names == ["temp"]


def test_a_misspelt_exclusion_is_refused():
    with pytest.raises(InputError, match="--exclude: the table has no column 'tmep'"):
        choose(stays(), exclude=["tmep"])


@pytest.mark.parametrize("name", ["hadm_id", "hospitalid", "SubjectID", "MRN", "Unnamed: 0"])
def test_an_identifier_is_a_feature_only_when_asked_for(name):
    frame = stays(**{name: STAY % 7})
    assert name not in choose(frame).names
    assert name in choose(frame, keep=[name]).names
    assert choose(frame, features=[name]).names == [name]


def test_an_identifier_is_known_by_its_values_and_a_fluid_is_none():
    frame = stays(chart=100_000 + STAY * 7 % N_STAYS, fluid=STAY % 9, opioid=STAY % 2)
    assert choose(frame).names == ["fluid", "lab", "opioid", "temp", "total"]


LEAKS = {
    "survived": ~DIED,
    "died_in_icu": (STAY < 19) | (STAY == 99),  # 20 stays, 19 of them fatal
    "destination": np.where(DIED, 9, STAY % 4),
    "days_to_death": np.where(DIED, STAY, np.nan),
}


def test_one_message_lists_every_leak_and_how_to_exclude_or_keep_it():
    with pytest.raises(InputError) as refusal:
        choose(stays(**LEAKS))
    for name in LEAKS:
        assert f"--exclude {name}" in str(refusal.value)
        assert f"--keep {name}" in str(refusal.value)
    assert "survived" in choose(stays(**LEAKS), exclude=["d*"], keep=["survived"]).names


@pytest.mark.parametrize(
    "risk",
    [STAY < 6, (STAY < 12) | (STAY > 391), STAY % 2 == 0, STAY < 100],
    ids=["rare and fatal", "grave", "unrelated", "common in every death"],
)
def test_a_risk_factor_is_no_leak(risk):
    assert "risk" in choose(stays(risk=risk)).names


def test_a_covariate_may_settle_the_sign_of_a_one_step_outcome():
    frame = pl.DataFrame({"trajectory_id": STAY, "sick": DIED, "reward": 1 - 3 * DIED + STAY / 999})
    assert choose(frame).names == ["sick"]


@pytest.fixture(scope="module")
def fitted():
    return choose(stays())


def test_new_columns_are_matched_by_name(fitted):
    new = stays(seed=1, extra=STAY).rename({"temp": "Temp"})
    cohort = read_cohort(Table(new[:, ::-1]))
    fitted.check(cohort)
    assert cohort.column("temp").sum() == pytest.approx(new["Temp"].sum())
    with pytest.raises(InputError, match=r"lacks.*'lab'"):
        fitted.check(read_cohort(Table(new.drop("lab"))))


@pytest.mark.parametrize(
    "change",
    [
        pl.col("temp") * 1.8 + 32,
        *(pl.col(name) * factor for name in ("temp", "lab", "total") for factor in (1e3, 1e-3)),
    ],
    ids=str,
)
def test_a_column_in_another_unit_is_refused(fitted, change):
    with pytest.raises(InputError, match=f"'{change.meta.output_name()}'.*another scale"):
        fitted.check(read_cohort(Table(stays(seed=1).head(90).with_columns(change))))


@pytest.mark.parametrize("n_rows", [1, 3, 30])
@pytest.mark.parametrize(("name", "value"), [("temp", 37_000.0), ("lab", 0.02)])
def test_an_unusual_row_is_marked_and_not_refused(fitted, n_rows, name, value):
    frame = stays(seed=1).head(n_rows)
    frame[0, name] = value
    cohort = read_cohort(Table(frame))
    fitted.check(cohort)
    assert np.flatnonzero(fitted.is_unfamiliar(cohort)).tolist() == [0]


def test_test_rows_do_not_move_the_ranges():
    frame = stays(split=np.where(STAY % 4, "train", "test"))
    moved = frame.with_columns(pl.when(split="test").then(9e9).otherwise("lab").alias("lab"))
    assert choose(moved) == choose(frame)
