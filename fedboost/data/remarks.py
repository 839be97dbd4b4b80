"""What a user should know of the agreed schema, found from the clients' descriptions alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.data.census import Outline, by_column
from fedboost.data.describe import Description, Spelling
from fedboost.data.disagreement import among_sites, findings, pooled
from fedboost.data.event import with_event
from fedboost.data.inputs import label_places
from fedboost.data.schema import Schema
from fedboost.data.values import column_key, lookalikes, twin_codes

# Fewer test rows than either of these may equal a training row by chance.
FEWEST_COPIES = 3
COPIED_SHARE = 0.02


def compared(schema: Schema, descriptions: Sequence[Description]) -> Schema:
    """Add to a schema the columns' usage and the event, which take all clients to find."""
    if schema.family.has_event:
        schema = with_event(schema, _label_rows(schema, descriptions))
    return schema.model_copy(update={"usage": pooled(each.habits for each in descriptions)})


def _label_rows(schema: Schema, descriptions: Sequence[Description]) -> list[int]:
    rows = [0] * len(schema.labels)
    for each in descriptions:
        places = label_places(np.array(each.labels or (), object), schema.labels)
        for place, count in zip(places, each.label_rows, strict=False):
            rows[place] += count
    return rows


def person_remarks(descriptions: Sequence[Description]) -> list[str]:
    """Return a sentence on each way in which persons were told apart."""
    by_columns: dict[tuple[str, ...], list[Description]] = defaultdict(list)
    for each in descriptions:
        if each.person and each.persons:
            by_columns[each.person].append(each)
    found = []
    for columns, sites in by_columns.items():
        persons = sum(each.persons or 0 for each in sites)
        rows = sum(each.rows for each in sites)
        kept = (
            f"{persons:,} persons have the {rows:,} training rows, and each one's rows stay "
            "together in the test split, the folds and the intervals."
        )
        if len(columns) == 1:
            found.append(f"Column {columns[0]!r} names persons, and is no feature: {kept}")
        else:
            found.append(
                f"No column names persons, but rows that agree in {listing(columns)} seem to be "
                f"one person's: {kept} A column for --person would be surer."
            )
    return found


def column_remarks(
    schema: Schema, described: Sequence[Outline], fits: bool = True, given: bool = False
) -> list[str]:
    """Return sentences on the columns that are not used as they stand.

    Only models that the run `fits` set columns aside. Any that are `given` take what they like.
    """
    by_whom = " by the models that the run fits" if given else ""
    groups: dict[str, list[str]] = defaultdict(list)
    held = by_column(described)
    absent = "0" if all(description.sparse for description in described) else "missing"
    for column in schema.columns:
        summaries = held[column_key(column.name)]
        kinds = {summary.kind for summary in summaries}
        found = {
            f"Set aside{by_whom} as {column.set_aside}": fits and column.set_aside,
            "Dates, used as a count of days": (
                fits and column.kind == "date" and not column.set_aside
            ),
            "Numbers at some clients and text at others, so read as categories": (
                {"number", "category"} <= kinds
            ),
            "Taken as text, but read as numbers at some clients, where 01 has become 1 "
            "(--categorical keeps it)": column.notation == "verbatim" and "number" in kinds,
            "Written differently from client to client, so predict may need --decimal or --dates": (
                column.notation == "mixed"
            ),
            f"Absent at some clients, so {absent} there": (
                len(summaries) < len(described) and not column.set_aside
            ),
        }
        for remark in filter(found.get, found):
            groups[remark].append(column.name)
    return [f"{remark}: {listing(names)}." for remark, names in groups.items()]


def hazards(schema: Schema, descriptions: Sequence[Description]) -> Iterator[str]:
    """Yield sentences on what will spoil the result or its test.

    Raises if no test label is known, or if the target holds a placeholder.
    """
    yield from among_sites(
        schema, {each.name: findings(each.habits, schema.usage) for each in descriptions}
    )
    tested = sum(description.test_rows for description in descriptions)
    if schema.labels:
        yield from _labels(schema, descriptions, tested)
    yield from _categories(schema, descriptions)
    copies = sum(description.copies for description in descriptions)
    if copies >= max(FEWEST_COPIES, COPIED_SHARE * tested):
        yield copied(copies, tested)
    if known := sum(description.known_persons for description in descriptions):
        yield (
            f"Test rows of persons who have training rows too: {known:,} of {tested:,}. The test "
            "shows how the model does on known persons, and flatters it for new ones."
        )


def copied(copies: int, tested: int, what: str = "a training row") -> str:
    return (
        f"Test rows that copy {what}: {copies:,} of {tested:,}. "
        "If they are the same records, the test flatters the model."
    )


def _labels(schema: Schema, descriptions: Sequence[Description], tested: int) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for description in descriptions:
        counts.update(description.test_labels)
    places = label_places(list(counts), schema.labels)
    unseen = sorted(label for label, place in zip(counts, places, strict=True) if place < 0)
    found = []
    if groups := lookalikes([*schema.labels, *unseen]):
        alike = listing(" and ".join(map(repr, group)) for group in groups)
        entries = (f"--map {f'{old}={new}'!r}" for new, *rest in groups for old in rest)
        found.append(
            f"These labels look alike, but count as different: {alike}. "
            f"To join them, give {listing(entries).replace(', --map', ' --map')}."
        )
    twins = twin_codes(label for each in descriptions for label in each.labels or ())
    if twins and not twin_codes(schema.labels):
        found.append("The labels {!r} and {!r}, of different clients, count as one.".format(*twins))
    if rows := sum(counts[label] for label in unseen):
        labels = listing(map(repr, unseen))
        if rows == tested:
            known = listing(map(repr, schema.labels))
            problem = f"no test row has a label of the training rows: {labels} against {known}."
            raise FedBoostError(" ".join([problem, *found]))
        found.append(
            f"No training row has the label of {rows:,} of {tested:,} test rows: {labels}."
        )
    yield from found


def _categories(schema: Schema, descriptions: Sequence[Description]) -> Iterator[str]:
    """Yield a sentence on each column whose spelling differs between clients or their rows."""
    holders: dict[tuple[str, int], dict[Spelling, str]] = defaultdict(dict)
    for each in descriptions:
        for column in each.columns:
            for spelling in (*column.categories, *column.test_categories):
                where = "" if spelling in column.categories else "the test rows of "
                alike = holders[column_key(column.name), spelling[2]]
                alike.setdefault(spelling, f"{where}{each.name!r}")
    columns = {column_key(column.name): column for column in schema.columns}
    for (key, _), alike in holders.items():
        places = sorted(set(alike.values()))
        merged = len({hashes[1] for hashes in alike}) == 1
        agreed = columns.get(key)
        if agreed and places[1:] and not (merged and agreed.notation == "verbatim"):
            del columns[key]
            yield f"Column {agreed.name!r} is spelled differently in {' and '.join(places)}: " + (
                "numbers such as 1.1 and 1.10 count as one category."
                if merged
                else "categories that differ only in case, spaces or a full stop count as "
                "different, unless --map joins them."
            )
