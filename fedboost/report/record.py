"""What a report reads from a run folder: its summary, history, weights and settings."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.errors import FedBoostError
from fedboost.files import check_format, from_cell, reading
from fedboost.summary import Summary

PAGE = "report.html"
MOST_POINTS = 250


@dataclass(frozen=True, eq=False)
class Record:
    folder: Path
    summary: Summary
    history: pd.DataFrame  # round, bytes so far, loss, and perhaps true_loss and lower_bound
    weights: "pd.Series[float]"  # by predictor, heaviest first
    settings: dict[str, Any]

    @classmethod
    def load(cls, folder: Path) -> "Record":
        if not (path := folder / "summary.json").is_file():
            raise FedBoostError(f"{folder} is not the folder of a finished run")
        with reading(path, "run's summary"):
            summary = Summary.model_validate(check_format(path.read_bytes(), 1))
        return cls.beside(folder, summary)

    @classmethod
    def beside(cls, folder: Path, summary: Summary) -> "Record":
        """For a run whose summary is yet to be written."""
        with reading(path := folder / "history.csv", "run's history"):
            history = pd.read_csv(path, dtype=float)
            history["bytes"] = (history["bytes_down"] + history["bytes_up"]).cumsum()
            if history["round"].tolist() != list(range(1, len(history["loss"]) + 1)):
                raise FedBoostError("its rounds are not 1, 2, 3 and so on")
            _expect(len(history), summary.rounds, "rounds")
        with reading(path := folder / "weights.csv", "run's weights"):
            table = pd.read_csv(path, dtype=str, keep_default_na=False)
            weights = table["weight"].astype(float).set_axis(table["predictor"].map(from_cell))
            _expect(len(weights), summary.predictors, "predictors")
        with reading(path := folder / "experiment.toml", "run's settings"):
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            settings.pop("format", None)
        heaviest_first = weights.sort_values(ascending=False, kind="stable")
        return cls(folder, summary, history, heaviest_first, settings)

    @property
    def strategy(self) -> str:
        return "AFLBoost" if self.summary.strategy == "aflboost" else "FedBoost"

    def trace(self, column: str) -> pd.DataFrame:
        """A column's finite values, with `round` and `bytes`; a long one as means of stretches."""
        known = self.history.reindex(columns=["round", "bytes", column])
        known = known[np.isfinite(known[column])]
        return pd.DataFrame(
            known.groupby(np.arange(len(known)) // (len(known) // MOST_POINTS + 1)).mean()
        )


def _expect(found: int, expected: int, what: str) -> None:
    if found != expected:
        raise FedBoostError(f"it has {found:,} {what}, but the run had {expected:,}")
