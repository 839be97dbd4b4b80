"""How the shared model's prediction moves with each of its main columns.

The values to try must be ones that the server knows: those of a joint model's bins, or of a schema
file. A simulation may also ask its sites.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fedboost.base.config import Running
from fedboost.core.arrays import Floats
from fedboost.core.pruning import heaviest
from fedboost.data.declared import declared_in
from fedboost.data.schema import Schema
from fedboost.models.joint.bins import Bins
from fedboost.protocol.messages import FRAMING
from fedboost.protocol.queries.effects import Settings, ShowValues, SumEffects, Usual
from fedboost.protocol.site.insight import PARTS
from fedboost.runs.diagnosis import Effect
from fedboost.strategies.stages.evaluation import Evaluation
from fedboost.strategies.stages.weighing import Weighing

MAIN_COLUMNS = 4
POINTS = 9  # along one column
MOST_LABELS = 4  # that get a curve
MOST_OUTPUTS = 100
SHARE_OF_SHUFFLES = 0.25  # of the rows that `importance` allows, as many again are scored
MOST_ASKED = 20  # simulated clients, for their values

Values = list[float] | list[str]


def effects(
    weighing: Weighing, found: Evaluation, sites: Sequence[str], running: Running
) -> list[Effect]:
    """Return the partial dependence on the columns that matter most."""
    tally = found.tally
    schema = weighing.run.setup.data
    federation = weighing.federation
    if tally is None or not 0 < tally.shufflers == tally.mixtures["ensemble"].sites:
        return []
    order = np.argsort(-tally.shuffled, kind="stable")[:MAIN_COLUMNS]
    main = [schema.columns[at].name for at in order if tally.shuffled[at] > 0]
    tried = Settings(values=_values_to_try(weighing, main, sites))
    width = math.prod(schema.family.output_shape)
    reply_bytes = FRAMING + 2_000 + 8 * (tried.count * width + len(weighing.run.pool))
    if not tried.count or width > MOST_OUTPUTS or reply_bytes > (federation.limit or math.inf):
        return []

    rows = SHARE_OF_SHUFFLES * running.importance / tried.count
    share = math.ceil(PARTS * min(rows / float(tally.mixtures["ensemble"].rows), 1))
    weights = heaviest(weighing.solution().weights, found.kept)
    total = federation.sum("evaluation", SumEffects(weights, tried, width, share), sites).sums[0]
    if not total[0] > 0:
        return []
    means = (total[1:] / total[0]).reshape(tried.count, *schema.family.output_shape)
    ends = np.cumsum([len(values) for values in tried.values.values()])
    kinds = {column.name: column.kind for column in schema.columns}
    return [
        Effect(column=name, kind=kinds[name], values=values, curves=_curves(part, schema))
        for (name, values), part in zip(tried.values.items(), np.split(means, ends), strict=False)
    ]


def _curves(means: Floats, schema: Schema) -> dict[str, list[float]]:
    """Turn mean outputs into the curves to draw. Of many labels, those that move most get one."""
    if not schema.labels:
        return {"": schema.family.answers(means).tolist()}
    moving = np.argsort(-np.ptp(means, axis=0), kind="stable")[:MOST_LABELS].tolist()
    places = [schema.event] if schema.family.has_event else moving
    return {str(schema.labels[at]): means[:, at].tolist() for at in places}


def _values_to_try(
    weighing: Weighing, columns: list[str], sites: Sequence[str]
) -> dict[str, Values]:
    known = dict(_known_values(weighing))
    unknown = [name for name in columns if name not in known]
    if unknown and weighing.federation.abilities.simulated:
        members = weighing.run.setup.members
        largest = sorted(sites, key=lambda name: -members[name].rows)[:MOST_ASKED]
        queries = dict.fromkeys(largest, ShowValues(unknown))
        answers = weighing.federation.each("measurement", queries).answers.values()
        known |= {name: _usual(name, [each.usual for each in answers]) for name in unknown}
    return {name: known[name] for name in columns if len(known.get(name, ())) > 1}


def _known_values(weighing: Weighing) -> Iterator[tuple[str, Values]]:
    """Yield columns with values that span them. A later one for the same column is better."""
    declared = weighing.run.setup.plan.declared
    for name, column in declared_in(declared).columns.items() if declared else ():
        if column.range:
            yield name, np.linspace(*column.range, POINTS).tolist()
        else:
            yield name, list(column.categories[:POINTS])
    joint = [packed for packed in weighing.run.pool.packed if packed.header.joint]
    for packed in joint[:1]:
        for at, (name, kind) in enumerate(packed.header.features or ()):
            if kind != "category":
                yield name, _within_bins(packed.model.model.bins, at)


def _within_bins(bins: Bins, column: int) -> list[float]:
    """Return a round number from each of some evenly spaced bins, away from any long tail."""
    edges = np.split(bins.keys, np.cumsum(bins.sizes))[column]
    if len(edges) < 2:
        reach = 2 * float(bins.spreads[column])
        return [
            _roundest(*sorted([edge, edge + step])) for edge in edges for step in (-reach, reach)
        ]
    inner = [_roundest(*pair) for pair in pairwise(edges.tolist())]
    values = [_mirrored(inner[0], edges[0]), *inner, _mirrored(inner[-1], edges[-1])]
    margin = len(edges) // 25
    places = np.unique(np.linspace(margin, len(edges) - margin, POINTS).round().astype(int))
    return [values[at] for at in places]


def _mirrored(value: float, edge: float) -> float:
    """Return a value for an outer bin. An edge lies about halfway between the values beside it."""
    gap = float(edge) - value
    return _roundest(*sorted([float(edge) + gap / 2, float(edge) + 3 * gap / 2]))


def _roundest(low: float, high: float) -> float:
    """Return the number above `low`, and up to `high`, that has the fewest digits."""
    if low < 0 <= high:
        return 0.0
    written = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return next((each for each in written if low < each <= high), high)


def _usual(column: str, sites: Sequence[Usual]) -> Any:
    """Return a column's commonest categories, or numbers that span it at these sites."""
    categories: Counter[str] = Counter()
    numbers = []
    for site in sites:
        categories.update(site.categories.get(column, {}))
        numbers += site.numbers.get(column, [])
    if not numbers:
        return sorted(name for name, _ in categories.most_common(POINTS))
    return np.unique(np.quantile(numbers, np.linspace(0, 1, POINTS), method="nearest")).tolist()
