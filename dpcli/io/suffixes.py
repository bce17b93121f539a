"""What the end of a file's name says about its format."""

SEPARATORS = {".csv": ",", ".tsv": "\t"}
WORKBOOKS = (".ods", ".xls", ".xlsb", ".xlsm", ".xlsx")
STATISTICAL = {  # with the function of pyreadstat that reads each
    ".dta": "read_dta",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".sav": "read_sav",
    ".xpt": "read_xport",
    ".zsav": "read_sav",
}
ARROW = (".arrow", ".arrows", ".feather", ".ipc")
COMPRESSED = (".bz2", ".gz", ".gzip", ".lz4", ".xz", ".zip", ".zst", ".zstd")
UNREAD = (
    *(".7z", ".rar", ".tar", ".tgz"),
    *(".accdb", ".db", ".duckdb", ".mdb", ".sqlite"),
    *(".avro", ".h5", ".json", ".jsonl", ".mat", ".ndjson", ".orc", ".xml"),
    *(".pickle", ".pkl", ".rda", ".rdata", ".rds"),
)
UNWRITTEN = (*WORKBOOKS, *STATISTICAL, *ARROW, *COMPRESSED, *UNREAD, ".txt")
