"""The clients of a simulation, and all else that a process needs to play them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.families import FAMILIES
from fedboost.core.loss_register import LOSSES
from fedboost.data.client_data import TEST_SET, ClientData, GivenClients, rows_to_test
from fedboost.data.client_rows import ClientRows
from fedboost.data.names import numbered, numbers_of
from fedboost.data.persons import with_persons
from fedboost.models.predictors.custom import PREDICTOR_CLASSES, TRUSTED_NAMES
from fedboost.models.predictors.neural.structure import TRUSTED_OBJECTS
from fedboost.strategies.methods import METHODS

if TYPE_CHECKING:
    from fedboost.protocol.site.recipes import Chooser
    from fedboost.sims.guards import Keyring


class Population(Mapping[str, ClientData]):
    """A user's clients, with names as text and test rows attached. They stay lazy."""

    def __init__(
        self,
        clients: Mapping[Any, Any] | Sequence[Any],
        test: Any = None,
        person: str | None = None,
    ) -> None:
        """Pair the clients with their test rows. `person` is the column that names persons."""
        self._person = person
        clients = numbered(clients)
        if not isinstance(clients, Mapping) or not clients:
            raise FedBoostError(
                "give the clients as a Mapping from names to (X, y), or as a list of (X, y), "
                "with some in it"
            )
        numbers = numbers_of(clients)
        if numbers and isinstance(test, Mapping):  # pad its keys as the clients' numbers are
            test = {str(key).zfill(len(numbers[0])): rows for key, rows in test.items()}
        self._clients = GivenClients(clients)
        if test is not None and not isinstance(test, Mapping):
            test = {TEST_SET: test}
        self._test = GivenClients(test or {})
        self._tested = set(self._test)
        self._test_only = set[str]()  # clients that have test rows and no others
        if numbers:
            self._test_only = {name for name in self._tested if name not in numbers}
        elif self._tested:
            self._test_only = self._tested.difference(self._clients)
        self.numbers = None if self._test_only else numbers

    def __getitem__(self, name: str) -> ClientData:
        client = self._tested_client(name)
        return with_persons(client, self._person) if self._person else client

    def _tested_client(self, name: str) -> ClientData:
        if name not in self._tested:
            return self._clients[name]
        test = self._test[name]
        if name in self._test_only:
            no_rows = ClientRows.training(test).take(np.arange(0))
            client = ClientData(name, no_rows.given, no_rows.y)
        else:
            client = self._clients[name]
        return replace(client, test=rows_to_test(test))

    def __iter__(self) -> Iterator[str]:
        return chain(self._clients, sorted(self._test_only))

    def __len__(self) -> int:
        return len(self._clients) + len(self._test_only)


def _pytorch_layers() -> dict[str, Any]:
    return dict(TRUSTED_OBJECTS) if "torch" in sys.modules else {}


@dataclass(frozen=True)
class SimulatedClients:
    """All that a worker is given. It comes from the user's own process, never from a client."""

    clients: Mapping[str, ClientData]
    models: "Chooser | None" = None
    classes: dict[str, Any] = field(default_factory=lambda: dict(PREDICTOR_CLASSES))
    trusted: frozenset[str] = field(default_factory=lambda: frozenset(TRUSTED_NAMES))
    layers: dict[str, Any] = field(default_factory=_pytorch_layers)
    methods: dict[str, Any] = field(default_factory=lambda: dict(METHODS))
    losses: dict[str, Any] = field(default_factory=lambda: dict(LOSSES))
    families: dict[str, Any] = field(default_factory=lambda: dict(FAMILIES))
    keyring: "Keyring | None" = None  # of a secure run
    backbones: tuple[Path, ...] = ()  # folders whose large models the clients have already

    def install(self) -> None:
        """Trust, in this process, what the user's process trusts."""
        PREDICTOR_CLASSES.update(self.classes)
        TRUSTED_NAMES.update(self.trusted)
        TRUSTED_OBJECTS.update(self.layers)
        FAMILIES.update(self.families)
        METHODS.update(self.methods)
        LOSSES.update(self.losses)
