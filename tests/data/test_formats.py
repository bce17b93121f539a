"""Every format, compression and kind of folder gives the table that was saved."""

import bz2
import gzip
import lzma
import struct
import zipfile
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from dpcli.io import arrow, storage
from dpcli.io.settings import ReadingSettings
from dpcli.io.sources import plain_columns, read_extract, read_table
from dpcli.runtime.errors import InputError

TABLE = pl.DataFrame(
    {"stay": [1, 2, 3], "action": ["a", "none", "a"], "lactate": [1 / 3, None, 1.23456789e-7]}
)
TEXT = TABLE.write_csv().encode()


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/t.csv", TEXT)


WRITERS = {
    "csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT)),
    "csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT)),
    "csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT)),
    "csv.zst": lambda path: path.write_bytes(pa.compress(TEXT, "zstd", asbytes=True)),
    "csv.lz4": lambda path: path.write_bytes(pa.compress(TEXT, "lz4", asbytes=True)),
    "zip": zipped,
    "parquet.gzip": lambda path: TABLE.write_parquet(path, compression="gzip"),
    "feather": TABLE.write_ipc,
    "arrows": TABLE.write_ipc_stream,
    "XLSX": TABLE.write_excel,
    "dta": lambda path: pyreadstat.write_dta(TABLE, path),
    "sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "xpt": lambda path: pyreadstat.write_xport(TABLE, path),
}


def assert_is_the_table(path):
    frame = read_table(path).frame
    assert_frame_equal(
        frame, TABLE, check_dtypes=False, check_column_order=False, rel_tol=1e-14, abs_tol=0
    )


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_same_table_and_is_refused_when_cut_short(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"t.{suffix}")
    assert_is_the_table(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        read_table(path)


def test_text_that_is_named_like_a_workbook_is_read(tmp_path):
    (path := tmp_path / "t.xls").write_bytes(TEXT)
    assert_is_the_table(path)


def test_a_format_that_is_not_read_is_named(tmp_path):
    (path := tmp_path / "t.rds").write_bytes(gzip.compress(b"X\n\xff"))
    with pytest.raises(InputError, match=r"\.rds file"):
        read_table(path)


def test_a_workbook_may_have_a_title_and_the_sheet_is_never_guessed(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        book.add_worksheet("About").write_row(0, 0, ["Exported", "nightly"])
        sheet = book.add_worksheet("Rows")
        for number, row in enumerate([["ICU"], [], ["id", "x", "at"], ["007", "<2"], ["8", 2.5]]):
            sheet.write_row(number, 0, row)
        sheet.write_datetime(3, 2, time(23, 30), book.add_format({"num_format": "hh:mm"}))
    with pytest.raises(InputError, match=r"'About', 'Rows'.*--sheet"):
        read_extract(path)
    frame = read_extract(path, ReadingSettings(sheet="Rows")).frame
    assert frame.rows() == [("007", "<2", "23:30:00"), ("8", "2.5", None)]


def test_value_labels_name_categories_but_leave_flags_and_measurements(tmp_path):
    frame = pl.DataFrame({"unit": [1.0, 2.0], "died": [0.0, 1.0], "map": [61.0, 999.0]})
    labels = {"unit": {1: "MICU", 2: "SICU"}, "died": {0: "Lived", 1: "Died"}, "map": {999: "Lost"}}
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"map": [999]})
    assert read_table(path).frame.rows() == [("MICU", 0, 61), ("SICU", 1, None)]


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_types_that_polars_lacks_are_read(tmp_path, suffix):
    moment = datetime(2024, 1, 31, 14, tzinfo=UTC)
    cells = {
        pa.field("r", pa.float64(), metadata={"ARROW:extension:name": "arrow.r.vctrs"}): 2.0,
        pa.field("opaque", pa.opaque(pa.int64(), "labelled", "R")): 3,
        pa.field("at", pa.timestamp("us", "+05:30")): moment,
        pa.field("wide", pa.decimal256(50, 2)): Decimal("1.25"),
        pa.field("id", pa.decimal256(50, 0)): Decimal(10**20 + 1),
        pa.field("times", pa.list_(pa.timestamp("us", "-03:30"))): [moment],
    }
    table = pa.table([[cell] for cell in cells.values()], schema=pa.schema(list(cells)))
    path = tmp_path / f"t.{suffix}"
    with (pq.ParquetWriter if suffix == "parquet" else pa.ipc.new_file)(path, table.schema) as file:
        file.write_table(table)
    frame = read_table(path).frame
    assert frame.row(0) == tuple(cells.values()) and frame["r"].dtype == pl.Float64


def test_a_column_of_a_type_that_cannot_be_read_is_named(tmp_path):
    odd = pa.array([0], pa.timestamp("us", "Middle/Earth"))
    pq.write_table(pa.table({"at": odd}), path := tmp_path / "t.parquet")
    with pytest.raises(InputError, match="column 'at' has a type"):
        read_table(path)


def test_a_labelled_column_that_polars_has_read_gives_its_codes():
    labelled = pl.Series("died", [0.0, 1.0]).ext.to(pl.Extension("arrow.r.vctrs", pl.Float64))
    assert_frame_equal(plain_columns(labelled.to_frame()), pl.DataFrame({"died": [0.0, 1.0]}))


def test_a_parquet_interval_is_a_duration():
    frame = read_table(Path(__file__).with_name("interval.parquet")).frame  # written by DuckDB
    assert (frame["since_admission"].dt.total_hours() == frame["hour"]).all()
    stored = pl.Series([struct.pack("<III", 1, 2, 3000), None])
    assert arrow._duration(stored).to_list() == [timedelta(days=32, seconds=3), None]


@pytest.fixture
def folder(tmp_path):
    for (stay,), part in TABLE.partition_by("stay", as_dict=True).items():
        (place := tmp_path / "table" / f"stay={stay}").mkdir(parents=True)
        part.drop("stay").write_parquet(place / "part-0.parquet")
    (tmp_path / "table" / "README.txt").write_text("Nightly export")
    return tmp_path / "table"


def test_parts_that_are_linked_or_have_no_suffix_are_read(folder):
    (folder / "stay=1" / "part-0.parquet").rename(folder / "stay=1" / "000000_0")
    (folder / "stay=2").symlink_to((folder / "stay=2").rename(folder.with_name("elsewhere")))
    assert_is_the_table(folder)


def test_a_folder_of_text_files_shares_one_decimal_mark(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"stay;x\n1;1,234\n"))
    (tmp_path / "b.csv").write_text("stay;x\n2;7,4\n")
    assert read_table(tmp_path).frame.rows() == [(1, 1.234), (2, 7.4)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "stay=4242").symlink_to("gone"), "cannot read"),
        (lambda folder: (folder / "stay=1" / "again").symlink_to(folder), "leads back"),
        (lambda folder: (folder / "stay=1" / "4242").touch(), "is empty"),
        (lambda folder: (folder / "copy.csv").write_bytes(TEXT), "mixes text"),
        (lambda folder: (folder / ".hoodie").mkdir(), "deleted rows"),
        (lambda folder: (folder.parent / "_delta_log").mkdir(), "deleted rows"),
    ],
)
def test_a_folder_is_read_whole_or_refused(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(InputError, match=cause) as refusal:
        read_table(folder)
    assert "4242" not in str(refusal.value).replace(str(folder), "")


def test_an_unreadable_partition_is_refused(folder, monkeypatch):
    def iterdir(path, listing=Path.iterdir):  # the superuser can read any real one
        if path.name == "stay=2":
            raise PermissionError(13, "Permission denied")
        return listing(path)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(InputError, match="Permission denied"):
        read_table(folder)


def test_an_output_may_not_join_the_folder_that_it_came_from(folder):
    with pytest.raises(InputError, match="inside an input folder"):
        storage.write(read_table(folder), folder / "stay=1" / "cohort.parquet")
    assert_is_the_table(folder)


def test_rows_deleted_from_a_delta_lake_table_stay_deleted(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    withdrawn = TABLE[:1].with_columns(stay=pl.lit(4, pl.Int64))
    deltalake.write_deltalake(tmp_path, pl.concat([TABLE, withdrawn]), partition_by="stay")
    deltalake.DeltaTable(tmp_path).delete("stay = 4")
    assert_is_the_table(tmp_path)
