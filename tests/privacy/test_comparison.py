"""Real sites compare their habits, and show no more than the statement says."""

import numpy as np
import pytest

from fedboost import protocol
from fedboost.data.declared import read_declared
from fedboost.errors import FedBoostError
from fedboost.queries.census import Compare
from fedboost.queries.secret import SumSteps
from fedboost.refusals import Reason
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
