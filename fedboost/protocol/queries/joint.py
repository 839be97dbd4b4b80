"""The question of the joint rounds. `fedboost.models.joint` says what it means."""

from dataclasses import dataclass

import numpy as np

from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats, Ints
from fedboost.protocol.messages import Malformed
from fedboost.protocol.privacy.numbers import Figures
from fedboost.protocol.query import Part, SumQuery
from fedboost.protocol.site.view import Site


@dataclass
class JointSums:
    sums: bytes | None = None  # None: the site is behind, and needs all that it has missed


@dataclass
class FitJointly(SumQuery[JointSums]):
    kind = "train.fedboost_joint"
    reply = JointSums
    needs = "plan"
    digest: str  # of the site's training rows, when the run began; empty in a secure run
    length: int  # how many integers answer it
    question: bytes = b""
    kept_as: str | None = None  # the key of a question that came before, in pieces

    def answer(self, site: Site) -> JointSums:
        part = self.part(site)
        return JointSums(part.figures.counts.astype("<i8").tobytes() if part else None)

    def part(self, site: Site) -> Part | None:
        from fedboost.models.joint import Participant

        if (participant := site.participant()) is None:
            from fedboost.models.joint_pool import folded

            rows = site.rows()
            if self.digest and rows.digest != self.digest:
                raise Refusal(Reason.CHANGED)
            features = rows.plan.data.across_sites().features
            participant = Participant(folded(rows.joint_batch, features, rows.plan.seed))
        question = site.take_pieces(int(self.kept_as, 16)) if self.kept_as else self.question
        sums = participant.answer(question) if question else None
        site.keep_participant(participant)
        return None if sums is None else Part(Figures(sums), participant.asked)

    def check(self, reply: JointSums, client: str, sizes: Floats | None) -> None:
        if reply.sums is not None and len(reply.sums) != 8 * self.length:
            raise Malformed(f"expected {self.length:,} integers")

    def summand(self, reply: JointSums) -> Ints:
        return np.frombuffer(reply.sums or b"", "<i8")[None]
