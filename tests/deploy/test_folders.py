"""What `fedboost deploy` writes."""

import os
import shlex
import ssl
import stat
import tomllib
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.cli.flower_supernode import _parse_supernode_lifespan_config

from fedboost import FedBoostError, Pool
from fedboost.base.address import Address
from fedboost.cli.deploy import admit, deploy
from fedboost.cli.site import site as site_command
from fedboost.protocol import keys
from fedboost.server.experiment import resolve
from fedboost.server.preparation import strategy_for
from tests import support

ROOT = Path(__file__).parents[2]
NAMES = ["Zürich", "zurich", "../up", 'a "b" $HOME ${X} `id`: {{ 1 }} #', "北京"]
TWO = "--sites=a", "--sites=b"


def write(out, *flags):
    words = ["--out", out, "--target", "outcome", *flags]
    return CliRunner().invoke(deploy, list(map(str, words)), catch_exceptions=False).output


def toml(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def compose(folder):
    return yaml.safe_load((folder / "docker-compose.yml").read_text())


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    out = tmp_path_factory.mktemp("remote") / "out"
    before = os.umask(0)
    try:
        write(out, "--server", "fed.example.org:9443", *(f"--sites={name}" for name in NAMES))
    finally:
        os.umask(before)
    for folder in (out / "sites").iterdir():
        with chdir(folder):
            CliRunner().invoke(site_command, ["--make-key"], catch_exceptions=False)
    lines = map(str, out.glob("sites/*/keys/site.key.pub"))
    CliRunner().invoke(admit, [*lines, "--deployment", str(out)], catch_exceptions=False)
    return out


def test_any_name_stays_text_and_gets_a_folder_of_its_own(remote):
    sites = list((remote / "sites").iterdir())
    names = [toml(site / "node.toml")["name"] for site in sites]
    assert sorted(names) == sorted(NAMES)
    assert sorted(resolve(remote / "server/experiment.toml", {}).sites) == sorted(NAMES)
    assert {path.name for path in remote.iterdir()} == {"authority", "server", "sites"}
    assert len({(site / "docker-compose.yml").read_text() for site in sites}) == 1
    assert len({(site / ".env").read_text() for site in sites}) == len(NAMES)


def test_each_private_key_is_in_one_place_for_its_owner_alone(remote):
    files = [path for path in remote.rglob("*") if path.is_file()]
    private = [path for path in files if b"PRIVATE KEY-----" in path.read_bytes()]
    assert sorted(path.name for path in private) == ["ca.key", "server.key"] + ["site.key"] * len(
        NAMES
    )
    assert len({path.read_bytes() for path in private}) == len(private)
    assert {(path.parent.name, stat.S_IMODE(path.stat().st_mode)) for path in private} == {
        ("keys", 0o600),
        ("authority", 0o600),
    }
    assert stat.S_IMODE(remote.stat().st_mode) == 0o700
    assert not any(path.stat().st_mode & 0o022 for path in remote.rglob("*"))


def test_the_register_has_each_sites_key_as_flower_knows_it(remote):
    expected = {
        toml(site / "node.toml")["name"]: public_key_to_bytes(
            load_ssh_private_key((site / "keys/site.key").read_bytes(), None).public_key()
        )
        for site in (remote / "sites").iterdir()
    }
    assert keys.read_register(remote / "server/sites.toml") == expected


def handshake(deployment, trusted, host):
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(*(deployment / f"server/keys/server.{end}" for end in ("crt", "key")))
    client = ssl.create_default_context(cafile=trusted)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)]
    for end in ends:
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    ends[0].do_handshake()


def test_a_site_trusts_its_own_server_alone(remote, tmp_path):
    trusted = remote / "sites/up/keys/ca.crt"
    handshake(remote, trusted, "fed.example.org")
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(remote, trusted, "other.example.org")
    write(tmp_path, *TWO, "--server", "fed.example.org")
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(tmp_path, trusted, "fed.example.org")


def test_only_the_proxy_is_published(remote, tmp_path):
    write(tmp_path, *TWO)
    for folder, ports in ((remote, ["9443:8443"]), (tmp_path, ["127.0.0.1:8443:8443"])):
        file = compose(folder / "server")
        published = {name: s["ports"] for name, s in file["services"].items() if "ports" in s}
        assert published == {"proxy": ports}
        assert file["services"]["superlink"]["networks"] == ["control"]
        assert file["networks"]["control"]["internal"]
    assert "ports" not in compose(remote / "sites/up")["services"]["site"]


def test_the_plain_command_is_one_that_flower_takes(tmp_path, monkeypatch):
    flags = "--sites=a", "--server=[::1]:9000", "--stock-nodes", "--no-secure"
    output = write(tmp_path, *flags).replace("\\\n", "")
    [line] = [line for line in output.splitlines() if "flower-supernode" in line]
    monkeypatch.chdir(tmp_path / "sites/a")
    keys.write_private(Path("keys/site.key"), keys.site_key()[0])
    monkeypatch.setattr("sys.argv", shlex.split(line))
    config = _parse_supernode_lifespan_config()
    assert (config.server_address, config.node_config["name"]) == ("[::1]:9000", "a")
    assert config.authentication_keys
    assert not config.insecure


def test_each_site_gets_its_own_file_and_the_server_the_pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows").mkdir()
    for name, rows in support.table().groupby("site"):
        rows.to_csv(f"rows/{name}.csv", index=False)
    support.pool().save("models")
    Path("own_choice.py").write_text("def choose(task): ...\n")
    flags = ["--data", "rows", "--sites", "zug", "--pool", "models", "--budget", 6]
    write("out", *flags, "--models", "own_choice:choose")
    moved = Path("out").rename("moved")

    assert [path.relative_to(moved).as_posix() for path in sorted(moved.rglob("*.csv"))] == [
        f"sites/{name}/data/{name}.csv" for name in ("basel", "bern", "chur")
    ]
    node = toml(moved / "sites/bern/node.toml")
    assert (moved / "sites/bern" / node["data"]).read_bytes() == Path("rows/bern.csv").read_bytes()
    assert node["models"] == "own_choice:choose"
    assert (moved / "sites/zug/own_choice.py").exists()
    Path("models").rename("gone")
    experiment = resolve(moved / "server/experiment.toml", {})
    assert experiment.sites == ("basel", "bern", "chur", "zug")
    assert (experiment.budget, experiment.data) == (6, None)
    assert strategy_for(experiment).pool.names == Pool.load("gone").names


def test_a_flag_still_wins_over_the_run_that_is_started_from(tmp_path):
    (tmp_path / "before").mkdir()
    (tmp_path / "before/experiment.toml").write_text('method = "exact"\nbudget = 9')
    flags = ["--start-from", tmp_path / "before", "--method", "adaptive", "--sites", "a"]
    write(tmp_path / "out", *flags, "--no-secure")
    experiment = resolve(tmp_path / "out/server/experiment.toml", {})
    assert (experiment.method, experiment.budget) == ("adaptive", 9)
    assert experiment.start_from == tmp_path / "out/server/earlier"


def test_the_image_has_this_code_and_these_versions(remote):
    image = remote / "server/image"
    assert (image / "Dockerfile").read_text() == (ROOT / "Dockerfile").read_text()
    assert (image / "fedboost/protocol/query.py").read_text() == (
        ROOT / "fedboost/protocol/query.py"
    ).read_text()
    assert toml(image / "pyproject.toml")["project"]["version"] == version("fedboost")
    pins = dict(line.split("==") for line in (image / "constraints.txt").read_text().split())
    assert {"flwr", "scikit-learn", "joblib", "uvicorn", "uvloop"} <= set(pins)
    assert all(version(name) == pinned for name, pinned in pins.items())
    assert "pytest" not in pins


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name each site"),
        (["--sites", "a", "--sites", "a"], "a name of its own: 'a'"),
        (["--sites", "a\nb"], "printable"),
        (["--sites", " "], "printable"),
        (["--data", __file__], "not a folder"),
        (["--sites", "a", "--pool", "no-such-pool"], "no-such-pool"),
        (["--sites", "a", "--budget", "0"], "budget"),
        (["--sites", "a", "--server", "https://example.org"], "not HOST or HOST:PORT"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, flags, message):
    with pytest.raises(FedBoostError, match=message):
        write(tmp_path / "out", *flags)
    assert not list(tmp_path.iterdir())


def test_a_simulations_own_settings_are_refused(tmp_path):
    (tmp_path / "experiment.toml").write_text('partition = "iid"\nsites = ["a"]')
    with pytest.raises(FedBoostError, match="partition is for simulations"):
        write(tmp_path / "out", tmp_path / "experiment.toml")


def test_keys_in_use_are_never_replaced(remote):
    key = (remote / "server/keys/server.key").read_bytes()
    with pytest.raises(FedBoostError, match="already exists"):
        write(remote, "--sites", "a")
    assert (remote / "server/keys/server.key").read_bytes() == key


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("Fed.Example.org", "fed.example.org:8443"),
        ("10.0.0.1:1", "10.0.0.1:1"),
        ("[::1]", "[::1]:8443"),
    ],
)
def test_addresses(text, address):
    assert str(Address.parse(text)) == address


@pytest.mark.parametrize("text", ["", "a b", "a:0", "a:65536", "a:x", "a/b", "u@a", "a\n", "$(id)"])
def test_bad_addresses(text):
    with pytest.raises(FedBoostError, match="--server"):
        Address.parse(text)


def test_a_damaged_register_is_named(tmp_path):
    path, key = tmp_path / "sites.toml", keys.site_key()[1]
    for register, message in [({"a": key, "b": key}, "the same key"), ({"a": "?"}, "'a' is dam")]:
        path.write_text(keys.register_text(register))
        with pytest.raises(FedBoostError, match=f"sites.toml.*{message}"):
            keys.read_register(path)


def test_a_register_is_read_as_an_editor_saves_it(tmp_path):
    path, key = tmp_path / "sites.toml", keys.site_key()[1]
    path.write_text(keys.register_text({"Zürich": key}), encoding="utf-8")
    clean = keys.read_register(path)
    pasted = keys.register_text({"Zürich": f" {key} root@zurich\n"})
    path.write_text(pasted, encoding="utf-8-sig", newline="\r\n")
    assert keys.read_register(path) == clean
    for text, message in [("", "it lacks 'keys'"), ('format = "1"', "a number such as 1, not '1'")]:
        path.write_text(text)
        with pytest.raises(FedBoostError, match=message):
            keys.read_register(path)
