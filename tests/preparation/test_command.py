import polars as pl

ROLES = "--id stay --time hour --dose fluid --dose vaso --death died"


def test_csv_goes_in_and_parquet_comes_out_through_pipes(dpcli, make_extract, tmp_path):
    make_extract().write_csv(tmp_path / "extract.csv")
    done = dpcli(f"prepare extract.csv {ROLES} -o cohort.parquet")
    assert not done.stdout
    assert "120 trajectories" in done.stderr
    tonight = make_extract(1, n_stays=3).drop("died")
    piped = dpcli(
        "prepare - --like cohort.parquet --next-step -o -", stdin=tonight.write_csv().encode()
    )
    assert len(pl.read_parquet(piped.stdout)) == len(tonight) + 3
