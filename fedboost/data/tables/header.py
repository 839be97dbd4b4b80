"""Finding the row of column names below titles, export details and group names."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

from fedboost.data.values import column_key

_FIGURE = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:/'+\-eETZ%)]*")


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int | None:
    """Return the header's place among a file's first rows, or None if they are all data.

    `expected` are names that the header should hold. They outweigh the rows' shapes.
    """
    uses = Counter(place for row in rows for place, cell in enumerate(row) if cell)
    width = sum(count > 1 for count in uses.values())
    guess = _by_shape(rows, range(len(rows)), width)

    keys = {column_key(name) for name in expected}
    hits = [len(keys.intersection(map(column_key, filter(None, row)))) for row in rows]
    most = max(hits)
    if most and hits[guess] == most:
        return guess
    naming = [place for place, count in enumerate(hits) if count == most]
    if most and len(naming) <= 2:  # in more rows than that, it is a value and not a name
        place = _by_shape(rows, naming, width)
        if place < guess or all_words(rows[place]):
            return place
    cells = [cell for cell in rows[guess] if cell]
    counting = cells == [str(place) for place in range(len(cells))]  # as pandas names columns
    return None if all(map(_FIGURE.fullmatch, cells)) and not counting else guess


def joined_header(rows: Sequence[Sequence[str]]) -> list[str] | None:
    """Return the names in the first two of three rows, if some span both, as merged cells do."""
    if len(rows) < 3 or not all_words([*rows[0], *rows[1]]) or all_words(rows[2]):
        return None
    pairs = list(zip_longest(rows[0], rows[1], fillvalue=""))
    while not any(pairs[-1]):
        pairs.pop()
    upper, lower = zip(*pairs, strict=True)
    names = [below or above for above, below in pairs]
    fits = all(names) and not all(upper) and not all(lower) and sum(map(bool, upper)) > 1
    return names if fits else None


def all_words(row: Iterable[str]) -> bool:
    """Say whether no cell looks like a number or a date."""
    return not any(map(_FIGURE.fullmatch, row))


def _by_shape(rows: Sequence[Sequence[str]], places: Sequence[int], width: int) -> int:
    """Return the first row that gives each column a name of its own, or else the first wide row."""
    wide = [place for place in places if 2 * sum(map(bool, rows[place])) > width] or places
    for place in wide:
        if len(set(rows[place]) - {""}) >= width:
            if all_words(rows[place]):
                return place
            break
        if sum(map(bool, rows[place])) >= width and not all_words(rows[place]):
            break
    return wide[0]
