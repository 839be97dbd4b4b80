"""From a site's file to each noisy sum: a row, or a person, moves it by no more than is paid."""

import csv

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from fedboost import Pool
from fedboost.client.app import load_site
from fedboost.client.handlers import QUERIES
from fedboost.client.resident import ResidentStore
from fedboost.data.declared import read_declared
from fedboost.joint import additive, records
from fedboost.methods.private import SumGradients
from fedboost.plan import Plan, Terms
from fedboost.privacy.noise import SENSITIVITY, bounded_sum
from fedboost.protocol import NoisyQuery, Parcel, key_bytes, squeezed
from fedboost.queries.secret import CountTestRows, SumSteps
from tests.privacy.consortium import SCHEMA
from tests.support import table

TARGETS = {
    "two labels": ('labels = ["ill", "well"]', ["ill", "well", "ILL", "other", ""]),
    "three labels": ("labels = [0, 1, 2]", ["0", "1", "2", "2.0", "7", ""]),
    "a number": ("range = [0, 10]", ["0", "3.5", "3,5", "1e300", "-4", "high", ""]),
}
NUMBERS = ["31", "64", "5.5", "1,234", "1.234,5", "-1e308", "inf", "", "?", "old", "01/02/2024"]
WARDS = ["north", "North ", "süd", "east", "", "7"]
PATIENTS = ["1", "2", "01", "1.0", "x", ""]


class Case:
    def __init__(self, folder, target, person):
        self.folder, self.person = folder, person
        text = SCHEMA.replace('labels = ["ill", "well"]', TARGETS[target][0])
        (folder / "schema.toml").write_text(text, encoding="utf-8")
        declared = read_declared(folder / "schema.toml")
        schema, rng = declared.agreed(), np.random.default_rng(0)
        settled = dict.fromkeys(["cross_fit", "joint", "remembers"], True)
        settled |= dict.fromkeys(["contributing", "seed", "by_domain", "divergence"], 0)
        terms = Terms(epsilon=1, delta=1e-5, colluding=1, person=person)
        plan = Plan(
            data=schema.for_clients(), digest="", declared=declared.text(), terms=terms, **settled
        )

        # The second fails on a missing dose.
        rows, kind = table().dropna(), LogisticRegression if schema.labels else Ridge
        y = rng.choice(schema.labels or [0, 10], len(rows))
        pool = Pool([kind().fit(rows[[column]], y) for column in ("age", "dose")]).packed
        keys = key_bytes(each.key for each in pool)
        self.parcel = Parcel(squeezed(plan), keys, [each.payload for each in pool])

        ranges = [
            declared.columns[name].range or list(schema.columns[2].known)
            for name, _ in schema.features
        ]
        fit = additive.Additive.start([*ranges, (schema.low, schema.high)], len(schema.labels))
        survey = fit.steps
        fit.update(rng.uniform(0, 9, survey.vectors(np.empty((0, 3)), np.empty(0)).shape[1]), 1)
        wild = additive.Steps(fit.steps.target, fit.steps.bins, rng.normal(0, 9, fit.mean.shape))
        self.queries = [SumSteps(1, records.to_bytes(q, additive.MARK)) for q in (survey, wild)]
        self.queries += [SumGradients(1, np.array(u)) for u in ([0.6, 0.8], [1e200, 0.0])]
        self.queries.append(CountTestRows(1, np.array([0.3, 0.7])))

    def sums(self, rows):
        with (self.folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["patient", "age", "dose", "ward", "outcome"], *rows])
        config = {key: str(self.folder / key) for key in ("peers", "store")}
        config |= {
            "data": str(self.folder / "rows.csv"),
            "schema": str(self.folder / "schema.toml"),
        }
        config |= {"name": "bern", "max-epsilon": 1, "person": self.person}
        context = Context(1, 1, config, RecordDict(), {"settings": '{"test-fraction": 0.5}'})
        site = ResidentStore(load_site).open(context, self.parcel)
        return [bounded_sum(*query.vectors(site)) for query in self.queries]


@pytest.mark.parametrize("person", [None, "patient"])
@pytest.mark.parametrize("target", TARGETS)
def test_one_more_row_or_person_moves_no_sum_by_more_than_is_charged(target, person, tmp_path):
    case, cell = Case(tmp_path, target, person), st.sampled_from
    noisy = {query for query in QUERIES if issubclass(query, NoisyQuery)}
    assert set(map(type, case.queries)) == noisy
    row = st.tuples(cell(NUMBERS), cell(NUMBERS), cell(WARDS), cell(TARGETS[target][1]))
    others = st.lists(st.tuples(cell(PATIENTS), row), max_size=12)
    first, moves = ("31", "5.5", "north", TARGETS[target][1][0]), []

    @given(others, st.lists(row, min_size=1, max_size=6 if person else 1), st.integers(0, 12))
    @example([], [first], 0)
    def check(others, added, place):
        rows = [("1", *first), *((who, *cells) for who, cells in others)]
        more = [*rows[:place], *(("new", *cells) for cells in added), *rows[place:]]
        for before, after in zip(case.sums(rows), case.sums(more), strict=True):
            moves.append(np.linalg.norm(after - before))
            assert moves[-1] <= SENSITIVITY

    check()
    assert max(moves) > 0.8 * SENSITIVITY
