"""A grid for running many strategies on the same clients, which fit and score their models once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedboost import protocol
from fedboost.client.block import Block
from fedboost.client.handlers import Handlers
from fedboost.client.site import Site
from fedboost.client.store import Store
from fedboost.core.arrays import Floats
from fedboost.core.losses import Examples
from fedboost.data.inputs import Batch
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields, Plan
from fedboost.sims.grid import SimulatedGrid
from fedboost.sims.population import Cast
from fedboost.sims.store import Group

_SET_UP = (protocol.DESCRIBE, protocol.CONTRIBUTE)


class ReplayGrid(SimulatedGrid):
    """Every message goes to the real ClientApp, but a set-up question is worked on only once.

    The strategies must agree in all that shapes the pool: the seed, the task and the split.
    """

    def __init__(self, players: Cast) -> None:
        super().__init__(players)
        self.store = _ScoredOnce(players)
        handlers = Handlers(
            lambda context: players.clients[_name(context)], players.models, cast(Store, self.store)
        )
        self._app = handlers.attach(ClientApp())
        self._answers: dict[tuple[Any, ...], Message] = {}

    def share(self, plan: bytes, pool: Pool) -> None:
        self.store.begin(protocol.read_plan(plan), pool)

    def _handle(self, groups: list[Group]) -> list[Message]:
        return [
            self._answer(name, message)
            for group in groups
            for name, message in zip(group.names, group.messages, strict=True)
        ]

    def _answer(self, name: str, message: Message) -> Message:
        context = Context(0, message.metadata.dst_node_id, {"name": name}, RecordDict(), {})
        if (kind := message.metadata.message_type) not in _SET_UP:
            return self._app(message, context)
        asked = protocol.fields_of(message)
        question = (name, kind, asked.get("task"), asked.get("first"))
        if question not in self._answers:
            self._answers[question] = self._app(message, context)
        answer = self._answers[question]
        if answer.has_error():
            return Message(answer.error, reply_to=message)
        return Message(answer.content, reply_to=message)


@dataclass(frozen=True)
class _Shelf:
    examples: Examples
    scores: Floats

    def scored(self) -> tuple[Examples, Floats]:
        return self.examples, self.scores


class _ScoredOnce:
    """As much of a store as the rounds need. Studies do the final evaluation themselves."""

    def __init__(self, players: Cast) -> None:
        self._players = players
        self.sites: list[Site] = []

    def begin(self, plan: Plan, pool: Pool) -> None:
        if not self.sites:
            self._score(plan, pool)
        self._shelves = {
            site.name: _Shelf(site.examples_of(site.weighing, plan.by_domain), scores)
            for site, scores in zip(self.sites, self.site_scores, strict=True)
        }

    def keep(self, context: Context, fields: Fields) -> None:
        """Every score is here already."""

    def open(self, context: Context, fields: Fields) -> _Shelf:
        whole = self._shelves[_name(context)]
        if "catalogue" in fields:
            return whole
        drawn = [self._places[key] for key in protocol.read_keys(fields["keys"])]
        return _Shelf(whole.examples, whole.scores[drawn])

    def _score(self, plan: Plan, pool: Pool) -> None:
        clients, keys = self._players.clients, [packed.key for packed in pool.packed]
        self.sites = [Site(clients[name], plan, self._players.models) for name in sorted(clients)]
        block, by_key = Block(self.sites, np.inf), dict(zip(keys, pool.packed, strict=True))
        self._places = {key: place for place, key in enumerate(keys)}
        self.scores = np.hstack([block.scores(at, keys, by_key) for at in range(len(self.sites))])
        self.site_scores = by_site(self.scores, [site.weighing for site in self.sites])


def by_site(scores: Floats, batches: Sequence[Batch]) -> list[Floats]:
    return np.split(scores, np.cumsum([len(batch) for batch in batches])[:-1], axis=-1)


def _name(context: Context) -> str:
    return str(context.node_config["name"])
