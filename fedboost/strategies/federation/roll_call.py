"""Finding the clients, and asking them about their data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.log import log
from fedboost.core.sampling import generator
from fedboost.data.describe import MOST_ASKED, SAMPLE, Description
from fedboost.data.names import sorted_names
from fedboost.protocol.queries.setup import Greeting, Name
from fedboost.protocol.query import Query
from fedboost.runs.plan import versions
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.federation.attendance import Replies
from fedboost.strategies.federation.directory import stranger
from fedboost.strategies.federation.federation import Federation

SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Roll:
    """The clients that answered the roll call."""

    names: Sequence[str]  # sorted and quick to search, but perhaps far too long to copy
    descriptions: list[Description]  # of all, or a sample of a large population; none if secure
    offering: list[str]  # sites with a model of their own


def call_roll(
    federation: Federation,
    settings: Learning,
    request: Query[Greeting],
    optional: Sequence[str] = (),
) -> Roll:
    """Find the clients, and have each answer the request with its name.

    It waits for the sites that the settings name. The `optional` ones may stay away.
    """
    live = federation.abilities.live
    if federation.messenger.crowd:
        return _sample(federation, federation.messenger.crowd, request, settings.seed)
    optional = optional if live else ()  # any other grid has all of its nodes at once
    expected = {*settings.sites, *optional}
    deadline = time.monotonic() + settings.wait
    directory = federation.messenger.directory
    found: dict[str, tuple[int, Greeting]] = {}
    errors: dict[str, str] = {}
    asked: set[int] = set()
    if live and expected:
        log.info("Waiting up to %g s for %s.", settings.wait, listing(sorted(expected)))
    while True:
        late = time.monotonic() > deadline  # whoever is online by now is still heard
        nodes = _new_nodes(federation, asked, settle=not (expected or asked))
        if len(nodes) > MOST_ASKED:
            return _sample(federation, _names(federation, nodes), request, settings.seed)
        replies = _hail(federation, nodes, request, asked)
        errors |= replies.errors
        for label, greeting in replies.answers.items():
            if live and label in expected and greeting.name != label:
                raise FedBoostError(f"the site with the key of {label!r} is {greeting.name!r}")
            _admit(found, nodes[label], greeting, federation)
        awaited = sorted(expected.difference(found))
        accounted_for = asked and len(awaited) <= len(errors)
        # More may have come while these were asked, perhaps with a name that is taken.
        if late or (accounted_for and not (live and nodes)):
            break
        if not nodes:
            time.sleep(0.25)

    if not directory.nodes:
        who = listing(awaited) or "no client"
        raise FedBoostError(f"nobody connected within {settings.wait:g} s; absent: {who}")
    if not found:
        raise all_failed(errors, "to describe its data")
    federation.aggregator.lose(sorted(errors), errors)
    if absent := [name for name in awaited if name not in optional]:
        causes = "".join(f"; {name} failed: {error}" for name, error in errors.items())
        raise FedBoostError(f"sites absent{causes and ' or failing'}: {listing(absent)}{causes}")
    directory.nodes = {name: node for name, (node, _) in found.items()}
    directory.nodes |= {stranger(node): node for node in asked.difference(directory.nodes.values())}
    directory.silent.update(awaited)
    return _roll(sorted_names(found), [greeting for _, greeting in found.values()])


def _new_nodes(federation: Federation, asked: set[int], settle: bool) -> dict[str, int]:
    """Return the nodes not yet asked, by the name that the grid has for them, or by their id."""
    if settle and federation.abilities.live:  # with no list of sites, go once they stop arriving
        _wait_until_settled(federation)
    nodes: dict[str, int] = {}
    for node, name in federation.messenger.online():
        if node not in asked:
            nodes[name if name and name not in nodes else stranger(node)] = node
    return nodes


def _wait_until_settled(federation: Federation) -> None:
    before = None
    while True:
        count = len(list(federation.messenger.online()))
        if count == before:
            return
        before = count
        time.sleep(SETTLE_SECONDS)


def _hail(
    federation: Federation, nodes: dict[str, int], request: Query[Greeting], asked: set[int]
) -> Replies[Greeting]:
    """Ask nodes, and add to `asked` those that need not be asked again."""
    federation.messenger.directory.nodes |= nodes
    requests = dict.fromkeys(nodes, request)
    if nodes and federation.abilities.live:  # a silent one is asked again if it is still online
        replies = federation.each("set-up", requests, tries=1)
        asked.update(nodes[label] for label in (*replies.answers, *replies.errors))
        return replies
    asked.update(nodes.values())
    return federation.each("set-up", requests)


def _admit(
    found: dict[str, tuple[int, Greeting]], node: int, greeting: Greeting, federation: Federation
) -> None:
    name = greeting.name
    if greeting.version != versions():
        raise FedBoostError(
            f"site {name!r} runs {greeting.version}, but the server runs {versions()}"
        )
    if name in found and _answers(federation, found[name][0]):
        raise FedBoostError(f"two clients are named {name!r}; each needs a name of its own")
    found[name] = node, greeting


def _answers(federation: Federation, node: int) -> bool:
    """Return whether a node answers. One that was killed counts as online for up to a minute."""
    federation.messenger.directory.nodes[stranger(node)] = node
    replies = federation.each("set-up", {stranger(node): Name()}, tries=1)
    return bool(replies.answers or replies.errors)


def _names(federation: Federation, nodes: dict[str, int]) -> Sequence[str]:
    """Return the names of many nodes. Only those that the grid has no name for are asked."""
    federation.messenger.directory.nodes = nodes
    if unnamed := [name for name, node in nodes.items() if name.startswith("node ")]:
        replies = federation.each("set-up", dict.fromkeys(unnamed, Name()))
        unnamed_nodes = {label: nodes.pop(label) for label in unnamed}
        for label, greeting in replies.answers.items():
            if greeting.name in nodes:
                raise FedBoostError(f"two clients are named {greeting.name!r}")
            nodes[greeting.name] = unnamed_nodes[label]
    return sorted_names(nodes)


def _sample(
    federation: Federation, names: Sequence[str], request: Query[Greeting], seed: int
) -> Roll:
    chosen = generator(seed, "sample").choice(len(names), min(SAMPLE, len(names)), replace=False)
    replies = federation.each("set-up", {names[at]: request for at in sorted(chosen)})
    if not replies.answers:
        raise all_failed(replies.errors, "to describe its data")
    return _roll(names, list(replies.answers.values()))


def _roll(names: Sequence[str], greetings: list[Greeting]) -> Roll:
    greetings.sort(key=lambda greeting: greeting.name)
    descriptions = [greeting.described for greeting in greetings if greeting.described]
    offering = [greeting.name for greeting in greetings if greeting.described and greeting.offers]
    return Roll(names, descriptions, offering)
