"""Default models as plain arrays, and the versions that a skops model needs."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedboost
from fedboost import ClientData, FedBoostError, Pool
from fedboost.data.agree import agree
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import describe
from fedboost.data.inputs import conform
from fedboost.models.packed import Origin, Packed
from fedboost.protocol.site.recipes import recipes
from tests.models.boosted import COLUMNS, TABLE, TARGETS
from tests.support import pool

STORED = Path(__file__).parents[1] / "fixtures/arrays-1"
WITHOUT_SKOPS = """
import sys, pandas, fedboost
fedboost.load("run").predict(pandas.read_csv("table.csv"))
assert "skops" not in sys.modules
"""


def defaults(target):
    client = ClientData("a", TABLE[COLUMNS], TARGETS[target])
    schema = agree([describe(client)])
    batch = conform(ClientRows.training(client), schema)
    fits = [recipe(batch) for recipe in recipes(schema, 0, None).values()]
    return fits, batch.inputs.encoded(schema.features)


@pytest.mark.parametrize("target", TARGETS)
def test_they_predict_as_scikit_learn_does(target):
    fits, X = defaults(target)
    X = np.vstack([X, X[::-1] * [1.01, 1, 1], [np.nan, np.nan, 12345]])  # a new category
    for each in fits:
        method = "predict" if target == "number" else "predict_proba"
        found = getattr(each.packed(Origin(site="a")).model, method)(X)
        assert found.ravel() == pytest.approx(getattr(each.model, method)(X).ravel(), abs=1e-12)


def test_a_damaged_one_is_refused():
    payload = defaults("two")[0][1].packed(Origin(site="a")).payload
    narrower = payload.replace(b'["age","number"],', b"", 1)
    for damaged in payload[:-5], narrower:
        with pytest.raises(FedBoostError, match="damaged"):
            _ = Packed(damaged).model


def test_a_default_runs_model_loads_without_skops(fedboost):
    fedboost("run --data table.csv --target outcome --client site --no-joint --rounds 2")
    assert {path.suffix for path in Path("run/pool").iterdir()} == {".plain", ".json"}
    subprocess.run([sys.executable, "-c", WITHOUT_SKOPS], check=True)


def test_a_skops_model_records_its_versions_and_a_mismatch_is_named(tmp_path, caplog):
    pool(count=1).save(tmp_path)
    manifest = json.loads((tmp_path / "pool.json").read_text())
    needs = manifest["predictors"][0]["needs"]
    assert needs == {name: version(name) for name in ("scikit-learn", "scipy", "numpy", "skops")}
    Pool.load(tmp_path)
    assert not caplog.text
    needs["scipy"] = "1.3.0"
    (tmp_path / "pool.json").write_text(json.dumps(manifest))
    Pool.load(tmp_path)
    assert f"was saved with scipy 1.3.0 (this is {version('scipy')})" in caplog.text


def test_stored_models_of_format_1_predict_as_they_did():
    model = fedboost.load(STORED / "model.fedboost")
    rows = pd.read_csv(STORED / "expected.csv")
    assert {packed.header.format for packed in model.pool.packed} == {"plain", "booster"}
    assert model.predict_proba(rows)[:, 1] == pytest.approx(rows["probability"], abs=1e-6)
