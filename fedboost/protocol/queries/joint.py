"""The question of the joint rounds. `fedboost.models.joint` says what it means."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from fedboost.base.cores import in_threads
from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats, Ints
from fedboost.protocol.messages import Malformed
from fedboost.protocol.privacy.numbers import Figures
from fedboost.protocol.query import Part, SumQuery
from fedboost.protocol.site.view import Site

if TYPE_CHECKING:
    from fedboost.models.joint import Participant


@dataclass
class JointSums:
    sums: bytes | None = None  # None: the site is behind, and needs all that it has missed


@dataclass
class FitJointly(SumQuery[JointSums]):
    kind = "train.fedboost_joint"
    reply = JointSums
    needs = "plan"
    in_cohorts = True
    digest: str  # of the site's training rows, when the run began; empty in a secure run
    length: int  # how many integers answer it
    question: bytes = b""
    kept_as: str | None = None  # the key of a question that came before, in pieces

    def answer(self, site: Site) -> JointSums:
        return self.answer_cohort([(self, site)])[0]

    @classmethod
    def answer_cohort(cls, asked: Sequence[tuple[Self, Site]]) -> list[JointSums]:
        parts = cls._parts(asked)
        sums = [part.figures.counts.astype("<i8").tobytes() if part else None for part in parts]
        return [JointSums(each) for each in sums]

    def part(self, site: Site) -> Part | None:
        return self._parts([(self, site)])[0]

    @classmethod
    def _parts(cls, asked: Sequence[tuple[Self, Site]]) -> list[Part | None]:
        """Work out the sites' sums on all cores."""

        def part_of(task: tuple["Participant", bytes]) -> Part | None:
            participant, question = task
            sums = participant.answer(question) if question else None
            return None if sums is None else Part(Figures(sums), participant.asked)

        with ExitStack() as afterwards:
            tasks = []
            for query, site in asked:
                participant = site.participant() or query._joining(site)
                afterwards.callback(site.keep_participant, participant)
                tasks.append((participant, query._whole_question(site)))
            return in_threads(part_of, tasks)

    def _joining(self, site: Site) -> "Participant":
        from fedboost.models.joint import Participant
        from fedboost.models.joint_pool import folded

        rows = site.rows()
        if self.digest and rows.digest != self.digest:
            raise Refusal(Reason.CHANGED)
        features = rows.plan.data.across_sites().features
        return Participant(folded(rows.joint_batch, features, rows.plan.seed))

    def _whole_question(self, site: Site) -> bytes:
        return site.take_pieces(int(self.kept_as, 16)) if self.kept_as else self.question

    def check(self, reply: JointSums, client: str, sizes: Floats | None) -> None:
        if reply.sums is not None and len(reply.sums) != 8 * self.length:
            raise Malformed(f"expected {self.length:,} integers")

    def summand(self, reply: JointSums) -> Ints:
        return np.frombuffer(reply.sums or b"", "<i8")[None]
