"""Other programs' files are read, or the message says what they are."""

import json

import pandas as pd
import pytest

from fedboost import FedBoostError
from fedboost.base.config import Data
from fedboost.data.agree import agree
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import describe
from fedboost.data.inputs import conform
from fedboost.data.sources import open_clients

ARFF = "% two rows\n@RELATION r\n@attribute x0 real\n@attribute x1 {a,'b c'}\n@attribute y real\n"
LEAF = {"users": ["u"], "user_data": {"u": {"x": [[1.5, "a"], [2, "b c"]], "y": [0, 1]}}}
ROWS = pd.DataFrame({"x0": [1.5, 2], "x1": ["a", "b c"], "y": [0, 1]})


def clients(path, **keys):
    return open_clients(Data(data=path, test_fraction=0, clients=1, **keys)).clients


@pytest.mark.parametrize(
    ("content", "name", "keys"),
    [
        ("1.5;a;0\n2;b c;1\n", "t.data", {"header": False, "target": "x2"}),
        (ARFF + "@data\n1.5,a,0\n2,'b c',1\n", "t.arff", {"target": "y"}),
        (ARFF + "@data\n1.5,a,0\n2,'b c',1\n", "t.txt", {"target": "y"}),
        (json.dumps(LEAF, indent=1), "t.json", {}),
        ('"","x0","x1","y"\n"1",1.5,"a",0\n"2",2,"b c",1\n', "r.csv", {"target": "y"}),
        (None, "t.dta", {"target": "y"}),
    ],
    ids=range(6),
)
def test_the_same_rows(write, content, name, keys):
    path = write(content or "", name)
    if content is None:
        ROWS.to_stata(path, write_index=False)
    (client,) = clients(path, **keys).values()
    assert client.X.assign(y=client.y).to_dict() == ROWS.to_dict()


def test_an_index_that_a_libsvm_file_never_uses_is_zero_there(write, tmp_path):
    write("+1 1:0.5 90000000:2\n-1 1:3\n", "sites/a.txt")
    write("# made up\n-1 2:7\n", "sites/b.libsvm")
    sites = clients(tmp_path / "sites")
    schema = agree([describe(client) for client in sites.values()])
    assert [(each.name, each.gaps) for each in schema.columns] == [
        (name, False) for name in ("x1", "x2", "x90000000")
    ]
    tables = [conform(ClientRows.training(each), schema).inputs.X for each in sites.values()]
    assert pd.concat(tables).to_numpy().tolist() == [[0.5, 0, 2], [3, 0, 0], [0, 7, 0]]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("3,1\n4,0\n", "t.csv", "line 1 looks like data.*--no-header"),
        ("3,red,no\n4,blue,yes\n", "t.csv", "line 1 looks like data.*--no-header"),
        ("a,red,no\na,red,yes\n", "t.csv", "line 1 looks like data.*--no-header"),
        ("Sion,,\nn,site,y\n1,a,0\n2,a,1\nBrig,,\nn,site,y\n3,b,1\n", "t.csv", "stacks a table"),
        ("Sion\nn,site,y\n1,a,0\n2,a,1\nBrig\nn,site,y\n3,b,1\n", "t.csv", "stacks a table"),
        ("redcap_repeat_instrument,site,y\n,a,\nvisit,,1\n", "t.csv", "REDCap.*copy them"),
        ("n,site,y\n70,a,0\n80,a,1\n>=90,a,1\n", "t.csv", "--map 'n:>=90=90'"),
        ('{"site": {"0": "a"}, "y": {"0": 1}}', "t.json", 'orient="records"'),
        ("@relation r\n@attribute y relational\n@data\nx\n", "t.arff", "ARFF file of one table"),
        ("x", "t.sav", "not an SPSS file"),
        ("x", "t.RData", "write.csv"),
        ("x", "t.sas7bdat", "not a SAS file"),
    ],
    ids=range(12),
)
def test_the_message_names_what_it_is(write, content, name, message):
    with pytest.raises(FedBoostError, match=message):
        clients(write(content, name), target="y", client="site")


def test_a_bound_that_is_mapped_keeps_its_row(write):
    path = write("n,y\n70,0\n>=90,1\n")
    (client,) = clients(path, target="y", map="n:>=90=90").values()
    assert client.X["n"].tolist() == [70, 90]
