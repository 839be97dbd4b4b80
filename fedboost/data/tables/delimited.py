"""CSV, TSV and other delimited text."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from fedboost.base.errors import FedBoostError
from fedboost.data.tables.cells import Cells, ReadRequest
from fedboost.data.tables.other_formats import read_arff, read_libsvm
from fedboost.data.tables.tabulate import Row, tabulate
from fedboost.data.tables.unpack import MOST_CELL_CHARACTERS, lines_of, read_text, suffix_of

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)  # a first line that Excel obeys
_LIBSVM = re.compile(
    r"(#.*\n|[-+.\d]*\s*\n){0,99}+[-+.\de]+( +(qid|\d+):[-+.\deE]+)+ *(#|\r?$)", re.M
)
_ARFF = re.compile(r"(%.*\n|\s)*+@relation\s", re.IGNORECASE)
_SAMPLE = 20_000


def read_delimited(request: ReadRequest) -> Cells:
    """Read delimited text, unless it begins as a LIBSVM or an ARFF file does."""
    path = request.path
    reading = request.reading
    text = read_text(path, reading.encoding)
    if _LIBSVM.match(text):
        return read_libsvm(request)
    if _ARFF.match(text):
        return read_arff(request)
    separator = separator_named(reading.separator)
    if declared := _DECLARED.match(text):
        separator = separator or declared[1]
        text = text[declared.end() - 1 :]

    sample = text[: max(text.rfind("\n", 0, _SAMPLE) + 1, _SAMPLE // 2)]
    usual = ",;\t|" if suffix_of(path) in (".csv", ".tsv") else ",;\t| "
    import clevercsv  # it takes a fifth of a second, which a run on arrays need not pay

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(separator or usual))
    separator = separator or (dialect and dialect.delimiter) or ","  # one column has none
    # Tab-separated files often quote nothing, and then a quotation mark is only text.
    quoted = separator != "\t" or '"' not in sample or not dialect or dialect.quotechar == '"'
    rows = _rows(path, text, separator, quoted)
    cells = tabulate(request, rows, "line")
    cells.separator = separator
    return cells


def separator_named(name: str | None) -> str | None:
    """Return the character that a value of `--separator` stands for."""
    separator = name and _SEPARATORS.get(name.lower(), name)
    if separator and (len(separator) > 1 or separator in '"\r\n'):
        raise FedBoostError(f"--separator takes one character, 'tab' or 'space', not {separator!r}")
    return separator


def _rows(path: Path, text: str, separator: str, quoted: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))
    reader = csv.reader(
        lines_of(text),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for row in reader:
            if len(row) != 1 or not row[0].startswith("```"):  # a code fence, pasted along
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise FedBoostError(
            f"{path}, line {line}: a quotation mark is out of place or never closed, "
            f"or a cell is too long ({error})"
        ) from None
