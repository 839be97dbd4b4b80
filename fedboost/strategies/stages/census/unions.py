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


def groups_to_report(summed: Sum, most: int, shared: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the domains that get test figures, or None if one would get a single site's.

    `shared` is what `shared_domains` gave, if the run needed that. Otherwise the names are asked
    for only if they will be used.
    """
    if shared:
        if _shows_lone_domain(summed, tested=1):
            return None
        return shared if 1 < len(shared) <= most else ()
    if _shows_lone_domain(summed) or _shows_lone_domain(summed, tested=1):
        return None
    if not 1 < np.count_nonzero(summed(CountDomains(MOST_BUCKETS, 0))) <= most:
        return ()
    return tuple(sorted(names_held(summed, "domains")))[:most]


def shared_domains(summed: Sum) -> tuple[str, ...]:
    """Return the domains' names. They are asked for only once none is seen to be at one site."""
    if not _shows_lone_domain(summed):
        holders = names_held(summed, "domains")
        if min(holders.values()) > 1:
            return tuple(sorted(holders))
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


def _shows_lone_domain(summed: Sum, tested: int | None = None) -> bool:
    for salt in range(LONE_PASSES):
        buckets = min(8 * 4**salt, MOST_BUCKETS)
        if 1 in summed(CountDomains(buckets, salt, tested)):
            return True
    return False
