"""A deployment's certificates and node keys, and the register of the keys that may join."""

import ipaddress
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_public_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedboost.errors import FedBoostError
from fedboost.files import read_toml, reading

AUTHORITY = "ca.crt"
CERTIFICATE = "server.crt"
SERVER_KEY = "server.key"
SITE_KEY = "site.key"
REGISTER = "sites.toml"
FORMAT = 1
LIFETIME = timedelta(days=5 * 365)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Certificates:
    """In PEM. The authority's own key signs once and is never kept, so it cannot leak."""

    authority: bytes
    server: bytes
    server_key: bytes


def certify(hosts: Iterable[str]) -> Certificates:
    """Make an authority, and its certificate for a server with these names and addresses."""
    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    authority = (
        _draft("fedboost authority", signer, signer)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    names = x509.SubjectAlternativeName(map(_general_name, dict.fromkeys(hosts)))
    server = (
        _draft("fedboost server", key, signer)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(names, critical=False)
    )
    return Certificates(
        authority.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM),
        server.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def site_key() -> tuple[bytes, str]:
    """A private key and its public half, as `ssh-keygen -t ecdsa -b 384` writes them."""
    key = ec.generate_private_key(ec.SECP384R1())
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()), public.decode()


def register_text(public_keys: Mapping[str, str]) -> str:
    heading = "# Who may join: each site's name and public key. Read as the SuperLink starts.\n"
    return heading + tomli_w.dumps({"format": FORMAT, "keys": dict(public_keys)})


def read_register(path: Path) -> dict[str, bytes]:
    """Each site's public key, in the form that a SuperLink registers."""
    with reading(path, "register of sites"):
        register = read_toml(path, FORMAT)
        owners: dict[bytes, str] = {}
        for name, line in register["keys"].items():
            with reading(f"the key of {name!r}", "line of a .pub file"):
                key = load_ssh_public_key(line.strip().encode())
            if not isinstance(key, ec.EllipticCurvePublicKey):
                raise FedBoostError(f"the key of {name!r} is not ECDSA, as Flower needs")
            encoded = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
            if owners.setdefault(encoded, name) != name:
                raise FedBoostError(f"{owners[encoded]!r} and {name!r} have the same key")
    return {name: key for key, name in owners.items()}


def _draft(
    subject: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(_name(subject))
        .issuer_name(_name("fedboost authority"))
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(signed_by, critical=False)
    )


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
