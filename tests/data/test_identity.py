"""Values keep their identity, and those that may be one value mistyped are pointed out."""

import json
from datetime import timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from flwr.app import Context, RecordDict

from fedboost import ClientData, FedBoostError
from fedboost.base.config import Data, checked, first_change
from fedboost.client.app import load_site
from fedboost.data.agree import agree
from fedboost.data.check import examine
from fedboost.data.client_data import TEST_SET
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import describe
from fedboost.data.inputs import conform
from fedboost.data.remarks import hazards
from fedboost.data.sources import open_clients
from fedboost.data.values import category_hash


def frame(count=24, start=0, **columns):
    columns = {"y": ["no", "yes"], **columns}
    repeated = {name: (values * count)[:count] for name, values in columns.items()}
    return pd.DataFrame({"n": np.arange(start, start + count) + 0.5, **repeated})


def settings(path, **keys):
    return checked(Data, {"data": path, "target": "y", "test_fraction": 0, "clients": 1} | keys)


def batches(path, text=(), **keys):
    clients = list(open_clients(settings(path, **keys), text).clients.values())
    schema = agree([describe(client) for client in clients], pool_text=text)
    return schema, [conform(ClientRows.training(client), schema) for client in clients]


def said(path, **keys):
    findings = examine(settings(path, **keys))
    return " ".join([*findings.notes, *findings.warnings])


def codes(batch):
    return batch.inputs.encoded((("code", "category"),))[:, 0]


def test_codes_stay_distinct_at_a_site_that_has_only_one_of_them(write, tmp_path):
    write(frame(code=["4.1", "4.10", "04.1"], y=["9.0", "9.00"]), "sites/a.csv")
    write(frame(code=["4.10"], y=["9.00"]), "sites/b.csv")
    schema, (a, b) = batches(tmp_path / "sites", categorical=["code", "y"])
    assert schema.labels == ("9.0", "9.00") and set(b.y) == {1}
    assert len(set(codes(a))) == 3 and set(codes(b)) == {codes(a)[1]}


def test_one_number_spelled_by_two_sites_is_one_category_and_the_output_says_so(write, tmp_path):
    write(frame(code=["1.0", "2.0"]), "sites/a.csv")
    write(frame(code=["1", "2"]), "sites/b.csv")
    _, (a, b) = batches(tmp_path / "sites", categorical="code")
    assert list(a.inputs.X["code"]) == list(b.inputs.X["code"])
    assert "count as one category" in said(tmp_path / "sites", categorical="code")


def test_codes_that_are_read_as_numbers_are_named(write):
    assert "'4.1' and '4.10', which are read as one" in said(write(frame(code=["4.1", "4.10"])))


def test_codes_in_a_comparison_and_as_domains(write):
    path = write(frame(code=["4.1", "4.10", "V"]))
    (client,) = open_clients(settings(path, target="code==4.10", domain="code")).clients.values()
    assert (client.y == (client.domain == "4.10")).all() and client.y.sum() == 8


def test_text_stays_text_if_parquet_or_the_pool_says_so(write, tmp_path):
    table = frame(code=["07", "12"], dose=[f"{at}.25" for at in range(24)], grade=["1", "?"])
    table.to_parquet(tmp_path / "t.parquet")
    for schema, (batch,) in (batches(tmp_path / "t.parquet"), batches(write(table), ["Code"])):
        assert batch.inputs.X["code"].tolist() == table["code"].tolist()
        assert [name for name, kind in schema.features if kind == "category"] == ["code"]


def test_text_in_parquet_leaves_each_row_in_its_part(write, tmp_path):
    table = frame(code=["07", "12"])
    table.to_parquet(tmp_path / "t.parquet")
    (typed,), (plain,) = (
        open_clients(settings(path)).clients.values()
        for path in (tmp_path / "t.parquet", write(table))
    )
    assert describe(typed).digest == describe(plain).digest


def test_typed_values_are_never_parsed_as_text(tmp_path):
    table = frame(price=[Decimal("2.125")], stay=[timedelta(hours=36)])
    table.to_parquet(tmp_path / "t.parquet")
    X = batches(tmp_path / "t.parquet", decimal=",")[1][0].inputs.X
    assert (X["price"][0], X["stay"][0]) == (2.125, 36 * 3600)


def test_a_formula_with_no_saved_value_is_refused_where_it_is_used(tmp_path):
    book = openpyxl.Workbook()
    for row in (["n", "twice", "y"], [1, 2, "no"], [2, "=A3*2", "yes"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(FedBoostError, match="row 3, column 'twice': a formula with no saved"):
        batches(tmp_path / "t.xlsx")
    assert len(batches(tmp_path / "t.xlsx", drop="twice")[1][0]) == 2


def test_spellings_across_sites_are_pointed_out_and_joined(write, tmp_path):
    write(frame(town=["Le Locle", "Sion"], y=["<=5K", ">5K"]), "sites/a.csv")
    write(frame(town=["LeLocle", "Sion"], y=["<=5K.", ">5K"]), "sites/b.csv")
    output = said(tmp_path / "sites")
    assert "--map '<=5K.=<=5K'" in output and "--map 'town:Le Locle=LeLocle'" in output
    assert "Column 'town' is spelled differently in 'a' and 'b'" in output
    schema, (a, b) = batches(tmp_path / "sites", map="<=5K.=<=5K\nTown:LeLocle=Le Locle")
    assert schema.labels == ("<=5K", ">5K") and a.inputs.X.equals(b.inputs.X)


def test_a_map_for_one_column_leaves_the_others(write):
    path = write(frame(a=["1", "2"], b=["1", "2"]))
    X = batches(path, map=["a:1=2", "a:2="])[1][0].inputs.X
    assert X["a"].fillna(0).tolist()[:2] == [2, 0] and X["b"].tolist()[:2] == [1, 2]
    with pytest.raises(FedBoostError, match="is not OLD=NEW"):
        settings(path, map="yes")


def test_a_site_reads_by_its_own_map(write):
    node = {"name": "a", "data": str(write("1,Oui\n2,Non\n3,yes.\n")), "header": False}
    node |= {"allow-columns": "x0", "allow-targets": "x1", "map": "Oui=yes\nNon=no\nyes.=yes"}
    experiment = json.dumps({"target": "x1", "map": ["yes.=yes"], "test-fraction": 0})
    context = Context(1, 1, node, RecordDict(), {"settings": experiment})
    assert load_site(context).y.tolist() == ["yes", "no", "yes"]


def test_a_category_of_fewer_than_five_rows_is_not_described():
    X = pd.DataFrame({"town": ["Sion"] * 5 + ["Brig"] * 4})
    test = pd.DataFrame({"town": ["Visp"] * 4}), [0] * 4
    sent = describe(ClientData("a", X, [0, 1, 0] * 3, test=test)).model_dump_json()
    assert str(category_hash("Sion")) in sent
    for word in ("Brig", "brig", "Visp", "visp"):
        assert word not in sent and str(category_hash(word)) not in sent


def test_test_rows_are_compared_with_training_rows():
    def about(test):
        train = frame(town=["Sion"])
        client = ClientData("a", train[["n", "town"]], train.y, test=(test[["n", "town"]], test.y))
        described = [describe(client)]
        return " ".join(hazards(agree(described), described))

    assert "6 of 24 test rows: 'maybe'" in about(frame(town=["x"], y=["no"] * 3 + ["maybe"]))
    assert "copy a training row: 4 of 24" in about(frame(start=20, town=["Sion"]))
    assert "'a' and the test rows of 'a'" in about(frame(town=["SION"]))
    with pytest.raises(FedBoostError, match=r"no test row has a label.*--map 'No=no'"):
        about(frame(town=["Sion"], y=["No"]))


@pytest.mark.parametrize("client", [(), "site"])
def test_one_test_file_is_shared_and_read_as_the_training_rows_were(write, tmp_path, client):
    for name in "ab":
        write(frame(site=[name], pay=["1.250,5"], code=["01", "X"]), f"sites/{name}.csv")
    test = frame(start=100, pay=["2.500"], code=["01"]).drop(columns="n")
    keys = {"test": write(test), "client": client, "drop": ["n"] if client else ["n", "site"]}
    clients = open_clients(settings(tmp_path / "sites", **keys)).clients
    assert list(clients) == [TEST_SET, "a", "b"] and not len(clients[TEST_SET].y)
    assert clients[TEST_SET].test[0].iloc[0].to_dict() == {"code": "01", "pay": 2500}
    assert "No test rows" not in said(tmp_path / "sites", **keys)


def test_a_shared_test_file_is_checked_for_copies_and_columns(write, tmp_path):
    write(frame(dose=[1]), "sites/a.csv")
    test = write(frame(start=18, dose=[1]))
    assert "another client's training row: 6 of 24" in said(tmp_path / "sites", test=test)
    with pytest.raises(FedBoostError, match="lacks the columns dose"):
        said(tmp_path / "sites", test=write(frame()))


def test_a_setting_that_an_earlier_run_lacks_counts_as_its_default():
    assert first_change({}, {"header": True, "map": []}, set()) is None
    assert first_change({}, {"header": False}, set()) == "header was True and is now False"
