"""The export of joint models and default models, which are plain arrays already."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import Survival
from fedboost.models.export.graph import ML, TABLE, Graph
from fedboost.models.export.layout import MISSING
from fedboost.models.export.summand import Summand
from fedboost.models.export.trees import Branches, Term
from fedboost.models.joint.additive import as_trees
from fedboost.models.joint.bins import TERM_BOUND, TERM_UNIT, Bins
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.model import Model, Trees
from fedboost.models.predictors.plain import Forest, PlainModel, Preparation


def of_joint(model: Model, fields: Sequence[int], classes: Any) -> Summand:
    target = model.target
    bins = model.bins
    if target.labels == 1:
        return Summand(np.zeros(1))
    alone = [_column_of(bins, at) for at in range(len(bins))]
    terms = [Term(field, partial(_cells, one)) for field, one in zip(fields, alone, strict=True)]
    base = target.base
    forests = []
    computed = None
    if model.trees is not None:
        forests.append(_of_folds(model.trees, terms, FOLDS))
    if model.weights is not None:
        weights = model.weights.mean(axis=0, dtype=float)
        base = base + weights[0]
        by_column = np.split(weights, bins.term_starts)[1:-1]
        if tables := list(map(_by_cell, alone, by_column)):
            forests.append(_of_folds(as_trees(tables), terms, 1))
        if bins.surplus or not bins.categorical.all():
            computed = partial(_beyond_cells, bins, weights, np.array(fields))
    scale = target.family.margin_scale(target.scale)
    base = base * scale.spread + scale.centre
    survival = target.family if isinstance(target.family, Survival) else None
    return Summand(base, target.family.link, classes, forests, computed, scale.spread, survival)


def _column_of(bins: Bins, at: int) -> Bins:
    """Return the bins of one column alone."""
    keys = np.split(bins.keys, np.cumsum(bins.sizes))[at]
    one = slice(at, at + 1)
    return Bins(
        bins.categorical[one],
        bins.sizes[one],
        keys,
        bins.centres[one],
        bins.spreads[one],
        bins.gaps[one],
    )


def _cells(one: Bins, values: Floats) -> Any:
    return one.cells(values[:, None])[0]


def _by_cell(one: Bins, weights: Floats) -> Floats:
    """Return what a column adds to a linear model in each cell, but for its straight line."""
    cells = np.arange(one.filled[0] + 1, dtype=np.uint8)
    terms = one.terms(np.tile(one.centres, (len(cells), 1)), cells[None])
    return np.asarray(terms[:, 1:] @ weights / TERM_UNIT)


def _beyond_cells(bins: Bins, weights: Floats, fields: Ints, graph: Graph) -> str:
    """Add the part of a linear model that does not follow from the cells."""
    parts = [] if bins.categorical.all() else [_straight(bins, weights, fields, graph)]
    if surplus := bins.surplus:
        own = weights[bins.term_starts[-1] :]
        for column in np.unique(surplus.columns):
            parts.append(_looked_up(partial(surplus.places, column), own, fields[column], graph))
    return graph.add("Sum", *parts)


def _looked_up(
    place_of: Callable[[Floats], Ints], weights: Floats, field: int, graph: Graph
) -> str:
    """Look up the row of `weights` at each category's place, or zeros where that is -1."""
    hashes = np.array(sorted({MISSING, *graph.layout.fields[field].categories}))
    places = place_of(hashes.astype(float))
    listed = (places >= 0) | (hashes == MISSING)  # ONNX refuses an empty list
    graph.told_apart.update(hashes[listed].tolist())
    table: Any = {"keys_int64s": hashes[listed].tolist(), "values_int64s": places[listed].tolist()}
    given = graph.add("Cast", graph.add("Gather", TABLE, field, axis=1), to=TensorProto.INT64)
    found = graph.add("LabelEncoder", given, domain=ML, default_int64=-1, **table)
    return graph.add("Gather", np.pad(weights, ((0, 1), (0, 0))), found)


def _straight(bins: Bins, weights: Floats, fields: Ints, graph: Graph) -> str:
    """Add the straight lines of the numeric columns, rounded as `Bins.terms` rounds them."""
    numeric = ~bins.categorical
    centred = graph.add("Sub", graph.columns(fields[numeric]), bins.centres[numeric])
    standard = graph.filled(graph.add("Div", centred, bins.spreads[numeric]))
    bounded = graph.add("Clip", standard, -float(TERM_BOUND), float(TERM_BOUND))
    steps = graph.add("Round", graph.add("Mul", bounded, float(TERM_UNIT)))
    return graph.add("MatMul", steps, weights[bins.term_starts[:-1][numeric]] / TERM_UNIT)


def _of_folds(trees: Trees, terms: Sequence[Term], folds: int) -> Branches:
    """Return the mean of the first `folds` forests of a joint model."""

    def goes_right(nodes: Ints, cells: Any) -> Any:
        # A split has a bit for each cell, eight to a byte.
        return trees.right[nodes, cells >> 3] & (np.uint8(128) >> (cells & 7)) > 0

    roots = trees.roots[:, :folds].ravel()
    return Branches(
        terms=terms,
        roots=roots,
        first_outputs=np.zeros_like(roots),
        looks_at=np.append(trees.columns, np.full(len(trees.values), -1)),
        children=trees.children,
        values=np.pad(trees.values.astype(float) / folds, ((len(trees.columns), 0), (0, 0))),
        goes_right=goes_right,
    )


def of_plain(model: PlainModel, fields: Sequence[int], classes: Any) -> Summand:
    summand = Summand(model.base, "log odds" if model.log_odds else "direct", classes)
    preparation = model.preparation
    if preparation is None:
        return summand
    if model.forest is not None:
        terms = prepared_terms(preparation, fields)
        return replace(summand, forests=[_of_forest(model.forest, terms)])

    def linear(graph: Graph) -> str:
        return graph.add("MatMul", prepared_table(preparation, fields, graph), model.slopes)

    return replace(summand, computed=linear)


def prepared_terms(preparation: Preparation, fields: Sequence[int]) -> list[Term]:
    """Return a preparation's terms, for trees to split on."""
    sources = enumerate(preparation.sources)
    return [Term(fields[source], partial(preparation.term, at)) for at, source in sources]


def prepared_table(preparation: Preparation, fields: Sequence[int], graph: Graph) -> str:
    """Add a preparation's terms as nodes, for a model that is more than trees."""
    places = np.array(fields)
    parts = []
    if len(preparation.numbers):
        scaled = [graph.filled(graph.columns(places[preparation.numbers]), preparation.fills)]
        if len(preparation.flagged):
            gaps = graph.add("IsNaN", graph.columns(places[preparation.flagged]))
            scaled.append(graph.doubles(gaps))
        centred = graph.add("Sub", graph.add("Concat", *scaled, axis=1), preparation.means)
        parts.append(graph.add("Div", centred, preparation.scales))
    if len(preparation.owners):
        graph.told_apart.update(preparation.categories)
        hashes = graph.columns(places[preparation.owners])
        parts.append(graph.doubles(graph.add("Equal", hashes, preparation.categories)))
    return graph.add("Concat", *parts, axis=1)


def _of_forest(forest: Forest, terms: Sequence[Term]) -> Branches:
    roots = np.arange(forest.trees)
    leaves = forest.columns < 0
    values = np.zeros((len(leaves), forest.values.shape[1]))
    values[leaves] = forest.values / (forest.trees if forest.averaged else 1)
    precision = np.float32 if forest.averaged else float
    return Branches(
        terms=terms,
        roots=roots,
        first_outputs=roots % forest.turns,
        looks_at=forest.columns,
        children=forest.links[:, None] + [0, 1],
        values=values,
        goes_right=lambda nodes, seen: seen.astype(precision) > forest.node_limits[nodes],
    )
