"""However a table was saved, it reads as the same table."""

import gzip
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dpcli.io.settings import ReadingSettings
from dpcli.io.sources import read_extract, read_table
from dpcli.io.times import as_times
from dpcli.runtime.errors import InputError

CLEAN = "trajectory_id,step,action,lactate\n1,0,a,1.5\n1,1,none,\n100000,0,a,1200.25\n"
EXPECTED = pl.DataFrame(
    {
        "trajectory_id": [1, 1, 100000],
        "step": [0, 1, 0],
        "action": ["a", "none", "a"],
        "lactate": [1.5, None, 1200.25],
    }
)
HEADER, *ROWS = CLEAN.splitlines()
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "NULL": CLEAN.replace("none,", "none,NULL"),
    "spreadsheet error": CLEAN.replace("none,", "none,#DIV/0!"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "limits": CLEAN.replace("1.5", "<1.5").replace("1200", "> 1200"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("trajectory_id,step,action", "Trajectory ID,STEP,Action"),
    "title": "Nightly extract, ICU\n\n" + CLEAN,
    "title with separators": "Extract, ICU, nightly\n" + CLEAN,
    "padded title": "Nightly extract,,,\n,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("1,1,", "\n,,,\n  \n1,1,") + "\n\n",
    "joined files": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "sqlcmd": "\n".join([HEADER, "---,---,---,---", *ROWS, "", "(3 rows affected)", ""]),
    "SQL Server": CLEAN + "\n(3 rows affected)\n\nCompletion time: 2024-01-31T14:00:00.12+01:00\n",
    "older SQL Server": CLEAN + "\n(3 row(s) affected)\n\n",
    "pandas": ",trajectory_id,step,action,lactate\n0,1.0,0,a,1.5\n1,1.0,1,none,\n"
    "2,100000.0,0,a,1200.25\n",
    "write.csv": '"","trajectory_id","step","action","lactate"\n"1",1,0,"a",1.5\n'
    '"2",1,1,"none",NA\n"3",1e+05,0,"a",1200.25\n',
    "write.table": "\n".join([HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))]),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "extract.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(saved, form):
    assert_frame_equal(read_table(saved(SAVED_AS[form])).frame, EXPECTED)


def test_gzip_is_read_whatever_the_name(saved):
    assert_frame_equal(read_table(saved(gzip.compress(CLEAN.encode()))).frame, EXPECTED)


@pytest.mark.parametrize("seed", range(10))
def test_random_tables_survive_random_dialects(saved, seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=40) * 10.0 ** rng.integers(-4, 6, 40)).round(4)
    words = rng.choice(["a,b", 'say "no"', "x;y", "two\nlines", "é|ü"], 40)
    frame = pl.DataFrame({"trajectory_id": np.arange(40), "x": values, "note": words})
    frame = frame.with_columns(pl.col("x").replace(values[3], None))
    separator = rng.choice(list(",;\t|"))
    text = frame.write_csv(
        separator=separator,
        decimal_comma=separator == ";",
        null_value=rng.choice(["", "NA", "NULL"]),
        quote_style=rng.choice(["necessary", "always"]),
    )
    assert_frame_equal(read_table(saved(text)).frame, frame)


@pytest.mark.parametrize("ids", [["007", "7"], ["1.10", "1.1"], ["12E3", "12000"], ["9" * 20, "1"]])
def test_ids_that_a_number_would_change_stay_text(saved, ids):
    frame = read_table(saved("trajectory_id,x\n" + "".join(f"{i},1\n" for i in ids))).frame
    assert frame["trajectory_id"].to_list() == ids


def test_flags_are_numbers_but_labels_stay_labels(saved):
    frame = read_table(saved("action,a,b,sex\nyes,Yes,TRUE,F\nno,no,false,M\n")).frame
    assert frame.rows() == [("yes", 1.0, 1.0, "F"), ("no", 0.0, 0.0, "M")]


def test_a_column_may_be_empty_for_thousands_of_rows(saved):
    frame = read_table(saved("id,late\n" + "1,\n" * 5000 + "1,0.5\n")).frame
    assert frame["late"].drop_nulls().to_list() == [0.5]


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    "strays", [('"said', 'no"'), ('a 5" line', 'a 3" cut'), ('"', '"'), ('"Stable" today', '"odd')]
)
def test_stray_quotes_swallow_no_rows(saved, separator, position, strays):
    notes = ["fine"] * 300
    notes[1], notes[250] = strays
    rows = [["id", "x"], *([str(i), "1"] for i in range(300))]
    for row, note in zip(rows, ["note", *notes], strict=True):
        row.insert(position, note)
    frame = read_table(saved("\n".join(map(separator.join, rows)))).frame
    assert frame["id"].to_list() == list(range(300)) and frame["note"].to_list() == notes


@pytest.mark.parametrize("strays", [('"said', 'no"'), ('a 5" line', 'a 3" cut')])
def test_stray_quotes_beside_cells_of_several_lines_are_refused(saved, strays):
    notes = ['"two\nlines"', strays[0], *["fine"] * 20, strays[1]]
    with pytest.raises(InputError, match="stray"):
        read_table(saved("id,x,note\n" + "".join(f"1,2,{note}\n" for note in notes)))


@pytest.mark.parametrize("length", [200_000, 3_000_000])
def test_a_very_long_cell_is_read(saved, length):
    frame = read_table(saved(f'id,note,x\n1,"{"a" * length}",2\n2,b,3\n')).frame
    assert frame["x"].to_list() == [2, 3] and len(frame["note"][0]) == length


def test_a_comma_that_could_mark_thousands_or_decimals_is_not_guessed(saved):
    path = saved("id;volume\n1;1,234\n2;500\n")
    with pytest.raises(InputError, match=r"'volume'.*--decimal"):
        read_table(path)
    for mark, expected in (("point", "1234"), ("comma", "1.234")):
        assert read_extract(path, ReadingSettings(decimal=mark)).frame["volume"][0] == expected


def test_another_column_settles_the_decimal_mark(saved):
    frame = read_table(saved("volume;ph\n1.234;7,4\n500;7,35\n")).frame
    assert frame.rows() == [(1234.0, 7.4), (500.0, 7.35)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_asked_for_and_never_guessed(saved, encoding):
    path = saved("id,unit\n1,Réa\n".encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)
    assert read_extract(path, ReadingSettings(encoding=encoding)).frame["unit"][0] == "Réa"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "4242,1", "1 rows with more or fewer cells"),
        (CLEAN + "4242,1,a,1,5\n", "1 rows with more or fewer cells"),
        (CLEAN + '4242,1,"a,1\n', "more or fewer cells|quotation mark"),
        ("id,x,x\n1,2,3\n", "several columns named 'x'"),
        ("4242,0,a\n4242,1,a\n", "row of column names"),
        ("p4242,a,4242,4242\np1,b,1,2\n", "row of column names"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged or encrypted compressed"),
    ],
)
def test_a_broken_file_is_refused_without_quoting_it(saved, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_table(saved(content))
    assert "4242" not in str(refusal.value).replace(str(saved(content)), "")


def test_parquet_keeps_its_types_but_loses_its_index_and_dictionaries(tmp_path):
    frame = pl.DataFrame({"trajectory_id": ["1"], "action": ["0"], "x": [Decimal("1.50")]})
    saved = frame.with_columns(pl.col("action").cast(pl.Categorical), __index_level_0__=7)
    saved.write_parquet(tmp_path / "t.parquet")
    assert_frame_equal(read_table(tmp_path / "t.parquet").frame, frame)


def test_a_folder_of_partitions_is_one_table(tmp_path):
    for (stay,), part in EXPECTED.partition_by("trajectory_id", as_dict=True).items():
        (folder := tmp_path / f"trajectory_id={stay}").mkdir()
        part.drop("trajectory_id").write_parquet(folder / "part-0.snappy.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "_temporary").mkdir()
    EXPECTED.write_parquet(tmp_path / "_temporary" / "part-9.parquet")
    assert_frame_equal(read_table(tmp_path).frame, EXPECTED, check_column_order=False)


def test_a_folder_of_unrelated_tables_is_refused(tmp_path):
    EXPECTED.write_parquet(tmp_path / "a.parquet")
    EXPECTED.drop("step").write_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match="different columns"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-01-31", date(2024, 1, 31)),
        ("31.01.2024", date(2024, 1, 31)),
        ("31-Jan-24", date(2024, 1, 31)),
        ("Jan 31, 2024", date(2024, 1, 31)),
        ("31/01/2024 14:30", datetime(2024, 1, 31, 14, 30)),
        ("1/31/24 2:30 PM", datetime(2024, 1, 31, 14, 30)),
        ("31JAN2024:14:30:00", datetime(2024, 1, 31, 14, 30)),
        ("2024-01-31T15:30:00+01:00", datetime(2024, 1, 31, 14, 30)),
        ("2024-01-31 14:30:00.5Z", datetime(2024, 1, 31, 14, 30, 0, 500_000)),
        ("25:30", timedelta(hours=25, minutes=30)),
    ],
)
def test_times_are_read_as_they_are_commonly_written(text, expected):
    assert as_times(pl.Series("time", [text])).to_list() == [expected]


def test_day_or_month_first_is_not_guessed():
    dates = pl.Series("day", ["01/02/2024"])
    with pytest.raises(InputError, match=r"'day'.*--date-order"):
        as_times(dates)
    assert as_times(dates, "dmy")[0] == date(2024, 2, 1)
    assert as_times(dates, "mdy")[0] == date(2024, 1, 2)
