"""Formats of other programs, each of which a library reads."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.arrays import typed_cells
from fedboost.data.tables.cells import Cells, ReadRequest, spell
from fedboost.data.tables.unpack import check_shape, opening, read_bytes, read_text, suffix_of

# By suffix: ReadStat's function, and what the file is.
STATISTICAL = {
    ".dta": ("read_dta", "a Stata file"),
    ".sas7bdat": ("read_sas7bdat", "a SAS file"),
    ".xpt": ("read_xport", "a SAS file"),
    ".sav": ("read_sav", "an SPSS file"),
    ".zsav": ("read_sav", "an SPSS file"),
    ".por": ("read_por", "an SPSS file"),
}
ARFF_WEIGHT = "instance weight"

_ATTRIBUTE = re.compile(
    r"""^([ \t]*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)(integer|date)\b[ \t]*(.*?)[ \t\r]*$""",
    re.I | re.M,
)
_ROW_WEIGHT = re.compile(r",\s*\{\s*([\d.eE+-]+)\s*\}\s*$")
_ISO = "yyyy-MM-dd'T'HH:mm:ss"
_JAVA_FIELDS = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"} | dict(
    zip("yMdDHhmsSaEZX", (f"%{letter}" for letter in "YmdjHIMSfpazz"), strict=True)
)


def read_arff(request: ReadRequest) -> Cells:
    """Read ARFF as Weka does. The library would cut `integer` values short, and knows no dates."""
    import arff

    patterns = {}

    def retyped(attribute: re.Match[str]) -> str:
        if attribute[2].lower() == "integer":
            return f"{attribute[1]}numeric"
        name = attribute[1].split(maxsplit=1)[1].strip().strip("'\"")
        quoted = re.fullmatch(r"""(["'])(.*)\1""", attribute[3])
        patterns[name] = (quoted[2] if quoted else attribute[3]).replace("\\'", "'") or _ISO
        return f"{attribute[1]}string"

    with opening(request.path, "an ARFF file of one table"):
        text = _ATTRIBUTE.sub(retyped, read_text(request.path, request.reading.encoding))
        lines = [line.strip() for line in io.StringIO(text, newline=None)]
        content = arff.load([_ROW_WEIGHT.sub("", line) for line in lines])
        frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
        for name, pattern in patterns.items():
            frame[name] = _java_dates(frame[name], pattern)
        rows = [line for line in lines if line and not line.startswith("%")]
        weights = [_ROW_WEIGHT.search(line) for line in rows[len(rows) - len(frame) :]]
        if any(weights):
            frame[ARFF_WEIGHT] = [float(weight[1]) if weight else 1.0 for weight in weights]
        cells = _cells(request, frame)
    cells.implied = {"--weight": ARFF_WEIGHT} if any(weights) else {}
    return cells


def _java_dates(texts: "pd.Series[Any]", pattern: str) -> "pd.Series[Any]":
    """Parse dates by a pattern of Java's SimpleDateFormat."""

    def field(found: re.Match[str]) -> str:
        if found[1] is not None:  # quoted letters
            return found[1]
        return _JAVA_FIELDS.get(found[0]) or _JAVA_FIELDS[found[2]]

    form = "ISO8601" if pattern == _ISO else re.sub(r"'([^']*)'|([A-Za-z])\2*", field, pattern)
    return pd.to_datetime(texts, format=form, utc=True).dt.tz_localize(None)


def read_libsvm(request: ReadRequest) -> Cells:
    """Read a LIBSVM file. Index 7 is column `x7`, and the label is `y`."""
    from sklearn.datasets import load_svmlight_file

    with opening(request.path, "a LIBSVM file with one label a row"):
        text = read_text(request.path, request.reading.encoding)
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
        used = np.unique(X.indices)
        check_shape(request.path, len(y), len(used))
        X = type(X)((X.data, np.searchsorted(used, X.indices), X.indptr), (len(y), len(used)))
        cells = _cells(request, pd.DataFrame(X.toarray(), columns=used).add_prefix("x").assign(y=y))
    cells.implied = {"--target": "y"}
    cells.sparse = True
    return cells


def read_statistical(request: ReadRequest) -> Cells:
    """Read a file of Stata, SAS or SPSS."""
    import pyreadstat

    path = request.path
    function, form = STATISTICAL[suffix_of(path)]
    read = getattr(pyreadstat, function)
    content = read_bytes(path)
    encoding = request.reading.encoding
    if function == "read_xport":  # the format records none
        encoding = encoding or "windows-1252"
    with opening(path, form):
        layout = read(io.BytesIO(content), metadataonly=True)[1]
        check_shape(path, layout.number_rows or 1, layout.number_columns)
        options = {"encoding": encoding} if encoding else {}
        frame, layout = read(io.BytesIO(content), **options)
        for name, kind in layout.readstat_variable_types.items():
            if kind == "float" and frame[name].dtype.kind == "f":  # so that 0.1 stays 0.1
                frame[name] = frame[name].astype(np.float32)
        for name, labels in layout.variable_value_labels.items():
            frame[name] = _labelled(frame[name], labels)
        if not frame.columns.size:
            raise FedBoostError(f"{path}: damaged, or not {form}")
        return _cells(request, frame)


def _labelled(codes: "pd.Series[Any]", labels: dict[Any, str]) -> "pd.Series[Any]":
    """Return a column's labels if each value has its own. A measure with a few stays numbers."""
    held = codes.dropna().unique().tolist()
    is_whole = len({labels[code] for code in held if code in labels}) == len(held)
    return codes.map(labels).astype(object) if is_whole else codes


def _cells(request: ReadRequest, frame: pd.DataFrame) -> Cells:
    check_shape(request.path, *frame.shape)
    columns = {
        name: column if column.dtype.kind != "O" else pa.array(map(spell, column), pa.string())
        for name, column in frame.items()
    }
    return typed_cells(request.path, pa.table(columns))
