"""The three methods on bare score matrices, against closed forms and the central solver."""

from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr

from fedboost import FedBoost, simulate
from fedboost.base.config import Learning
from fedboost.core.losses import LOG_LOSS, SQUARED_LOSS, Examples
from fedboost.core.problem import DomainCensus, Problem
from fedboost.protocol.messages import decode, encode
from fedboost.protocol.query import Total
from fedboost.strategies.methods.adaptive import Adaptive
from fedboost.strategies.methods.exact import Exact
from fedboost.strategies.methods.paper import Paper
from fedboost.studies.central import Pooled, optimum
from tests import support


def random_task(seed, squared=False, cap=None, predictors=12, clients=5):
    rng = np.random.default_rng(seed)
    domains = np.repeat(np.arange(clients), rng.integers(1, 30, clients))
    skill = rng.uniform(0.2, 3, (predictors, clients))[:, domains]
    targets = rng.normal(size=len(domains)) if squared else None
    scores = targets + rng.normal(0.3, skill) if squared else rng.beta(skill, 1).clip(1e-3)
    return Pooled(scores, np.ones(len(domains)), domains, targets, cap)


def problem_of(task, budget, cohort=None, seed=0):
    sizes = np.bincount(task.domains, task.counts)
    clients = np.arange(len(sizes))
    census = DomainCensus(clients, clients if task.cap else 0 * clients, sizes)
    shape = len(task.scores), len(sizes), cohort or len(sizes)
    return Problem(*shape, budget, seed, census, task.cap, loss=loss_of(task))


def loss_of(task):
    return LOG_LOSS if task.targets is None else SQUARED_LOSS


def paper(problem, *values, **settings):
    names = ("sampling", "mirror", "step_size", "domain_step_size")
    return Paper(problem, Learning(**dict(zip(names, values, strict=False)), **settings))


def adaptive(problem, ledger):
    return Adaptive(problem, Learning(ledger=ledger))


def reply_of(task, client, query, picks=slice(None)):
    own = task.domains == client
    targets = None if task.targets is None else task.targets[own]
    scored = Examples.of(loss_of(task), task.counts[own], None, targets), task.scores[:, own][picks]
    return decode(query.reply, encode(query.answer(SimpleNamespace(scored=lambda: scored))))


def total_of(task, query, replies):
    sums = np.zeros((task.domains.max() + 1 if task.cap else 1, len(query.weights) + 2))
    for client, reply in replies.items():
        sums[client if task.cap else 0] += query.summand(reply)[0]
    return Total(sums, len(replies))


def uniform(task):
    return np.full(len(task.scores), 1 / len(task.scores))


def drive(method, task, rounds, watch=lambda draw: None):
    state = method.start(uniform(task))
    for number in range(1, rounds + 1):
        request = method.ask(state, number)
        watch(draw := request.draw)
        asked = zip(draw.clients, cycle(request.queries), draw.picks)
        replies = {client: reply_of(task, client, *query) for client, *query in asked}
        if method.needs.single_replies:
            method.update(state, number, request, dict(enumerate(replies.values())))
        else:
            method.update(state, number, request, total_of(task, request.queries[0], replies))
    return method.solution(state).weights


def solve(task, rounds, watch=lambda solver: None):
    method = Exact(problem_of(task, 1), Learning())
    solver = method.start(uniform(task))
    for number in range(rounds):
        (query,) = (request := method.ask(solver, number)).queries
        replies = {client: reply_of(task, client, query) for client in set(task.domains)}
        method.update(solver, number, request, total_of(task, query, replies))
        watch(solver)
    return solver


def gap_left(task, weights):
    best = optimum(task).loss
    return (task.objective(weights) - best) / (task.objective(uniform(task)) - best)


@given(
    st.integers(0, 999),
    st.booleans(),
    st.sampled_from(["entropy", "euclidean"]),
    st.sampled_from([0.003, 0.03, 0.3]),
    st.integers(1, 60),
)
def test_the_inequality_that_ends_the_proof_of_theorem_2(seed, squared, mirror, step, rounds):
    """L(α^A) - L(α) ≤ B(α‖α_1)/(ηT) + ηG²/(2σ), where σ is 1 for both mirror maps."""
    task, norms = random_task(seed, squared), []

    def watch(draw):
        slopes = task.pointwise(draw.weights @ task.scores)[1]
        full = task.scores @ slopes / len(slopes)
        norms.append(np.linalg.norm(full, np.inf if mirror == "entropy" else 2))

    weights = drive(paper(problem_of(task, 1), "none", mirror, step), task, rounds, watch)
    best, start = optimum(task), uniform(task)
    distance = ((best.weights - start) ** 2).sum() / 2
    if mirror == "entropy":
        distance = rel_entr(best.weights, start).sum()
    bound = distance / (step * rounds) + step * max(norms) ** 2 / 2
    assert task.objective(weights) - best.loss <= bound


@pytest.mark.parametrize("mirror", ["entropy", "euclidean"])
def test_a_step_of_the_paper_by_hand(mirror):
    task, draws = random_task(1, squared=True), []
    method = paper(problem_of(task, 6, cohort=2), "uniform", mirror, step_size=0.001, l1=0.7)
    average = drive(method, task, 2, draws.append)
    drawn, rows = draws[0].picks[0], np.isin(task.domains, draws[0].clients)
    scores = task.scores[drawn][:, rows]
    errors = np.full(len(drawn), (1 / 12) / 0.5) @ scores - task.targets[rows]
    delta = np.zeros(12)
    delta[drawn] = (2 * scores @ errors / rows.sum() + 0.7) / 0.5
    second = np.exp(-0.001 * delta) / np.exp(-0.001 * delta).sum()
    if mirror == "euclidean":
        second = 1 / 12 - 0.001 * (delta - delta.mean())
    assert draws[1].weights == pytest.approx(second)
    assert average == pytest.approx((uniform(task) + second) / 2)


@pytest.mark.parametrize("mirror", ["entropy", "euclidean"])
@pytest.mark.parametrize("cap", [1.0, 0.4])
def test_the_papers_aflboost_nears_the_minimax_weights(mirror, cap):
    task, draws = random_task(2, cap=cap), []
    step = 0.3 if mirror == "entropy" else 0.02
    method = paper(problem_of(task, 1), "none", mirror, step, step)
    assert gap_left(task, drive(method, task, 1200, draws.append)) < 0.1
    assert max(draw.domain_weights.max() for draw in draws) <= cap + 1e-12


@pytest.mark.parametrize("ledger", [False, True])
@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("cap", [None, 1.0, 0.4])
def test_adaptive_closes_most_of_the_gap(ledger, squared, cap):
    task = random_task(3, squared, cap, predictors=30)
    weights = drive(adaptive(problem_of(task, 12, cohort=3), ledger), task, 400)
    assert gap_left(task, weights) < (0.1 if cap is None else 0.3)


def test_the_ledger_gives_each_predictor_its_turn():
    task, draws = random_task(4, predictors=30), []
    drive(adaptive(problem_of(task, 8), ledger=True), task, 200, draws.append)
    sent = np.bincount(np.concatenate([draw.picks[0] for draw in draws]), minlength=30)
    assert np.abs(sent - sum(draw.chances for draw in draws)).max() < 2.5


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_targets_unit_changes_nothing(unit):
    task = random_task(5, squared=True, cap=1.0)
    scaled = replace(task, scores=task.scores * unit, targets=task.targets * unit)
    first, second = (drive(adaptive(problem_of(t, 6), True), t, 50) for t in (task, scaled))
    assert first == pytest.approx(second, abs=1e-9)
    assert solve(task, 10).best == pytest.approx(solve(scaled, 10).best, abs=1e-6)


@given(st.integers(0, 999), st.booleans(), st.sampled_from([None, 1.0, 0.4]))
def test_the_certified_bound_is_never_above_the_optimum(seed, squared, cap):
    task = random_task(seed, squared, cap)
    best = optimum(task).loss

    def watch(solver):
        assert solver.lower <= best + 1e-9
        if np.isfinite(solver.upper):
            assert solver.upper == pytest.approx(task.objective(solver.best))

    assert np.isfinite(solve(task, 40, watch).lower)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize(("cap", "rounds"), [(None, 40), (1.0, 150), (0.4, 150)])
def test_exact_proves_the_optimum(squared, cap, rounds):
    task = random_task(6, squared, cap)
    solver = solve(task, rounds)
    assert solver.certified(1e-4, relative=squared)
    assert task.objective(solver.best) == pytest.approx(optimum(task).loss, abs=2e-4)


def test_lemma_1_under_squared_distance():
    """With each domain's own distribution in the pool, the best weights are the data's shares."""
    own, sizes = np.random.default_rng(0).dirichlet(np.ones(6), 3), np.array([5.0, 3, 2])
    task = Pooled(np.tile(own, 3), np.repeat(sizes, 6), np.repeat(np.arange(3), 6), own.ravel())
    assert solve(task, 30).best == pytest.approx(sizes / 10, abs=1e-6)
    assert drive(adaptive(problem_of(task, 3), False), task, 300) == pytest.approx(
        sizes / 10, abs=2e-3
    )


@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_flower_only_carries_the_messages(method):
    clients = support.sites()
    task = support.pooled(clients)
    problem = problem_of(task, 4, cohort=2, seed=7)
    bare = drive(paper(problem) if method == "paper" else adaptive(problem, True), task, 30)
    strategy = FedBoost(support.pool(), 4, 2, method, seed=7, cache=0)
    assert simulate(strategy, clients, 30).weights == pytest.approx(bare, abs=1e-10)
