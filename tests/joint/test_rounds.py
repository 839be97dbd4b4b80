"""A fit depends on the rows alone: not on the sites, their caches or the server's restarts."""

import io
import zlib
from dataclasses import replace

import numpy as np
import pytest

from fedboost.base import codec
from fedboost.base.errors import FedBoostError
from fedboost.models.joint import Fitting, Participant, limits, participant, settings
from fedboost.models.joint.questions import MARK, Question
from tests.joint.tables import fit, part, plain, reply, rounds, surveyed, table


def stored(fitting):
    return [model.to_bytes() for model in fitting.result().values()]


def through_a_file(arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return np.load(io.BytesIO(file.getvalue()), allow_pickle=False)


@pytest.mark.parametrize("labels", [0, 2, 4])
def test_dividing_the_rows_changes_no_bit(labels, monkeypatch):
    rows = table(labels)
    whole = stored(fit(rows, labels))
    monkeypatch.setattr(participant, "BLOCK_ROWS", 200)
    parts = np.split(np.argsort(rows.y), [0, 1, 90])
    assert stored(fit(rows, labels, parts=parts)) == whole


@pytest.mark.parametrize("labels", [0, 3])
def test_restarts_on_either_side_change_no_bit(labels):
    rows = table(labels, 200)
    fitting, site, behind = Fitting.start(rows.categorical, labels, 0), Participant(rows), 0
    for unbroken, expected in rounds(rows, labels):
        if expected is None:
            break
        keep = through_a_file if fitting.rounds % 12 == 1 else dict
        fitting = Fitting.from_arrays(keep(fitting.to_arrays()))
        site = Participant.from_arrays(keep(site.to_arrays()))
        assert fitting.question() == unbroken.question()
        for _ in range(2):
            np.testing.assert_array_equal(site.answer(fitting.question()), expected)
        if fitting.rounds % 7 == 6:
            behind += Participant(rows).answer(fitting.question()) is None
            np.testing.assert_array_equal(Participant(rows).answer(fitting.catch_up()), expected)
        fitting.update(expected)
    assert behind >= 3
    assert stored(fitting) == stored(unbroken)


def test_a_site_that_is_ahead_of_a_resumed_server_is_caught_up():
    rows = table(2)
    fitting, site, seen = surveyed(rows, 2), Participant(rows), []
    for _ in range(6):
        seen.append((fitting.to_arrays(), reply(site, fitting)))
        fitting.update(seen[-1][1])
    earlier = Fitting.from_arrays(seen[2][0])
    assert site.answer(earlier.question()) is None
    np.testing.assert_array_equal(site.answer(earlier.catch_up()), seen[2][1])


def test_every_message_fits_the_budget():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    rows = plain(X, np.sign(X[:, 0]) * np.sign(X[:, 1] + 1))
    assert settings.message_bytes(surveyed(rows, 0).setup.layout) > 2 * limits.LEAST_BYTES
    for fitting, total in rounds(rows, 0, limit=limits.LEAST_BYTES):
        if total is not None:
            assert max(total.nbytes, len(fitting.question())) <= limits.LEAST_BYTES
    assert np.mean((fitting.result()["trees"].predict(X) - rows.y) ** 2) < 0.2


def test_a_budget_changes_no_bin():
    rows = table(0)
    tight = next(each for each, _ in rounds(rows, 0, limit=limits.LEAST_BYTES) if each.setup)
    free = surveyed(rows, 0)
    assert tight.rounds > free.rounds
    assert codec.to_bytes(tight.setup.bins, b"") == codec.to_bytes(free.setup.bins, b"")


def test_what_is_past_a_limit_is_refused_by_name():
    with pytest.raises(FedBoostError, match="at most 100 labels"):
        Fitting.start([False], 101, 0)
    with pytest.raises(FedBoostError, match="at most 2,000 columns"):
        Fitting.start([False] * 2001, 2, 0)
    with pytest.raises(FedBoostError, match="budget of 1,000 bytes is too small"):
        Fitting.start([False], 2, 0, limit=1000)
    with pytest.raises(FedBoostError, match="for these columns and labels"):
        fit(table(50), 50, limit=limits.LEAST_BYTES)
    with pytest.raises(FedBoostError, match="no client has a row"):
        fit(part(table(2), slice(0)), 2)
    with pytest.raises(FedBoostError, match="a label that the joint models do not know"):
        fit(table(3), 2)


@pytest.mark.parametrize("labels", [0, 2, 3])
def test_sums_stay_right_with_the_most_rows(labels):
    """Multiplying a reply stands for as many sites with the same rows."""
    rows = table(labels, 512)
    fitting, site = Fitting.start(rows.categorical, labels, 0), Participant(rows)
    while not fitting.finished:
        fitting.update(reply(site, fitting) * (limits.MOST_ROWS // 512))
    for model in fitting.result().values():
        predicted = model.predict(rows.X, rows.folds)
        if labels:
            assert np.mean(predicted.argmax(axis=1) == rows.y) > 0.75
        else:
            assert np.mean((predicted - rows.y) ** 2) < 0.2 * rows.y.var()


@pytest.mark.parametrize(
    ("field", "value"),
    [("columns", 4), ("split_on", 200), ("opened", 200), ("kept", 255), ("values", np.nan)],
)
def test_news_that_is_out_of_range_is_refused(field, value):
    rows = table(2)
    question = codec.from_bytes(Question, surveyed(rows, 2).catch_up(), MARK)
    question.setup.layout.read(question.log)[field] = value
    checksum = zlib.crc32(question.log.tobytes(), question.setup.checksum)
    with pytest.raises(FedBoostError, match=r"damaged: its (views|splits|leaves)"):
        Participant(rows).answer(codec.to_bytes(replace(question, checksum=checksum), MARK))
