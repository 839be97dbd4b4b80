"""What real sites show of their habits, persons and labels is no more than the statement says."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xgboost

from fedboost import ClientData, Pool
from fedboost.base.config import Columns
from fedboost.base.errors import FedBoostError
from fedboost.base.refusals import Reason
from fedboost.client.cap import _has_fit_labels
from fedboost.client.loading import _with_pseudonyms
from fedboost.data.declared import read_declared
from fedboost.data.holdout import hold_out
from fedboost.data.rows import read_rows
from fedboost.models.packed import Packed
from fedboost.protocol import messages as protocol
from fedboost.protocol.queries.census import Compare
from fedboost.protocol.queries.private import SumSteps
from tests.privacy.consortium import SCHEMA, Consortium, patients, private, write_pool


def with_gaps(column, value, count):
    rows = patients().drop(columns="patient")
    rows.loc[rows.index[rows["site"] == "bern"][:count], column] = value
    return rows


def test_a_site_names_its_placeholder_but_not_one_that_a_schema_clips(tmp_path):
    grid = Consortium(tmp_path, {"pool": write_pool(tmp_path)}, with_gaps("age", 999, 12))
    (warning,) = grid.serve().summary["warnings"]
    assert "'age' holds 999 at 'bern'" in warning
    declared = read_declared(tmp_path / "schema.toml").text()
    asked = grid.asked(Compare) | protocol.encode(Compare(["age"], ["{}"], declared))
    assert grid.ask("bern", Compare, asked) == {"findings": bytes(1)}


def test_one_rows_placeholder_in_the_target_stays_in_the_sites_log(tmp_path, caplog):
    rows = with_gaps("age", 9999, 1)
    with pytest.raises(FedBoostError, match=Reason.PLACEHOLDER) as refusal:
        Consortium(tmp_path, {"target": "age"}, rows).serve()
    assert "9999" not in str(refusal.value) and "9999" in caplog.text


def test_a_site_without_a_cap_refuses_to_protect_persons(tmp_path):
    grid = Consortium(tmp_path, private(tmp_path, person="patient"))
    grid.configure("bern", **dict.fromkeys(["max-epsilon", "delta", "colluding", "test-fraction"]))
    with pytest.raises(FedBoostError, match=Reason.UNCAPPED):
        grid.serve()
    assert not [e for e in grid.log if e.message.metadata.message_type == SumSteps.kind]


def test_a_private_run_takes_labels_whose_yes_comes_first(tmp_path):
    rows, schema = patients(), SCHEMA.replace('"ill", "well"', '"ja", "nein"')
    rows["outcome"] = np.where(rows["outcome"] == "ill", "ja", "nein")
    model = Consortium(tmp_path, private(tmp_path), rows, schema).serve().ensemble
    assert model.schema.labels[model.schema.event] == "ja"


def test_a_mapped_cell_does_not_change_how_other_persons_are_read(tmp_path):
    def persons(*more):
        ids = [*(2**60 + np.arange(20)), *more]
        pd.DataFrame({"patient": ids, "age": 1.234, "outcome": "ill"}).to_parquet(file)
        rows = read_rows(file, settings, None, None, ["patient", "age", "outcome"], fixed=True)[0]
        return rows.X["patient"].tolist()[:20], set(rows.X["age"])

    file, schema = tmp_path / "t.parquet", tmp_path / "schema.toml"
    schema.write_text(SCHEMA, encoding="utf-8")
    settings = Columns(schema=schema, person="patient", map="999=", decimal=",")
    assert persons(999) == persons() == ([str(2**60 + at) for at in range(20)], {1.234})


@pytest.mark.parametrize(
    ("labels", "fits"), [(("well", "ill"), True), (("ill", "ill"), False), (("ill", "x"), False)]
)
def test_labels_that_a_server_names_must_fit_the_plan(labels, fits):
    model = xgboost.XGBClassifier(n_estimators=1).fit([[0], [1]], [0, 1])
    (packed,) = Pool([model]).packed
    named = Packed.of(packed.header.model_copy(update={"labels": labels}), packed.body)
    plan = SimpleNamespace(data=SimpleNamespace(labels=("ill", "well")))
    assert named.model_digest == packed.digest and _has_fit_labels(named, plan) == fits


def test_a_loaders_split_does_not_follow_from_its_persons_numbers():
    def split(offset):
        rows = patients()
        who, X = rows["patient"] + offset, rows[["age", "dose"]]
        client = _with_pseudonyms(ClientData("a", X, rows["outcome"], person=who, group=who))
        return hold_out(client, 0.3, 0).X.index.tolist()

    assert split(0) == split(7_000) and 200 < len(split(0)) < 360
