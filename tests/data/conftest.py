import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest


@pytest.fixture
def table():
    generator, rows = np.random.default_rng(0), 120
    score = generator.normal(0, 2000, rows).round(9)
    score[5] = np.nan
    return pd.DataFrame(
        {
            "site": generator.choice(["007", "7", "NA", "Zürich"], rows),
            "when": np.datetime64("2024-01-01") + generator.integers(0, 300, rows),
            "score": score,
            "ratio": generator.integers(1000, 9000, rows) / 1000,
            "age": generator.integers(20, 80, rows),
            "smoker": generator.random(rows) < 0.5,
            "colour": generator.choice(["red", "dark, green", 'a "b"'], rows),
            "label": generator.choice(["yes", "no"], rows),
        }
    )


def _workbook(frame, path):
    book = openpyxl.Workbook()
    book.active.append(list(frame))
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
        book.active.append(row)
    book.save(path)


def _json_lines(frame, path):
    lines = (json.dumps(record, default=str) for record in frame.to_dict("records"))
    path.write_text("\n".join(lines))


def _npz(frame, path):
    arrays = {name: column.to_numpy() for name, column in frame.items()}
    np.savez(path, **{k: v.astype(str) if v.dtype == object else v for k, v in arrays.items()})


def _text(encoding="utf-8", **options):
    return lambda frame, path: frame.to_csv(path, index=False, encoding=encoding, **options)


FORMS = {
    "plain.csv": _text(),
    "packed.CSV.gz": lambda frame, path: path.write_bytes(
        gzip.compress(frame.to_csv(index=False).encode())
    ),
    "marked.csv": _text("utf-8-sig", lineterminator="\r\n", quoting=1),
    "german.csv": _text("cp1252", sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.csv": _text(date_format="%m/%d/%Y", na_rep="N/A"),
    "unicode.txt": _text("utf-16", sep="\t", date_format="%d %b %Y"),
    "pipes.dat": _text(sep="|", na_rep="?", lineterminator="\r"),
    "indexed.csv": lambda frame, path: frame.to_csv(path),
    "book.xlsx": _workbook,
    "columns.parquet": lambda frame, path: frame.set_axis(frame.index[::-1] ** 2).to_parquet(path),
    "records.jsonl": _json_lines,
    "arrays.npz": _npz,
}


@pytest.fixture(params=FORMS)
def saved(request, table, tmp_path):
    """The path of `table`, saved in each form in turn."""
    FORMS[request.param](table, tmp_path / request.param)
    return tmp_path / request.param


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
