"""The work on one of fedboost's engines, through `simulate`, with a run folder and checkpoints."""

import tempfile
import time

from benchmarks.speed.work import Clients
from fedboost import FedBoost, simulate

WORKERS = 2


class Clocked(FedBoost):
    def configure_train(self, *arguments):
        started = time.perf_counter()
        messages = super().configure_train(*arguments)
        self.seconds.append(time.perf_counter() - started)
        return messages

    def aggregate_train(self, server_round, replies):
        started = time.perf_counter()
        result = super().aggregate_train(server_round, replies)
        self.seconds[-1] += time.perf_counter() - started
        self.clock.round_done(server_round)
        return result


def run(work, models, clock, engine):
    strategy = Clocked(models, work.budget, work.cohort, ledger=work.ledger)
    strategy.clock, strategy.seconds = clock, []
    clients = Clients(work.clients, work.rows)
    settings = {"workers": WORKERS, "evaluation_clients": work.evaluation_clients}
    with tempfile.TemporaryDirectory() as out:
        result = simulate(strategy, clients, work.rounds, engine, out=out, **settings)
    return {
        "weights": result.weights.tolist(),
        "bytes_down": result.history["bytes_down"].mean(),
        "bytes_up": result.history["bytes_up"].mean(),
        "server_seconds": strategy.seconds,
        "replies": int(result.history["replies"].sum()),
    }
