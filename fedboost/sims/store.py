"""The simulators' store: scores in memory, within a limit, worked out a block of clients at a time.

It can recompute anything from the run's pool, so unlike a real site it never lacks a predictor.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from flwr.app import Context, Message

from fedboost import protocol
from fedboost.client.block import Block, Blocks
from fedboost.client.site import Site
from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.predictors.packed import Packed
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields, Plan


@dataclass(frozen=True)
class Group:
    """Messages for clients that are scored together.

    A numbered block is a fixed set of neighbours, and its scores are kept. Without a number, the
    block is part of one round's cohort, and is scored for what that round sends it.
    """

    block: int | None
    members: Sequence[str]
    names: Sequence[str]  # of each message's client
    messages: Sequence[Message]


class SimulatedStore:
    def __init__(self, open_site: Callable[[str, Plan], Site], memory: float) -> None:
        self._open_site = open_site
        self._memory = memory
        self._group: Group
        self._block: Block | None = None

    def share(self, plan: bytes, pool: Pool) -> None:
        self._plan = protocol.read_plan(plan)
        self._keys = [packed.key for packed in pool.packed]
        self._pool = dict(zip(self._keys, pool.packed, strict=True))
        self._blocks = Blocks(self._memory)

    def turn_to(self, group: Group) -> None:
        self._group, self._block = group, None

    def keep(self, context: Context, fields: Fields) -> None:
        pass

    def open(self, context: Context, fields: Fields) -> "_Shelf":
        name = str(context.node_config["name"])
        if self._block is None:
            number = self._group.block
            self._block = (
                self._cohort() if number is None else self._blocks.get(number, self._sites)
            )
        if name not in self._block.members:
            self._open_site(name, self._plan)  # it failed to load; fail again, for its own reply
        keys = self._keys if "catalogue" in fields else protocol.read_keys(fields["keys"])
        return _Shelf(self._block, self._block.members[name], keys, self._pool)

    def _sites(self) -> list[Site]:
        sites = []
        for name in self._group.members:
            with suppress(Exception):
                sites.append(self._open_site(name, self._plan))
        return sites or [self._open_site(self._group.names[0], self._plan)]

    def _cohort(self) -> Block:
        """Score each predictor in one call, for just the clients that drew it."""
        block = Block(self._sites(), self._memory)
        drawn_by: dict[int, list[int]] = defaultdict(list)
        for name, message in zip(self._group.names, self._group.messages, strict=True):
            fields = protocol.fields_of(message)
            if "catalogue" not in fields and name in block.members:
                for key in protocol.read_keys(fields["keys"]):
                    drawn_by[key].append(block.members[name])
        block.reserve(len(drawn_by), len(self._pool))
        for key, members in drawn_by.items():
            block.fill(self._pool[key], members)
        return block


@dataclass(slots=True)
class _Shelf:
    block: Block
    member: int
    keys: list[int]
    pool: dict[int, Packed]

    def scored(self) -> tuple[Examples, Floats]:
        return self.site().examples, self.block.scores(self.member, self.keys, self.pool)

    def site(self) -> Site:
        return self.block.sites[self.member]

    def predictors(self) -> Sequence[Packed]:
        return [self.pool[key] for key in self.keys]

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        return self.block.test_outputs(self.member, packed, rows)

    def keep_own(self, weights: Floats) -> bool:
        return False
