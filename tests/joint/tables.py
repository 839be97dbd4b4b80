"""Small tables, and a joint fit among sites in one process."""

import zlib

import numpy as np

from fedboost.models.joint import Fitting, FoldedRows, Participant


def hashed(names):
    return np.array([zlib.crc32(str(name).encode()) for name in names], float)


def table(labels, count=400, seed=0):
    """A number, a number with gaps, a category and a constant. The first three all matter."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(2, count))
    group, gap = rng.integers(6, size=count), rng.random(count) < 0.2
    signal = first + np.where(gap, 2, second > 0) + 2 * (group % 2) + rng.normal(0, 0.3, count)
    X = np.c_[first, np.where(gap, np.nan, second), hashed(group), np.zeros(count)]
    edges = np.quantile(signal, np.arange(1, labels) / max(labels, 1))
    y = np.searchsorted(edges, signal) if labels else signal
    return FoldedRows.of(X, y, rng.integers(5, size=count), [False, False, True, False])


def plain(X, y):
    X = np.asarray(X, float)
    return FoldedRows.of(X, y, np.arange(len(X)) % 5, [False] * X.shape[1])


def part(rows, which):
    persons = None if rows.persons is None else rows.persons[which]
    chosen = rows.X[which], rows.y[which], rows.folds[which]
    return FoldedRows.of(*chosen, rows.categorical, persons=persons)


def reply(member, fitting):
    answer = member.answer(fitting.question())
    return member.answer(fitting.catch_up()) if answer is None else answer


def rounds(rows, labels, parts=(slice(None),), limit=None):
    """Yield the state and the summed reply before each update, and lastly the finished state."""
    fitting = Fitting.start(rows.categorical, labels, seed=0, limit=limit)
    members = [Participant(part(rows, which)) for which in parts]
    while not fitting.finished:
        total = sum(reply(member, fitting) for member in members)
        yield fitting, total
        fitting.update(total)
    yield fitting, None


def fit(rows, labels, **options):
    *_, (fitting, _) = rounds(rows, labels, **options)
    return fitting


def surveyed(rows, labels):
    return next(fitting for fitting, _ in rounds(rows, labels) if fitting.setup)


def is_sweeping(fitting):
    return len(fitting.search.pending) > 0


def postcodes(count, seed=0):
    """600 categories, each with an effect of its own, and a number. The noise has variance 0.01."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(600).normal(size=600)
    codes, number = rng.integers(600, size=count), rng.normal(size=count)
    y = effects[codes] + number + rng.normal(0, 0.1, count)
    return FoldedRows.of(np.c_[number, hashed(codes)], y, np.arange(count) % 5, [False, True])
