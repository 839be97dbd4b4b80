"""The same algorithm in pfl-research, through its own algorithm, model and backend classes.

It shares the bare loop's draws, arithmetic and kept scores, and reports no metric but the loss.
"""

from collections import deque

import numpy as np
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm.base import FederatedAlgorithm
from pfl.common_types import Population
from pfl.context import CentralContext
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam.base import AlgorithmHyperParams, ModelHyperParams
from pfl.internal.ops import numpy_ops
from pfl.internal.ops.selector import set_framework_module
from pfl.metrics import Metrics, StringMetricName, Weighted
from pfl.model.base import Model
from pfl.stats import MappedVectorStatistics

from benchmarks.speed.loop import Scores, Server, judge

LOSS = StringMetricName("loss")


class Mixture(Model):
    def __init__(self, work):
        self.server, self.number, self.draw = Server(work), 0, None

    def apply_model_update(self, statistics):
        self.server.step(self.number, self.draw, statistics["replies"])
        return self, Metrics()


class Adaptive(FederatedAlgorithm):
    def __init__(self, work, models, clock):
        super().__init__()
        self._work, self._clock, self._store = work, clock, Scores(work, models)
        self._picks = {}
        self.waiting = deque()  # the cohort, for the data set's user sampler

    def get_next_central_contexts(self, model, iteration, algorithm, train, evaluation=None):
        if iteration == self._work.rounds:
            return None, model, Metrics()
        model.number = iteration + 1
        draw = model.draw = model.server.draw(model.number)
        self._picks = dict(zip(draw.clients.tolist(), draw.picks, strict=True))
        self.waiting.extend(self._picks)
        size = len(self._picks)
        context = CentralContext(iteration, False, size, Population.TRAIN, algorithm, train)
        return (context,), model, Metrics()

    def simulate_one_user(self, model, user_dataset, central_context):
        draw, picks = model.draw, self._picks[user_dataset.user_id]
        examples, scores = self._store.of_client(user_dataset.user_id, picks)
        values, losses = judge(examples, scores, draw.weights[picks], draw.chances[picks])
        reply = np.zeros(len(draw.weights))
        reply[picks] = values[0]
        metrics = Metrics([(LOSS, Weighted.from_unweighted(losses[0]))])
        return MappedVectorStatistics({"replies": reply}), metrics

    def process_aggregated_statistics(self, central_context, aggregate_metrics, model, statistics):
        result = model.apply_model_update(statistics)
        self._clock.round_done(model.number)
        return result


def run(work, models, clock):
    set_framework_module(numpy_ops)
    algorithm, rows = Adaptive(work, models, clock), np.arange(work.rows)
    users = FederatedDataset(lambda user: Dataset((rows,), user_id=user), algorithm.waiting.popleft)
    model = algorithm.run(
        AlgorithmHyperParams(),
        SimulatedBackend(users, None),
        Mixture(work),
        ModelHyperParams(),
        send_metrics_to_platform=False,
    )
    return {"weights": model.server.weights().tolist()}
