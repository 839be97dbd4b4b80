"""A deployment's certificates and node keys, and the register of the keys that may join."""

import hashlib
import ipaddress
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import tomli_w
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
    load_ssh_private_key,
    load_ssh_public_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import read_toml, reading, replacing

AUTHORITY = "ca.crt"
AUTHORITY_KEY = "ca.key"
CERTIFICATE = "server.crt"
SERVER_KEY = "server.key"
SITE_KEY = "site.key"
REGISTER = "sites.toml"
PEERS = "peers.toml"
FORMAT = 1
_PUBLIC_KEY = re.compile(r"ecdsa-sha2-nistp\d+ [\w+/=]+")
LIFETIME = timedelta(days=5 * 365)
AUTHORITY_LIFETIME = timedelta(days=20 * 365)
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
class Certified:
    """A certificate and its private key, in PEM."""

    certificate: bytes
    key: bytes


def new_authority() -> Certified:
    """Return a new certificate authority, which signs its own certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    draft = (
        _draft("fedboost authority", key, key, AUTHORITY_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    return _signed(draft, key, key)


def certify(hosts: Iterable[str], authority: Certified) -> Certified:
    """Return a new key and certificate for a server with these names and addresses."""
    signer: Any = load_pem_private_key(authority.key, None)
    key = ec.generate_private_key(ec.SECP256R1())
    names = x509.SubjectAlternativeName(map(_general_name, dict.fromkeys(hosts)))
    draft = (
        _draft("fedboost server", key, signer, LIFETIME)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(names, critical=False)
    )
    server = _signed(draft, key, signer)
    try:
        issuer = x509.load_pem_x509_certificate(authority.certificate)
        x509.load_pem_x509_certificate(server.certificate).verify_directly_issued_by(issuer)
    except InvalidSignature:
        raise FedBoostError(f"it is not the key of this deployment's {AUTHORITY}") from None
    return server


def hosts_of(certificate: bytes) -> list[str]:
    """Return the names and addresses that a server's certificate is for."""
    extensions = x509.load_pem_x509_certificate(certificate).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


def expiry(certificate: bytes) -> datetime:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc


def read_authority(path: Path) -> bytes:
    with reading(path, "certificate"):
        return x509.load_pem_x509_certificate(path.read_bytes()).public_bytes(Encoding.PEM)


def site_key() -> tuple[bytes, str]:
    """Return a new key and its public half, as `ssh-keygen -t ecdsa -b 384` writes them."""
    key = ec.generate_private_key(ec.SECP384R1())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    return private, public_line(key.public_key())


def public_line(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def read_site_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if not path.exists():
        raise FedBoostError(f"{path} is absent; `fedboost site --make-key` makes it")
    with reading(path, "private key without a passphrase"):
        key = load_ssh_private_key(path.read_bytes(), None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise FedBoostError("it is not ECDSA, as Flower needs")
    return key


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read.

    Nobody else can read it at any moment, since its scratch folder is closed to them too.
    """
    with replacing(path) as scratch:
        scratch.write_bytes(content)
        scratch.chmod(0o600)


def public_key(line: str, whose: str) -> ec.EllipticCurvePublicKey:
    """Return the key in a line of a .pub file. `whose` names it in an error."""
    if "PRIVATE KEY" in line:
        raise FedBoostError(f"{whose} is a private key. Only the site's .pub file should leave it")
    with reading(whose, "line of a .pub file"):
        key = load_ssh_public_key(line.strip().encode())
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise FedBoostError(f"{whose} is not ECDSA, as Flower needs")
    return key


def named_keys(text: str, sites: Collection[str], source: str) -> list[tuple[str, str]]:
    """Return each public key in a text, with the site whose name follows it.

    The text may be a saved mail, with other words, quoting marks and broken lines.
    """
    if "PRIVATE KEY" in text:
        raise FedBoostError(f"{source} is a private key. Only the site's .pub file should leave it")
    unquoted = re.sub(r"(?m)^[> ]+", "", unicodedata.normalize("NFC", text))
    words = " ".join(unquoted.split())
    found = []
    for match in _PUBLIC_KEY.finditer(words):
        rest = f"{words[match.end() :]} "
        named = [name for name in sites if rest.startswith(f" {' '.join(name.split())} ")]
        if not named:
            raise FedBoostError(
                f"{source}: a key is not followed by the name of a site ({listing(sites, 30)}). "
                "Add the name, or use `fedboost add-site NAME --public-key FILE`"
            )
        name = max(named, key=len)
        found.append((name, public_line(public_key(match[0], f"the key of {name!r} in {source}"))))
    if not found:
        raise FedBoostError(
            f"{source} has no line that begins with ecdsa-sha2-, as a site's key does"
        )
    return found


def register_text(public_keys: Mapping[str, str], of_peers: bool = False) -> str:
    """Return the file of the server's register or, with `of_peers`, of a site's roster."""
    heading = "# Who may join: each site's name and public key. A change takes effect at once.\n"
    if of_peers:
        heading = (
            "# The sites that this one sums with. Confirm the list with them, not the server.\n"
        )
    return heading + tomli_w.dumps({"format": FORMAT, "keys": dict(public_keys)})


def read_register(path: Path) -> dict[str, bytes]:
    """Return each site's public key, in the form that a SuperLink registers."""
    return registered(read_lines(path))


def read_lines(path: Path) -> dict[str, str]:
    """Return each site's public key as a line, from a register or a site's roster."""
    with reading(path, "register of sites"):
        lines = dict(read_toml(path, FORMAT)["keys"])
        registered(lines)  # refuses a key that is damaged or shared
    return lines


def roster_mark(lines: Mapping[str, str]) -> str:
    """Return a digest short enough to read out, by which sites see that their rosters agree."""
    found = hashlib.sha256(repr(sorted(registered(lines).items())).encode()).digest()
    return found[:16].hex(" ", 2)


def registered(lines: Mapping[str, str]) -> dict[str, bytes]:
    """Return the keys as a SuperLink registers them, or raise if two sites have the same."""
    owners: dict[bytes, str] = {}
    for name, line in lines.items():
        key = public_key(line, f"the key of {name!r}")
        encoded = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        if owners.setdefault(encoded, name) != name:
            raise FedBoostError(f"{owners[encoded]!r} and {name!r} have the same key")
    return {name: key for key, name in owners.items()}


def _signed(
    draft: x509.CertificateBuilder,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
) -> Certified:
    return Certified(
        draft.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def _draft(
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    lifetime: timedelta,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    public = key.public_key()
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(_name(subject))
        .issuer_name(_name("fedboost authority"))
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + lifetime)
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
