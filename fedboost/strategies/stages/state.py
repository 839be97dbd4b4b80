"""The state that a run's stages share, and its checkpoint."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np

from fedboost.base import codec, migrations
from fedboost.base.files import check_format, reading
from fedboost.base.run_files import CHECKPOINT
from fedboost.core.arrays import Floats
from fedboost.models.pool import Pool
from fedboost.runs.folder import RunFolder
from fedboost.runs.plan import Setup
from fedboost.runs.summary import Bytes, Fault
from fedboost.strategies.federation.accounts import PARTS, Accounts
from fedboost.strategies.federation.federation import Returns
from fedboost.strategies.methods.method import Solution
from fedboost.strategies.methods.rules import Rule

Progress = Callable[[str, int], None]  # told the stage, and the number of its rounds done
Kept = TypeVar("Kept")

JOINT = "joint"
WEIGHING = "weighing"
FORMAT = 3
CHECKPOINT_SECONDS = 1.0
SLOWEST_SHARE = 0.05  # of the time, which checkpoints may take
SNAPSHOT_SPACING = 1.25


class RunState:
    """All that must outlast a kill. A stage registers its own arrays with `keep`."""

    def __init__(self, setup: Setup, pool: Pool, accounts: Accounts) -> None:
        self.setup = setup
        self.pool = pool
        self.accounts = accounts
        self.history: list[dict[str, float]] = []
        self.snapshots: dict[int, Floats] = {}  # the output weights, at rounds ever further apart
        self.folder: RunFolder | None = None  # where checkpoints go
        self.progress: Progress | None = None
        self.joint_rounds = 0
        self.has_left_out = False  # whether a validation has begun, in this sitting or an earlier
        self.tree_losses: list[float] = []
        self.rule: Rule | None = None  # of method adaptive, once the weighing has begun
        self.sources: dict[str, Callable[[], dict[str, Any]]] = {}  # of arrays to checkpoint
        self._kept: dict[str, Any] = {}
        self._restored: dict[str, Any] = {}
        self._due = 0.0

    def add(self, predictors: Pool, remarks: list[str]) -> None:
        """Enlarge the pool. This comes before the weighing."""
        self.pool += predictors
        self.setup = self.setup.model_copy(update={"remarks": [*self.setup.remarks, *remarks]})

    def keep(self, name: str, thing: Kept) -> Kept:
        """Checkpoint a dataclass of arrays and numbers. A resumed run's is filled in as it was."""
        self._kept[name] = thing
        codec.fill(thing, self._restored, f"{name}.")
        return thing

    def restored(self, name: str) -> dict[str, Any]:
        """Return the arrays that one of the `sources` gave, in a resumed run."""
        keys = [key for key in self._restored if key.startswith(f"{name}.")]
        return {key.removeprefix(f"{name}."): self._restored.pop(key) for key in keys}

    def end_joint_round(self) -> None:
        self.joint_rounds += 1
        self._passed(JOINT, self.joint_rounds)

    def end_round(
        self, number: int, loss: float, solution: Solution, returns: Returns
    ) -> dict[str, float]:
        """Add a row to the history, and return it."""
        row = {"round": number, "loss": loss}
        for key, bound in zip(("best_loss", "lower_bound"), solution.bounds or (), strict=False):
            row[key] = bound if np.isfinite(bound) else np.nan
        row |= {"bytes_down": returns.traffic.down, "bytes_up": returns.traffic.up}
        row["asked"] = returns.asked
        if returns.replies is not None:
            row["replies"] = returns.replies
        self.history.append(row)
        if number >= SNAPSHOT_SPACING * next(reversed(self.snapshots), 0):
            self.snapshots[number] = solution.weights
        self._passed(WEIGHING, len(self.history))
        return row

    def _passed(self, stage: str, done: int) -> None:
        # Under epsilon every round counts: one that was worked out anew might be charged anew.
        if time.monotonic() >= self._due or self.setup.plan.terms:
            self.checkpoint()
        if self.progress:
            self.progress(stage, done)

    def checkpoint(self) -> None:
        if self.folder is None:
            return
        started = time.monotonic()
        record = {
            "format": FORMAT,
            "columns": list(self.history[0]) if self.history else [],
            "snapshot_rounds": list(self.snapshots),
            "setup_bytes": vars(self.accounts.traffic["set-up"]),
            "part_bytes": vars(self.accounts.traffic[PARTS]),
            "joint": {"rounds": self.joint_rounds, **vars(self.accounts.traffic[JOINT])},
            "rule": self.rule and asdict(self.rule),
            "has_left_out": self.has_left_out,
            "tree_losses": self.tree_losses,
            "faults": [fault.model_dump() for fault in self.accounts.faults.values()],
        }
        # A resumed run's later stages may have yet to take up their arrays.
        arrays: dict[str, Any] = self._restored | {
            "record": np.frombuffer(json.dumps(record).encode(), np.uint8),
            "history": np.array([list(row.values()) for row in self.history], float),
            "snapshots": np.array(list(self.snapshots.values())),
        }
        for name, thing in self._kept.items():
            arrays |= codec.to_arrays(thing, f"{name}.")
        for name, source in self.sources.items():
            arrays |= {f"{name}.{key}": array for key, array in source().items()}
        with self.folder.replacing(CHECKPOINT) as scratch:
            np.savez(scratch, **arrays)
        self._due = started + max(CHECKPOINT_SECONDS, (time.monotonic() - started) / SLOWEST_SHARE)

    def restore(self, folder: RunFolder) -> None:
        path = folder.path / CHECKPOINT
        with reading(path, "checkpoint"), np.load(path, allow_pickle=False) as stored:
            record = check_format(stored["record"].tobytes(), FORMAT)
            record, arrays = migrations.checkpoint(record, dict(stored))
            columns = record["columns"]
            rows = arrays["history"].tolist()
            self.history = [dict(zip(columns, row, strict=True)) for row in rows]
            self.snapshots = dict(zip(record["snapshot_rounds"], arrays["snapshots"], strict=True))
            self.joint_rounds = record["joint"].pop("rounds")
            self.has_left_out = record.get("has_left_out", False)
            self.tree_losses = record["tree_losses"]
            self.rule = Rule(**record["rule"]) if record["rule"] else None
            self.accounts.traffic["set-up"] = Bytes(**record["setup_bytes"])
            self.accounts.traffic[PARTS] = Bytes(**record["part_bytes"])
            self.accounts.traffic[JOINT] = Bytes(**record["joint"])
            faults = map(Fault.model_validate, record["faults"])
            self.accounts.faults = {(fault.client, fault.kind): fault for fault in faults}
            self._restored = arrays
