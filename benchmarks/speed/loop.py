"""The bare loop: the same draws and arithmetic, client by client, with no message or check."""

from collections import defaultdict

import numpy as np

from benchmarks.speed.work import Clients
from fedboost.base.config import Learning
from fedboost.core.losses import SQUARED_LOSS, Examples
from fedboost.core.problem import DomainCensus, Problem
from fedboost.strategies.methods.adaptive import DEPTH
from fedboost.strategies.methods.steady import Steady

MOST_ASKED = 10_000  # as in the product: beyond this the server knows no sizes
MOST_KEPT = 2_000  # and beyond this a client seldom returns, so no scores are kept


class Server:
    def __init__(self, work):
        count, census = work.clients, None
        if count <= MOST_ASKED:
            census = DomainCensus(
                np.arange(count), np.zeros(count, int), np.full(count, 1.0 * work.rows)
            )
        problem = Problem(work.predictors, count, work.cohort, work.budget, 0, census)
        self.method = Steady(problem, Learning(ledger=False))
        self.state = self.method.start(np.full(work.predictors, 1 / work.predictors))

    def draw(self, number):
        return self.method.draw(self.state, number)

    def step(self, number, draw, summed):
        """`summed` adds up the replies. Clients are of one size, and a constant factor cancels."""
        state, direction = self.state, summed / np.sqrt(draw.chances)
        state.total += number**3 * draw.weights
        state.squares += direction**2
        move = self.method.move(state, direction)
        logits = state.logits - move / np.sqrt(state.squares + state.squares.mean())
        state.logits = np.maximum(logits - logits.max(), -DEPTH)

    def weights(self):
        return self.method.solution(self.state).weights


class Scores:
    """Clients' examples and H. A small population is scored once, for the whole pool."""

    def __init__(self, work, models):
        self._clients, self._models, self._kept = Clients(work.clients, work.rows), models, None
        if work.clients <= MOST_KEPT:
            everyone = range(work.clients)
            self._kept = self.of_cohort(everyone, [np.arange(len(models))] * work.clients)

    def of_client(self, client, picks):
        if self._kept:
            examples, scores = self._kept[client]
            return examples, scores[picks]
        X, y = self._clients[client]
        return _examples(y), np.array([self._models[pick].predict(X) for pick in picks])

    def of_cohort(self, clients, picks):
        """Each model is called once, on the rows of all the clients that drew it."""
        if self._kept:
            return map(self.of_client, clients, picks)
        rows = [self._clients[client] for client in clients]
        X = np.stack([X for X, _ in rows])
        scores = np.empty((len(rows), len(picks[0]), X.shape[1]))
        drawn = defaultdict(list)
        for member, own in enumerate(picks):
            for place, pick in enumerate(own.tolist()):
                drawn[pick].append((member, place))
        for pick, cells in drawn.items():
            members, places = np.array(cells).T
            values = self._models[pick].predict(X[members].reshape(-1, X.shape[2]))
            scores[members, places] = values.reshape(len(members), -1)
        return [(_examples(y), own) for (_, y), own in zip(rows, scores, strict=True)]


def _examples(y):
    return Examples.of(SQUARED_LOSS, np.ones(len(y)), targets=y)


def judge(examples, scores, weights, chances):
    """One client's reply, as the plainest program would work it out."""
    boosted = weights / chances
    sampled = chances < 1
    if np.count_nonzero(sampled) >= 2:
        own = weights * sampled
        stand_ins = boosted * sampled
        certain = weights - own
        add = np.add.reduce  # `sum` without its wrapper, which is slower than so few additions
        stretch = (max(1 - add(certain), 0) - own) / (add(stand_ins) - stand_ins)
        ensembles = (own - stretch * stand_ins)[:, None] * scores
        ensembles += stretch[:, None] * stand_ins.dot(scores)
        ensembles += certain.dot(scores)
    else:
        ensembles = (weights / weights.sum()) @ scores
    by_example = examples.loss.slope_along(ensembles, examples.targets, scores - ensembles)
    derivatives = examples.means(by_example).T
    boosted /= boosted.sum()
    return derivatives - derivatives.dot(boosted)[:, None], examples.losses(boosted.dot(scores))


def run(work, models, clock):
    server, store = Server(work), Scores(work, models)
    for number in range(1, work.rounds + 1):
        draw, summed = server.draw(number), np.zeros(work.predictors)
        cohort = store.of_cohort(draw.clients.tolist(), draw.picks)
        for (examples, scores), picks in zip(cohort, draw.picks, strict=True):
            summed[picks] += judge(examples, scores, draw.weights[picks], draw.chances[picks])[0][0]
        server.step(number, draw, summed)
        clock.round_done(number)
    return {"weights": server.weights().tolist()}
