"""Files that are read, however they were saved."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedboost.base.config import Reading
from fedboost.data.tables import read_lines
from fedboost.data.tables.numbers import readings
from tests.data.support import read_table


def values(path, *, as_text=(), kinds=None, **reading):
    frame = read_table(path, Reading(**reading), as_text=as_text, kinds=kinds).frame
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def test_every_form_gives_the_same_frame(table, saved):
    expected = table.astype({"age": float, "smoker": float, "when": "datetime64[us]"})
    frame = read_table(saved, Reading(), as_text=["Site"]).frame
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), expected, check_exact=True)


@pytest.mark.parametrize(
    "text",
    [
        "Patients\n\na,b,c\n1,x,2.5\n3,y,4\n",
        "Patients, 2024,\n,,\na,b,c\n1,x,2.5\n3,y,4\n",
        "Exported,2024-01-02\nBy,Anna\n\na,b,c\n1,x,2.5\n3,y,4\n",
        "Person,,Lab\na,b,c\n1,x,2.5\n3,y,4\n",
        "Person,Person,Lab\na,b,c\n1,x,2.5\n3,y,4\n",
        "a,Lab,\n,b,c\n1,x,2.5\n3,y,4\n",
        "a,b,c,\n1,x,2.5,\n\n  \n3,y,4,\n,,,\n",
        "a,b,c\n1,x,2.5,\n3,y,4,\n",
        " a , b ,c \n1 , x, 2.5\n3,y ,4",
        "sep=;\na;b;c\n1;x;2,5\n3;y;4\n",
        "a,b,c\n1,x,2.5\na,b,c\n3,y,4\n",
        "a,b,c\n1,x,2.5\n3,y,4\n4,Total,6.5\n",
        "a,b,c,a\n1,x,2.5,1\n3,y,4,3\n",
        "a,b,c\n1,x\0\0,2.5\n3,y,4\n",
        "```csv\na,b,c\n1,x,2.5\n3,y,4\n```\n",
    ],
)
def test_untidy_files_give_the_clean_result(write, text):
    assert values(write(text)) == {"a": [1, 3], "b": ["x", "y"], "c": [2.5, 4]}


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("a b\n1  2\n3 4\n", "t.dat", {"a": [1, 3], "b": [2, 4]}),
        ("a\nred wine\nwhite wine\n", "t.csv", {"a": ["red wine", "white wine"]}),
        ("a b\tc\nred wine\t1\nrye\t2\n", "t.txt", {"a b": ["red wine", "rye"], "c": [1, 2]}),
        ('a\tb\n"No" he said\t1\nyes\t2\n', "t.tsv", {"a": ['"No" he said', "yes"], "b": [1, 2]}),
        ("a;b\n1,5;2,5\n", "t.csv", {"a": [1.5], "b": [2.5]}),
        (
            "id,2019,2020\nx,1,2\ny,3,4\n",
            "t.csv",
            {"id": ["x", "y"], "2019": [1, 3], "2020": [2, 4]},
        ),
        ("a,A\n1,2\n3,4\n", "t.csv", {"a": [1, 3], "A (2)": [2, 4]}),
        ("a,b\nx,1\ny,2\nTotal,9\n", "t.csv", {"a": ["x", "y", "Total"], "b": [1, 2, 9]}),
        ('[{"a": 1}, {"A": 2, "b": "x"}]', "t.json", {"a": [1, 2], "b": [None, "x"]}),
        ('{"a": 1.234}\n{"a": "12,5"}', "t.jsonl", {"a": [1.234, 12.5]}),
    ],
)
def test_layouts(write, text, name, expected):
    assert values(write(text, name)) == expected


def test_the_index_is_the_line_and_notes_say_what_was_skipped(write):
    table = read_table(write('Title\n\na,b\n1,"two\nlines"\n\n2,x\n3,Total\n'), Reading())
    assert table.frame.index.tolist() == [4, 7]
    assert table.notes == (
        "table.csv: the column names are on line 3; what is above is not read.",
        "table.csv: left out the totals on line 8.",
    )


@pytest.mark.parametrize(
    ("cells", "reading", "expected"),
    [
        (["1,234.5", "1,234"], {}, [1234.5, 1234]),
        (["1.234,5", "1.234"], {}, [1234.5, 1234]),
        (["1\xa0234,5", "1'234"], {}, [1234.5, 1234]),
        (["1.234", "5"], {}, [1.234, 5]),
        (["1.234", "5"], {"decimal": ","}, [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["(12)", "12-", "−12", "１２", "$12", "7%"], {}, [-12, -12, -12, 12, 12, 0.07]),
        (["?", "NA", "n/a", "NaN", "", "1"], {}, [None] * 5 + [1]),
        (["-999.0", "-", "1"], {"missing": ("-999", "-")}, [None, None, 1]),
        (["NA", "EU"], {"missing": ()}, ["NA", "EU"]),
        (["TRUE", "false", ""], {}, [1, 0, None]),
        (["9007199254740993", "1"], {}, ["9007199254740993", "1"]),
        (["1.0", "007", "4+"], {"categorical": "A"}, ["1.0", "007", "4+"]),
        (["1", "2", "4+", "4+"], {}, ["1", "2", "4+", "4+"]),
        (["1.2.10", "1.3.11"], {}, ["1.2.10", "1.3.11"]),
        (["01/02/2024"], {"dates": "day-first"}, [pd.Timestamp("2024-02-01")]),
        (["1/2/24 3:04 PM"], {"dates": "month-first"}, [pd.Timestamp("2024-01-02 15:04")]),
        (["2024-01-01T01:00+01:00", "Jan 1, 2024"], {}, [pd.Timestamp("2024-01-01")] * 2),
    ],
)
def test_values(write, cells, reading, expected):
    text = "a;b\n" + "".join(f"{cell};x\n" for cell in cells)
    assert values(write(text), **reading)["a"] == expected


def test_other_columns_settle_a_decimal_mark(write):
    assert values(write("a;b;c\n1.234;1,234;0,5\n")) == {"a": [1234], "b": [1.234], "c": [0.5]}


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_are_read_to_the_last_bit(number):
    assert readings(repr(number))["."] == number
    assert readings(repr(number).replace(".", ","))[","] == number
    assert readings(f"{number:,}")["."] == number


def test_text_and_binary_floats_agree_to_the_last_bit(write, tmp_path):
    doubles = np.random.default_rng(0).lognormal(0, 8, 500)
    frame = pd.DataFrame({"double": doubles, "single": doubles.astype(np.float32)})
    frame.to_parquet(tmp_path / "t.parquet")
    assert values(write(frame)) == values(tmp_path / "t.parquet")
    assert values(write(frame))["double"] == doubles.tolist()


def test_parquet_columns_of_other_types(tmp_path):
    columns = {"price": [Decimal("1.234")], "photo": [b"\xff"], "tags": [["x"]], "none": [None]}
    pd.DataFrame(columns).to_parquet(tmp_path / "t.parquet")
    expected = {"price": [1.234], "photo": ["\\xff"], "tags": ['["x"]'], "none": [None]}
    assert values(tmp_path / "t.parquet") == expected


def test_given_kinds_find_the_header_and_leave_other_columns_alone(write):
    path = write("x,y,z\nAge,zip,other\n1,01234,1\n?,7.0,2\n3,8,oops\n")
    assert values(path, kinds={"age": "number", "zip": "category"}) == {
        "Age": [1, None, 3],
        "zip": ["01234", "7.0", "8"],
        "other": ["1", "2", "oops"],
    }


def test_flags_override_what_is_found(write):
    path = write("x:y\na:b\nч:1\n".encode("cp1251"))
    assert values(path, encoding="cp1251", separator=":", header_row=2) == {"a": ["ч"], "b": [1]}


def test_sheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for sheet, number in ((book.active, 1), (book.create_sheet("Later"), 2)):
        for row in (["Title"], [], [None, "a", "b"], [None, number, "x"], [None, number]):
            sheet.append(row)
    book.save(path)
    assert values(path) == {"a": [1, 1], "b": ["x", None]}
    assert values(path, sheet="later")["a"] == [2, 2]
    assert (
        "read sheet 'Sheet'; --sheet picks another: 'Later'"
        in read_table(path, Reading()).notes[-1]
    )


def test_values_that_look_mistyped_are_pointed_out(write):
    notes = read_table(write("a,b\nBern,1\nBERN.,2\n"), Reading()).notes
    assert "'Bern' and 'BERN.'" in notes[0]


def test_lines(write):
    path = write("one\xa0two \r\n\r\ncafe\u0301".encode("utf-16"), "book.txt")
    assert read_lines(path, Reading()) == ["one two", "café"]
