"""Parquet and NPZ, which store whole columns with their types."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError, listing
from fedboost.data.tables.cells import Cells, ReadRequest, spell
from fedboost.data.tables.unpack import check_shape, check_size, opening, read_archive, read_bytes

_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_parquet(request: ReadRequest) -> Cells:
    table = parquet_table(request.path)
    with opening(request.path, "a Parquet file"):
        return typed_cells(request.path, table)


def parquet_table(path: Path) -> pa.Table:
    """Read a Parquet file, unless it would unpack to more than the limits."""
    with opening(path, "a Parquet file"):
        content = pa.BufferReader(read_bytes(path))
        layout = pq.read_metadata(content)
        check_shape(path, layout.num_rows, layout.num_columns)
        groups = [layout.row_group(place) for place in range(layout.num_row_groups)]
        values = sum(
            group.column(place).num_values for group in groups for place in range(group.num_columns)
        )
        unpacked = max(values, sum(group.total_byte_size for group in groups))
        check_size(path, unpacked, path.stat().st_size)
        # Text stays a dictionary until its size is known: a long value may repeat in every row.
        leaves = [layout.schema.column(place) for place in range(layout.num_columns)]
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        file = pq.ParquetFile(content, metadata=layout, read_dictionary=texts)
        table = file.read(use_threads=False)
        check_size(path, sum(_size(part) for column in table.columns for part in column.chunks))
        return table


def typed_cells(path: Path, table: pa.Table) -> Cells:
    """Return the cells of a format that gives each column a type."""
    cells = Cells(path, np.arange(1, table.num_rows + 1), "row")
    for written, column in zip(table.column_names, table.columns, strict=True):
        name = " ".join(written.split())
        if name.startswith("__index_level_"):  # pandas' row labels
            continue
        if pa.types.is_duration(column.type):
            cells.ticks[name] = _TICKS[column.type.unit]
            cells.note(f"column {name!r} holds durations, which are read as seconds")
        elif "string" in str(column.type):  # of any width, and in a dictionary too
            cells.typed_text.add(name)
        cells.add([(name, _plain(column))])
    return cells


def read_npz(request: ReadRequest) -> Cells:
    path = request.path
    form = "an NPZ file without pickled objects; save text with array.astype(str)"
    with opening(path, form):
        stored = np.load(read_archive(path), allow_pickle=False).items()
        arrays = {name: a.astype(a.dtype.newbyteorder("="), copy=False) for name, a in stored}
        shapes = listing(f"{name} {array.shape}" for name, array in arrays.items())
        lengths = {len(array) if array.ndim in (1, 2) else -1 for array in arrays.values()}
        if len(lengths) != 1 or -1 in lengths:
            raise FedBoostError(
                f"{path}: the arrays must have one or two dimensions and as many rows each, "
                f"not {shapes}"
            )
        rows = lengths.pop()
        check_shape(path, rows, sum(math.prod(array.shape[1:]) for array in arrays.values()))
        named = [pair for name, array in arrays.items() for pair in _columns(name, array).items()]
        table = pa.table([column for _, column in named], names=[name for name, _ in named])
        cells = typed_cells(path, table)
    cells.typed_text.clear()  # one word makes text of a whole array
    roles = {"--target": "y", "--client": "client"}
    cells.implied = {flag: name for flag, name in roles.items() if cells.match(name)}
    return cells


def _columns(name: str, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Split an array into named columns: the matrix `X` gives x0, x1 and so on."""
    if array.dtype.names:
        return {field: array[field] for field in array.dtype.names}
    if array.ndim == 1 or (array.shape[1] == 1 and name.lower() != "x"):
        return {"x0" if name == "X" else name: array.ravel()}
    return {f"{name.lower()}{place}": column for place, column in enumerate(array.T)}


def _size(part: pa.Array) -> int:
    """Return the bytes that a column takes once its dictionary is spelled out."""
    if not pa.types.is_dictionary(part.type):
        return int(part.nbytes)
    lengths = pc.binary_length(part.dictionary).take(part.indices)
    return int(pc.sum(lengths, min_count=0).as_py())


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """Return a column as numbers if it holds numbers or durations, else as a CSV file's text."""
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_float64(kind):
        return column.combine_chunks()
    if pa.types.is_duration(kind):
        ticks = column.combine_chunks().cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, _TICKS[kind.unit])
    is_bytes = "binary" in str(kind)  # of any width, and in a dictionary too
    if is_bytes or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return pa.array(map(spell, column.to_pylist()), pa.large_string())
    if pa.types.is_boolean(kind):
        column = pc.if_else(column, "True", "False")
    text = column.cast(pa.large_string()).combine_chunks()
    if pa.types.is_timestamp(kind):
        return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    # Through text, a single-precision 0.1 becomes 0.1 and not 0.10000000149.
    fractional = pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0)
    return text.cast(pa.float64()) if fractional else text
