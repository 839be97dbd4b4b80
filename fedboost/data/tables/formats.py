"""Which reader a file gets."""

import pyarrow as pa

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.arrays import read_npz, read_parquet
from fedboost.data.tables.cells import Cells, ReadRequest
from fedboost.data.tables.delimited import read_delimited
from fedboost.data.tables.other_formats import STATISTICAL, read_arff, read_libsvm, read_statistical
from fedboost.data.tables.records import read_records
from fedboost.data.tables.unpack import suffix_of
from fedboost.data.tables.workbook import read_other_workbook, read_workbook

READERS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data"], read_delimited),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    **dict.fromkeys([".xls", ".xlsb", ".ods"], read_other_workbook),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_records),
    ".npz": read_npz,
    ".arff": read_arff,
    **dict.fromkeys([".libsvm", ".svm", ".svmlight"], read_libsvm),
    **dict.fromkeys(STATISTICAL, read_statistical),
}
REFUSED = {
    ".numbers": "save it as .xlsx or .csv",
    **dict.fromkeys([".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"], "unpack it first"),
    **dict.fromkeys([".pkl", ".pickle", ".joblib"], "a pickle can run code; save it as Parquet"),
    **dict.fromkeys([".feather", ".arrow", ".h5"], "save it as Parquet or CSV"),
    **dict.fromkeys([".rds", ".rdata", ".rda"], "in R, save it with write.csv"),
    ".npy": "save it with numpy.savez(path, X=X, y=y)",
}


class NoRowsError(FedBoostError):
    """A table has a header and nothing below it."""


def read_cells(request: ReadRequest) -> Cells:
    """Read a table of any format."""
    path = request.path
    suffix = suffix_of(path)
    if suffix in REFUSED:
        raise FedBoostError(f"{path}: {suffix} files are not read; {REFUSED[suffix]}")
    cells = READERS.get(suffix, read_delimited)(request)
    if not len(cells.lines) or not cells.columns:
        raise NoRowsError(f"{path}: no rows of data{cells.origin}")
    if cells.sparse and request.every_row:  # new rows may use few of a model's columns
        zeros = pa.repeat(0.0, len(cells.lines))
        cells.add((name, zeros) for name in request.names if not cells.match(name))
    return cells
