from types import SimpleNamespace

import pandas as pd

from fedboost.data.tables.cells import ReadRequest
from fedboost.data.tables.columns import ColumnReader
from fedboost.data.tables.formats import read_cells
from fedboost.data.values import column_key


def read_table(path, reading, as_text=(), kinds=None):
    """A file as a frame indexed by line, with its notes. Given `kinds`, other columns are text."""
    wanted = {**(kinds or {}), **dict.fromkeys(as_text, "text")}
    cells = read_cells(ReadRequest(path, reading, wanted))
    reader, otherwise = ColumnReader(cells, reading), None if kinds is None else "text"
    wanted = {column_key(name): kind for name, kind in wanted.items()}
    columns = {
        name: reader.read(name, wanted.get(column_key(name), otherwise)) for name in cells.columns
    }
    return SimpleNamespace(frame=pd.DataFrame(columns, cells.lines), notes=tuple(cells.notes))
