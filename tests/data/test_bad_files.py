"""Files that are refused, with the place and the cause."""

import gzip
import io
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedboost.base.config import Reading
from fedboost.base.errors import FedBoostError
from fedboost.data.tables import unpack
from tests.data.support import read_table


def refusal(path, kinds=None, **reading):
    with pytest.raises(FedBoostError) as caught:
        read_table(path, Reading(**reading), kinds=kinds)
    assert path.name in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("\n,,\n", "t.csv", "empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("1,2\n3,4\n", "t.csv", "--header-row"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "t.csv", "line 3: too many cells"),
        ("a;b\n1;2\n3;4;5\n6;7\n", "t.csv", "line 3: too many cells"),
        ("a,b\nu,v,w\nx,y\n", "t.csv", "line 2: too many cells"),
        ("a,b,c\n1,2,3\n4,5", "t.csv", "line 3: too few cells"),
        ('a,b\n1,"x\n2,y\n', "t.csv", "line 2: a quotation mark"),
        ("a,b\n1,2\n\nold,4\n5,6\n", "t.csv", "line 4, column 'a': 'old' is not a number"),
        ("a,b\n1,2\ninf,4\n5,6\n", "t.csv", "line 3, column 'a': 'inf' is not a number"),
        ("a;b\n1,234;x\n", "t.csv", "--decimal"),
        ("a,b\n01/02/2024,x\n", "t.csv", "--dates day-first"),
        ("a\n2024-01-01\n2024-02-30\n2024-01-02\n", "t.csv", "line 3, column 'a'"),
        ("a,b\n1,2\n".encode("utf-16-le"), "t.csv", "--encoding"),
        ('{"a": 1}\n{"a": }\n', "t.jsonl", "line 2, character 7"),
        ('{"a": 1}\n3\n', "t.jsonl", "line 2: not an object"),
        ('{"a": ' * 100_000, "t.jsonl", "not JSON"),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-9], "t.csv.gz", "damaged"),
        ("a,b\n1,2\n", "t.xlsx", "not an Excel workbook"),
        ("a,b\n1,2\n", "t.parquet", "not a Parquet file"),
        ("a,b\n1,2\n", "t.npz", "not an NPZ file"),
        ("a,b\n1,2\n", "t.xls", "if it is text, name it .csv"),
        ("a,b\n1,2\n", "t.pkl", "a pickle can run code"),
        ("a," * 20_000 + "a\n", "t.csv", "the limit is 20,000"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_message(write, content, name, message):
    assert message in refusal(write(content, name))


def test_flags_that_do_not_fit(write, tmp_path):
    path = write("a,b\né,x\n")
    assert "line 2, column 'b': 'x' is not a number" in refusal(path, {"b": "number"})
    assert "line 2, column 'b': 'x' is not a date" in refusal(path, {"b": "date"})
    assert "line 2: not ascii" in refusal(path, encoding="ascii")
    assert "--header-row" in refusal(path, header_row=9)
    assert "no such file" in refusal(tmp_path / "absent.csv")
    pd.DataFrame({"a": [1]}).to_excel(tmp_path / "t.xlsx")
    assert "Its sheets are 'Sheet1'" in refusal(tmp_path / "t.xlsx", sheet="other")


def test_npz_is_never_unpickled_nor_believed(tmp_path):
    path = tmp_path / "t.npz"
    np.savez(path, a=np.array([{}], object))
    assert "pickled" in refusal(path)
    np.savez(path, a=np.zeros(2), b=np.zeros(3))
    assert "a (2,), b (3,)" in refusal(path)
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    assert refusal(path).startswith((f"{path}: too large", f"{path}: damaged"))


def test_bombs(write, tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "ALWAYS_ALLOWED_BYTES", 1_000)
    monkeypatch.setattr(unpack, "MOST_BYTES", 10**7)
    zeros = b"0" * 5_000_000
    assert "300 times its size" in refusal(write(gzip.compress(zeros), "t.csv.gz"))
    for name in ("t.xlsx", "t.npz"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("member", zeros)
        assert "300 times its size" in refusal(tmp_path / name)
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"a": [zeros]}), path, compression="zstd")
    assert "300 times its size" in refusal(path)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["x" * 2_000])
    pq.write_table(pa.table({"a": repeated}), path, store_schema=False)
    assert "more than the limit" in refusal(path)
    monkeypatch.setattr(unpack, "MOST_CELLS", 9_999)
    assert "limit of 9,999 cells" in refusal(path)


def test_damage_anywhere_never_gives_a_traceback(saved):
    content, generator = saved.read_bytes(), np.random.default_rng(0)
    refused = 0
    for place in [0, *generator.integers(len(content), size=4)]:
        for damaged in (content[:place], content[:place] + b'\xff"\0' + content[place + 3 :]):
            saved.write_bytes(damaged)
            try:
                assert len(read_table(saved, Reading()).frame) <= 120
            except FedBoostError as error:
                refused += 1
                assert saved.name in str(error)
    assert refused


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.sampled_from([*',,;\t\n\n\r" .-a1é\\', "1/2/24", "1e999", "Total"]), max_size=30)
)
def test_any_text_is_read_or_refused(write, pieces):
    with suppress(FedBoostError):
        frame = read_table(write("".join(pieces)), Reading()).frame
        assert len(frame) and frame.columns.is_unique and frame.index.is_monotonic_increasing
