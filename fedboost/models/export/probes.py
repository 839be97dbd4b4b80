"""The rows that an export makes up to prove itself: gaps, extremes, and both sides of splits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.sampling import generator
from fedboost.data.inputs import Inputs
from fedboost.models.export.layout import UNSEEN, Field
from fedboost.models.export.sample import SECONDS_A_DAY, Rows, Sample

Answer = Callable[[Inputs], Floats]  # the product's
ByField = Mapping[int, Sequence[float]]

FEWEST_ROWS = 12  # of one probe
MOST_VALUES = 300  # of one probe
MIXED_ROWS = 1_000  # in which several columns are made up at once,
MIXED_SHARE = 0.3  # each in this share of them
SEARCHES = 24  # for a model's jumps, in each column
HALVINGS = 32  # in each search
BESIDE_A_JUMP = 1e-5  # of a column's scale: a converted model's splits are only so exact
EARLIEST = -90_000  # days since 1970
LATEST = 90_000
_TINY = 1e-30  # LightGBM takes less for 0


@dataclass(frozen=True)
class Probe:
    """Made-up rows of one kind."""

    what: str  # for a refusal
    rows: Rows

    def __len__(self) -> int:
        return len(next(iter(self.rows.values())))


def stacked(probes: Sequence[Probe]) -> Rows:
    return {name: np.concatenate([each.rows[name] for each in probes]) for name in probes[0].rows}


def general_probes(sample: Sample) -> list[Probe]:
    """Return the probes that need no knowledge of the model. The file's own rows come first."""
    own_rows = {field.column.name: _exact(field, field.written) for field in sample.fields}
    probes = [Probe("the file's rows", own_rows)]
    unusual = {}
    for field in sample.fields:
        kinds = {what: values for what, values in _unusual(field) if len(values)}
        probes += [_varied(sample, field, what, values) for what, values in kinds.items()]
        unusual[field.column.name] = np.concatenate([*kinds.values(), field.written[:MOST_VALUES]])
    return [*probes, _mixed(sample, "unusual values in several columns", unusual)]


def split_probes(sample: Sample, limits: ByField, codes: ByField) -> list[Probe]:
    """Return probes on both sides of each known split.

    `limits` are the greatest values that go left, and `codes` numbers that are categories.
    """
    sides = {at: np.unique(listed) for at, listed in codes.items()}
    for at in limits.keys() - codes.keys():
        field = sample.fields[at]
        left = np.unique(limits[at])
        left = left[(np.abs(left) < 1e30) & ((np.abs(left) > _TINY) | (left == 0))]
        if field.column.kind == "date":
            left = np.floor(left * SECONDS_A_DAY) / SECONDS_A_DAY
        step = 1 / SECONDS_A_DAY if field.column.kind == "date" else _TINY
        sides[at] = np.concatenate([left, np.maximum(np.nextafter(left, np.inf), left + step)])
    return _at_splits(sample, sides)


def jump_probes(sample: Sample, answer: Answer) -> list[Probe]:
    """Return probes beside the jumps in a model's answer, which are found by bisection."""
    numeric = [at for at, field in enumerate(sample.fields) if not field.is_category]
    if not numeric:
        return []
    rng = generator(0, "jumps")
    owners = np.repeat(numeric, SEARCHES)  # the field in which each row searches
    rows = _some_rows(sample, len(owners), rng)
    ends = np.array([_range(sample.fields[at]) for at in owners]).T
    scale = np.abs(ends).max(axis=0)
    low, high = np.sort(rng.uniform(ends[0], ends[1], (2, len(owners))), axis=0)

    def rows_at(values: Floats) -> Rows:
        changed = dict(rows)
        for at in numeric:
            field = sample.fields[at]
            name = field.column.name
            changed[name] = _exact(field, np.where(owners == at, values, rows[name]))
        return changed

    def answers_at(values: Floats) -> Floats:
        return answer(sample.read(rows_at(values))).reshape(len(values), -1)

    try:
        at_low = answers_at(low)
        at_high = answers_at(high)
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            found = answers_at(middle)
            # The search goes on in the half over which the answer changes more.
            is_below = np.abs(found - at_low).max(axis=1) >= np.abs(at_high - found).max(axis=1)
            low = np.where(is_below, low, middle)
            high = np.where(is_below, middle, high)
            at_low = np.where(is_below[:, None], at_low, found)
            at_high = np.where(is_below[:, None], found, at_high)
    except Exception:  # it takes only some numbers, such as whole ones
        return []
    sides = low - BESIDE_A_JUMP * scale, high + BESIDE_A_JUMP * scale
    return [Probe("values beside its splits", rows_at(side)) for side in sides]


def _unusual(field: Field) -> Iterator[tuple[str, Any]]:
    """Yield each kind of unusual value for a field, with the values."""
    if field.is_category:
        texts = np.array([*field.read_as], object)
        is_gap = np.array([not value for value in field.read_as.values()])
        yield "a gap", texts[is_gap]
        yield "each category", texts[~is_gap]
        yield "a new category", np.array([UNSEEN], object)
        return
    gaps = [old for old, new in field.replaced.items() if np.isnan(new)]
    yield "a gap", np.array([np.nan, *gaps])
    yield "a mapped value", np.array([*(field.replaced.keys() - gaps)])
    low, high = _range(field)
    scale = max(abs(low), abs(high))
    yield "zero", np.zeros(1)
    extremes = [low, high, -10 * scale, 10 * scale, -1e4 * scale, 1e4 * scale]
    yield "extreme values", np.round(extremes)


def _range(field: Field) -> tuple[float, float]:
    """Return a range somewhat wider than that of the file, which may have few rows."""
    present = field.written[~np.isnan(field.written)]
    present = present if len(present) else np.zeros(1)
    reach = np.ptp(present) / 2 or max(abs(present[0]), 1)
    return present.min() - reach, present.max() + reach


def _at_splits(sample: Sample, sides: Mapping[int, Floats]) -> list[Probe]:
    held = {at: values for at, values in sides.items() if len(values)}
    probes = [_varied(sample, sample.fields[at], "both sides of a split", held[at]) for at in held]
    by_name = {sample.fields[at].column.name: values for at, values in held.items()}
    return [*probes, _mixed(sample, "both sides of several splits", by_name)] if held else []


def _varied(sample: Sample, field: Field, what: str, values: Any) -> Probe:
    """Return rows of the file, with these values in one column."""
    rng = generator(0, what)
    name = field.column.name
    values = np.resize(rng.permutation(values), np.clip(len(values), FEWEST_ROWS, MOST_VALUES))
    rows = _some_rows(sample, len(values), rng) | {name: _exact(field, values)}
    return Probe(f"{what} in {name!r}", rows)


def _mixed(sample: Sample, what: str, values: Mapping[str, Any]) -> Probe:
    """Return rows of the file, with some of these values in each of their columns."""
    rng = generator(0, what)
    rows = _some_rows(sample, MIXED_ROWS, rng)
    for field in sample.fields:
        name = field.column.name
        if name in values:
            drawn = _exact(field, rng.choice(values[name], MIXED_ROWS))
            rows[name] = np.where(rng.random(MIXED_ROWS) < MIXED_SHARE, drawn, rows[name])
    return Probe(what, rows)


def _some_rows(sample: Sample, count: int, rng: np.random.Generator) -> dict[str, Any]:
    places = rng.integers(len(sample.inputs), size=count)
    return {each.column.name: _exact(each, each.written[places]) for each in sample.fields}


def _exact(field: Field, values: Any) -> Any:
    """Round dates to the second, so that the product and the export get the very same ones."""
    if field.column.kind != "date":
        return values
    return np.rint(np.clip(values, EARLIEST, LATEST) * SECONDS_A_DAY) / SECONDS_A_DAY
