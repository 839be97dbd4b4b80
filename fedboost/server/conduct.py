"""A whole run on the server, on any grid: set-up, rounds with checkpoints, evaluation, results."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from flwr.app import ArrayRecord
from flwr.serverapp import Grid

from fedboost import protocol
from fedboost.config import Running, first_change
from fedboost.errors import FedBoostError, listing
from fedboost.predictors.pool import Pool
from fedboost.run_files import CHECKPOINT, FORMAT, POOL
from fedboost.server.checkpoint import restore_checkpoint, write_checkpoint
from fedboost.server.evaluation import check_budget, evaluate
from fedboost.server.folder import Beginning, RunFolder
from fedboost.server.result import Outcome, Run, as_earlier, write_results
from fedboost.server.summarise import summarise
from fedboost.strategies.boost import FedBoost, given_pool, hosted, session_of
from fedboost.strategies.faults import log
from fedboost.strategies.host import Host
from fedboost.strategies.roster import Roster
from fedboost.strategies.session import Session
from fedboost.strategies.setup import Setup

Progress = Callable[[int], None]  # told the number of rounds done

CHECKPOINT_SECONDS = 1.0
# These change no weight, so a resumed run may have others. Files are compared by their contents.
_FREE = {
    *("rounds", "timeout", "wait", "evaluation-clients", "keep", "prune-tolerance"),
    *("engine", "workers", "ray-address", "store-memory", "data", "test", "pool", "start-from"),
}
_COUNTS = ["round", "bytes_down", "bytes_up", "asked", "replies"]


@dataclass(frozen=True)
class Orders:
    """All that a run needs beside its strategy and its grid."""

    running: Running
    settings: dict[str, Any]  # the whole experiment, as its TOML file has it
    out: Path | None = None
    overwrite: bool = False
    resume: bool = False
    start_from: Path | None = None
    dropout: float = 0.0
    notes: Sequence[str] = field(default_factory=tuple)


def conduct(
    strategy: FedBoost, grid: Grid, orders: Orders, progress: Progress | None = None
) -> Run:
    started = time.monotonic()
    folder = None if orders.out is None else RunFolder(orders.out)
    with folder.claimed(orders.overwrite, orders.resume) if folder else nullcontext():
        keeper = _Keeper(given_pool(strategy), orders, folder, progress)
        with hosted(strategy, keeper):
            running = orders.running
            result = strategy.start(grid, ArrayRecord(), running.rounds, running.timeout)
        session = session_of(strategy)
        if result.arrays["weights"].numpy().tolist() != session.rounds.weights().tolist():
            raise FedBoostError(
                f"{type(strategy).__name__} changes the weights that aggregate_train returns, "
                "but a run saves and tests the method's own; call the strategy's start instead"
            )
        keeper.checkpoint(session)

        evaluation = evaluate(session, orders.running)
        notes = [*orders.notes, *session.setup.remarks]
        history = pd.DataFrame(session.history).astype(dict.fromkeys(_COUNTS, int))
        if evaluation.curve:
            history["true_loss"] = history["round"].map(evaluation.curve)
        reports = evaluation.reports.items()
        outcome = Outcome(
            format=FORMAT,
            weights=session.rounds.weights().tolist(),
            personal={name: report.personal for name, report in reports if report.personal},
            holders=evaluation.holders,
        )
        summary = summarise(session, evaluation, notes, time.monotonic() - started)
        run = Run(session.pool, history, summary, outcome, keeper.beginning(session))
        if folder:
            folder.reopen(orders.settings)
            write_results(run, folder.path)
        return run


class _Keeper(Host):
    """Keeps a run's folder up to date, and brings a run back from it."""

    def __init__(
        self,
        given: Pool,
        orders: Orders,
        folder: RunFolder | None,
        progress: Progress | None,
    ) -> None:
        self._orders, self._folder, self._progress = orders, folder, progress
        keys = protocol.key_bytes(packed.key for packed in given.packed)
        self._given = protocol.digest(keys, repr(given.names).encode())
        self._due = 0.0
        self._former = folder.beginning() if folder and orders.resume and folder.resumable else None
        self.dropout = orders.dropout
        if self._former:
            _refuse_changes(self._former, orders.settings, self._given)
        elif orders.start_from:
            self.earlier = as_earlier(Run.load(orders.start_from), orders.settings)

    def former_clients(self) -> Sequence[str]:
        former = self._former
        return list(former.setup.members) if former and former.setup.complete else ()

    def former_setup(self, roster: Roster) -> tuple[Setup, Pool] | None:
        if not (self._former and self._folder):
            return None
        setup = self._former.setup
        if new := [each.name for each in roster.descriptions if each.name not in setup.members]:
            raise FedBoostError(f"cannot resume: these clients were not in the run: {listing(new)}")
        if not setup.complete and len(roster.names) != setup.population:
            raise FedBoostError(f"cannot resume: the run had {setup.population:,} clients")
        changed = [d.name for d in roster.descriptions if d.digest != setup.members[d.name].digest]
        if changed:
            raise FedBoostError(
                f"cannot resume: the rows or the schema have changed at {listing(changed)}"
            )
        return setup, Pool.load(self._folder.path / POOL)

    def ready(self, session: Session) -> None:
        check_budget(session, self._orders.running)
        setup = session.setup
        about = "" if setup.complete else f", judged by a sample of {len(setup.members):,}"
        log.info("Task: %s%s. --task overrides this.", setup.data.sentence(), about)
        for remark in setup.remarks:
            log.info("%s", remark)
        if self._folder and self._former:
            restore_checkpoint(self._folder.path / CHECKPOINT, session)
            gone = setup.members.keys() - session.exchange.nodes.keys() - {*session.departed}
            if gone:
                raise FedBoostError(
                    f"cannot resume: these clients are gone: {listing(sorted(gone))}"
                )
            log.info("Resuming after round %d.", len(session.history))
        elif self._folder:
            self._folder.begin(self.beginning(session), session.pool)
            self.checkpoint(session)
        if self._progress:
            self._progress(len(session.history))

    def round_done(self, session: Session) -> None:
        if time.monotonic() >= self._due:
            self.checkpoint(session)
        if self._progress:
            self._progress(len(session.history))

    def checkpoint(self, session: Session) -> None:
        """Every second or so; less often if writing would take over a twentieth of the time."""
        before = time.monotonic()
        if self._folder:
            write_checkpoint(self._folder.path / CHECKPOINT, session)
        self._due = before + max(CHECKPOINT_SECONDS, 20 * (time.monotonic() - before))

    def beginning(self, session: Session) -> Beginning:
        settings = self._orders.settings
        return Beginning(format=FORMAT, settings=settings, given=self._given, setup=session.setup)


def _refuse_changes(former: Beginning, settings: dict[str, Any], given: str) -> None:
    if change := first_change(former.settings, settings, _FREE):
        raise FedBoostError(f"cannot resume: {change}")
    if given != former.given:
        raise FedBoostError("cannot resume: the pool is not the one that the run began with")
