"""From a site's config to what its guard enforces."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from fedboost.base.errors import FedBoostError
from fedboost.base.mode import Terms
from fedboost.client.config import NodeConfig
from fedboost.client.permissions import features_of
from fedboost.data.declared import Declared, read_declared
from fedboost.data.drafting import refuse_draft
from fedboost.models.pool import Pool
from fedboost.protocol import keys
from fedboost.protocol.queries.parts import label_of


@dataclass(frozen=True)
class Policy:
    """What a site's own config says."""

    name: str
    key: EllipticCurvePrivateKey | None
    peers: Mapping[str, str]  # the public key of each site that it sums with, and its own
    ledger: Path | None  # a folder; without one, a simulated site remembers in memory
    secure: bool = True  # whether it answers in secure runs alone
    columns: Collection[str] | None = None  # the names that may leave; None for a loader's
    cap: Terms | None = None  # the most that its rows may ever spend
    declared: Declared | None = None
    pool: Collection[bytes] = ()  # the SHA-256 of each predictor that it vouches for
    parts: frozenset[str] = frozenset()  # the labels of those predictors' parts
    validates: bool = False  # whether the sums of its group of sites may show
    simulated: bool = False


def policy_of(config: NodeConfig) -> Policy:
    """Return the policy that a config states, having read the files that it names."""
    name = str(config.name)
    key = None
    peers = keys.read_lines(config.peers) if config.peers else {}
    if config.peers and not config.insecure:
        key = keys.read_site_key(config.keys / keys.SITE_KEY)
        if name not in peers or keys.public_key(peers[name], name) != key.public_key():
            raise FedBoostError(
                f"{config.peers} must list {name!r} too, with this site's own key. Once every site "
                "has sent its public key, whoever runs the server sends you that file"
            )
    if config.schema:
        refuse_draft(config.schema)
    cap = None
    if config.max_epsilon:
        terms = config.model_dump(include={"delta", "colluding", "person"})
        cap = Terms(epsilon=config.max_epsilon, **terms)
    pools = [Pool.load(path) for path in config.allow_pool]
    return Policy(
        name,
        key,
        peers,
        config.record,
        secure=config.demands_sums,
        columns=None if config.loader else features_of(config),
        cap=cap,
        validates=config.allow_validation,
        declared=read_declared(config.schema) if config.schema else None,
        pool={packed.model_digest for pool in pools for packed in pool.packed},
        parts=frozenset(label_of(part) for pool in pools for part in pool.parts),
    )


def refuse_unready(config: NodeConfig) -> None:
    """Raise if the config is such that the site would refuse every run."""
    refuse_without_peers(config)
    if config.data and not config.allows_something:
        raise FedBoostError(
            "its config allows no column yet; `fedboost site --check` drafts the lines to add"
        )


def refuse_without_peers(config: NodeConfig) -> None:
    """Raise if the config demands secure sums, but lacks the roster or the key for them."""
    if config.demands_sums and (config.peers is None or config.insecure):
        raise FedBoostError(
            "a site gives only masked sums, which need `peers` and its own key. To let the server "
            "see this site's own replies instead, write `secure = false` in its config"
        )
