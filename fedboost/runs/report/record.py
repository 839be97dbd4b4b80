"""What a report reads from a run folder: its summary, history, weights and settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.base.files import from_cell, read_toml, reading
from fedboost.base.run_files import EXPERIMENT, FORMAT, HISTORY, WEIGHTS
from fedboost.runs.summary import Summary, read_summary

MOST_POINTS = 250


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A finished run, as its folder holds it."""

    folder: Path
    summary: Summary
    history: pd.DataFrame  # round, bytes so far, loss, and perhaps true_loss and lower_bound
    weights: "pd.Series[float]"  # by predictor, heaviest first
    settings: dict[str, Any]

    @classmethod
    def load(cls, folder: Path) -> "StoredRun":
        return cls.beside(folder, read_summary(folder))

    @classmethod
    def beside(cls, folder: Path, summary: Summary) -> "StoredRun":
        """Read a run's folder beside a summary that may not have been written yet."""
        path = folder / HISTORY
        with reading(path, "run's history"):
            history = pd.read_csv(path, dtype=float)
            history = _with_bytes(history)
            if history["round"].tolist() != list(range(1, len(history["loss"]) + 1)):
                raise FedBoostError("its rounds are not 1, 2, 3 and so on")
            _expect(len(history), summary.rounds, "rounds")
        path = folder / WEIGHTS
        with reading(path, "run's weights"):
            table = pd.read_csv(path, dtype=str, keep_default_na=False)
            weights = table["weight"].astype(float).set_axis(table["predictor"].map(from_cell))
            _expect(len(weights), summary.predictors, "predictors")
        path = folder / EXPERIMENT
        with reading(path, "run's settings"):
            settings = read_toml(path, FORMAT)
        return cls.of(folder, summary, history, weights, settings)

    @classmethod
    def of(
        cls, folder: Path, summary: Summary, history: pd.DataFrame, weights: Any, settings: Any
    ) -> "StoredRun":
        heaviest_first = weights.sort_values(ascending=False, kind="stable")
        return cls(folder, summary, _with_bytes(history), heaviest_first, settings)

    @property
    def strategy(self) -> str:
        return "AFLBoost" if self.summary.strategy == "aflboost" else "FedBoost"

    def trace(self, column: str) -> pd.DataFrame:
        """Return a column's finite values, with `round` and `bytes`.

        A long history is given as the means of stretches of rounds.
        """
        known = self.history.reindex(columns=["round", "bytes", column])
        known = known[np.isfinite(known[column])]
        stretch = len(known) // MOST_POINTS + 1
        return pd.DataFrame(known.groupby(np.arange(len(known)) // stretch).mean())


def _with_bytes(history: pd.DataFrame) -> pd.DataFrame:
    return history.astype(float).assign(
        bytes=(history["bytes_down"] + history["bytes_up"]).cumsum()
    )


def _expect(found: int, expected: int, what: str) -> None:
    if found != expected:
        raise FedBoostError(f"it has {found:,} {what}, but the run had {expected:,}")
