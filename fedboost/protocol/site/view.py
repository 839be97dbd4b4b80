"""What a query can see at a client. How scores are stored never changes a result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.data.client_data import ClientData
from fedboost.models.packed import Packed

if TYPE_CHECKING:
    from fedboost.models.joint import Participant
    from fedboost.protocol.site.rows import SiteRows
    from fedboost.runs.plan import Plan
    from fedboost.runs.summary import SiteResult


class Site(ABC):
    """One client, with the plan and the predictors that a message is about."""

    simulated = False  # if so, the run keeps its own model for it
    guarded = False  # a real site's own program: its errors' texts and its rare words stay with it
    limit: int | None = None  # the most bytes that the reply may take
    gives_models = True  # whether models fitted on its rows may leave
    own_models: Path | None = None  # fitted models that its own config offers

    @abstractmethod
    def data(self) -> ClientData:
        """Its rows as it loaded them. This alone needs no plan."""

    @abstractmethod
    def plan(self) -> "Plan":
        """Unlike `rows`, this reads none of them."""

    @abstractmethod
    def rows(self) -> "SiteRows": ...

    @abstractmethod
    def predictors(self) -> Sequence[Packed]: ...

    @abstractmethod
    def scored(self) -> tuple[Examples, Floats]:
        """The rows that weigh the pool, and the predictors' scores on them: the paper's H.

        They may be logarithms: see `Examples`.
        """

    @abstractmethod
    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        """What a predictor says about one of the `pieces` of its test rows."""

    def keep_own(self, shared: Floats) -> None:  # noqa: B027
        """Save its own ensemble, if it has a place for one."""

    def keep_verdict(self, verdict: "SiteResult") -> None:  # noqa: B027
        pass

    def tune_later(self, weights: Floats, kept: int) -> None:  # noqa: B027
        """Make its own model and verdict, in such a way that no reply waits for them."""

    # What a site keeps between messages. All of it can be sent or worked out again.

    def participant(self) -> "Participant | None":
        """Its part in the joint fit under this plan, as it was last kept."""
        return None

    def keep_participant(self, participant: "Participant") -> None:  # noqa: B027
        pass

    def keep_piece(self, key: int, start: int, data: bytes) -> None:  # noqa: B027
        """Part of a predictor or a question that is too large for one message."""

    def take_pieces(self, key: int) -> bytes:
        """The whole that came in pieces, or nothing if one is missing."""
        return b""


def key_name(key: int) -> str:
    """How a client, which is not told predictors' names, refers to one in an error."""
    return f"{key:016x}"
