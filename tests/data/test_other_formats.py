"""Formats of other programs give what their own readers give."""

import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fedboost.base.config import Columns, Data
from fedboost.base.errors import FedBoostError
from fedboost.data.sources import open_clients, open_site


def rows_of(path, **keys):
    return open_site("s", path, Columns(target="y", test_fraction=0, **keys))[0]


def arff(kind, cells, ends=("", "", "")):
    rows = "".join(f"{cell},{at}.5{ends[at]}\n% a remark\n" for at, cell in enumerate(cells))
    return f"@relation r\n@attribute 'the cell' {kind}\n@attribute y numeric\n@data\n{rows}"


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ('date "MM.dd.yyyy"', ["03.04.2021", "03.05.2021", "?"]),
        ("DATE 'd/M/yy'", ["4/3/21", "5/3/21", "?"]),
        ('date "dd MMM yyyy"', ['"04 Mar 2021"', '"05 Mar 2021"', "?"]),
        ("date", ["2021-03-04T00:00:00", "2021-03-05T00:00:00", "?"]),
    ],
)
def test_arff_dates_go_by_their_declared_pattern(write, kind, cells):
    found = rows_of(write(arff(kind, cells), "t.arff")).X["the cell"]
    assert found.dt.strftime("%F").fillna("").tolist() == ["2021-03-04", "2021-03-05", ""]


def test_arff_integers_are_numbers_and_its_weights_count(write):
    client = rows_of(write(arff("integer", [1.5, 2, 0.25], (",{3}", "", ", {0.5}")), "t.arff"))
    assert client.X.to_dict("list") == {"the cell": [1.5, 2, 0.25]}
    assert client.weight.tolist() == [3, 1, 0.5]


@pytest.mark.parametrize("suffix", ["xpt", "sav", "dta"])
@pytest.mark.parametrize("count", [3, 4, 5])
def test_no_last_row_is_lost_to_blank_text(tmp_path, suffix, count):
    frame = pd.DataFrame({"y": np.arange(count) + 0.5, "dose": 0.0, "note": "a"})
    frame.loc[0, "note"] = "x" * 24
    write = getattr(pyreadstat, {"xpt": "write_xport"}.get(suffix, f"write_{suffix}"))
    write(frame, str(path := tmp_path / f"t.{suffix}"))
    client = rows_of(path)
    assert client.X.assign(y=client.y).to_dict("list") == frame.to_dict("list")


def test_value_labels_stand_for_codes_and_not_for_a_measure(tmp_path):
    frame = pd.DataFrame({"sex": [1, 2, 1], "age": [31, 99, 40], "grade": [1, 2, 3], "y": 0.5})
    frame["dose"] = np.float32(0.1)
    labels = {"sex": {1: "f", 2: "m"}, "age": {99: "or more"}, "grade": {1: "a", 2: "b", 3: "b"}}
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, value_labels=labels)
    expected = {"age": [31, 99, 40], "dose": [0.1] * 3, "grade": [1, 2, 3], "sex": [*"fmf"]}
    assert rows_of(path).X.to_dict("list") == expected


def test_an_opendocument_sheet(tmp_path):
    def row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = row(*map(text.format, "xy")) + row(*map(number.format, (1.234, 0.5)))
    with zipfile.ZipFile(path := tmp_path / "t.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="s">{rows}</table:table>'
        file.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
    client = rows_of(path, decimal=",")
    assert (client.X["x"].tolist(), client.y.tolist()) == ([1.234], [0.5])


def test_rs_row_names_are_left_out_unless_they_may_be_data(write):
    client = rows_of(write('"x" "y"\n"1" 7 0.5\n"2" 8 1.5\n', "t.txt"))
    assert (client.X["x"].tolist(), client.y.tolist()) == ([7, 8], [0.5, 1.5])
    with pytest.raises(FedBoostError, match="too many cells"):
        rows_of(write("x,y\n1.5,7,0\n2.5,8,1\n"))


def test_a_second_copy_of_a_sites_file_is_passed_over_unless_it_differs(write, tmp_path):
    frame, settings = pd.DataFrame({"x": [1, 2], "y": [0.5, 1.5]}), {"test_fraction": 0}
    write(frame, "sites/a.csv")
    write("x", "sites/a.rds")
    frame.to_parquet(tmp_path / "sites/a.parquet")
    opened = open_clients(Data(data=tmp_path / "sites", target="y", **settings))
    assert list(opened.clients) == ["a"] and "a.parquet, a.rds" in opened.notes[0]
    frame.assign(x=[1, 3]).to_parquet(tmp_path / "sites/a.parquet")
    with pytest.raises(FedBoostError, match="would both be client 'a'"):
        open_clients(Data(data=tmp_path / "sites", target="y", **settings))


def test_a_map_matches_by_value_and_one_that_matches_nothing_is_named(write, tmp_path):
    write("x,y\n999.0,0.5\n1.50,1.5\n1.5,2.5\n", "sites/a.csv")
    write("x,y\n3,0.5\n", "sites/b.csv")
    maps = ["x:999=", "1.5=2", "x:998="]
    opened = open_clients(Data(data=tmp_path / "sites", target="y", map=maps, test_fraction=0))
    assert opened.clients["a"].X["x"].fillna(-1).tolist() == [-1, 2, 2]
    assert [note for note in opened.notes if "--map" in note] == [
        "In all the files, --map 'x:998=' matches no cell."
    ]


def test_the_bad_cells_of_all_files_and_columns_are_listed_at_once(write, tmp_path):
    frame = pd.DataFrame({"a": range(40), "day": "2024-01-31", "y": 0.5}).astype(str)
    first, second = frame.copy(), frame.copy()
    first.loc[[3, 9], "a"], first.loc[5, "day"] = ["clotted", "<5"], "soon"
    second.loc[7, "y"] = "lost"
    write(first, "sites/a.csv"), write(second, "sites/b.csv")
    settings = Data(data=tmp_path / "sites", target="y", task="regression", test_fraction=0)
    with pytest.raises(FedBoostError, match="3 columns cannot be read") as refusal:
        open_clients(settings)
    named = "line 5", "'clotted'", "'<5' (line 11)", "'soon'", "b.csv, line 9", "--stray-as-missing"
    assert all(each in str(refusal.value) for each in named)
    clients = open_clients(settings.model_copy(update={"stray_as_missing": True})).clients
    assert clients["a"].X.isna().sum().tolist() == [2, 1] and len(clients["b"].y) == 39
