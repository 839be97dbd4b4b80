"""The categories that a pool's models tell apart, by `column_key`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fedboost.base.errors import listing
from fedboost.data.inputs import Inputs, category_hashes
from fedboost.data.schema import Schema
from fedboost.data.values import as_category, column_key
from fedboost.models.joint.bins import HASH_SLACK
from fedboost.models.packed import Packed
from fedboost.models.parts import parts
from fedboost.models.pool import Pool
from fedboost.models.predictors.boosters.booster import Booster


def rough(hashes: Iterable[float]) -> list[int]:
    """Without their last bits, which is how a joint model knows them."""
    return [int(each) >> HASH_SLACK for each in hashes]


def hashed_categories(pool: Pool, schema: Schema) -> dict[str, set[int]]:
    """Those that the run's own models know, each only by a `rough` hash."""
    found: dict[str, set[int]] = defaultdict(set)
    listed = {column_key(column.name): column.known for column in schema.columns}
    for packed in pool.packed:
        features = [(column_key(name), kind) for name, kind in packed.header.features or ()]
        for place, (key, kind) in enumerate(features):
            if kind == "category":
                found[key].update(_hashed(packed, place, listed.get(key, ())))
    return found


def named_categories(pool: Pool) -> dict[str, set[str]]:
    """Those that given models spell out."""
    found: dict[str, set[str]] = defaultdict(set)
    for packed in pool.packed:
        for name, values in _named(packed) if packed.header.features is None else ():
            found[column_key(name)].update(as_category(each) for each in values if each == each)
    return found


def known_categories(pool: Pool, schema: Schema) -> dict[str, set[int]]:
    """The `rough` hashes of all those, and of any that were common in the training rows."""
    hashed, named, found = hashed_categories(pool, schema), named_categories(pool), {}
    for column in schema.columns:
        key = column_key(column.name)
        spelled = category_hashes(np.array([*named[key]], object), column)
        if column.kind == "category" and (
            known := {*hashed[key], *rough([*column.known, *spelled])}
        ):
            found[key] = known
    return found


def unknown_categories(inputs: Inputs, known: dict[str, set[int]]) -> Iterator[str]:
    """A sentence on each of these columns that holds other categories."""
    for column in inputs.schema.columns:
        if not (own := known.get(column_key(column.name))):
            continue
        values = np.asarray(inputs.column(column.name), object)
        hashes = category_hashes(values, column).astype(np.int64)
        unknown = values[(hashes >= 0) & ~np.isin(hashes >> HASH_SLACK, [*own])]
        if len(unknown):
            examples = listing((repr(str(each)[:40]) for each in dict.fromkeys(unknown)), 3)
            # The share counts against the list alone, so it says nothing if the models know more.
            is_told = column.unlisted and own <= set(rough(column.known))
            rare = f" In training, {column.unlisted:.1%} held one too rare to be listed."
            yield (
                f"Column {column.name!r}: {len(unknown) / len(values):.1%} of the rows "
                f"({len(unknown):,} of {len(values):,}) hold a category that the model "
                f"{'does not know' if column.unlisted else 'never saw'}: {examples}."
                f"{rare if is_told else ''}"
            )


def _hashed(packed: Packed, place: int, listed: Iterable[int]) -> Iterable[int]:
    model = packed.model
    if packed.header.format == "joint":
        return map(int, model.model.bins.categories(place))
    if packed.header.format not in ("plain", "booster"):
        return rough(listed)
    preparation = (model.model if packed.header.format == "plain" else model).preparation
    hashes = () if preparation is None else preparation.categories[preparation.owners == place]
    return rough(each for each in hashes if each >= 0)


def _named(packed: Packed) -> Iterator[tuple[str, Any]]:
    if isinstance(model := packed.model, Booster) and hasattr(model, "feature_names_in_"):
        yield from ((model.feature_names_in_[at], each) for at, each in model.categories.items())
    for part, _ in parts(model) if packed.header.format == "skops" else ():
        fitted = getattr(part, "__dict__", {})
        yield from zip(
            fitted.get("feature_names_in_", ()), fitted.get("categories_", ()), strict=False
        )
