"""A finished run, in memory and in its folder."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from fedboost.base import run_files as files
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import as_cell, check_format, reading
from fedboost.core.arrays import Floats
from fedboost.core.pruning import heaviest
from fedboost.data.schema import Record, Schema
from fedboost.models.ensemble import Ensemble, mixture
from fedboost.models.joint_pool import completed
from fedboost.models.model_file import read_model, write_model
from fedboost.models.pool import Pool
from fedboost.models.pool_folder import read_saved
from fedboost.runs.folder import Beginning, RunFolder
from fedboost.runs.report.privacy import as_text, statement
from fedboost.runs.summary import SiteResult, Summary, read_summary
from fedboost.runs.validation import Validation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Outcome(Record):
    """The contents of `outcome.json`: what a program needs of a run, beyond its summary."""

    format: Literal[1]
    weights: list[float]
    personal: dict[str, dict[int, float]]  # simulated sites' own weights, by place in pool + own
    holders: list[str]  # the clients that have the whole pool


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run, as `simulate` returns it.

    Attributes
    ----------
    pool : Pool
        Every predictor, given or contributed.
    history : DataFrame
        A row a round: `round`, `loss`, `bytes_down`, `bytes_up` and more.
    """

    pool: Pool
    history: pd.DataFrame = field(repr=False)
    _summary: Summary = field(repr=False)
    _outcome: Outcome = field(repr=False)
    _beginning: Beginning = field(repr=False)
    _own: Pool = field(default_factory=Pool, repr=False)  # what simulated sites made at home

    @cached_property
    def weights(self) -> Floats:
        """The weight of each predictor of the pool, in its order."""
        return np.array(self._outcome.weights)

    @property
    def named_weights(self) -> "pd.Series[float]":
        """The weights by predictor, the heaviest first."""
        names = pd.Index(self.pool.names, name="predictor")
        weights = pd.Series(self.weights, names, name="weight")
        return weights.sort_values(ascending=False, kind="stable")

    def figures(self) -> dict[str, "Figure"]:
        """Return the report's figures by name, as matplotlib's."""
        from fedboost.runs.report.page import plots_of
        from fedboost.runs.report.plots import figure_of
        from fedboost.runs.report.record import StoredRun

        stored = StoredRun.of(
            Path(), self._summary, self.history, self.named_weights, self._beginning.settings
        )
        return {plot.name: figure_of(plot) for plot in plots_of(stored)}

    def _repr_html_(self) -> str:
        from fedboost.runs.report.page import glance

        return glance(self._summary)

    @cached_property
    def ensemble(self) -> Ensemble:
        """The fitted estimator, as it is saved: without the predictors that were pruned."""
        kept = heaviest(self.weights, self._summary.model.predictors)
        claim = as_text(statement(self._summary)) if self._summary.privacy else None
        return mixture(self.pool, kept, self._schema.model_copy(update={"privacy": claim}))

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`."""
        return self._summary.model_dump(exclude_none=True)

    def ensemble_for(self, client: str) -> Ensemble:
        """Return a simulated site's own ensemble, after a run with method `exact`."""
        personal = self._outcome.personal
        if not personal:
            raise FedBoostError(
                "this run has no site's own weights: they come from method exact, and a real "
                "site keeps its own, as model.fedboost in its store"
            )
        if client not in personal:
            raise FedBoostError(f"the run has no client {client!r}, only {listing(personal)}")
        weights = personal[client]
        every = self.pool + self._own
        by_key = {packed.key: packed for packed in self.pool.packed}
        used = {every.names[place]: completed(every.packed[place], by_key) for place in weights}
        return mixture(Pool(used), np.array(list(weights.values())), self._schema)

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a run folder."""
        target = RunFolder(Path(folder))
        with target.claimed(overwrite, resume=False):
            target.begin(self._beginning, self.pool)
            write_results(self, target.path)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> "Run":
        """Open a finished run's folder. Nothing is unpickled."""
        path = Path(folder)
        summary = read_summary(path)
        with reading(path / files.OUTCOME, "run's outcome"):
            content = (path / files.OUTCOME).read_bytes()
            outcome = Outcome.model_validate(check_format(content, files.FORMAT))
        with reading(path / files.HISTORY, "run's history"):
            history = pd.read_csv(path / files.HISTORY)
        pool = Pool(read_saved(path / files.POOL))
        if len(pool) != len(outcome.weights):
            raise FedBoostError(f"{path / files.POOL} has been changed since the run")
        uses_own_models = any(max(weights) >= len(pool) for weights in outcome.personal.values())
        own = read_model(path / files.OWN)[0] if uses_own_models else Pool()
        return cls(pool, history, summary, outcome, RunFolder(path).beginning(), own)

    @property
    def _schema(self) -> Schema:
        return self._beginning.setup.data.read_with(self._beginning.settings)


# `Run` is public, so what the rest of the package needs of one goes through these functions.


def records_of(run: Run) -> tuple[Summary, Beginning, Outcome]:
    """Return the records of a run that its folder keeps as JSON."""
    return run._summary, run._beginning, run._outcome


def write_results(run: Run, path: Path) -> None:
    """Write a run's results to its folder. The summary comes last, and marks it as finished."""
    from fedboost.runs.report.page import write_report  # matplotlib: only a run with a folder pays

    folder = RunFolder(path)
    summary = run._summary
    folder.write(files.HISTORY, run.history.to_csv(index=False))
    weights = pd.DataFrame({"predictor": map(as_cell, run.pool.names), "weight": run.weights})
    folder.write(files.WEIGHTS, weights.to_csv(index=False))
    if summary.sites:
        table = pd.DataFrame(map(_site_row, summary.sites))
        folder.write(files.SITES, table.to_csv(index=False))
    if summary.validation and summary.validation.sites:
        folder.write(files.VALIDATION, _validation_table(summary.validation).to_csv(index=False))
    if len(run._own):
        with folder.replacing(files.OWN) as scratch:
            write_model(scratch, run._own, np.zeros(len(run._own)), run._schema)
    folder.write(files.OUTCOME, run._outcome.model_dump_json())
    with folder.replacing(files.MODEL) as scratch:
        run.ensemble.save(scratch)
    if paragraphs := statement(summary):
        folder.write(files.STATEMENT, as_text(paragraphs))
    write_report(path, summary)
    folder.write(files.SUMMARY, summary.model_dump_json(indent=1, exclude_none=True))


def with_own_models(
    run: Run,
    personal: dict[str, dict[int, float]],
    own: Pool,
    verdicts: list[SiteResult],
    path: Path,
) -> Run:
    """Add the sites' own weights, models and verdicts to a run, and to its folder."""
    outcome = run._outcome.model_copy(update={"personal": personal})
    summary = run._summary.model_copy(update={"sites": run._summary.sites or verdicts})
    run = replace(run, _outcome=outcome, _summary=summary, _own=own)
    write_results(run, path)
    return run


def _site_row(site: SiteResult) -> dict[str, Any]:
    """Return a site's row of `sites.csv`."""
    row = {
        "site": as_cell(site.name),
        "test_rows": site.test_rows,
        "alone": site.alone,
        "shared": site.shared,
        "personal": site.personal,
    }
    for name, gain in (("shared_gain", site.shared_gain), ("personal_gain", site.personal_gain)):
        row[name] = gain.mean if gain else None
        row[f"{name}_low"] = gain.low if gain else None
        row[f"{name}_high"] = gain.high if gain else None
    return row | {"verdict": site.verdict}


def _validation_table(validation: Validation) -> pd.DataFrame:
    """Return `validation.csv`. A figure that a site's rows do not settle is left empty."""
    rows = []
    for site in validation.sites:
        row: dict[str, Any] = {"site": as_cell(site.name), "rows": site.rows, "events": site.events}
        for key in validation.figures:
            figure = site.figures.get(key)
            ends = (figure.value, figure.low, figure.high) if figure else (None,) * 3
            row |= zip((key, f"{key}_low", f"{key}_high"), ends, strict=True)
        rows.append(row)
    return pd.DataFrame(rows)
