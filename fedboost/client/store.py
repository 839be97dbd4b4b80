"""Where a client's handlers get their scores. A store never changes a result."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from flwr.app import Context

from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.predictors.packed import Packed
from fedboost.protocol import Fields

if TYPE_CHECKING:
    from fedboost.client.site import Site


class Shelf(Protocol):
    """One client's view of the predictors that a message is about: a draw, or the whole pool."""

    def scored(self) -> tuple[Examples, Floats]:
        """The client's weighing rows, and H."""

    def site(self) -> "Site": ...

    def predictors(self) -> Sequence[Packed]: ...

    def test_outputs(self, packed: Packed, rows: Ints) -> Floats: ...

    def keep_own(self, weights: Floats) -> bool:
        """Save the site's own ensemble, if it has a place for one. False if it is simulated."""


class Store(Protocol):
    def keep(self, context: Context, fields: Fields) -> None:
        """Take in a message's parcel."""

    def open(self, context: Context, fields: Fields) -> Shelf:
        """Raises `Lacking` if the message names a catalogue that the client does not have whole."""


class Lacking(Exception):
    def __init__(self, reply: Fields) -> None:
        self.reply = reply
