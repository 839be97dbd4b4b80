"""The categories that a pool's models tell apart. Each result is by `column_key`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from fedboost.base.errors import listing
from fedboost.data.inputs import Inputs, category_hashes
from fedboost.data.schema import Column, Schema
from fedboost.data.values import as_category, column_key
from fedboost.models.joint.bins import HASH_SLACK
from fedboost.models.pool import Pool


def rough(hashes: Iterable[float]) -> list[int]:
    """Return the hashes without their last bits, which is how a joint model knows them."""
    return [int(each) >> HASH_SLACK for each in hashes]


def hashed_categories(pool: Pool, schema: Schema) -> dict[str, set[int]]:
    """Return the categories that the run's own models know, each only by a `rough` hash."""
    found: dict[str, set[int]] = defaultdict(set)
    listed = {column_key(column.name): column.known for column in schema.columns}
    for packed in pool.packed:
        for place, (name, kind) in enumerate(packed.header.features or ()):
            if kind != "category":
                continue
            key = column_key(name)
            hashes = packed.format.hashed_categories(packed.model, place)
            found[key].update(rough(listed.get(key, ()) if hashes is None else hashes))
    return found


def named_categories(pool: Pool) -> dict[str, set[str]]:
    """Return the categories that given models spell out."""
    found: dict[str, set[str]] = defaultdict(set)
    for packed in pool.packed:
        if packed.header.features is not None:
            continue
        for name, values in packed.format.named_categories(packed.model):
            present = (each for each in values if each == each)  # NaN is no category
            found[column_key(name)].update(map(as_category, present))
    return found


def known_categories(pool: Pool, schema: Schema) -> dict[str, set[int]]:
    """Return the `rough` hashes of the categories that a model knows, or that were common."""
    hashed = hashed_categories(pool, schema)
    named = named_categories(pool)
    found = {}
    for column in schema.columns:
        if column.kind != "category":
            continue
        key = column_key(column.name)
        spelled = category_hashes(np.array([*named[key]], object), column)
        if known := hashed[key].union(rough(column.known), rough(spelled)):
            found[key] = known
    return found


def unknown_categories(inputs: Inputs, known: dict[str, set[int]]) -> Iterator[str]:
    """Yield a sentence on each column that holds other categories than its `known` ones."""
    for column in inputs.schema.columns:
        own = known.get(column_key(column.name))
        if not own:
            continue
        values = np.asarray(inputs.column(column.name), object)
        hashes = category_hashes(values, column).astype(np.int64)
        unknown = values[(hashes >= 0) & ~np.isin(hashes >> HASH_SLACK, [*own])]
        if len(unknown):
            yield _sentence(column, own, unknown, len(values))


def _sentence(column: Column, known: set[int], unknown: NDArray[np.object_], rows: int) -> str:
    examples = listing((repr(str(each)[:40]) for each in dict.fromkeys(unknown)), 3)
    verb = "does not know" if column.unlisted else "never saw"
    sentence = (
        f"Column {column.name!r}: {len(unknown) / rows:.1%} of the rows "
        f"({len(unknown):,} of {rows:,}) hold a category that the model {verb}: {examples}."
    )
    # The share counts against the list alone, so it says nothing if the models know more.
    if column.unlisted and known <= set(rough(column.known)):
        sentence += f" In training, {column.unlisted:.1%} held one too rare to be listed."
    return sentence
