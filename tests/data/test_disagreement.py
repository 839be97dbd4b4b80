"""Sites that write a column otherwise than the rest are named, and no others."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fedboost import FedBoost, simulate
from fedboost.base.config import Data
from fedboost.base.errors import FedBoostError
from fedboost.cli.main import cli
from fedboost.data.check import examine
from tests.support import linear_only


def site(seed, rows=150):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "mass": rng.lognormal(4.3, 0.15, rows).round(1),
            "urea": rng.lognormal(3.4, 0.35, rows).round(1),
            "balance": rng.normal(0, 1, rows),
            "sex": rng.integers(0, 2, rows),
            "smoker": rng.choice(["yes", "no"], rows),
        }
    )
    return table.assign(score=(table["mass"] + rng.normal(0, 9, rows)).round(1))


def gaps(column, value):
    return lambda table: table.assign(**{column: table[column].mask(table.index % 6 == 0, value)})


FAULTS = {
    "'mass' is far larger": lambda t: t.assign(mass=t["mass"] * 2.2046),
    "'urea' is far smaller": lambda t: t.assign(urea=t["urea"] / 6),
    "'balance' is far larger": lambda t: t.assign(balance=t["balance"] * 100),
    "target is far smaller": lambda t: t.assign(score=t["score"] / 1000),
    "'sex' has other codes": lambda t: t.assign(sex=t["sex"] + 1),
    "'smoker' has other codes": lambda t: t.assign(smoker=t["smoker"].str[0]),
    "'urea' holds 999": gaps("urea", 999),
    "'mass' holds -1": gaps("mass", -1),
    "'mass' holds 0": gaps("mass", 0),
    "'urea' holds 0": gaps("urea", 0),
    "'sex' holds 99": gaps("sex", 99),
    "'balance' holds -9999": gaps("balance", -9999),
}


def sites(*faults, names="abcd"):
    tables = {name: site(at) for at, name in enumerate(names)}
    for fault in faults:
        tables[names[-1]] = fault(tables[names[-1]])
    return tables


def warnings_on(write, tables, **settings):
    file = write(pd.concat(each.assign(site=name) for name, each in tables.items()))
    return examine(Data(data=file, target="score", client="site", **settings)).warnings


def as_clients(tables):
    return {name: (each.drop(columns="score"), each["score"]) for name, each in tables.items()}


@pytest.mark.parametrize("said", FAULTS)
def test_the_site_and_the_column_are_named(write, said):
    (warning,) = warnings_on(write, sites(FAULTS[said]))
    assert f"{said} at 'd'" in warning


def test_two_sites_are_both_named(write):
    found = warnings_on(write, sites(FAULTS["'urea' is far smaller"], names="ab"))
    assert [each.split(" than")[0] for each in found] == [
        "Column 'urea' is far larger at 'a'",
        "Column 'urea' is far smaller at 'b'",
    ]


@pytest.mark.parametrize("seed", range(6))
def test_sites_that_differ_in_earnest_get_no_remark(write, seed):
    rng, tables = np.random.default_rng(seed), {}
    for at in range(8):
        table = site(100 * seed + at, 100)
        tables[str(at)] = table.assign(
            urea=table["urea"] * rng.lognormal(0, 0.3),
            balance=table["balance"] + rng.normal(0, 1),
            sex=(rng.random(100) < rng.uniform(0.05, 0.95)).astype(int),
            ward=rng.choice([f"{at}a", f"{at}b"], 100),
            gains=np.where(rng.random(100) < 0.7, 0, rng.lognormal(9, 1.5, 100).clip(0, 99999)),
        )
    assert warnings_on(write, tables) == ()


def test_a_sites_effect_on_the_target_is_no_other_unit(write):
    assert warnings_on(write, sites(lambda t: t.assign(score=t["score"] + 120))) == ()


def test_the_advice_mends_it(write):
    tables = sites(gaps("urea", 999))
    assert "--map 'urea:999='" in warnings_on(write, tables)[0]
    assert warnings_on(write, tables, map="urea:999=") == ()


def test_one_placeholder_in_the_target_stops_the_run(write):
    tables = sites(lambda t: t.assign(score=t["score"].mask(t.index == 7, 9999)))
    with pytest.raises(FedBoostError, match=r"target holds 9999 at 'd'.*--map 'score:9999='"):
        warnings_on(write, tables)
    assert warnings_on(write, tables, map="score:9999=") == ()
    for settings in ({}, {"joint": True, "secure": True}):
        with pytest.raises(FedBoostError, match="target holds 9999 at 'd'"):
            simulate(FedBoost(**settings), as_clients(tables), 1)


@pytest.fixture(scope="module")
def runs():
    faults = [FAULTS[key] for key in ("'urea' is far smaller", "'sex' has other codes")]
    clients = as_clients(sites(*faults, gaps("mass", 999)))
    strategies = FedBoost(joint=True), FedBoost(joint=True, secure=True)
    return [simulate(each, clients, models=linear_only) for each in strategies]


def test_a_secure_run_names_the_same(runs):
    plain, secure = runs
    assert len(plain.summary["warnings"]) == 3
    assert secure.summary["warnings"] == plain.summary["warnings"]
    assert secure.ensemble.schema.usage == plain.ensemble.schema.usage


@pytest.mark.parametrize("command", ["predict", "adapt"])
def test_a_new_file_is_compared_with_the_training_rows(runs, tmp_path, command):
    runs[1].ensemble.save(model := tmp_path / "model.fedboost")
    flags = ["--target", "score", "--models", "tests.support:linear_only"] * (command == "adapt")

    def said(name, table):
        table.to_csv(file := tmp_path / f"{name}.csv", index=False)
        out = tmp_path / f"{name}.out"
        result = CliRunner().invoke(
            cli, [command, str(model), str(file), "--out", str(out), *flags]
        )
        assert result.exit_code == 0, result.output
        return " ".join(result.output.split())

    assert "Warning" not in said("clean", site(7))
    late = said("late", FAULTS["'mass' is far larger"](gaps("balance", 999)(site(7))))
    assert "'mass' is far larger in late.csv" in late and "'balance' holds 999 in late.csv" in late
