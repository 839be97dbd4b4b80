from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from fedboost import load
from tests.support import table

RUN = "run --data table.csv --target outcome --client site --models tests.support:linear_only"


def late_site(seed, count):
    """A site where the south ward's patients are all ill."""
    frame = table(seed, count).drop(columns="site")
    frame.loc[frame["ward"] == "south", "outcome"] = "ill"
    return frame


def test_a_site_that_took_no_part_tunes_the_joint_model(fedboost):
    assert "The joint models took" in fedboost(f"{RUN} --joint")
    late_site(1, 300)[["ward", "outcome", "dose", "age"]].to_csv("late.csv", sep=";", decimal=",")
    assert "Against staying alone" in (said := fedboost("adapt run late.csv"))
    late_site(1, 300).assign(bed=range(300)).to_csv("wider.csv", index=False)
    assert fedboost("adapt run wider.csv --overwrite").splitlines()[-9:] == said.splitlines()[-9:]
    late_site(1, 40).replace("north", "North").to_csv("spelt.csv", index=False)
    assert "never saw: 'North'" in fedboost("adapt run spelt.csv --out spelt.fedboost")
    new = late_site(2, 2000)
    own, shared = (log_loss(new["outcome"], load(at).predict_proba(new)) for at in (".", "run"))
    assert own < 0.8 * shared
    new.to_csv("new.csv", index=False)
    fedboost("predict model.fedboost new.csv --out scores.csv")
    np.testing.assert_allclose(pd.read_csv("scores.csv").iloc[:, 1:], load(".").predict_proba(new))
    assert len(fedboost("predict run new.csv --client bern").splitlines()) == 2001

    new.drop(columns="age").to_csv("narrow.csv", index=False)
    new.replace({"outcome": {"well": "fine"}}).to_csv("other.csv", index=False)
    before = Path("late.csv").read_bytes()
    for line, message in {
        "run late.csv": "model.fedboost exists",
        "run late.csv --out run/model.fedboost --overwrite": "exists",
        "run late.csv --out late.csv --overwrite": "not a file that fedboost wrote",
        "run narrow.csv --overwrite": "lacks these columns: age",
        "run other.csv --overwrite": "the file also has fine",
    }.items():
        assert message in fedboost(f"adapt {line}", fails=True)
    assert Path("late.csv").read_bytes() == before
    assert "No rows were kept" in fedboost(
        "adapt model.fedboost other.csv --map fine=well --test-fraction 0 --out again.fedboost"
    )


def test_a_run_without_joint_models_says_so_and_can_be_the_start_of_one(fedboost, caplog):
    fedboost(f"{RUN} --no-joint --rounds 2")
    assert caplog.text.count("with no joint models") == 1
    assert "holds no joint model" in fedboost("adapt run table.csv", fails=True)
    assert "2 predictors" in fedboost("run --start-from run --joint --out next")
    assert caplog.text.count("with no joint models") == 1
