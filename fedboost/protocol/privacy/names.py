"""Finding which names the sites hold, such as labels, from a sum that shows no site's own.

Each name is added into one of many buckets. A bucket that only one name fell into holds a multiple
of it. The rest are found by asking again, with other buckets.
"""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Ints

LONGEST = 120  # bytes
_CHECK = 8
WIDTH = 1 + (LONGEST + _CHECK) // 4  # how many sites hold it, then its bytes, four to a count


def bucket(name: str, buckets: int, salt: int) -> int:
    return int.from_bytes(_hash(f"{name} {salt}".encode())) % buckets


def scattered(holders: Mapping[str, int], buckets: int, salt: int) -> Ints:
    """Return a table of buckets, with each name added into its own once for each holder."""
    table = np.zeros((buckets, WIDTH), np.int64)
    for name, count in holders.items():
        text = name.encode()
        if len(text) > LONGEST:
            raise FedBoostError(f"a secure run takes names of up to {LONGEST} bytes, not {name!r}")
        words = np.frombuffer(_hash(text) + text.ljust(LONGEST, b"\0"), "<u4")
        table[bucket(name, buckets, salt)] += count * np.append(1, words.astype(np.int64))
    return table


def gathered(table: Ints) -> Iterable[tuple[str, int]]:
    """Yield the names that are alone in their buckets, and how many sites hold each."""
    for count, *words in table[table[:, 0] > 0].tolist():
        data = (np.array(words) // count).astype("<u4").tobytes()
        text = data[_CHECK:].rstrip(b"\0")
        if _hash(text) == data[:_CHECK]:
            yield text.decode(), count


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_CHECK]
