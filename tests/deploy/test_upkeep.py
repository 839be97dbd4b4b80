"""Adding and removing sites, and renewing the certificate."""

import shutil
from pathlib import Path

import pytest
from cryptography import x509

from fedboost import FedBoostError
from fedboost.cli.main import cli
from fedboost.client.config import read_node
from fedboost.protocol import keys
from fedboost.server.experiment import resolve

STORED = Path(__file__).parents[1] / "fixtures/deployment-1"


def fedboost(*words):
    cli(list(words), standalone_mode=False)


def deploy(*flags):
    fedboost("deploy", "--target=outcome", "--sites=basel", "--sites=bern", *flags)


def parties():
    """Who is awaited, and who may join."""
    awaited = resolve(Path("deployment/server/experiment.toml"), {}).sites
    return list(awaited), sorted(keys.read_register(Path("deployment/server/sites.toml")))


def public_key(name="own.pub"):
    Path(name).write_text(keys.site_key()[1] + " someone@somewhere\r\n")
    return f"--public-key={name}"


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_site_is_added_with_a_folder_like_the_others_and_removed():
    deploy()
    shutil.copy(STORED / "deployment.toml", "deployment/server")
    fedboost("add-site", "Chur")
    assert parties() == (["basel", "bern", "Chur"], ["Chur", "basel", "bern"])
    old, new = Path("deployment/sites/bern"), Path("deployment/sites/chur")
    assert {p.relative_to(old) for p in old.rglob("*")} == {
        p.relative_to(new) for p in new.rglob("*")
    }
    assert read_node(new / "node.toml", {}).server == "fed.example.org:8443"
    fedboost("remove-site", "bern")
    assert parties() == (["basel", "Chur"], ["Chur", "basel"])
    with pytest.raises(FedBoostError, match="no site 'bern'"):
        fedboost("remove-site", "bern")


def test_with_own_keys_the_writer_never_has_a_sites_key():
    deploy("--own-keys")
    assert parties() == (["basel", "bern"], [])
    fedboost("add-site", "bern", public_key())
    assert parties() == (["basel", "bern"], ["bern"])
    assert not list(Path().rglob("site.key"))
    Path("private").write_bytes(keys.site_key()[0])
    for flag, message in (("own.pub", "the same key"), ("private", "is a private key")):
        with pytest.raises(FedBoostError, match=message):
            fedboost("add-site", "basel", "--public-key", flag)
    assert parties() == (["basel", "bern"], ["bern"])


def test_a_renewed_certificate_holds_under_the_authority_that_sites_have():
    deploy()
    paths = Path("deployment/server/keys/server.crt"), Path("deployment/sites/bern/keys/ca.crt")
    before = [path.read_bytes() for path in paths]
    for flags, same_authority in (([], True), (["--new-authority"], False)):
        fedboost("renew", *flags)
        own, authority = (path.read_bytes() for path in paths)
        assert (own == before[0], authority == before[1]) == (False, same_authority)
        assert keys.hosts_of(own) == keys.hosts_of(before[0])
        issuer = x509.load_pem_x509_certificate(authority)
        x509.load_pem_x509_certificate(own).verify_directly_issued_by(issuer)


def test_a_renewal_without_the_authoritys_key_says_what_to_do():
    deploy()
    shutil.rmtree("deployment/authority")
    with pytest.raises(FedBoostError, match="--new-authority"):
        fedboost("renew")


def test_a_deployment_without_its_blueprint_is_left_as_it_is():
    deploy()
    Path("deployment/server/deployment.toml").unlink()
    with pytest.raises(FedBoostError, match=r"deployment\.toml"):
        fedboost("add-site", "chur", public_key())
    assert parties() == (["basel", "bern"],) * 2
