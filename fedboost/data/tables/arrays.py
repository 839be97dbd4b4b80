"""Parquet and NPZ, which store whole columns with their types."""

import math
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fedboost.config import Reading
from fedboost.data.tables.cells import Cells, spell
from fedboost.data.tables.unpack import check_shape, check_size, opening, read_archive, read_bytes
from fedboost.errors import FedBoostError, listing


def read_parquet(path: Path, reading: Reading, expected: Collection[str]) -> Cells:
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
        return Cells(path, np.arange(1, table.num_rows + 1), "row").add(
            (name, _plain(column))
            for name, column in zip(table.column_names, table.columns, strict=True)
            if not name.startswith("__index_level_")  # pandas' row labels
        )


def read_npz(path: Path, reading: Reading, expected: Collection[str]) -> Cells:
    with opening(path, "an NPZ file"), zipfile.ZipFile(read_archive(path)) as archive:
        arrays = {
            member.filename.removesuffix(".npy"): _array(path, member, archive.open(member))
            for member in archive.infolist()
        }
        shapes = listing(f"{name} {array.shape}" for name, array in arrays.items())
        lengths = {len(array) if array.ndim in (1, 2) else -1 for array in arrays.values()}
        if len(lengths) != 1 or -1 in lengths:
            raise FedBoostError(
                f"{path}: the arrays must have one or two dimensions and as many rows each, "
                f"not {shapes}"
            )
        rows = lengths.pop()
        check_shape(path, rows, sum(math.prod(array.shape[1:]) for array in arrays.values()))
        cells = Cells(path, np.arange(1, rows + 1), "row")
        for name, array in arrays.items():
            cells.add(
                (label, _plain(pa.table({label: column})[label]))
                for label, column in _columns(name, array).items()
            )
    roles = {"--target": "y", "--client": "client"}
    cells.implied = {flag: name for flag, name in roles.items() if cells.match(name)}
    return cells


def _array(path: Path, member: zipfile.ZipInfo, stream: IO[bytes]) -> NDArray[Any]:
    """Read an array once its header has proved harmless."""
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
    )
    shape, _, dtype = read(stream)
    if dtype.hasobject:
        raise FedBoostError(
            f"{path}: {member.filename} holds pickled objects, which are never loaded. "
            "Save text with array.astype(str)"
        )
    if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
        raise FedBoostError(f"{path}: damaged; {member.filename} is shorter than its shape {shape}")
    stream.seek(0)
    array = npy.read_array(stream, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def _columns(name: str, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if array.dtype.names:
        return {field: array[field] for field in array.dtype.names}
    if array.ndim == 1 or (array.shape[1] == 1 and name.lower() != "x"):
        return {"x0" if name == "X" else name: array.ravel()}
    return {f"{name.lower()}{place}": column for place, column in enumerate(array.T)}


def _size(part: pa.Array) -> int:
    """The bytes that a column takes once its dictionary is spelled out."""
    if not pa.types.is_dictionary(part.type):
        return int(part.nbytes)
    lengths = pc.binary_length(part.dictionary).take(part.indices)
    return int(pc.sum(lengths, min_count=0).as_py())


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """Whole numbers and doubles stay as they are, and all else becomes the text of a CSV file."""
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_float64(kind):
        return column.combine_chunks()
    is_bytes = "binary" in str(kind)  # of any width, and in a dictionary too
    if is_bytes or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return pa.array(map(spell, column.to_pylist()), pa.large_string())
    if pa.types.is_boolean(kind):
        column = pc.if_else(column, "True", "False")
    text = column.cast(pa.large_string()).combine_chunks()
    if pa.types.is_timestamp(kind):
        return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    # Through text, a single-precision 0.1 becomes 0.1 and not 0.10000000149.
    return text.cast(pa.float64()) if pa.types.is_floating(kind) else text
