"""The shape that docs/architecture.md describes is the shape of the code."""

import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import mean_gamma_deviance

import fedboost
from fedboost import AFLBoost, ClientData, FedBoost, simulate
from fedboost.cli.main import cli
from fedboost.core.families import FAMILIES
from fedboost.strategies.methods import METHODS
from fedboost.studies.central import optimum
from tests.strategies.frank_wolfe import Blend, FrankWolfe
from tests.support import Wire, pool, pooled, sites, weights_on

PACKAGE = Path(fedboost.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
PAGE = (PACKAGE.parent / "docs/architecture.md").read_text()


def files_with(pattern):
    return {name for name, source in SOURCES.items() if re.search(pattern, source)}


@pytest.fixture
def gamma():
    """The page's family, which no file of the package knows."""
    (code,) = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
    exec(compile(code, "architecture.md", "exec"), {"__name__": __name__})
    yield "gamma"
    del FAMILIES["gamma"]


def test_a_new_family_needs_no_change_to_the_package(gamma, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"group": rng.integers(2, size=3000)})
    y = rng.gamma(4, np.where(X["group"], 250, 25))
    clients = {
        name: ClientData(
            name, X[at:2400:3], y[at:2400:3], test=(X[2400 + at :: 3], y[2400 + at :: 3])
        )
        for at, name in enumerate("abc")
    }
    groups = pd.DataFrame({"group": [0, 1]})
    means = [y[:2400][X["group"][:2400] == group].mean() for group in (0, 1)]  # the gamma MLE

    run = simulate(FedBoost(joint=True, secure=True, task=gamma), clients, out=tmp_path / "run")
    predictions = fedboost.load(tmp_path / "run").predict(groups)
    assert predictions == pytest.approx(means, rel=0.03)
    deviance = mean_gamma_deviance(y[2400:], run.ensemble.predict(X[2400:]))
    assert run.summary["test"]["ensemble"]["loss"] == pytest.approx(deviance / 2)
    assert "gamma loss" in (tmp_path / "run/report.html").read_text()
    worst = simulate(AFLBoost(joint=True, task=gamma), clients)
    assert worst.ensemble.predict(groups) == pytest.approx(means, rel=0.05)

    like, exported = tmp_path / "like.csv", tmp_path / "model.onnx"
    X.to_csv(like, index=False)
    command = ["export", str(tmp_path / "run"), "--like", str(like), "--out", str(exported)]
    assert CliRunner().invoke(cli, command).exit_code == 0  # it checks the file against the model


def test_only_the_families_compare_a_task_with_a_name():
    names = "|".join(FAMILIES)
    comparing = files_with(rf"""task\b *(==|!=|(not )?in) *[({{\[]?"({names})\"""")
    assert not comparing


def test_each_file_that_the_page_names_exists():
    roots = [PACKAGE.parent, PACKAGE, *PACKAGE.iterdir()]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)
    lacking = {name for name in named if not any((root / name).exists() for root in roots)}
    assert lacking == {"core/families/gamma.py"}


def test_a_new_method_with_a_new_query_needs_no_change_to_the_package(monkeypatch, tmp_path):
    monkeypatch.setitem(METHODS, "frank-wolfe", FrankWolfe)

    def strategy():
        return FedBoost(pool(), budget=4, method="frank-wolfe")

    whole, central = simulate(strategy(), sites(), 60, test=sites()), pooled(sites())
    assert central.objective(whole.weights) == pytest.approx(optimum(central).loss, abs=2e-3)
    assert whole.summary["method"] == "frank-wolfe"

    grid = Wire(sites())
    assert weights_on(grid, strategy(), 60) == pytest.approx(whole.weights)
    assert grid.log[-1].message.metadata.message_type == Blend.kind

    for rounds in (7, 60):
        resumed = simulate(strategy(), sites(), rounds, out=tmp_path, resume=True)
    assert resumed.weights.tolist() == whole.weights.tolist()


def test_em_takes_the_textbooks_steps():
    central, weights = pooled(sites()), np.full(10, 0.1)
    for _ in range(5):
        weights = (weights[:, None] * central.scores / (weights @ central.scores)).mean(axis=1)
    assert simulate(FedBoost(pool(), method="em"), sites(), 5).weights == pytest.approx(weights)
    with pytest.raises(fedboost.FedBoostError, match="EM is for log loss, under FedBoost"):
        simulate(AFLBoost(pool(), method="em"), sites(), 1)


def test_private_parts_are_used_in_one_place_each():
    public = r"app|clientapp|serverapp|serverapp\.strategy"
    private = files_with(rf"(from|import) flwr(?!\.({public}) import)")
    assert {Path(file).parent.name for file in private} == {"flower_internals"}
    assert files_with(r"\bray\._") == {"sims/ray_session.py"}
    assert not files_with("unittest")


def test_only_the_mode_reads_the_flags_that_make_it():
    readers = files_with(r"(settings|experiment)\.(secure|epsilon|joint)\b")
    assert readers == {"base/mode.py", "server/choice.py"}


def test_only_the_federation_talks_to_a_grid():
    calls = r"grid\.(send_and_receive|push_messages|pull_messages|get_node\w+)\("
    assert {Path(file).parent.name for file in files_with(calls)} == {
        "federation",
        "flower_internals",
    }


def test_no_import_goes_in_a_circle():
    graph = grimp.build_graph("fedboost", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_loading_a_run_or_a_model_imports_no_flower():
    code = "import sys, fedboost as f; f.Run.load(sys.argv[1]).ensemble; f.load(sys.argv[1]); "
    code += "print({'flwr', 'ray'} & {*sys.modules})"
    run = Path(__file__).parent / "fixtures/format-1/finished"
    assert subprocess.check_output([sys.executable, "-c", code, run], text=True).strip() == "set()"
