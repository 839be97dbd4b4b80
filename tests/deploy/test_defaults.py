"""What the plainest `fedboost deploy` gives, and the exchange of keys."""

import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from fedboost.client.checkup import Checkup
from fedboost.client.config import read_node
from fedboost.client.policy import policy_of
from fedboost.protocol import keys
from fedboost.server.experiment import resolve
from tests.privacy.consortium import patients, write_inputs, write_pool
from tests.support import SITES

DEPLOY = "deploy --data data --target outcome"
REMOTE = "deploy --server fed.example.org --target outcome --sites bern --sites"
BERN, SERVER = Path("deployment/sites/bern"), Path("deployment/server")


@pytest.fixture(autouse=True)
def files(tmp_path):
    rows = patients().assign(record_no=np.arange(400) + 500)
    write_inputs(tmp_path, rows.rename(columns={"patient": "Patient-ID"}))


def node(folder=BERN):
    return tomllib.loads((folder / "node.toml").read_text(encoding="utf-8"))


def prose(path):
    return " ".join(path.read_text(encoding="utf-8").split())


def checked(folder):
    with chdir(folder):
        checkup = Checkup(read_node(Path("node.toml"), {}))
        _, sound, sentence = next(checkup.findings())
    return sound, sentence, checkup.draft


def test_a_table_gets_joint_models_secure_sums_and_limits(fedboost):
    assert "Patient-ID, record_no" in fedboost(DEPLOY, "--missing", "n.a.")
    experiment, config = resolve(SERVER / "experiment.toml", {}), node()
    assert (experiment.joint, experiment.secure) == (True, True)
    assert config["allow-columns"] == ["age", "dose", "ward"]
    assert (config["allow-targets"], config["missing"]) == (["outcome"], ["n.a."])
    assert (config["secure"], config["person"]) == (True, "Patient-ID")
    assert "allow-models" not in config
    assert prose(BERN / "privacy.txt") == prose(SERVER / "privacy.txt")
    for said in ("exact sums still show", "its image is trusted", "has seen them"):
        assert said in prose(BERN / "privacy.txt")


@pytest.mark.parametrize(
    ("flags", "reason", "leaves"),
    [
        ("--target outcome --method adaptive", "sampled rounds", "Models fitted on its rows"),
        ("--target outcome --contributors 2", "contribute models", "this site's models too"),
        ("--target outcome --strategy aflboost", "without --domain", "this site's models too"),
        ("--target outcome --stock-site bern", "a stock node", "read the whole file"),
        ("--text ward", "densities, and text", "each word that five"),
        ("--target ward --task density", "densities, and text", "Every symbol"),
    ],
)
def test_a_run_that_cannot_be_secure_needs_the_flag_and_says_what_leaves(
    fedboost, flags, reason, leaves
):
    refusal = fedboost(f"deploy --data data {flags}", fails=True)
    assert reason in refusal
    assert "--no-secure" in refusal
    assert not Path("deployment").exists()
    fedboost(f"deploy --data data {flags} --no-secure")
    opening = prose(BERN / "README.md").partition("## ")[0]
    assert opening.startswith("# What leaves this site, and who gets it")
    assert leaves in opening
    assert node()["secure"] is False
    assert "None beyond encryption" in prose(SERVER / "privacy.txt")


def test_a_pool_is_weighed_under_masks(fedboost, tmp_path):
    fedboost(DEPLOY, "--pool", write_pool(tmp_path))
    experiment = resolve(SERVER / "experiment.toml", {})
    assert (experiment.secure, experiment.joint, experiment.method) == (True, False, "exact")


def test_a_simulations_file_does_not_switch_the_masks_off(fedboost):
    Path("trial.toml").write_text('data = "data"\ntarget = "outcome"\nsecure = false\n')
    fedboost("deploy trial.toml")
    assert node()["secure"] is True


def test_a_draft_schema_is_refused_until_it_is_reviewed(fedboost):
    fedboost("check --data data --target outcome --write-schema draft.toml")
    private = f"{DEPLOY} --schema draft.toml --epsilon 1"
    assert "still a draft" in fedboost(private, fails=True)
    lines = Path("draft.toml").read_text(encoding="utf-8").splitlines()
    Path("draft.toml").write_text("\n".join(x for x in lines if x[:1] != "#"), encoding="utf-8")
    assert "--person 'Patient-ID'" in fedboost(private)
    assert (node()["max-epsilon"], node()["encoding"], node()["separator"]) == (1, "utf-8", ",")


def test_under_epsilon_a_workbook_is_refused_at_once(fedboost):
    Path("data/bern.csv").unlink()
    patients().to_excel("data/bern.xlsx", index=False)
    assert "bern.xlsx: under epsilon" in fedboost(
        f"{DEPLOY} --schema schema.toml --epsilon 1", fails=True
    )


def test_the_check_drafts_the_columns_and_the_draft_works(fedboost):
    fedboost(REMOTE, "zug")
    shutil.copy("data/bern.csv", BERN / "data.csv")
    sound, _, draft = checked(BERN)
    assert not sound
    assert tomllib.loads(draft) == {
        "allow-columns": ["age", "dose", "ward"],
        "person": "Patient-ID",
    }
    with (BERN / "node.toml").open("a", encoding="utf-8") as config:
        config.write(draft)
    sound, sentence, _ = checked(BERN)
    assert sound
    assert "learn from age, dose, ward" in sentence


def test_under_a_cap_the_check_says_where_a_guess_would_differ(fedboost):
    fedboost(REMOTE, "zug", "--schema=schema.toml", "--epsilon=1")
    patients().to_csv(BERN / "data.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    sound, _, draft = checked(BERN)
    assert not sound
    assert tomllib.loads(draft) == {"encoding": "cp1252", "separator": ";", "decimal": ","}
    patients().assign(outcome="unknown").to_csv(BERN / "data.csv", index=False)
    sound, sentence, _ = checked(BERN)
    assert not sound
    assert "400 targets lie outside the schema" in sentence


def made_key(fedboost, folder):
    with chdir(folder):
        return fedboost("site --make-key").splitlines()[-1]


def test_with_a_server_the_sites_make_their_keys_and_a_saved_mail_admits_them(fedboost):
    fedboost(REMOTE, "St. Gallen")
    gallen = BERN.with_name("st-gallen")
    assert not list(Path().rglob("site.key"))
    first, second = made_key(fedboost, BERN), made_key(fedboost, gallen)
    broken = first.replace(" ", "\r\n> ")
    Path("mail.txt").write_text(f"Grüezi,\r\n\r\n> {broken}\r\n\r\nRegards", encoding="utf-16")
    assert "Still awaited: the keys of St. Gallen" in fedboost("admit mail.txt")
    assert keys.read_lines(SERVER / "peers.toml") == {}  # so that no site sums with only some

    Path("both.txt").write_text(f"{first}\n{second}\n")
    output = fedboost("admit both.txt")
    with chdir(gallen):
        peers = policy_of(read_node(Path("node.toml"), {})).peers
    assert sorted(peers) == ["St. Gallen", "bern"]
    assert keys.roster_mark(peers) in output
    assert "Each site makes its own key" in prose(gallen / "privacy.txt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: "Dear all", "no line that begins"),
        (lambda: keys.site_key()[0].decode(), "is a private key"),
        (lambda: f"{keys.site_key()[1]} geneva", "not followed by the name of a site"),
        (lambda: f"{keys.site_key()[1][:-9]} bern", "bern"),
        (lambda: f"{keys.site_key()[1]} bern\n{keys.site_key()[1]} bern", "another key already"),
        (lambda: "{0} bern\n{0} zug".format(keys.site_key()[1]), "the same key"),
    ],
)
def test_a_bad_mail_admits_nobody(fedboost, text, message):
    fedboost(REMOTE, SITES[3])
    Path("mail.txt").write_text(text())
    assert message in fedboost("admit mail.txt", fails=True)
    assert keys.read_register(SERVER / "sites.toml") == {}
