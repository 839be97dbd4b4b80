"""Pairwise masks. Each pair of sites shares a stream, which one adds and the other takes off.

A stream is keyed by the pair's secret, the run, the roster and the question. So it cancels only
between sites that were asked the same, and only in the sum over the whole roster.
"""

import hashlib
from collections.abc import Iterator, Mapping
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256, SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedboost.base.errors import FedBoostError, listing
from fedboost.base.refusals import Reason, Refusal
from fedboost.protocol import keys
from fedboost.protocol.privacy.numbers import Coded

FEWEST_SITES = 2
MOST_SITES = 200
KEY_BYTES = 32
Cards = Mapping[str, bytes]  # by site: the public half of its key for a run, then a signature


def check_roster(sites: int, colluding: int = 0) -> None:
    """Raise unless secure sums can be made among this many sites."""
    if not FEWEST_SITES <= sites <= MOST_SITES:
        raise FedBoostError(
            f"secure sums are among {FEWEST_SITES} to {MOST_SITES} sites, not {sites:,}"
        )
    if colluding >= sites:
        raise FedBoostError(f"colluding must be fewer than the {sites} sites")


def joined_digest(*parts: bytes) -> bytes:
    """Return one digest of several parts.

    Unlike that of their concatenation, it changes if a byte moves from one part to the next.
    """
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def new_run_key() -> bytes:
    return X25519PrivateKey.generate().private_bytes_raw()


def card(name: str, session: str, run_key: bytes, own_key: ec.EllipticCurvePrivateKey) -> bytes:
    """Return the public half of a site's key for a run, signed with the site's own key."""
    public = X25519PrivateKey.from_private_bytes(run_key).public_key().public_bytes_raw()
    return public + own_key.sign(_signed(name, session, public), ec.ECDSA(SHA384()))


class Masks:
    """One site's masks in one run."""

    def __init__(
        self, name: str, session: str, run_key: bytes, cards: Cards, peers: Mapping[str, str]
    ) -> None:
        """Check every site's card, and agree on a secret with each of the others.

        `cards` come from the server. `peers`, the sites' own public keys, must not.
        """
        if others := cards.keys() ^ peers.keys():
            raise Refusal(Reason.ROSTER, f"they differ in {listing(sorted(others))}")
        check_roster(len(cards))
        for other, shown in cards.items():
            if not _is_signed(other, session, shown, peers[other]):
                raise Refusal(Reason.SIGNATURE, f"that of {other!r}")
        own = X25519PrivateKey.from_private_bytes(run_key)
        public = {other: cards[other][:KEY_BYTES] for other in sorted(cards)}
        if public[name] != own.public_key().public_bytes_raw():
            raise Refusal(Reason.OWN_KEY)
        self.sites = len(public)
        self.roster = joined_digest(session.encode(), *map(str.encode, public), *public.values())
        self._secrets = [
            (1 if name < other else -1, own.exchange(X25519PublicKey.from_public_bytes(key)))
            for other, key in public.items()
            if other != name
        ]

    def hide(self, part: Coded, topic: bytes) -> Coded:
        """Return the part under this site's masks for a topic."""
        return part.plus(self._streams(len(part.counts), len(part.reals), topic))

    def _streams(self, counts: int, reals: int, topic: bytes) -> Iterator[tuple[int, Coded]]:
        """Yield the mask that is shared with each other site, and the sign that it takes here."""
        use = joined_digest(b"fedboost mask 1", self.roster, topic, f"{counts} {reals}".encode())
        zeros = bytes(counts), bytes(reals)
        for sign, secret in self._secrets:
            key = HKDF(SHA256(), KEY_BYTES, salt=None, info=use).derive(secret)
            # Each key is used once, so the nonce may be fixed.
            stream = Cipher(ChaCha20(key, nonce=bytes(16)), mode=None).encryptor()
            yield sign, Coded(*map(stream.update, zeros))


def _signed(name: str, session: str, public: bytes) -> bytes:
    return b"fedboost run key 1" + joined_digest(name.encode(), session.encode(), public)


@lru_cache(maxsize=2 * MOST_SITES)  # simulated sites all check the same cards
def _is_signed(name: str, session: str, shown: bytes, signer: str) -> bool:
    message = _signed(name, session, shown[:KEY_BYTES])
    try:
        keys.public_key(signer, name).verify(shown[KEY_BYTES:], message, ec.ECDSA(SHA384()))
    except InvalidSignature:
        return False
    return True
