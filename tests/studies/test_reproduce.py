import numpy as np
import pandas as pd
import pytest
import tomli_w
from click.testing import CliRunner

from fedboost.base.errors import FedBoostError
from fedboost.cli.reproduce import reproduce
from fedboost.studies.reproduce.lemmas import blahut_arimoto
from fedboost.studies.reproduce.programme import EXPERIMENTS, ExperimentFile, plans_for
from fedboost.studies.reproduce.theorems import power_of_sampling

SMALL_POWER_LAW = {"symbols": 60, "clients": 5, "budgets": [4, 12], "rounds": 80, "seeds": 1}
SMALL_POWER_LAW |= {"step_size": 0.01, "l1": 0}


def edited(folder, name, **changes):
    plan = ExperimentFile.read(name)
    ours = plan.paper | plan.ours | {key.replace("_", "-"): each for key, each in changes.items()}
    path = folder / f"my-{name}.toml"
    path.write_text(tomli_w.dumps({"format": 1, "experiment": name, "ours": ours}))
    return str(path)


def run(folder, name, source=None, **changes):
    return ExperimentFile.read(edited(folder, name, **changes)).run(source or {})


def invoke(*arguments):
    return CliRunner().invoke(reproduce, list(map(str, arguments)), catch_exceptions=False).output


def test_only_two_settings_are_the_papers_and_no_data_is_needed():
    plans = plans_for([], {})
    assert {plan.name: plan.paper for plan in plans} == {
        "appendix-d": {"symbols": 1000, "step-size": 0.001},
        "theorems": {},
        "lemmas": {},
    }


def test_blahut_arimoto_solves_the_z_channel():
    # With crossover 1/2, capacity log(5/4) is reached by sending the noisy input 2/5 of the time.
    assert blahut_arimoto(np.array([[1, 0], [0.5, 0.5]])) == pytest.approx([0.6, 0.4])


def test_the_command_states_each_verdict_and_keeps_its_numbers(tmp_path):
    file, out = edited(tmp_path, "appendix-d", **SMALL_POWER_LAW), tmp_path / "out"
    printed = invoke(file, "--out", out)
    table = pd.read_csv(out / "appendix-d.csv")
    ends = table[table["round"] == 80].pivot(index="budget", columns="method", values="excess_loss")
    ends = ends.loc[[4, 12]]
    assert (ends["weighted sampling with ℓ1"] < ends["uniform sampling"]).all()
    assert pd.read_csv(out / "claims.csv")["held"].tolist() == [True]
    assert "Held: weighted sampling ends below uniform" in printed
    assert "Ours, as only its appendix was available: symbols = 60" in printed
    assert (
        ExperimentFile.read(str(out / "appendix-d.toml")).design == ExperimentFile.read(file).design
    )
    assert (out / "figures/appendix-d-weighted.svg").exists()
    with pytest.raises(FedBoostError, match="give --overwrite"):
        invoke(file, "--out", out)


def test_a_claim_that_fails_is_said_to_fail(tmp_path):
    changes = SMALL_POWER_LAW | {"budgets": [8], "l1": 1000}  # the ℓ1 term drowns the gradient
    (claim,) = run(tmp_path, "appendix-d", **changes).claims
    assert str(claim).startswith("Did not hold")
    assert "It did not at C = 8" in claim.evidence


def test_the_theorems_bounds_hold_and_have_their_shape(tmp_path):
    findings = run(tmp_path, "theorems", horizons=[10, 40], budgets=[2, 64], rounds=30, seeds=1)
    unsampled = findings.measurements.dropna(subset="bound")
    assert unsampled["excess_loss"].between(0, unsampled["bound"]).all()
    for _, bounds in unsampled.groupby("theorem")["bound"]:
        assert bounds.iloc[0] == pytest.approx(2 * bounds.iloc[1])
    assert [claim.held for claim in findings.claims[::2]] == [True, True]


def test_a_power_is_fitted_to_what_sampling_adds_and_only_where_it_adds_something():
    fit = power_of_sampling([2, 4, 8, 64], np.array([1 / 4, 1 / 16, 1 / 64, 1e-9]), 32)
    assert fit == ("-2.00", "what sampling adds, C ≤ 8")
    assert power_of_sampling([2, 4], np.array([0.1, 0]), 32)[0] == "none"


@pytest.mark.parametrize(("rounds", "held"), [(400, True), (3, False)])
def test_the_lemmas_hold_once_the_weights_have_converged(tmp_path, rounds, held):
    findings = run(tmp_path, "lemmas", rounds=rounds, step_size=0.3, tolerance=0.03)
    assert [claim.held for claim in findings.claims[:2]] == [held, held]


def test_language_modelling_runs_on_a_named_table(tmp_path):
    rng, words = np.random.default_rng(0), ["to", "be", "or", "not", "that", "is"]
    lines = [" ".join(np.roll(words, shift)) for shift in rng.integers(6, size=240)]
    pd.DataFrame({"line": lines, "who": np.arange(240) % 4}).to_csv(tmp_path / "t.csv", index=False)
    source = {"data": tmp_path / "t.csv", "text": "line", "client": "who"}
    findings = run(tmp_path, "language", source, rounds=30, budget=8, step_sizes=[0.1])
    ends = findings.measurements.groupby("method")["perplexity"].last()
    # Only a line's first word is in doubt, one in six, so no model is below 6^(1/6).
    assert 0.98 * 6 ** (1 / 6) < ends["method exact"] < 1.15 * 6 ** (1 / 6)
    assert findings.claims[0].held == (ends["weighted sampling with ℓ1"] < ends["uniform sampling"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["appendix"], "neither a file nor one of"),
        (["language"], "needs --data"),
        (["lemmas", "--data", "t.csv"], "only language reads data"),
    ],
)
def test_a_wrong_request_is_refused(arguments, words):
    with pytest.raises(FedBoostError, match=words):
        invoke(*arguments)


@pytest.mark.parametrize(
    ("changes", "words"), [({"rounds": 0}, "rounds: should be greater"), ({"x": 1}, "unknown key")]
)
def test_a_wrong_file_is_refused(tmp_path, changes, words):
    with pytest.raises(FedBoostError, match=words):
        ExperimentFile.read(edited(tmp_path, "lemmas", **changes))


def test_the_quick_form_shortens_our_settings_and_never_the_papers():
    for whole, quick in zip(plans_for([], {}), plans_for([], {}, quick=True), strict=True):
        assert quick.paper == whole.paper and quick.ours.keys() == whole.ours.keys()
        is_shorter = quick.design.rounds < whole.design.rounds
        assert is_shorter == ("quick form" in quick.provenance) == (quick.name != "lemmas")


def test_an_interruption_keeps_the_experiments_that_had_ended(tmp_path, monkeypatch):
    def interrupted(design):
        raise KeyboardInterrupt

    monkeypatch.setitem(EXPERIMENTS, "lemmas", (EXPERIMENTS["lemmas"][0], interrupted))
    invoke(edited(tmp_path, "appendix-d", **SMALL_POWER_LAW), "lemmas", "--out", tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/claims.csv")["experiment"].tolist() == ["appendix-d"]
    assert (tmp_path / "out/report.html").exists()


def test_a_study_logs_no_line_for_each_round(tmp_path, caplog):
    caplog.set_level("INFO", "flwr")
    assert run(tmp_path, "appendix-d", **SMALL_POWER_LAW).claims
    assert "[ROUND" not in caplog.text
