import gzip
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

from fedboost import Run, load
from tests.support import command, table

QUICK = "--target outcome --client site --rounds 5 --models tests.support:linear_only"
RUN = f"run --data table.csv {QUICK}"


def summary(folder="run"):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.mark.long
def test_the_demo_beats_uniform_weights(fedboost):
    shown = fedboost("demo --out run")
    test = summary()["test"]
    assert test["ensemble"]["loss"] < 0.9 * test["uniform"]["loss"]
    assert (summary()["rows"], summary()["clients"]) == (1797, 12)
    for words in ("uniform weights", "best single", "accuracy", "whole pool", "Run folder: run"):
        assert words in shown


def test_a_run_folder_holds_what_is_promised_and_repeats_the_run(fedboost):
    assert "Task: classification with 2 labels" in fedboost(RUN, "--budget", 2, "--seed", 3)
    history, weights = pd.read_csv("run/history.csv"), pd.read_csv("run/weights.csv")
    assert list(weights) == ["predictor", "weight"]
    assert weights["weight"].sum() == pytest.approx(1)
    assert history["bytes_down"].sum() == summary()["bytes_down"]
    assert [summary()[key] for key in ("rows", "clients", "predictors", "rounds")] == [240, 3, 3, 5]
    assert Path("run/checkpoint.npz").exists()
    fedboost("run run/experiment.toml --out again")
    assert Path("again/weights.csv").read_text() == Path("run/weights.csv").read_text()


def test_flags_win_over_a_files_keys_and_its_paths_are_its_own(fedboost):
    Path("plans").mkdir()
    keys = (
        'data = "../table.csv"\ntarget = "dose"\nclient = "site"\nrounds = 9\ntest_fraction = 0.5'
    )
    Path("plans/one.toml").write_text(keys.replace("\n", "\r\n"), encoding="utf-8-sig")
    shown = fedboost("run plans/one.toml --rounds 2 --strategy aflboost --domain ward")
    assert "Task: regression" in shown
    assert "RMSE" in shown
    assert summary()["rounds"] == 2
    assert summary()["rows"] == table()["dose"].count()
    assert [domain["name"] for domain in summary()["domains"]] == ["north", "south", "süd"]
    assert sum(domain["weight"] for domain in summary()["domains"]) == pytest.approx(1)


def save_every_form(frame):
    text = frame.to_csv(index=False)
    frame.to_csv("tabs.tsv", sep="\t", index=False)
    frame.to_csv("german.csv", sep=";", decimal=",", encoding="cp1252", index=False, na_rep="NA")
    frame.to_csv("wide.txt", sep="\t", encoding="utf-16", index=False, na_rep="?")
    frame.iloc[:, ::-1].rename(columns=" {}".format).rename(columns=str.upper).to_csv(
        "turned.csv", encoding="utf-8-sig", index=False
    )
    Path("titled.csv").write_text("Ward export\n\n" + text.replace("\n", ",\n\n"))
    Path("packed.csv.gz").write_bytes(gzip.compress(text.encode()))
    frame.to_excel("book.xlsx", index=False)
    frame.to_parquet("columns.parquet")
    frame.to_json("lines.jsonl", orient="records", lines=True)
    np.savez("arrays.npz", **{name: np.array(column.tolist()) for name, column in frame.items()})
    return [path for path in sorted(Path().iterdir()) if path.is_file()]


@pytest.mark.long
def test_every_form_of_a_table_gives_identical_weights_and_predictions(fedboost):
    forms = save_every_form(table())
    Path("sites").mkdir()
    for name, rows in table().groupby("site"):
        rows.drop(columns="site").to_csv(f"sites/{name}.csv", index=False)
    fedboost("run --data sites", *QUICK.replace("--client site", "").split())
    weights, predictions = Run.load("run").weights.tolist(), fedboost("predict run table.csv")
    assert len(forms) == 11
    for form in forms:
        fedboost(f"run --data {form} {QUICK} --out other --overwrite")
        assert Run.load("other").weights.tolist() == weights, form
        assert fedboost(f"predict run {form}") == predictions, form


def test_given_and_contributed_models_share_a_pool(fedboost):
    Path("mine").mkdir()
    frame = table(5)
    skops.io.dump(LogisticRegression().fit(frame[["age"]], frame["outcome"]), "mine/by-age.skops")
    fedboost(RUN, "--pool", "mine")
    assert Run.load("run").pool.names == ("by-age", "basel/linear", "bern/linear", "chur/linear")


def test_exact_prints_its_proof_and_verdicts_and_a_later_run_starts_from_it(fedboost):
    shown = fedboost(RUN, "--method", "exact", "--rounds", 99)
    assert f"below {summary()['certificate']['lower_bound']:.6g}" in shown
    assert "better than staying alone?" in shown
    assert pd.read_csv("run/sites.csv")["site"].tolist() == ["basel", "bern", "chur"]
    assert {"personal", "alone"} < summary()["test"].keys()
    pd.concat([table(), table(1).assign(site="zug")]).to_csv("more.csv", index=False)
    fedboost("run --start-from run --data more.csv --out later")
    assert Run.load("later").pool.packed[:3] == Run.load("run").pool.packed
    assert summary("later")["clients"] == 4


def test_names_stay_text(fedboost):
    names = {"basel": "=1+1", "bern": "[bold]007", "chur": "@x"}
    table().replace({"site": names, "outcome": {"ill": "+cmd"}}).to_csv("table.csv", index=False)
    fedboost(RUN, "--method", "exact")
    assert pd.read_csv("run/sites.csv")["site"].tolist() == ["'=1+1", "'@x", "[bold]007"]
    assert pd.read_csv("run/weights.csv")["predictor"][0] == "'=1+1/linear"
    assert "\n'+cmd," in fedboost("predict run table.csv --client =1+1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --data absent.csv --target y", "absent.csv"),
        ("run absent.toml", "absent.toml: No such file"),
        ("run table.csv", "table.csv is damaged, or is not a TOML file"),
        ("run odd.toml", "unknown key 'budgett'"),
        ("run --data table.csv --target result", "'result'"),
        (f"{RUN} --client town", "'town'"),
        (f"{RUN} --budget 0", "budget: 0 is not"),
        (f"{RUN} --budget 1 --cache 0", "budget: one predictor a round"),
        (f"{RUN} --budget plenty", "budget: 'plenty' is not a size"),
        (f"{RUN} --budget 100B", "the budget of 100 bytes is too small"),
        (f"{RUN} --budget 3kB", "predictor 'basel/linear' takes"),
        (f"{RUN} --budget 1MB --method paper", "method paper takes a budget in predictors"),
        (
            f"{RUN} --method best",
            "method: should be one of adaptive, exact, paper, em, not",
        ),
        (f"{RUN} --strategy aflboost --domain-cap 0.1", "domain-cap: 3 domains"),
        (f"{RUN} --pool absent", "absent: no such pool"),
        (f"{RUN} --start-from absent", "absent is not the folder of a finished run"),
        (f"{RUN} --out table.csv", "table.csv is a file"),
        (f"{RUN} --colour red", "No such option"),
        ("predict absent table.csv", "absent: No such file"),
        ("predict table.csv table.csv", "is not a fedboost model"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(fedboost, line, message):
    Path("odd.toml").write_text("budgett = 3")
    assert message in fedboost(line, fails=True)
    assert sorted(path.name for path in Path().iterdir()) == ["odd.toml", "table.csv"]


def test_a_failure_in_a_process_of_its_own_has_no_traceback(tmp_path):
    done = command("run", "--data", "absent.csv", "--target", "y", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("Error: ")


def test_a_model_in_a_new_process_gives_the_runs_own_predictions_and_test_loss(fedboost):
    new = table(9)
    new.to_csv("new.csv", index=False)
    fedboost("run --data table.csv --target outcome --client site --test new.csv --rounds 30")
    assert command("predict", "run", "new.csv", "--out", "out.csv").returncode == 0
    found = pd.read_csv("out.csv")
    chances = found[["probability_ill", "probability_well"]].to_numpy()
    assert chances == pytest.approx(Run.load("run").ensemble.predict_proba(new), abs=1e-12)
    assert found["prediction"].tolist() == load("run").predict(new).tolist()
    loss = -np.log(np.where(new["outcome"] == "ill", *chances.T)).mean()
    assert loss == pytest.approx(summary()["test"]["ensemble"]["loss"])
    assert "out.csv exists" in fedboost("predict run new.csv --out out.csv", fails=True)
    new.drop(columns="age").to_csv("new.csv", index=False)
    assert "age" in fedboost("predict run new.csv", fails=True)


def test_pretrained_and_contributed_language_models(fedboost):
    Path("public.txt").write_text("the cat sat on the mat\nthe dog sat on the rug\n" * 20)
    Path("texts").mkdir()
    for name, line in (("a", "the cat ran to the dog"), ("b", "a bird sat on the rug")):
        Path(f"texts/{name}.txt").write_text(f"{line}\n" * 40)
    assert "Wrote 9 models" in fedboost("pretrain public.txt --pieces 2 --out pool")
    shown = fedboost("run --data texts --task text --pool pool --contributors 2 --method exact")
    assert "perplexity" in shown
    assert summary()["predictors"] == 15
    Path("new.txt").write_text("a bird\nthe cat ran\n")
    rows = fedboost("predict run new.txt").splitlines()
    assert [row.split(",")[2].split()[0] for row in rows[1:]] == ["sat", "to"]


def test_a_density_over_a_columns_symbols(fedboost):
    line = "run --data table.csv --task density --target ward --client site --point-masses"
    fedboost(line, "--method", "exact", "--test-fraction", 0)
    shares = table()["ward"].value_counts(normalize=True)[table()["ward"]]
    found = np.array(fedboost("predict run table.csv").split()[1:], float)
    assert np.exp(found) == pytest.approx(shares.to_numpy(), abs=1e-3)


@pytest.mark.parametrize(
    "how", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL]
)
@pytest.mark.long
def test_a_killed_process_resumes_to_the_same_files(fedboost, how):
    words = [*RUN.split(), "--budget", "2", "--rounds", "2500", "--resume"]
    fedboost("", *words, "--out", "whole")
    # The rest of the environment may choose BLAS's kernels, and so the last bits.
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    environment.pop("OMP_NUM_THREADS")  # the product must see to that itself
    line = [sys.executable, "-m", "fedboost", *words]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    options = {"env": environment, "stderr": subprocess.PIPE, "text": True, "preexec_fn": listen}
    with subprocess.Popen(line, **options) as process:
        checkpoint = Path("run/checkpoint.npz")
        while not (checkpoint.exists() and np.load(checkpoint)["history"].size):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode
    assert "Resuming after round" in fedboost("", *words)
    for name in ("weights.csv", "history.csv"):
        assert Path("run", name).read_text() == Path("whole", name).read_text()
