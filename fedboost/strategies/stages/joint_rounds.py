"""One round of a joint fit: a question for every site, and the sum of their answers."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedboost.core.arrays import Ints
from fedboost.core.life_table import LifeTable
from fedboost.models.joint import Fitting
from fedboost.protocol.messages import FRAMING
from fedboost.protocol.queries.joint import FitJointly, JointSums
from fedboost.protocol.queries.setup import Piece
from fedboost.runs.plan import Setup, digest
from fedboost.strategies.federation.federation import Federation

SETBACKS = 4  # errors or lost stores in one round, after which a site is left out
_FIELDS = 160  # bytes of a message that are neither Flower's, nor the plan, nor the question
_BESIDE_PIECES = 4_000  # bytes that a question may hold beside what could go ahead of it


def overhead_of(federation: Federation) -> int:
    """Return the bytes of a joint round's message that are not its question."""
    return FRAMING + _FIELDS + federation.overhead


class WholeSum(NamedTuple):
    total: Ints  # empty if some site did not give its part
    gone: list[str]  # those sites
    errors: dict[str, str]


class JointRounds:
    def __init__(self, federation: Federation, setup: Setup, stage: str) -> None:
        self._federation = federation
        self._setup = setup
        self._stage = stage

    def new_fitting(self, unit: float | None, life_table: LifeTable | None) -> Fitting:
        """Begin a fit on rows with this mean weight and this life table, if they have those."""
        schema = self._setup.data
        return Fitting.start(
            [kind == "category" for _, kind in schema.across_sites().features],
            len(schema.labels),
            self._setup.plan.seed,
            self._federation.limit,
            overhead_of(self._federation),
            unit,
            schema.task,
            life_table,
        )

    def whole_sum(self, fitting: Fitting, sites: list[str]) -> WholeSum:
        """Return the sum over these sites, or else those who did not give their part."""
        federation = self._federation
        queries = self._queries(fitting, sites, fitting.question())
        query = queries[sites[0]]
        answers: dict[str, JointSums] = {}
        errors: dict[str, str] = {}
        setbacks: Counter[str] = Counter()
        while queries:
            replies = federation.each(self._stage, queries)
            errors |= replies.errors
            behind = [name for name, reply in replies.answers.items() if reply.sums is None]
            answers |= {name: each for name, each in replies.answers.items() if name not in behind}
            troubled = [*behind, *replies.errors]
            setbacks.update(troubled)
            gone = [*queries.keys() - {*replies.answers, *replies.errors}]
            gone += [name for name in troubled if setbacks[name] >= SETBACKS]
            if gone:
                return WholeSum(np.empty(0, np.int64), sorted(gone), errors)
            queries = {name: queries[name] for name in replies.errors}
            queries |= self.renewed(fitting, behind, self._stage)
        return WholeSum(federation.total(query, answers)[0], [], errors)

    def renewed(self, fitting: Fitting, names: list[str], stage: str) -> dict[str, FitJointly]:
        """Return the question for sites that remember nothing."""
        if not names:
            return {}
        return self._queries(fitting, names, *self.sent_ahead(fitting.catch_up(), names, stage, 0))

    def sent_ahead(
        self, content: bytes, names: Sequence[str], stage: str, beside: int = _BESIDE_PIECES
    ) -> tuple[bytes, str | None]:
        """Return the content; or if a budget cannot hold it, send it in pieces and give its key."""
        limit = self._federation.limit
        room = limit - overhead_of(self._federation) if limit else 0
        if not limit or len(content) + beside <= room:
            return content, None
        key = digest(content)
        for start in range(0, len(content), room):
            piece = Piece(key, start, content[start : start + room])
            self._federation.each(stage, dict.fromkeys(names, piece))
        return b"", key

    def _queries(
        self, fitting: Fitting, names: list[str], question: bytes, kept_as: str | None = None
    ) -> dict[str, FitJointly]:
        members = self._setup.members
        length = fitting.reply_length
        return {name: FitJointly(members[name].digest, length, question, kept_as) for name in names}
