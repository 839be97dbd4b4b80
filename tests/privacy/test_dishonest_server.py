"""A server that departs from the protocol, against sites that these tests start."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from fedboost import FedBoostError, Pool
from fedboost.base.config import Columns
from fedboost.base.refusals import Reason
from fedboost.models.packed import Header, Packed
from fedboost.protocol import keys
from fedboost.protocol import messages as protocol
from fedboost.protocol.privacy import masks, noise
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.protocol.queries.census import Compare, CountNames, CountRows, Outline, ShowCard
from fedboost.protocol.queries.parts import ListParts, SendPart
from fedboost.protocol.queries.private import SumGradients, SumSteps
from fedboost.protocol.queries.rounds import DrawnGradient, Judge
from fedboost.protocol.queries.setup import Describe, Name
from tests.privacy.consortium import (
    Consortium,
    private,
    public_models,
    stop_at,
    total,
    with_plan,
    with_terms,
    words,
    write_pool,
)
from tests.support import QUERIES, SITES

GARBLED = 2**40  # a true sum's first word is 0


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    grid = Consortium(tmp_path_factory.mktemp("exact"), {"joint": True, "secure": True})
    return stop_at(grid, CountRows)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """It has answered its first question."""
    folder = tmp_path_factory.mktemp("noisy")
    return stop_at(Consortium(folder, private(folder, person="patient")), SumSteps)


@pytest.fixture(params=["exact", "noisy"])
def either(request):
    return request.getfixturevalue(request.param), {"exact": CountNames, "noisy": SumSteps}[
        request.param
    ]


@pytest.mark.parametrize("query", [Judge, DrawnGradient])
def test_a_question_that_brings_its_own_plan_is_no_sum(exact, query):
    fields = exact.asked(CountRows) | {"weights": bytes(8), "chances": bytes(8)}
    assert exact.ask("bern", query, fields) == Reason.NOT_A_SUM


def test_a_site_with_a_cap_takes_no_part_that_its_own_pool_lacks(noisy):
    fields, part = noisy.asked(SumSteps), f"{'a' * 64}:1"
    assert noisy.ask("bern", ListParts, fields | {"parts": [part]}) == Reason.POOL
    piece = {"part": part, "start": 0, "piece": b"1"}
    assert noisy.ask("bern", SendPart, fields | piece) == Reason.POOL


def test_a_site_builds_no_module_that_its_config_does_not_vouch_for(exact):
    module = Packed.of(Header(format="torch"), b"{}")
    sent = {"keys": module.digest[:8], "predictors": [module.payload]}
    assert exact.ask("bern", CountRows, exact.asked(CountRows) | sent) == Reason.PROGRAM


def test_a_swapped_key_is_refused(either):
    grid, query = either
    fields, own = grid.asked(query), load_ssh_private_key(keys.site_key()[0], None)
    forged = masks.card("zug", fields["session"], masks.new_run_key(), own)
    of_another_run = grid.ask("zug", ShowCard, {"session": "another"})["card"]
    for card in (forged, forged[:32] + fields["cards"][3][32:], of_another_run, fields["cards"][0]):
        refusal = grid.ask("bern", query, fields | {"cards": [*fields["cards"][:3], card]})
        assert refusal == Reason.SIGNATURE


def test_another_roster_is_refused(either):
    grid, query = either
    fields = grid.asked(query)
    roster, cards = fields["roster"], fields["cards"]
    for names, shown in (
        (roster[:3], cards[:3]),
        (roster, cards[:3]),
        ([*roster[:3], "bern"], [*cards[:3], cards[1]]),
        ([*roster, "sybil"], [*cards, cards[0]]),
    ):
        changed = fields | {"roster": names, "cards": shown}
        assert grid.ask("bern", query, changed) == Reason.ROSTER


def test_an_old_question_is_not_answered_among_other_peers(tmp_path):
    """The two totals would differ by just the part of the site that has left."""
    grid = stop_at(Consortium(tmp_path, private(tmp_path)), SumSteps)
    fields, path = grid.asked(SumSteps), grid.folder("bern") / keys.PEERS
    fewer = {name: line for name, line in keys.read_lines(path).items() if name != "zug"}
    path.write_text(keys.register_text(fewer, of_peers=True))
    grid.restart("bern")
    again = fields | {"roster": fields["roster"][:3], "cards": fields["cards"][:3]}
    assert grid.ask("bern", SumSteps, again) == Reason.OTHER_ROSTER


def test_sites_that_were_asked_differently_give_noise(either):
    grid, query = either
    fields = grid.asked(query)
    alike = [grid.ask(name, query, fields) for name in SITES]
    assert total(alike)[0] == 0
    key = "salt" if query is CountNames else "noise"
    others = [grid.ask("zug", query, fields | {key: fields[key] + 1})]
    others.append(grid.ask("zug", query, fields, seed=1))  # which moves its test rows
    for other in others:
        for mixed in (total([*alike[:3], other]), (words(other) - words(alike[3])).astype(int)):
            assert np.mean(np.abs(mixed) > GARBLED) > 0.99


def test_the_order_of_two_spellings_of_a_setting_makes_no_masks_cancel(exact):
    fields, both = exact.asked(CountRows), [("test_fraction", 0.0), ("test-fraction", 0.999)]
    honest, replies = exact.settings, []
    exact.settings = {key: value for key, value in honest.items() if "fraction" not in key}
    for name in SITES:
        replies.append(exact.ask(name, CountRows, fields, **dict(both[:: 1 - 2 * (name == "zug")])))
    exact.settings = honest
    assert np.abs(total(replies)).min() > GARBLED


def test_a_repeated_question_gets_the_same_bytes_and_costs_nothing(either):
    grid, query = either
    first, cost = grid.ask("bern", query, grid.asked(query)), grid.cost("bern")
    grid.restart("bern")
    assert grid.ask("bern", query, grid.asked(query)) == first
    assert grid.cost("bern") == cost


def test_a_site_whose_rows_have_changed_shows_no_difference(either):
    """Under ε it sends what it sent before, since to refuse would show the change for nothing."""
    grid, query = either
    first = grid.ask("chur", query, grid.asked(query))
    rows = (path := grid.folder("chur") / "data/chur.csv").read_text()
    path.write_text("".join(rows.splitlines(keepends=True)[:-1]))
    grid.restart("chur")
    expected = first if query is SumSteps else Reason.CHANGED
    assert grid.ask("chur", query, grid.asked(query)) == expected
    path.write_text(rows)
    grid.restart("chur")
    assert grid.ask("chur", query, grid.asked(query)) == first


@pytest.mark.filterwarnings("ignore:invalid value")
def test_nothing_that_is_no_sum_is_answered(either):
    """Each kind of question, inside the secure run and outside it."""
    grid, query = either
    sealed = grid.asked(query) | {
        "plan": grid.asked(CountRows if query is CountNames else query)["plan"]
    }
    blank = {int: 1, str: "1", bytes: bytes(8), list: []}
    for kind in set(QUERIES) - {Name}:
        fields = {key: blank[wire] for _, key, _, wire, may in protocol._layout(kind) if not may}
        assert isinstance(grid.ask("bern", kind, fields), str)
        reply = grid.ask("bern", kind, sealed | fields)
        allowed = {"sums", "reals", "kept", "lost", "card", "sizes"}  # the last, of parts
        allowed |= {"heading", "findings"} if query is CountNames else set()
        assert isinstance(reply, str) or reply.keys() <= allowed
    asked = protocol.encode(Describe(0, 10))
    assert "only in secure runs" in grid.ask("bern", Describe, asked)


def test_less_noise_is_charged_by_the_site_itself(noisy):
    fields, before = noisy.asked(SumSteps), noisy.cost("basel")
    for little in (fields["noise"] // 10, noise.LEAST_NOISE):
        assert "so little noise" in noisy.ask("basel", SumSteps, fields | {"noise": little})
    for none in (0, -5, 1):
        assert noisy.ask("basel", SumSteps, fields | {"noise": none}) == Reason.NOISE_RANGE
    assert noisy.cost("basel") == before
    noisy.ask("basel", SumSteps, fields | {"noise": 2 * fields["noise"]})
    charge = noise.SENSITIVITY**2 / (2 * 3 * (2 * fields["noise"]) ** 2)
    assert noisy.cost("basel") - before == pytest.approx(charge)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (lambda f: with_terms(f, epsilon=4.1), Reason.CAP),
        (lambda f: with_terms(f, delta=1e-3), Reason.CAP),
        (lambda f: with_terms(f, colluding=0), Reason.COLLUDING),
        (lambda f: with_terms(f, colluding=4), Reason.NOISE_RANGE),
        (lambda f: with_terms(f, person=None), Reason.PERSON),
        (lambda f: with_plan(f, terms=None), Reason.ONLY_EPSILON),
        (lambda f: with_plan(f, session="another"), Reason.OTHER_RUN),
        (lambda f: with_plan(f, declared=None), Reason.SCHEMA),
        (lambda f: with_plan(f, loss="brier"), Reason.PLAN),
        (lambda f: with_plan(f, contributing=1), Reason.PLAN),
    ],
)
def test_weaker_terms_are_refused(noisy, change, refusal):
    before = noisy.cost("bern")
    assert noisy.ask("bern", SumSteps, change(noisy.asked(SumSteps))) == refusal
    assert noisy.cost("bern") == before


def test_no_sum_is_given_without_noise(noisy):
    fields = noisy.asked(SumSteps)
    assert "no sum without noise" in noisy.ask("bern", CountRows, fields)
    for query in (CountNames("labels", 8, 0), Outline(), Compare(["age"], ["{}"])):
        asked = fields | protocol.encode(query)
        assert "only under epsilon" in noisy.ask("bern", type(query), asked)


HOSTILE = {"encoding": "ascii", "separator": ";", "decimal": ",", "dates": "month-first"}
HOSTILE |= {"header": False, "header-row": 5, "sheet": "x", "missing": ["ill"], "map": ["ill=x"]}
HOSTILE |= {"categorical": ["age"], "target": "age>50", "text": "ward", "domain": "dose"}
HOSTILE |= {"drop": ["age"], "task": "regression", "test-latest": "dose", "test-group": "dose"}
HOSTILE |= {"weight": "dose", "exposure": "dose", "event": "dose>1", "stray-as-missing": True}
HOSTILE |= {"schema": "/nowhere", "person": "ward", "seed": 5, "test-fraction": 0.999999}


def test_no_setting_of_the_servers_makes_failure_depend_on_the_rows(noisy):
    """A failure costs no ε. So it must be a refusal, which the site makes before it reads."""
    assert {key.replace("-", "_") for key in HOSTILE} == Columns.model_fields.keys()
    fields = noisy.asked(SumSteps) | {"noise": 2**40}
    for key, value in HOSTILE.items():
        reply = noisy.ask("bern", SumSteps, fields, **{key: value})
        assert "sums" in reply or reply == Reason.READING, key


@pytest.mark.parametrize("spelling", ["Patient", "patient\t"])
def test_another_spelling_of_the_person_does_not_lock_the_ledger(noisy, spelling):
    fields = noisy.asked(SumSteps) | {"noise": 2**42}
    assert "sums" in noisy.ask("bern", SumSteps, with_terms(fields, person=spelling))
    assert "sums" in noisy.ask("bern", SumSteps, fields)


def test_a_model_of_the_servers_own_is_not_scored(tmp_path):
    grid = Consortium(tmp_path, private(tmp_path, joint=False, pool=write_pool(tmp_path)))
    Pool([public_models()["age"].set_params(C=2)]).save(tmp_path / "other")
    with pytest.raises(FedBoostError, match="only the models of its `allow-pool`"):
        grid.serve(pool=(tmp_path / "other",))
    assert grid.cost("bern") == 0
    stop_at(grid, SumGradients)
    grid.configure("bern", **{"allow-pool": [str(tmp_path / "other")]})
    assert "`allow-pool`" in grid.ask("bern", SumGradients, grid.asked(SumGradients))


def test_the_cap_holds_across_questions_runs_and_restarts(tmp_path):
    grid = stop_at(Consortium(tmp_path, private(tmp_path)), SumSteps)
    fields = grid.asked(SumSteps)
    replies = [
        grid.ask("bern", SumSteps, fields | {"noise": fields["noise"] + at}) for at in range(80)
    ]
    assert sum("sums" in reply for reply in replies) == 69  # each takes 0.0144 of the whole
    assert 3.5 < noise.epsilon_of(grid.cost("bern"), 1e-5) <= 4
    grid.restart("bern")
    spent = {name: grid.cost(name) for name in SITES}
    with pytest.raises(FedBoostError, match=r"'bern'.*past its cap"):
        grid.serve(epsilon=2, resume=False, overwrite=True)
    assert {name: grid.cost(name) for name in SITES} == spent


def test_the_charge_is_on_the_disk_before_the_reply_leaves(noisy, monkeypatch):
    def full(*values):
        raise OSError("no space left")

    monkeypatch.setattr(PrivacyLedger, "keep", full)
    fields = noisy.asked(SumSteps) | {"noise": 2**41}
    assert noisy.ask("bern", SumSteps, fields) == Reason.DISK
