"""Finding the sites that write a column otherwise than the rest.

Habits add up to a column's usage. A site needs only that sum to compare itself with the others, so
the comparison is the same in a plain run, under masks, and for a new file beside a saved model.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Ints
from fedboost.data.habits import PLACEHOLDERS, STEPS
from fedboost.data.schema import CODE_BUCKETS, SIZES, TARGET, Habit, Schema, Usage
from fedboost.data.values import column_key

SMALLER = "smaller"
LARGER = "larger"
OTHER_CODES = "other codes"
ZEROS = "zeros"
Finding = str | float  # one of those, or a placeholder
FINDINGS: tuple[Finding | None, ...] = (None, SMALLER, LARGER, OTHER_CODES, ZEROS, *PLACEHOLDERS)
LEAST_GAP = 3  # steps of size between two groups of sites
_PARTS = {"sizes": SIZES, "codes": CODE_BUCKETS, "main_codes": CODE_BUCKETS}
_TOTALS = "spread", "without_zeros", "coded", "placeholders"
VOTES = sum(_PARTS.values()) + len(_TOTALS)


class PlaceholderError(FedBoostError):
    """The target holds a placeholder, which would ruin any model."""


def votes(habit: Habit) -> Ints:
    """A habit as numbers that add up over sites."""
    parts = [
        np.isin(np.arange(length), held)
        for length, held in zip(
            _PARTS.values(),
            ([] if habit.size is None else [habit.size], habit.codes, habit.main_codes),
            strict=True,
        )
    ]
    sized = habit.size is not None
    totals = (
        sized * habit.spread,
        sized and not habit.zeros,
        bool(habit.codes),
        bool(habit.placeholder),
    )
    return np.concatenate([*parts, totals]).astype(np.int64)


def usage_from(total: Ints) -> Usage:
    *parts, totals = np.split(np.asarray(total, np.int64), np.cumsum([*_PARTS.values()]))
    tallies = {
        name: {int(place): int(part[place]) for place in np.flatnonzero(part)}
        for name, part in zip(_PARTS, parts, strict=True)
    }
    return Usage.model_validate(tallies | dict(zip(_TOTALS, totals.tolist(), strict=True)))


def pooled(sites: Iterable[Mapping[str, Habit]]) -> dict[str, Usage]:
    alike = Counter(pair for habits in sites for pair in habits.items())
    totals: dict[str, Ints] = defaultdict(lambda: np.zeros(VOTES, np.int64))
    for (key, habit), count in alike.items():
        totals[key] += count * votes(habit)
    return {key: usage_from(totals[key]) for key in sorted(totals) if totals[key].any()}


def finding(key: str, own: Habit, usage: Usage) -> Finding | None:
    """How a site differs, if it does. The `usage` counts the site too."""
    if own.placeholder:
        return own.placeholder
    unit = None
    if own.size in usage.sizes:
        unit = _other_unit(own.size, own.spread, usage, key == TARGET)
    if unit:
        return unit
    if own.zeros == "apart" and usage.without_zeros:
        are_alike = max(usage.sizes, default=0) - min(usage.sizes, default=0) < LEAST_GAP
        if are_alike and 2 * usage.without_zeros >= usage.sized + usage.coded:
            return ZEROS
    return OTHER_CODES if _has_other_codes(own, usage) else None


def _other_unit(size: int, spread: int, usage: Usage, is_target: bool) -> str | None:
    """Sites differ in earnest too. A unit shows as a wide gap to many sites that are alike."""
    sizes = np.repeat(*np.array(sorted(usage.sizes.items())).T)
    groups = np.split(sizes, np.flatnonzero(np.diff(sizes) >= LEAST_GAP) + 1)
    own = next(group for group in groups if size in group)
    main = max((group for group in groups if group is not own), key=len, default=sizes[:0])
    if len(main) < max(len(own), len(sizes) / 2):
        return None
    distance = abs(size - main.mean())
    width = max(np.ptp(main), np.ptp(own))
    usual = (usage.spread - spread) / (len(sizes) - 1)
    same_shape = max(spread, usual) <= 1.5 * min(spread, usual) + 1
    if is_target and not (same_shape and distance >= 2 * STEPS):
        return None  # a site's own effect on the outcome is what a study looks for
    spreads = 1 if same_shape and len(main) > 1 else 2
    if distance < max(STEPS, 3 * width, spreads * max(spread, usual)):
        return None
    return SMALLER if size < main[0] else LARGER


def _has_other_codes(own: Habit, usage: Usage) -> bool:
    """Whether a main code here stands where all other sites have one that it lacks."""
    if len(own.codes) < 2 or (usage.coded == 2 and sum(usage.codes.values()) != 2 * len(own.codes)):
        return False
    lacked = {usage.codes.get(code, 0) for code in usage.main_codes if code not in own.codes}
    if len(lacked) != 1:  # the others are not alike either
        return False
    many = lacked.pop()
    few = usage.coded - many
    has_own = any(usage.codes.get(code) == few for code in own.main_codes)
    return has_own and (few == 1 or 3 * few <= many)


def findings(habits: Mapping[str, Habit], usage: Mapping[str, Usage]) -> dict[str, Finding]:
    found = {key: finding(key, habit, usage[key]) for key, habit in habits.items() if key in usage}
    return {key: each for key, each in found.items() if each}


def among_sites(schema: Schema, by_site: Mapping[str, Mapping[str, Finding]]) -> list[str]:
    """A sentence on each disagreement. Raises if the target holds a placeholder."""
    sites: dict[tuple[str, Finding], list[str]] = defaultdict(list)
    for site in sorted(by_site):
        for pair in by_site[site].items():
            sites[pair].append(repr(site))
    return [*_sentences(schema, {pair: f"at {listing(each)}" for pair, each in sites.items()})]


def beside_training(schema: Schema, habits: Mapping[str, Habit], where: str) -> list[str]:
    """The same for a new file, as one more site beside those that a model was trained on."""
    listed = {column_key(column.name) for column in schema.columns if column.known}
    found = {}
    for key, habit in habits.items():
        usage = schema.usage.get(key, Usage())
        differs = finding(key, habit, _with(usage, habit))
        is_learned = habit.placeholder and usage.placeholders and key != TARGET
        if differs and not is_learned and key not in listed:  # unknown categories are named anyway
            found[key, differs] = where
    return [*_sentences(schema, found, "in the training rows")]


def _with(usage: Usage, habit: Habit) -> Usage:
    total = votes(habit)
    *parts, totals = np.split(total, np.cumsum([*_PARTS.values()]))
    for name, part in zip(_PARTS, parts, strict=True):
        for place, count in getattr(usage, name).items():
            part[place] += count
    totals += [getattr(usage, name) for name in _TOTALS]
    return usage_from(total)


def _sentences(
    schema: Schema, places: Mapping[tuple[str, Finding], str], elsewhere: str = "at other sites"
) -> Iterator[str]:
    used = schema.across_sites().features
    names = {column_key(name): name for name, _ in used}
    for (key, found), where in sorted(places.items(), key=lambda item: str(item[0])):
        if key == TARGET and not isinstance(found, str):
            raise PlaceholderError(_stopping(schema, found, where))
        if key not in names and (key != TARGET or schema.labels):
            continue
        subject = f"Column {names[key]!r}" if key in names else "The target"
        if found in (SMALLER, LARGER):
            yield f"{subject} is far {found} {where} than {elsewhere}. Is it in another unit?"
        elif found == OTHER_CODES:
            yield (
                f"{subject} has other codes {where} than {elsewhere}. If they mean the same, "
                "--map joins them."
            )
        else:
            value = "0" if found == ZEROS else f"{found:.10g}"
            entry = f"{names.get(key, 'COLUMN')}:{value}="
            yield (
                f"{subject} holds {value} {where}, far from its usual values. If that stands for "
                f"a missing value, give --map {entry!r}."
            )


def _stopping(schema: Schema, placeholder: float, where: str) -> str:
    entry = f"{schema.target or 'COLUMN'}:{placeholder:.10g}="
    otherwise = "give --task classification" if schema.labels else "declare its range in a --schema"
    return (
        f"the target holds {placeholder:.10g} {where}, far from its other values. If that stands "
        f"for a missing value, give --map {entry!r}. If it is a true value, {otherwise}"
    )
