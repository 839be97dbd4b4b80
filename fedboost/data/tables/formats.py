"""Which reader a file gets."""

from collections.abc import Collection
from pathlib import Path

from fedboost.config import Reading
from fedboost.data.tables.arrays import read_npz, read_parquet
from fedboost.data.tables.cells import Cells
from fedboost.data.tables.delimited import read_delimited
from fedboost.data.tables.records import read_records
from fedboost.data.tables.unpack import suffix_of
from fedboost.data.tables.workbook import read_workbook
from fedboost.errors import FedBoostError

READERS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data"], read_delimited),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_records),
    ".npz": read_npz,
}
REFUSED = {
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".numbers"], "save it as .xlsx or .csv"),
    **dict.fromkeys([".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"], "unpack it first"),
    **dict.fromkeys([".pkl", ".pickle", ".joblib"], "a pickle can run code; save it as Parquet"),
    **dict.fromkeys([".feather", ".arrow", ".h5", ".sav", ".dta"], "save it as Parquet or CSV"),
    ".npy": "save it with numpy.savez(path, X=X, y=y)",
}


class NoRowsError(FedBoostError):
    """A table has a header and nothing below it."""


def read_cells(path: Path, reading: Reading, expected: Collection[str] = ()) -> Cells:
    """Read a table of any format. `expected` are names that help to find its header."""
    suffix = suffix_of(path)
    if suffix in REFUSED:
        raise FedBoostError(f"{path}: {suffix} files are not read; {REFUSED[suffix]}")
    cells = READERS.get(suffix, read_delimited)(path, reading, expected)
    if not len(cells.lines) or not cells.columns:
        raise NoRowsError(f"{path}: no rows of data{cells.origin}")
    return cells
