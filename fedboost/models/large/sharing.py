"""Finding the tensors that several networks have in common, so that those travel only once.

Heads on one backbone differ in a few tensors. The tensors that the same networks share become one
part, and each network's body keeps its structure and the tensors that are its own.
"""

import hashlib
import json
import mmap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedboost.base.codec import require
from fedboost.base.files import check_format
from fedboost.models.archive import open_archive, zipped
from fedboost.models.header import Header, Part
from fedboost.models.large.parts import new_part, path_of

FORMAT = 1
LEAST_SHARED = 16_000  # bytes that are worth a part
MOST_IN_A_BODY = 32_000_000  # bytes of a model's own weights; more go in a part, and so in pieces
_ALIGNMENT = 64
_IN_THE_BODY = -1

Tensors = Mapping[str, memoryview]  # raw bytes, by their `name_of`


@dataclass(frozen=True)
class Dismantled:
    """A network as its structure, and the tensors that the structure names."""

    header: Header
    structure: bytes
    tensors: Tensors


def name_of(tensor: memoryview) -> str:
    """Return the name by which a structure refers to a tensor's bytes."""
    return hashlib.sha256(tensor).hexdigest()[:32]


def shared_bytes(networks: Sequence[Dismantled]) -> list[int]:
    """Return how many bytes of each network would lie in parts that others have too."""
    found = [0] * len(networks)
    for owners, tensors in _by_owners(networks).items():
        if len(owners) > 1 and _size(tensors) >= LEAST_SHARED:
            for owner in owners:
                found[owner] += _size(tensors)
    return found


def packed_together(networks: Sequence[Dismantled]) -> list[tuple[Header, bytes]]:
    """Return each network's header and body, having saved the parts."""
    parts: list[list[tuple[Part, Tensors]]] = [[] for _ in networks]
    largest_first = sorted(_by_owners(networks).items(), key=lambda group: -_size(group[1]))
    for owners, tensors in largest_first:
        if _size(tensors) >= (LEAST_SHARED if len(owners) > 1 else MOST_IN_A_BODY):
            part = _saved(tensors)
            for owner in owners:
                parts[owner].append((part, tensors))
    return [_packed(network, own) for network, own in zip(networks, parts, strict=True)]


def structure_of(body: bytes | memoryview) -> bytes:
    """Return a packed network's structure, without touching its parts."""
    return open_archive(bytes(body)).read("structure")


def tensors_of(header: Header, body: bytes | memoryview) -> Tensors:
    """Return a packed network's tensors. Those in its parts are mapped from disk, not copied."""
    archive = open_archive(bytes(body))
    index = check_format(archive.read("tensors.json"), FORMAT)["tensors"]
    sources = {_IN_THE_BODY: memoryview(bytearray(archive.read("own")))}
    for place, part in enumerate(header.parts):
        with path_of(part).open("rb") as file:
            sources[place] = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    tensors = {}
    for name, (source, start, length) in index.items():
        tensors[name] = sources[source][start : start + length]
        require(len(tensors[name]) == length, "a tensor lies outside its part")
    return tensors


def _by_owners(networks: Sequence[Dismantled]) -> dict[tuple[int, ...], dict[str, memoryview]]:
    """Group all tensors by the places of the networks that have them."""
    owners = defaultdict(list)
    for place, network in enumerate(networks):
        for name in network.tensors:
            owners[name].append(place)
    groups: dict[tuple[int, ...], dict[str, memoryview]] = defaultdict(dict)
    for name, places in sorted(owners.items()):
        groups[tuple(places)][name] = networks[places[0]].tensors[name]
    return groups


def _saved(tensors: Tensors) -> Part:
    def write(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(_padded(tensors))

    return new_part("tensors", write)


def _packed(network: Dismantled, parts: Sequence[tuple[Part, Tensors]]) -> tuple[Header, bytes]:
    in_parts = {name for _, tensors in parts for name in tensors}
    own = {name: network.tensors[name] for name in sorted(network.tensors.keys() - in_parts)}
    sources = {_IN_THE_BODY: own} | {place: tensors for place, (_, tensors) in enumerate(parts)}
    index = {}
    for source, tensors in sources.items():
        start = 0
        for name, tensor in tensors.items():
            index[name] = source, start, len(tensor)
            start += len(tensor) + -len(tensor) % _ALIGNMENT
    entries = {
        "structure": network.structure,
        "tensors.json": json.dumps({"format": FORMAT, "tensors": index}).encode(),
        "own": b"".join(_padded(own)),
    }
    header = network.header.model_copy(update={"parts": tuple(part for part, _ in parts)})
    return header, zipped(entries)


def _padded(tensors: Tensors) -> Iterable[bytes | memoryview]:
    for tensor in tensors.values():
        yield tensor
        yield bytes(-len(tensor) % _ALIGNMENT)


def _size(tensors: Tensors) -> int:
    return sum(map(len, tensors.values()))
