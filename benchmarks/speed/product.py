"""The work on one of fedboost's engines, through `simulate`, with a run folder and checkpoints."""

import pickle
import tempfile
import time
import tracemalloc

from benchmarks.speed.work import Clients
from fedboost import FedBoost, simulate

WORKERS = 2


class Clocked(FedBoost):
    def history_bytes(self):
        """The memory of what is recorded each round: our history, and Flower's `Result`."""
        saved = pickle.dumps((self._weighing.run.history, self.metrics))
        tracemalloc.start()
        copy = pickle.loads(saved)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        del copy
        return size

    def configure_train(self, *arguments):
        started = time.perf_counter()
        messages = super().configure_train(*arguments)
        self.seconds.append(time.perf_counter() - started)
        return messages

    def aggregate_train(self, server_round, replies):
        started = time.perf_counter()
        result = super().aggregate_train(server_round, replies)
        self.seconds[-1] += time.perf_counter() - started
        self.metrics[server_round] = result[1]
        self.clock.round_done(server_round)
        return result


def run(work, models, clock, engine):
    strategy = Clocked(models, work.budget, work.cohort, ledger=work.ledger, cache=0)
    strategy.clock = clock
    strategy.seconds = []
    strategy.metrics = {}
    clients = Clients(work.clients, work.rows)
    settings = {"workers": WORKERS, "evaluation_clients": work.evaluation_clients}
    with tempfile.TemporaryDirectory() as out:
        result = simulate(strategy, clients, work.rounds, engine, out=out, **settings)
    return {
        "weights": result.weights.tolist(),
        "bytes_down": result.history["bytes_down"].mean(),
        "bytes_up": result.history["bytes_up"].mean(),
        "server_seconds": strategy.seconds,
        "history_bytes": None if engine == "flower" else strategy.history_bytes(),
        "replies": int(result.history["replies"].sum()),
    }
