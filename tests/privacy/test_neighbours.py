"""Two files that differ by one row or one person, from their bytes to a capped site's reply.

The site answers both or refuses both, and its sums differ by no more than it charges.
"""

from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from fedboost import Pool
from fedboost.base import codec
from fedboost.models.joint import additive
from fedboost.models.joint.model import Model, Trees
from fedboost.models.packed import Header, JointOrigin, Packed
from fedboost.protocol import messages as protocol
from fedboost.protocol.messages import encode
from fedboost.protocol.privacy import noise
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.protocol.queries.census import Consent
from fedboost.protocol.queries.private import CountTestRows, SumGradients, SumSteps, TuneAtHome
from fedboost.protocol.query import NoisyQuery
from tests.privacy.consortium import SCHEMA, Consortium, enclosing, patients, private, stop_at
from tests.support import QUERIES, table

HEADER = b"patient,age,dose,ward,seen,code,outcome\n"
MORE_COLUMNS = """seen = { range = [2020-01-01, 2030-01-01] }
code = { categories = ["250.0", "250.00", "007"] }
"""
TARGETS = {
    "two labels": ('labels = ["ill", "well"]', [b"ill", b"well", b"ILL", b"other", b""]),
    "three labels": ("labels = [0, 1, 2]", [b"0", b"1", b"2", b"2.0", b"7", b""]),
    "a number": ("range = [0, 10]", [b"3.5", b"0", b'"3,5"', b"1e300", b"-4", b"high", b""]),
}
ODD = [b"", b"?", b'"', b"\xff\xfe", b"\x00", b"a;b;c;d;e;f;g;h", b"\x85", b"9" * 9000 + b"%"]
NUMBERS = [b"31", b"64", b"5.5", b'"1,234"', b'"1.234,5"', b"-1e308", b"inf", b"old", b"1/2/24"]
WARDS = [b"north", b"North ", "süd".encode(), "süd".encode("cp1252"), b"east", b"7"]
DATES = [b"01/02/2024", b"13/02/2024", b"02/13/2024", b"2024-02-01T00:00+14:00", b"0000-00-00"]
CODES = [b"250.0", b"250.00", b"250", b"007", b"7"]
PATIENTS = [b"1", b"2", b"01", b"x", b"4471e920", b""]
NEWCOMERS = [b"new", b"83e51207", b"1.50", b""]


class Case:
    """One site with a cap, and a server's questions: some sound, and some that are not."""

    def __init__(self, folder, target, person, monkeypatch):
        self.asks, self.sums, labels = count(), [], TARGETS[target][0]
        self.first = b"31", b"5.5", b"north", DATES[0], CODES[0], TARGETS[target][1][0]
        schema = SCHEMA.replace('labels = ["ill", "well"]', labels) + MORE_COLUMNS
        schema = schema.replace(", gaps = true", "")
        rows = patients(0, 40).assign(outcome=self.first[-1].decode())
        # The second model fails on a missing dose.
        known, kind = table().dropna(), Ridge if target == "a number" else LogisticRegression
        y = np.resize(["ill", "well"] if target == "two labels" else [0, 1, 2], len(known))
        Pool([kind().fit(known[[name]], y) for name in ("age", "dose")]).save(folder / "pool")
        chosen = private(folder, pool=folder / "pool", person=person, test_fraction=0.5)

        def keep(total, deviation):
            self.sums.append(total)
            return total

        monkeypatch.setattr(noise, "noised", keep)
        monkeypatch.setattr(PrivacyLedger, "secret", lambda ledger: 1)  # so that a failure repeats
        monkeypatch.setattr(PrivacyLedger, "keep", lambda *values: None)  # which waits for the disk
        self.grid = stop_at(Consortium(folder, chosen, rows, schema), SumSteps, 4)
        self.sums.clear()
        asked = [e.fields for e in self.grid.log if e.client == "bern" and "question" in e.fields]
        self.sealed = {key: asked[0][key] for key in ("plan", "session", "roster", "cards")}
        self.pool = enclosing(Pool.load(folder / "pool").packed)
        self.survey, *_, self.steps = (
            codec.from_bytes(additive.Steps, each["question"], additive.MARK) for each in asked
        )

    def questions(self, seed):
        rng = np.random.default_rng(seed)
        survey, steps = self.survey, self.steps
        wild = replace(steps, values=rng.normal(0, 9, steps.values.shape))
        unsorted = replace(
            survey, bins=replace(survey.bins, keys=rng.permutation(survey.bins.keys))
        )
        misshapen = replace(steps, values=steps.values[1:])
        of_steps = survey, wild, unsorted, misshapen
        queries = [SumSteps(0, codec.to_bytes(each, additive.MARK)) for each in of_steps]
        queries.append(SumGradients(0, rng.normal(size=2) * 10.0 ** rng.choice([0, 200])))
        queries.append(CountTestRows(0, rng.dirichlet([1, 1]), 10.0 ** rng.integers(-300, 9, 1)))
        return [*queries, Consent(), TuneAtHome(np.full(2, 0.5), 2)]

    def outcomes(self, content, queries, pool=None, name="bern.csv"):
        """For each query: the sum before its noise, or else the whole reply."""
        (self.grid.folder("bern") / "data" / name).write_bytes(content)
        self.grid.runs += 1  # so that the site reads its file again
        found = []
        for query in queries:
            fields = self.sealed | (pool or self.pool) | encode(query)
            if isinstance(query, NoisyQuery):
                fields["noise"] = 2**40 + next(self.asks)
            reply = self.grid.ask("bern", type(query), fields)
            found.append(self.sums.pop() if self.sums else reply)
        return found


def moves(before, after):
    """How far each sum moved, in units of what is charged. All else must be the same."""
    found = []
    for first, second in zip(before, after, strict=True):
        assert type(first) is type(second)
        if isinstance(first, np.ndarray):
            found.append(np.linalg.norm(second - first) / noise.SENSITIVITY)
        else:
            assert first == second
    return found


def as_file(rows):
    return HEADER + b"".join(b",".join(row) + b"\n" for row in rows)


@pytest.mark.long
@pytest.mark.parametrize(
    ("target", "person"),
    [
        ("two labels", None),
        ("two labels", "patient"),
        ("three labels", None),
        ("a number", "patient"),
    ],
)
def test_one_more_row_or_person(target, person, tmp_path, monkeypatch):
    case, largest = Case(tmp_path, target, person, monkeypatch), []
    assert {q for q in QUERIES if issubclass(q, NoisyQuery)} <= set(map(type, case.questions(0)))
    columns = NUMBERS, NUMBERS, WARDS, DATES, CODES, TARGETS[target][1]
    row = st.tuples(*(st.sampled_from(3 * usual + ODD) for usual in columns))
    others = st.lists(st.tuples(st.sampled_from(PATIENTS), row), max_size=12)
    added = st.lists(row, min_size=1, max_size=6 if person else 1)
    unlike = b"99", b"0", WARDS[3], DATES[1], CODES[1], TARGETS[target][1][1]
    twins = [(b"1", (*case.first[:4], code, case.first[5])) for code in CODES[:2] * 200]

    @settings(max_examples=15)
    @given(others, added, st.sampled_from(NEWCOMERS), st.integers(0, 12), st.integers(0, 99))
    @example([], [case.first], b"new", 0, 0)
    @example([(b"4471e920", case.first)], [unlike] * (6 if person else 1), b"83e51207", 0, 0)
    @example(twins, [case.first], b"new", 0, 0)
    def check(others, added, newcomer, place, seed):
        rows = [(who, *cells) for who, cells in others]
        more = [*rows[:place], *((newcomer, *cells) for cells in added), *rows[place:]]
        queries = case.questions(seed)
        found = moves(*(case.outcomes(as_file(each), queries) for each in (rows, more)))
        assert len(found) == 4
        assert max(found) <= 1
        largest.append(max(found))

    check()
    assert max(largest) > 0.8


@pytest.fixture
def case(tmp_path, monkeypatch):
    return Case(tmp_path, "two labels", None, monkeypatch)


def test_a_model_whose_rounding_could_follow_the_number_of_rows(case):
    """Huge leaves cancel, and whether a tiny one survives them depends on the order of the sum."""
    rows = [(b"1", b"%d" % (at % 99), *case.first[1:]) for at in range(200)]
    plan, bins = protocol.read_plan(case.sealed["plan"]), case.steps.bins
    query = [CountTestRows(0, np.ones(1), np.ones(1))]

    def model(gap):
        leaves = np.zeros((gap + 2, 5), np.float32)
        leaves[[0, gap, gap + 1]] = [[2.0**39], [-(2.0**39)], [1e-6]]
        roots = np.arange(leaves.size, dtype=np.int32).reshape(-1, 5)
        none = np.empty(0, np.int32), np.empty((0, 32), np.uint8), np.empty((0, 2), np.int32)
        target = replace(case.steps.target, base=np.zeros(1))
        body = Model(target, bins, Trees(roots, *none, leaves.reshape(-1, 1))).to_bytes()
        origin = JointOrigin(labels=plan.data.labels, seed=0, sites=(), digest="")
        header = Header(format="joint", features=plan.data.features, joint=origin)
        return enclosing([Packed.of(header, body)])

    def tested(rows, pool):
        [found] = case.outcomes(as_file(rows), query, pool)
        return round(2 * noise.in_rows(found[1])), found

    before = tested(rows, model(3))[0]
    crafted = model(2**15 // (before + 1))
    neighbours = ([*rows, (b"1", b"%d.5" % age, *case.first[1:])] for age in range(99))
    after = next(found for n, found in (tested(each, crafted) for each in neighbours) if n > before)
    assert 0 < moves([tested(rows, crafted)[1]], [after])[0] <= 1


@pytest.mark.parametrize(
    ("column", "usual", "odd", "kind"),
    [
        ("ward", b"north", b"M\xfcller", pa.string()),
        ("seen", 1_700_000_000_000_000, 2**62, pa.timestamp("us", "Europe/Zurich")),
        ("seen", 19_000, -(2**31), pa.date32()),
        ("code", [0], [-719_528], pa.list_(pa.date32())),
        ("unread", [0], [-719_528], pa.list_(pa.date32())),
    ],
)
def test_an_odd_cell_of_a_parquet_file(case, column, usual, odd, kind):
    case.grid.configure("bern", data="data/bern.parquet")

    def content(cells):
        stored = pa.array(cells).view(kind) if kind == pa.string() else pa.array(cells, kind)
        others = {"age": np.arange(len(cells)), "outcome": ["ill"] * len(cells)}
        pq.write_table(pa.table(others | {column: stored}), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()

    files = content([usual] * 60), content([usual] * 60 + [odd])
    before, after = (case.outcomes(each, case.questions(0), name="bern.parquet") for each in files)
    assert before[0].any()
    assert max(moves(before, after)) <= 1
