"""Formats of other programs, each of which a library reads."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedboost.data.tables.arrays import typed_cells
from fedboost.data.tables.cells import Cells, ReadRequest, spell
from fedboost.data.tables.unpack import check_shape, opening, read_bytes, read_text, suffix_of

_ARFF_DATE = re.compile(r"""^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*""", re.I | re.M)
_XPORT_ZERO = 16.0**-65  # what pandas makes of a 0 in a SAS transport file


def read_arff(request: ReadRequest) -> Cells:
    from sklearn.externals import _arff  # SciPy's reader takes no strings, and few quotes

    with opening(request.path, "an ARFF file of one table"):
        text = read_text(request.path, request.reading.encoding)
        content = _arff.load(io.StringIO(_ARFF_DATE.sub(r"\1string", text), newline=None))
        names = [name for name, _ in content["attributes"]]
        return _cells(request, pd.DataFrame(content["data"], columns=names))


def read_libsvm(request: ReadRequest) -> Cells:
    """Index 7 is column `x7`, and the label is `y`."""
    from sklearn.datasets import load_svmlight_file

    with opening(request.path, "a LIBSVM file with one label a row"):
        text = read_text(request.path, request.reading.encoding)
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
        used = np.unique(X.indices)
        check_shape(request.path, len(y), len(used))
        X = type(X)((X.data, np.searchsorted(used, X.indices), X.indptr), (len(y), len(used)))
        cells = _cells(request, pd.DataFrame(X.toarray(), columns=used).add_prefix("x").assign(y=y))
    cells.implied, cells.sparse = {"--target": "y"}, True
    return cells


def read_stata(request: ReadRequest) -> Cells:
    with opening(request.path, "a Stata file"):
        return _cells(request, pd.read_stata(io.BytesIO(read_bytes(request.path))))


def read_sas(request: ReadRequest) -> Cells:
    form: Any = "xport" if suffix_of(request.path) == ".xpt" else "sas7bdat"
    with opening(request.path, "a SAS file"):
        content = io.BytesIO(read_bytes(request.path))
        frame = pd.read_sas(content, format=form, encoding=request.reading.encoding)
        return _cells(request, frame.replace(_XPORT_ZERO, 0.0))


def _cells(request: ReadRequest, frame: pd.DataFrame) -> Cells:
    check_shape(request.path, *frame.shape)
    columns = {
        name: column if column.dtype.kind != "O" else pa.array(map(spell, column), pa.string())
        for name, column in frame.items()
    }
    return typed_cells(request.path, pa.table(columns))
