"""Finding the clients, and asking them about their data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from fedboost import protocol
from fedboost.config import Learning, Task
from fedboost.core.sampling import generator
from fedboost.data.describe import MOST_ASKED, SAMPLE, Description
from fedboost.errors import FedBoostError, listing
from fedboost.protocol import Fields
from fedboost.strategies.exchange import Exchange, Outcome, all_failed, stranger
from fedboost.strategies.faults import log
from fedboost.strategies.transport import is_flowers

SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Roster:
    """`names` is sorted. `descriptions` covers them all, or a sample of a large population."""

    names: list[str]
    descriptions: list[Description]
    offering: list[str]  # sites with a model of their own

    @property
    def complete(self) -> bool:
        return len(self.descriptions) == len(self.names)


@dataclass(frozen=True)
class _Greeting:
    name: str
    version: str
    description: Description | None
    offers: bool


def call_roll(
    exchange: Exchange, settings: Learning, task: Task | None, optional: Sequence[str] = ()
) -> Roster:
    """Wait for the expected sites. The `optional` ones are waited for, but may stay away."""
    fields: Fields = {"seed": settings.seed, "vocabulary": settings.vocabulary}
    request = protocol.DESCRIBE, fields | ({"task": task} if task else {})
    expected, deadline = {*settings.sites, *optional}, time.monotonic() + settings.wait
    live = is_flowers(exchange.grid)
    found: dict[str, tuple[int, _Greeting]] = {}
    errors: dict[str, str] = {}
    asked: set[int] = set()
    if live and expected:
        log.info("Waiting up to %g s for %s.", settings.wait, listing(sorted(expected)))
    while True:
        late = time.monotonic() > deadline  # whoever is online by now is still heard
        nodes = _new_nodes(exchange, asked, settle=not (expected or asked))
        if len(nodes) > MOST_ASKED:
            return _sample(exchange, nodes, request, settings.seed)
        outcome = _hail(exchange, nodes, request, asked)
        errors |= outcome.errors
        for label, greeting in outcome.answers.items():
            if live and label in expected and greeting.name != label:
                raise FedBoostError(f"the site with the key of {label!r} is {greeting.name!r}")
            _admit(found, nodes[label], greeting, exchange)
        awaited = sorted(expected.difference(found))
        accounted_for = asked and len(awaited) <= len(errors)
        # More may have come while these were asked, perhaps with a name that is taken.
        if late or (accounted_for and not (live and nodes)):
            break
        if not nodes:
            time.sleep(0.25)

    if not exchange.nodes:
        who = listing(awaited) or "no client"
        raise FedBoostError(f"nobody connected within {settings.wait:g} s; absent: {who}")
    if not found:
        raise all_failed(errors, "to describe its data")
    if absent := [name for name in awaited if name not in optional]:
        causes = "".join(f"; {name} failed: {error}" for name, error in errors.items())
        raise FedBoostError(f"sites absent{causes and ' or failing'}: {listing(absent)}{causes}")
    exchange.nodes = {name: node for name, (node, _) in found.items()}
    exchange.nodes |= {stranger(node): node for node in asked.difference(exchange.nodes.values())}
    for name in awaited:
        exchange.look_out_for(name)
    return _roster(sorted(found), [greeting for _, greeting in found.values()])


def _new_nodes(exchange: Exchange, asked: set[int], settle: bool) -> dict[str, int]:
    """Nodes by the name that the grid has for them, or by their id."""
    grid = exchange.grid
    if settle and is_flowers(grid):  # with no list of sites, go once they stop arriving
        count = -1
        while count != (count := len(list(grid.get_node_ids()))):
            time.sleep(SETTLE_SECONDS)
    nodes: dict[str, int] = {}
    for node in grid.get_nodes():
        if node.node_id not in asked:
            unique = node.name and node.name not in nodes
            nodes[node.name if unique else stranger(node.node_id)] = node.node_id
    return nodes


def _hail(
    exchange: Exchange, nodes: dict[str, int], request: tuple[str, Fields], asked: set[int]
) -> Outcome:
    """Ask nodes, and add to `asked` those that need not be asked again."""
    exchange.nodes |= nodes
    requests = dict.fromkeys(nodes, request)
    if nodes and is_flowers(exchange.grid):  # a silent one is asked again if it is still online
        outcome = exchange.ask("set-up", requests, _read)
        asked.update(nodes[label] for label in (*outcome.answers, *outcome.errors))
        return outcome
    asked.update(nodes.values())
    return exchange.insist("set-up", requests, _read)


def _admit(
    found: dict[str, tuple[int, _Greeting]], node: int, greeting: _Greeting, exchange: Exchange
) -> None:
    name = greeting.name
    if greeting.version != protocol.versions():
        raise FedBoostError(
            f"site {name!r} runs {greeting.version}, but the server runs {protocol.versions()}"
        )
    if name in found and _answers(exchange, found[name][0]):
        raise FedBoostError(f"two clients are named {name!r}; each needs a name of its own")
    found[name] = node, greeting


def _answers(exchange: Exchange, node: int) -> bool:
    """A node that was killed counts as online for up to a minute, so only an answer tells."""
    label, greeting = stranger(node), (protocol.NAME, {"version": protocol.versions()})
    exchange.nodes[label] = node
    outcome = exchange.ask("set-up", {label: greeting}, _read)
    return bool(outcome.answers or outcome.errors)


def _sample(
    exchange: Exchange, nodes: dict[str, int], request: tuple[str, Fields], seed: int
) -> Roster:
    exchange.nodes = nodes
    if unnamed := [name for name, node in nodes.items() if name.startswith("node ")]:
        greeting = protocol.NAME, {"version": protocol.versions()}
        outcome = exchange.insist("set-up", dict.fromkeys(unnamed, greeting), _read)
        for label, node in [(label, nodes.pop(label)) for label in unnamed]:
            if (
                label in outcome.answers
                and nodes.setdefault(outcome.answers[label].name, node) != node
            ):
                raise FedBoostError(f"two clients are named {outcome.answers[label].name!r}")
    names = sorted(nodes)
    chosen = generator(seed, "sample").choice(len(names), min(SAMPLE, len(names)), replace=False)
    outcome = exchange.insist("set-up", {names[at]: request for at in sorted(chosen)}, _read)
    if not outcome.answers:
        raise all_failed(outcome.errors, "to describe its data")
    return _roster(names, list(outcome.answers.values()))


def _roster(names: list[str], greetings: list[_Greeting]) -> Roster:
    greetings.sort(key=lambda greeting: greeting.name)
    descriptions = [greeting.description for greeting in greetings if greeting.description]
    return Roster(names, descriptions, [greeting.name for greeting in greetings if greeting.offers])


def _read(label: str, fields: Fields) -> _Greeting:
    name, version = (protocol.field(fields, key, str) for key in ("name", "version"))
    description = None
    if version == protocol.versions() and "offers" in fields:
        description = protocol.unsqueezed(Description, protocol.field(fields, "description", bytes))
    return _Greeting(name, version, description, bool(fields.get("offers")))
