"""From files and folders to clients."""

import pickle

import numpy as np
import pandas as pd
import pytest

from fedboost.base.config import Columns, Data
from fedboost.base.errors import FedBoostError
from fedboost.data import sources
from fedboost.data.holdout import hold_out
from fedboost.data.provenance import Provenance
from fedboost.data.sources import open_clients, open_site


def clients_of(path, **settings):
    return open_clients(Data(data=path, **settings)).clients


def contents(clients):
    def plain(X, y, domain, *_):
        X = X.to_csv(header=False) if isinstance(X, pd.DataFrame) else X
        return [None if part is None else list(part) for part in (X, y, domain)]

    return {
        name: (plain(client.X, client.y, client.domain), client.test and plain(*client.test))
        for name, client in clients.items()
    }


def test_every_form_gives_the_same_clients(table, saved, write):
    settings = {"target": "label", "client": "site", "test_group": "when", "domain": "smoker"}
    clients = clients_of(saved, **settings)
    assert list(clients) == ["007", "7", "NA", "Zürich"]
    assert contents(clients) == contents(clients_of(write(table), **settings))


def test_order_and_spelling_of_columns_change_nothing(table, write):
    other = write(table.iloc[:, ::-1].rename(columns=str.upper), "other.csv")
    first, second = (
        clients_of(path, target="label", client="site") for path in (write(table), other)
    )
    assert contents(first) == contents(second)
    assert list(first["7"].X) == ["age", "colour", "ratio", "score", "smoker", "when"]
    assert Provenance.of(first["7"].test[0]).order[:2] == ("when", "score")


@pytest.mark.parametrize(
    "split", [{}, {"test_latest": "when"}, {"test_group": "age"}, {"domain": "colour"}]
)
def test_one_file_a_folder_a_data_set_and_a_site_agree(table, write, tmp_path, split):
    twins = pd.concat([table, table[:40].assign(site="7"), table[:6]])
    for name, rows in twins.groupby("site"):
        write(rows, f"folder/{name}.csv")
    twins.to_parquet(tmp_path / "set", partition_cols=["site"])
    write(twins[:70], "months/1.csv")
    write(twins[70:].rename(columns=str.upper), "months/2.csv")
    settings = {"target": "label", "seed": 3, **split}

    expected = contents(clients_of(write(twins), client="site", **settings))
    assert contents(clients_of(tmp_path / "folder", drop="site", **settings)) == expected
    assert contents(clients_of(tmp_path / "months", client="site", **settings)) == expected
    assert (
        contents(pickle.loads(pickle.dumps(clients_of(tmp_path / "set", **settings)))) == expected
    )
    site, _ = open_site("7", tmp_path / "folder/7.csv", Columns(drop="site", **settings))
    assert contents({"7": site})["7"] == expected["7"]


def test_files_are_split_as_hold_out_splits_and_new_rows_move_no_other(table, write):
    settings = {"target": "label", "client": "site"}
    split = clients_of(write(table), **settings)
    whole = clients_of(write(table), test_fraction=0, **settings)
    for name, client in clients_of(write(table[99::-1]), **settings).items():
        assert hold_out(whole[name], 0.2, 0).test[1].tolist() == split[name].test[1].tolist()
        assert set(client.test[0].ratio) <= set(split[name].test[0].ratio)
        assert set(client.X.ratio) <= set(split[name].X.ratio)
    assert hold_out(split["7"], 0.5, 1).test[1].tolist() == split["7"].test[1].tolist()


def test_latest_rows_and_whole_groups(table, write):
    path, settings = write(table), {"target": "label", "client": "site"}
    for client in clients_of(path, test_latest="when", **settings).values():
        assert client.X.when.max() < client.test[0].when.min()
        assert len(client.test[1]) == pytest.approx(len(client.y) / 4, abs=1.5)
    clients = clients_of(path, test_group="age", **settings).values()
    tested = {age for client in clients for age in client.test[0].age}
    assert tested and tested.isdisjoint(age for client in clients for age in client.X.age)


def test_test_file(write):
    train = write("site,a,y\nbern,1,0\nbasel,2,1\n")
    test = write("Y,A,Site,extra\n1,3,bern,x\n0,4,chur,x\n", "test.csv")
    clients = clients_of(train, target="y", client="site", test=test)
    found = {
        name: (c.X.a.tolist(), c.test[0].values.tolist()) for name, c in list(clients.items())[:2]
    }
    assert found == {"basel": ([2], []), "bern": ([1], [[3]])}
    assert (len(clients["chur"].y), clients["chur"].test[1].tolist()) == (0, [0])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"target": "num"}, [0.0, 2.0]),
        ({"target": "NUM > 0"}, [False, True]),
        ({"target": "num!=2.0"}, [True, False]),
        ({"target": "pay"}, ["<=50K", ">50K"]),
        ({"target": "pay==>50K"}, [False, True]),
        ({"target": "a>b"}, [True, False]),
        ({"target": "day>=2024-02-01"}, [False, True]),
        ({"target": "num", "task": "density"}, ["0", "2"]),
    ],
)
def test_targets(write, settings, expected):
    path = write(
        "c,num,pay,a>b,day\nk,0,<=50K,TRUE,2024-01-31\nk,?,,NA,\nk,2.0,>50K,false,2024-02-01"
    )
    source = open_clients(Data(data=path, client="c", test_fraction=0, **settings))
    assert repr(source.clients["k"].y.tolist()) == repr(expected)
    assert source.notes == ("table.csv: left out 1 row without a target, from line 3.",)


def test_npz_of_x_y_and_client(tmp_path):
    X = np.arange(24.0).reshape(2, 12)
    np.savez(tmp_path / "t.npz", X=X, y=[0, 1], client=[7, 8])
    features = clients_of(tmp_path / "t.npz", test_fraction=0)["8"].X
    assert features[list(Provenance.of(features).order)].values.tolist() == [X[1].tolist()]


def test_text_from_a_column_or_from_files(write, tmp_path):
    path = write("play,role,text\na/b,c,NA\na,b/c,to be\na,b/c,\n")
    clients = clients_of(path, text="text", client=("play", "role"), test_fraction=0)
    assert {name: c.X for name, c in clients.items()} == {"a\\/b/c": ["NA"], "a/b\\/c": ["to be"]}
    for name in ("St. Mary.txt", "README.md", ".hidden.txt", "~$lock.txt", "cover.png"):
        write("one, two\n\nthree\n", f"books/{name}")
    for asked in ({"task": "text"}, {"text": "anything"}):
        source = open_clients(Data(data=tmp_path / "books", test_fraction=0, **asked))
        assert contents(source.clients) == {"St. Mary": ([["one, two", "three"], None, None], None)}
        assert "cover.png" in source.notes[0]


def test_partitions_keep_every_row_and_dirichlet_skews_labels(write):
    frame = pd.DataFrame({"a": range(2000), "y": [0, 1] * 1000})

    def shares(rows, **settings):
        clients = clients_of(write(rows), target="y", test_fraction=0, **settings).values()
        assert sorted(a for client in clients for a in client.X.a) == list(range(2000))
        return [client.y.mean() for client in clients]

    assert len(shares(frame)) == 10
    assert np.std(shares(frame, partition="iid")) < 0.1
    skewed = shares(frame, partition="dirichlet", concentration=0.2)
    assert np.std(skewed) > 0.2
    assert skewed == shares(frame[::-1], partition="dirichlet", concentration=0.2)


def test_data_sets_and_large_folders_are_read_on_demand(write, tmp_path, monkeypatch):
    frame = pd.DataFrame({"play": ["a/b", "c"], "role": "x", "a": 1, "y": [0, 1]})
    frame.to_parquet(tmp_path / "set", partition_cols=["play", "role"])
    write("", "set/_SUCCESS")
    write("damaged", "set/play=c/role=x/more.parquet")
    clients = clients_of(tmp_path / "set", target="y", test_fraction=0)
    assert list(clients) == ["a/b", "c"] and "d" not in clients
    assert clients["a/b"].X.to_dict("list") == {"a": [1], "role": ["x"]}
    with pytest.raises(FedBoostError, match=r"more\.parquet"):
        clients["c"]
    assert list(clients_of(tmp_path / "set", target="y", client=("play", "role"))) == [
        "a\\/b/x",
        "c/x",
    ]

    monkeypatch.setattr(sources, "_MOST_FILES_AT_ONCE", 1)
    write("a,y\n1,0\n", "many/good.csv")
    write("", "many/bad.csv")
    assert clients_of(tmp_path / "many", target="y", test_fraction=0)["good"].y.tolist() == [0]


def test_a_clients_parts_may_differ_in_kind_or_be_empty(tmp_path):
    folder = tmp_path / "site=a"
    folder.mkdir()
    first = pd.DataFrame({"code": [1], "day": [pd.Timestamp("2024-01-01")], "y": ["no"]})
    first.to_parquet(folder / "0.parquet")
    first.assign(code="x", day=None, y="yes").to_parquet(folder / "1.parquet")
    first[:0].to_parquet(folder / "2.parquet")
    client = clients_of(tmp_path, target="y", test_fraction=0)["a"]
    assert (client.X.code.tolist(), client.X.day.dtype.kind) == (["1", "x"], "M")
    assert client.y.tolist() == ["no", "yes"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": None}, "--target or --text"),
        ({"target": "nope>0"}, "no column 'nope' for --target. Its columns are c, a, y"),
        ({"target": "a>few"}, "needs a number or a date"),
        ({"target": "c"}, "both --target and --client"),
        ({"target": "twice"}, "ambiguous"),
        ({"target": "gap", "missing": "x"}, "no row has a target"),
        ({"task": "regression"}, "line 2, column 'y': 'no' is not a number"),
        ({"drop": "typo"}, "no column 'typo' for --drop"),
        ({"client": "gap"}, "line 3, column 'gap': empty"),
        ({"client": (), "clients": 3}, "more than the 2 rows"),
        ({"partition": "iid"}, "--client and --partition cannot"),
        ({"test_latest": "gap"}, "needs a number or a date in every row"),
        ({"test_group": "c"}, "of the 1 groups"),
    ],
)
def test_settings_that_do_not_fit(write, settings, message):
    path = write("c,a,y,gap,twice,twice\nk,1,no,x,1,2\nk,2,yes,,3,4\n")
    with pytest.raises(FedBoostError, match=message):
        clients_of(path, **{"target": "y", "client": "c", **settings})


def test_folders_that_do_not_fit(write, tmp_path):
    with pytest.raises(FedBoostError, match="no data files"):
        clients_of(tmp_path, target="y")
    write("a,y\n1,0\n", "bern.csv")
    with pytest.raises(FedBoostError, match="no column 'typo' for --drop in any file"):
        clients_of(tmp_path, target="y", drop="typo")
    write("a,y\n2,0\n", "bern.tsv")
    with pytest.raises(FedBoostError, match=r"bern\.csv and bern\.tsv would both be client 'bern'"):
        clients_of(tmp_path, target="y")
