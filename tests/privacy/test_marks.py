"""Marks are planted in default sites' files. Whatever a server asks, none comes back."""

import zlib
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedboost import Pool
from fedboost.base.config import Columns
from fedboost.base.refusals import Reason
from fedboost.data.declared import Declared
from fedboost.data.schema import Column
from fedboost.protocol import messages as protocol
from fedboost.protocol.queries.census import CountNames, CountRows, ShowCard
from fedboost.protocol.queries.joint import FitJointly
from tests.privacy.consortium import (
    Consortium,
    enclosing,
    public_models,
    total,
    with_plan,
    write_inputs,
    write_pool,
)
from tests.support import QUERIES, table

KINDS = sorted(QUERIES, key=lambda kind: kind.kind)
NAMES = ["basel", "bern"]
WORD, NUMBER, IN_A_FEATURE = "Zxqmark", 7_654_321, "98765.4321"
FORBIDDEN = ["name", "patient_id", "record_no", f"{WORD} header"]
COLUMNS = ["age", "dose", "ward", "outcome", *FORBIDDEN]
ROLES = ["text", "domain", "weight", "exposure", "event", "test-latest", "test-group", "person"]
POOL = enclosing(Pool(public_models()).packed)

column = st.sampled_from(COLUMNS)
SETTINGS = {
    "encoding": st.sampled_from(["ascii", "utf-16", "cp037"]),
    "separator": st.sampled_from(["|", ";", "tab", "Z"]),
    "decimal": st.just(","),
    "dates": st.just("month-first"),
    "header": st.just(False),
    "header-row": st.integers(1, 9),
    "sheet": st.just("x"),
    "missing": st.just(["ill"]),
    "stray-as-missing": st.just(True),
    "categorical": st.lists(column, max_size=2),
    "map": st.just(["ill=well"]),
    "target": column | st.sampled_from([f"patient_id>{NUMBER}", f"name={WORD}1", "outcome=ill"]),
    "task": st.sampled_from(["classification", "regression", "survival", "density", "text"]),
    "drop": st.lists(column, max_size=3),
    "test-fraction": st.sampled_from([0, 0.5, 0.99]),
    "seed": st.integers(0, 9),
    "schema": st.sampled_from(["data/basel.csv", "data/bern.csv", "node.toml"]),
} | dict.fromkeys(ROLES, column)
some_settings = st.lists(st.sampled_from(sorted(SETTINGS)), max_size=3, unique=True).flatmap(
    lambda keys: st.fixed_dictionaries({key: SETTINGS[key] for key in keys})
)
WIDE = Declared.model_validate(
    {"target": {"labels": ["ill", "well"]}, "columns": {"patient_id": {"range": [0, 1e9]}}}
)
VALUES = {
    int: st.sampled_from([0, 1, 8, 64]),
    str: st.sampled_from(["labels", "domains", "classification", "label", "1", WIDE.text()]),
    bytes: st.sampled_from([bytes(8), np.ones(1).tobytes(), np.full(3, 1 / 3).tobytes()]),
    list: st.lists(column, min_size=1, max_size=3),
}


def marked_rows(twist):
    """`twist` changes every cell that no run may use, but not which rows are one patient's."""
    rows = table(0, 120).assign(site=np.repeat(NAMES, 60))
    rows.loc[[3, 70], "ward"], rows.loc[[4, 71], "dose"] = f"{WORD} ward", float(IN_A_FEATURE)
    places = np.arange(120)
    return rows.assign(
        **{
            "name": [f"{WORD}{at + twist}" for at in places],
            "patient_id": NUMBER + (1 + twist) * (places // 2),
            "record_no": NUMBER + (7 + twist) * places,
            f"{WORD} header": [f"{WORD} {(at * (1 + twist)) % 3}" for at in places],
        }
    )


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Its administrators struck one column from the draft, and left an identifier in by mistake."""
    folder = tmp_path_factory.mktemp("marks")
    started = Consortium(folder, {"pool": write_pool(folder), "joint": True}, marked_rows(0))
    for name in NAMES:
        started.configure(name, **{"allow-columns": ["age", "dose", "ward", "record_no"]})
    started.serve()
    return started


def put_rows(grid, twist):
    for name in NAMES:
        rows = marked_rows(twist)
        write_inputs(grid.folder(name), rows[rows["site"] == name])


def in_bytes(reply):
    for value in reply.values() if isinstance(reply, dict) else [reply]:
        yield value if isinstance(value, bytes) else str(value).encode()
        with suppress(TypeError, zlib.error):
            yield zlib.decompress(value)


def assert_unmarked(reply):
    marks = [WORD.encode(), WORD.lower().encode(), IN_A_FEATURE.encode(), b"%d" % (NUMBER // 10)]
    marks += [np.float64(IN_A_FEATURE).tobytes(), np.float64(NUMBER).tobytes()]
    assert not [mark for mark in marks for found in in_bytes(reply) if mark in found]


def as_the_server_sees(replies):
    if all(isinstance(reply, dict) and "sums" in reply for reply in replies):
        return total(replies).tolist()
    return [each if isinstance(each, str) else each | {"card": None} for each in replies]


def test_the_generated_settings_are_all_that_a_site_is_told():
    assert {key.replace("-", "_") for key in SETTINGS} == Columns.model_fields.keys()


def test_an_honest_run_brings_back_no_mark(grid):
    assert len(grid.log) > 40
    for each in grid.log:
        assert_unmarked(dict(each.reply.content["fedboost"]))


def assert_nothing_shows(grid, kind, question, asked, feature=None, secure=True):
    """Ask both sites, and ask again once every forbidden cell has changed."""
    fields = {"plan": grid.asked(FitJointly)["plan"]} | POOL | question
    if feature:
        data = protocol.read_plan(fields["plan"]).data
        columns = (*data.columns[1:], Column(name=feature, kind="number"))
        fields = with_plan(fields, data=data.model_copy(update={"columns": columns}))
    if secure:
        session = f"run {grid.runs}"
        cards = [grid.ask(name, ShowCard, {"session": session})["card"] for name in NAMES]
        fields = with_plan(fields, session=session)
        fields |= {"session": session, "roster": NAMES, "cards": cards}
    seen = []
    for twist in (0, 1):
        put_rows(grid, twist)
        grid.runs += 1  # so that the sites read their files again
        replies = [grid.ask(name, kind, fields, **asked) for name in NAMES]
        for reply in replies:
            assert_unmarked(reply)
            assert isinstance(reply, dict) or reply in list(Reason)
        seen.append(as_the_server_sees(replies))
    assert seen[0] == seen[1]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_no_mark_comes_back_and_no_forbidden_cell_bears_on_what_does(grid, kind):
    layout = {key: (VALUES[wire], may) for _, key, _, wire, may in protocol._layout(kind)}
    made_up = st.fixed_dictionaries(
        {key: values for key, (values, may) in layout.items() if not may},
        optional={key: values for key, (values, may) in layout.items() if may},
    )
    sent = [e.fields for e in grid.log if e.message.metadata.message_type == kind.kind][:4]
    honest = [{key: fields[key] for key in layout.keys() & fields.keys()} for fields in sent]
    questions = st.sampled_from(honest) | made_up if honest else made_up

    @settings(max_examples=8)
    @given(questions, some_settings, st.none() | column, st.sampled_from([True] * 4 + [False]))
    def check(question, asked, feature, secure):
        assert_nothing_shows(grid, kind, question, asked, feature, secure)

    check()


@pytest.mark.parametrize("role", ["target", *ROLES])
def test_no_role_for_a_forbidden_column_shows_it(grid, role):
    questions = CountNames("labels", 8, 0), CountNames("domains", 8, 0), CountRows("domain")
    for name, query in product(FORBIDDEN[1:], questions):
        assert_nothing_shows(grid, type(query), protocol.encode(query), {role: name})
