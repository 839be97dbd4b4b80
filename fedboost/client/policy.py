"""From a site's config to what its guard enforces."""

from fedboost import keys
from fedboost.client.config import NodeConfig
from fedboost.client.guard import Policy
from fedboost.data.declared import read_declared
from fedboost.errors import FedBoostError
from fedboost.plan import Terms
from fedboost.predictors.pool import Pool


def policy_of(config: NodeConfig) -> Policy:
    name, key, cap = str(config.name), None, None
    peers = keys.read_lines(config.peers) if config.peers else {}
    if config.peers and not config.insecure:
        key = keys.read_site_key(config.keys / keys.SITE_KEY)
        if name not in peers or keys.public_key(peers[name], name) != key.public_key():
            raise FedBoostError(
                f"{config.peers} must list {name!r} too, with this site's own key; once every site "
                "has a key, get that file anew"
            )
    if config.max_epsilon:
        terms = config.model_dump(include={"delta", "colluding", "person"})
        cap = Terms(epsilon=config.max_epsilon, **terms)
    declared = read_declared(config.schema) if config.schema else None
    pool = {packed.digest for path in config.allow_pool for packed in Pool.load(path).packed}
    return Policy(name, key, peers, config.record, config.demands_sums, cap, declared, pool)
