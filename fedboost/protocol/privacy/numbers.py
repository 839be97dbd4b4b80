"""Numbers in the form that masks can hide: whole, and added modulo a power of two.

Counts are 64-bit words. Reals are fixed point, 128 bits on either side of it, and a whole vector of
them is one long integer: so its sum carries, and shows no more than the total.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats, Ints

REAL_BYTES = 32
FRACTION_BITS = 128
LARGEST_REAL = 2.0**119  # so that 256 of them add up without overflow
_HALF = 1 << (8 * REAL_BYTES - 1)


@dataclass(frozen=True)
class Figures:
    """A site's part of a sum, or the sum. Whoever makes `counts` keeps their total in 63 bits."""

    counts: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    reals: Floats = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Coded:
    """Figures as bytes that masks can be added to.

    The first count is 0 in truth, which shows in a sum whether the masks have cancelled.
    """

    counts: bytes
    reals: bytes

    @classmethod
    def of(cls, figures: Figures) -> "Coded":
        """Encode figures, or raise if a real is too large or not finite."""
        reals = figures.reals.ravel()
        if not (np.abs(reals) < LARGEST_REAL).all():
            raise FedBoostError(f"a secure sum takes finite numbers below {LARGEST_REAL:.0e}")
        steps = (int(each) + _HALF for each in np.ldexp(reals, FRACTION_BITS).tolist())
        raised = b"".join(each.to_bytes(REAL_BYTES, "little") for each in steps)
        whole = _long(raised) - _long(_halves(len(reals)))
        return cls(np.append(0, figures.counts).astype("<i8").tobytes(), _cut(whole, len(raised)))

    def figures(self) -> Figures:
        """Decode a sum, or raise if its masks have not cancelled."""
        check, counts = np.split(np.frombuffer(self.counts, "<i8"), [1])
        if check.tolist() != [0]:
            raise FedBoostError("the sites' masks do not cancel: they were not all asked alike")
        size = len(self.reals)
        raised = _cut(_long(self.reals) + _long(_halves(size // REAL_BYTES)), size)
        steps = [_long(raised[at : at + REAL_BYTES]) - _HALF for at in range(0, size, REAL_BYTES)]
        return Figures(counts, np.ldexp(np.array(steps, float), -FRACTION_BITS))

    def plus(self, others: Iterable[tuple[int, "Coded"]]) -> "Coded":
        """Return this with the others added or taken off, each according to its sign."""
        counts = np.frombuffer(self.counts, "<u8").copy()
        reals = _long(self.reals)
        for sign, other in others:
            if (len(other.counts), len(other.reals)) != (len(self.counts), len(self.reals)):
                raise FedBoostError("the sites' replies to one question differ in length")
            words = np.frombuffer(other.counts, "<u8")
            if sign > 0:
                counts += words
            else:
                counts -= words
            reals += sign * _long(other.reals)
        return Coded(counts.tobytes(), _cut(reals, len(self.reals)))


def _long(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _cut(number: int, size: int) -> bytes:
    return (number & ((1 << 8 * size) - 1)).to_bytes(size, "little")


def _halves(count: int) -> bytes:
    return _HALF.to_bytes(REAL_BYTES, "little") * count
