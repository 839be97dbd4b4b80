"""What a query can see at a client. How scores are stored never changes a result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedboost.core.arrays import Floats, Ints
from fedboost.core.losses import Examples
from fedboost.data.client_data import ClientData
from fedboost.predictors.packed import Packed

if TYPE_CHECKING:
    from fedboost.site.rows import SiteRows


class Site(ABC):
    """One client, with the plan and the predictors that a message is about."""

    limit: int | None = None  # the most bytes that the reply may take
    own_models: Path | None = None  # fitted models that its own config offers

    @abstractmethod
    def data(self) -> ClientData:
        """Its rows as it loaded them. This alone needs no plan."""

    @abstractmethod
    def rows(self) -> "SiteRows": ...

    @abstractmethod
    def predictors(self) -> Sequence[Packed]: ...

    @abstractmethod
    def scored(self) -> tuple[Examples, Floats]:
        """The rows that weigh the pool, and the predictors' scores on them: the paper's H."""

    @abstractmethod
    def test_outputs(self, packed: Packed, rows: Ints) -> Floats:
        """What a predictor says about one of the `pieces` of its test rows."""

    def keep_own(self, weights: Floats) -> bool:
        """Keep the site's own weights. False at a simulated site, whose run keeps them."""
        return False


def key_name(key: int) -> str:
    """How a client, which is not told predictors' names, refers to one in an error."""
    return f"{key:016x}"
