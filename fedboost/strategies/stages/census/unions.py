"""Finding from masked sums what the sites hold between them: labels, domains and a range."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import FedBoostError
from fedboost.data.describe import MOST_LABELS
from fedboost.protocol.privacy import names
from fedboost.protocol.queries.census import MOST_BUCKETS, CountDomains, CountNames, CountTargets
from fedboost.protocol.query import SumQuery

Sum = Callable[[SumQuery[Any]], NDArray[Any]]  # asks all sites, and returns their total

MOST_NAMES = MOST_LABELS
PASSES = 40
LONE_PASSES = 12  # among 1,000 domains, a lone one goes unseen about once in 100,000 runs


def names_held(summed: Sum, of: str) -> dict[Any, int]:
    """Return each of the sites' labels or domains, and how many sites hold it."""
    found: Counter[str] = Counter()
    for salt in range(PASSES):
        buckets = min(32 * 4**salt, MOST_BUCKETS)
        table = summed(CountNames(of, buckets, salt)).reshape(buckets, -1)
        table = table - names.scattered(found, buckets, salt)
        new = dict(names.gathered(table))
        found.update(new)
        if len(found) > MOST_NAMES:
            break
        if table[:, 0].sum() == sum(new.values()):
            return {json.loads(name): sites for name, sites in found.items()}
    raise FedBoostError(f"a secure run takes at most {MOST_NAMES:,} {of}")


def domains_if_shared(summed: Sum) -> tuple[str, ...]:
    """Return the domains' names. They are asked for only once none is seen to be at one site."""
    if _shows_lone_domain(summed):
        return ()
    holders = names_held(summed, "domains")
    return tuple(sorted(holders)) if min(holders.values()) > 1 else ()


def shared_domains(summed: Sum) -> tuple[str, ...]:
    """Return the names of AFLBoost's domains, or raise if one site alone has one."""
    if domains := domains_if_shared(summed):
        return domains
    raise FedBoostError(
        "a secure run refuses AFLBoost with sites as its domains, or with a domain that one site "
        "alone has: that domain's sums would be its own. Give --domain a column whose every value "
        "is at two sites or more"
    )


def target_range(summed: Sum) -> tuple[float, float]:
    """Return the range of the targets, widened to the next powers of two."""
    octaves = np.flatnonzero(summed(CountTargets()))
    firsts = octaves.astype(np.uint64) << np.uint64(52)
    ends = np.concatenate([firsts, firsts + np.uint64(2**52 - 1)]).view(float)
    ends[np.abs(ends) < np.finfo(float).tiny] = 0  # zero's octave must not count as positive
    return float(ends.min()), float(ends.max())


def _shows_lone_domain(summed: Sum) -> bool:
    for salt in range(LONE_PASSES):
        buckets = min(8 * 4**salt, MOST_BUCKETS)
        if 1 in summed(CountDomains(buckets, salt)):
            return True
    return False
