import math

from fedboost.core.families import Figure
from fedboost.core.families.counts import Counts
from fedboost.runs.diagnosis import Baseline, Diagnosis
from fedboost.runs.report import terminal, verdict
from fedboost.runs.summary import Score, Summary


def as_stored(record):
    return type(record).model_validate_json(record.model_dump_json(exclude_none=True))


def test_a_baseline_without_a_loss_is_read_back():
    assert as_stored(Baseline(loss=None, answer="yes")).loss is None


def test_a_familys_own_figure_is_stored_shown_and_explained(monkeypatch):
    root = Figure("root_deviance", "root deviance", "It is about 1.", from_loss=math.sqrt)
    monkeypatch.setattr(Counts, "figures", (root,))
    score = Score(loss=4, worst_domain_loss=5, rows=10, **Counts().figures_from_loss(4))
    summary = Summary.model_construct(
        task=Counts.task,
        method="exact",
        evaluated_clients=2,
        domains=[],
        test={
            "ensemble": as_stored(score),
            "site_rate": Score(loss=6, worst_domain_loss=6, rows=10),
        },
        diagnosis=Diagnosis(weighted=False, baseline=Baseline(loss=9, answer="3")),
    )
    (table,) = terminal.scores(summary)
    assert list(table.head) == ["", "test loss", "root deviance"]
    shown = {name: [float(cell) for cell in cells if cell] for name, *cells in table.rows}
    assert shown == {
        "ensemble": [4, 2],
        "each site's own mean": [6],
        "ignoring every column": [9, 3],
    }
    assert "the count that was seen. It is about 1." in verdict.terms(summary)[0]
