"""A DataFrame as a table's cells, so that it is read just as a file is."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.arrays import typed_cells
from fedboost.data.tables.cells import Cells


def frame_cells(frame: pd.DataFrame, name: str) -> Cells:
    return typed_cells(Path(name), pa.Table.from_pandas(flat(frame, name), preserve_index=False))


def flat(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Turn a named index into columns, and each column of mixed or unusual objects into text."""
    named = [each for each in frame.index.names if each is not None and each not in frame]
    frame = (frame.reset_index(named) if named else frame).rename(columns=str)
    if frame.columns.nlevels > 1 or frame.columns.has_duplicates:
        raise FedBoostError(f"each column of the DataFrame `{name}` needs one name of its own")
    return pd.DataFrame(
        {key: _plain(column) for key, column in frame.reset_index(drop=True).items()}
    )


def _plain(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(np.asarray(column))
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype):
        return column
    values = column.astype(object).infer_objects()
    if values.dtype.kind != "O":
        return values
    return values.astype(object).map(str, na_action="ignore").astype("str")
