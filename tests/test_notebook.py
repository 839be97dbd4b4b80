"""`fedboost.run` and `fedboost.compare`, and how a run shows itself."""

from pathlib import Path

import numpy as np
import pytest

from fedboost import FedBoostError, Run, compare, run
from tests.support import table

KEYS = {"target": "outcome", "client": "site", "method": "exact"}


@pytest.mark.long
def test_a_frame_is_split_and_learned_from_as_its_file_is(fedboost):
    fedboost("run --data table.csv --target outcome --client site --method exact --out stored")
    stored, frame = Run.load("stored"), table().astype({"ward": "category"}).set_index("site")
    for data in frame, "table.csv":
        found = run(data=data, **KEYS)
        assert found.named_weights.to_dict() == pytest.approx(stored.named_weights.to_dict())
        assert found.summary["test"] == stored.summary["test"]
    assert not Path("run").exists()
    run(frame, out="kept", **KEYS)
    assert "parquet" not in Path("kept/experiment.toml").read_text()


def test_a_run_shows_itself_and_draws_the_reports_figures():
    found = run(table().replace({"bern": "<b>bern"}), **KEYS)
    assert found.named_weights.idxmax() == found.pool.names[found.weights.argmax()]
    assert f"<td>{found.summary['test']['alone']['loss']:.4f}</td>" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    figures = found.figures()
    assert {"roc", "precision-recall", "calibration", "weights", "columns"} <= figures.keys()
    recall = figures["roc"].axes[0].lines[0].get_ydata()[1:-1]
    assert recall.tolist() == found.summary["diagnosis"]["curves"]["recall"]


def test_mistakes_are_named():
    with pytest.raises(FedBoostError, match="must be a pandas DataFrame or a path, not ndarray"):
        run(np.zeros((3, 2)), target="x0")
    with pytest.raises(FedBoostError, match=r"the DataFrame `data`.*'result'"):
        run(table(), target="result", client="site")
    with pytest.raises(FedBoostError, match="is it 'target'"):
        run(table(), taget="outcome")
    with pytest.raises(FedBoostError, match="does not take method"):
        compare(table(), **KEYS)


@pytest.mark.slow
def test_a_comparison_has_the_split_of_a_run():
    keys = {"target": "outcome", "client": "site"}
    found = compare(data=table(), seeds=1, rounds=20, **keys).set_index("method")["test_loss"]
    loss = run(table(), joint=True, rounds=20, **keys).summary["test"]["ensemble"]["loss"]
    assert loss == pytest.approx(found.iloc[0])
