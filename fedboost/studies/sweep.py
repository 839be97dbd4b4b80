"""A grid of runs, side by side on Ray. Each has a run folder, so a sweep can be carried on."""

import hashlib
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any

import pandas as pd

from fedboost.base.config import Experiment, first_change
from fedboost.base.errors import FedBoostError, last_line, listing
from fedboost.base.files import check_format, reading
from fedboost.base.manifest import OwnedFolder
from fedboost.base.migrations import as_begun
from fedboost.base.run_files import SETUP
from fedboost.runs.folder import RunFolder, lock_folder
from fedboost.runs.plan import digest
from fedboost.runs.report.sections import as_text
from fedboost.runs.report.terminal import METRICS
from fedboost.runs.summary import read_summary
from fedboost.server.experiment import as_toml, resolve
from fedboost.sims.simulation import need_ray, run_experiment
from fedboost.studies.output import as_csv

AXES = ("strategy", "method", "budget", "seed")
FORMAT = 1
MARKER = "sweep.json"  # the settings and the inputs that all its runs share
TABLE = "sweep.csv"
RUNS = "runs"
_FREE = {*AXES, "engine", "workers", "ray-address", "store-memory"}  # may change when carrying on
_FIXED = {"out", "overwrite", "resume", "engine", "workers", "ray-address", "sites"}
_COUNTS = ("rounds", "bytes_down", "bytes_up")
_LOSSES = [key if key != "loss" else "test_loss" for key in METRICS]


@dataclass(frozen=True)
class Sweep:
    """The runs at every point of a grid of settings, and the folder that holds them."""

    folder: Path
    base: Experiment
    runs: dict[str, Experiment]  # by the name of each one's folder
    others: tuple[str, ...] = ()  # the settings that vary beside the `AXES`

    @classmethod
    def of(
        cls, file: Path | None, flags: dict[str, Any], axes: Mapping[str, Sequence[str]], out: Path
    ) -> "Sweep":
        """Return the sweep over some axes, having checked the settings at every point.

        An axis with no values has the file's value, or the default.
        """
        varied = {axis: values for axis, values in axes.items() if values}
        if fixed := _FIXED.intersection(varied):
            raise FedBoostError(f"a sweep cannot vary {listing(sorted(fixed))}")
        others = tuple(sorted(varied.keys() - {*AXES}))
        points = [
            resolve(file, flags | dict(zip(varied, values, strict=True)))
            for values in product(*varied.values())
        ]
        if not (points[0].data or points[0].loader):
            raise FedBoostError(
                "name the data with --data, or a function that gives it with --loader"
            )
        runs = {}
        for point in points:
            name = "-".join(str(getattr(point, axis)).replace(" ", "") for axis in AXES)
            name += "".join(f"-{key}={_safe(_text(point, key))}" for key in others)
            folder = (out / RUNS / name).absolute()
            placement = {"engine": "local", "out": folder, "resume": True, "overwrite": False}
            runs[name] = point.model_copy(update=placement)
        return cls(out, points[0], runs, others)

    def carry_out(self, overwrite: bool, progress: Callable[[int], None]) -> pd.DataFrame:
        """Run what is not finished, and return the table, which is saved as each run ends."""
        if self.folder.is_file():
            raise FedBoostError(f"{self.folder} is a file; --out needs a folder")
        with lock_folder(self.folder, "another sweep or run"):
            self._begin(overwrite)
            rows = {
                name: _row(run) for name, run in self.runs.items() if RunFolder(run.out).finished
            }
            progress(len(rows))
            for name, error in self._on_ray([name for name in self.runs if name not in rows]):
                rows[name] = _row(self.runs[name], error)
                self._write(rows)
                progress(len(rows))
            return self._write(rows)

    def _begin(self, overwrite: bool) -> None:
        """Write the marker, refusing to mix runs of other settings or inputs into one table."""
        # A setting that varies is in its runs' names. The marker speaks for the runs without it.
        settings = {
            key: value for key, value in as_toml(self.base).items() if key not in self.others
        }
        inputs = self._inputs_digest()
        owned = OwnedFolder(self.folder)
        owned.refuse_foreign([MARKER, TABLE])
        if not (self.folder / MARKER).exists():
            if taken := [name for name in (TABLE, RUNS) if (self.folder / name).exists()]:
                raise FedBoostError(f"{self.folder} is no sweep's folder, but has {taken[0]}")
        elif overwrite:
            owned.remove([TABLE])
            self._clear_runs()
        elif any(self.folder.glob(f"{RUNS}/*/{SETUP}")):
            settings = self._carry_on(settings, inputs)
        record = {"format": FORMAT, "settings": settings, "inputs": inputs}
        owned.write(MARKER, json.dumps(record, indent=1))

    def _clear_runs(self) -> None:
        for run in list(self.folder.glob(f"{RUNS}/*")):
            if run.name.startswith(("fedboost-", "aflboost-")) and not run.is_symlink():
                RunFolder(run).clear()

    def _carry_on(self, settings: dict[str, Any], inputs: str) -> dict[str, Any]:
        """Return the settings as the sweep began with them, or raise if it was another sweep."""
        marker = self.folder / MARKER
        with reading(marker, "sweep's settings"):
            former = check_format(marker.read_bytes(), FORMAT)
            now_varied = {
                key: value for key, value in former["settings"].items() if key in self.others
            }
            settings = settings | now_varied
            change = first_change(former["settings"], settings, _FREE)
            begun = as_begun(former["settings"], settings)
        if not change and former.get("inputs", inputs) != inputs:
            change = "the data or the pool had other contents"
        if change:
            raise FedBoostError(
                f"{self.folder} holds a sweep in which {change}; choose another or give --overwrite"
            )
        if begun != settings and "cache" not in self.others:  # it began under an earlier default
            for name, run in self.runs.items():
                self.runs[name] = run.model_copy(update={"cache": begun["cache"]})
        return begun

    def _inputs_digest(self) -> str:
        """Return a digest of the files that the runs read, apart from the sweep's own folder."""
        own = self.folder.resolve()
        found = hashlib.sha256()
        inputs = dict.fromkeys((run.data, run.test, *run.pool) for run in self.runs.values())
        for source in filter(None, chain(*inputs)):
            for path in (source, *sorted(source.rglob("[!.]*"))):
                if path.is_file() and not path.resolve().is_relative_to(own):
                    with path.open("rb") as file:
                        found.update(hashlib.file_digest(file, "sha256").digest())
                    found.update(os.fsencode(path.relative_to(source)))
        return found.hexdigest()

    def _on_ray(self, names: list[str]) -> Iterator[tuple[str, str]]:
        """Do these runs side by side, and yield each one's name and error, if any, as it ends."""
        if not names:
            return
        need_ray("a sweep", "start each run with `fedboost run`")
        import ray

        from fedboost.sims.ray_session import ray_session

        with ray_session(self.base.ray_address, self.base.workers):
            task = ray.remote(_attempt).options(num_cpus=1, max_retries=1)
            waiting = deque(names)
            most = self.base.workers or len(names)
            running: dict[Any, str] = {}
            while waiting or running:
                while waiting and len(running) < most:
                    name = waiting.popleft()
                    running[task.remote(self.runs[name])] = name
                (ended,), _ = ray.wait(list(running))
                try:
                    error = ray.get(ended)
                except ray.exceptions.RayError as failure:  # the other runs may still succeed
                    error = last_line(failure)
                yield running.pop(ended), error

    def _write(self, rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
        """Save and return the table of the runs that have ended, in the order of the grid."""
        ordered = [
            {_heading(key): _text(run, key) for key in self.others}
            | rows[name]
            | {"folder": f"{RUNS}/{name}"}
            for name, run in self.runs.items()
            if name in rows
        ]
        columns = [*AXES, *map(_heading, self.others)]
        columns += ["fit_loss", *_LOSSES, *_COUNTS, "seconds", "folder", "error"]
        table = pd.DataFrame(ordered, columns=columns).astype(dict.fromkeys(_COUNTS, "Int64"))
        OwnedFolder(self.folder).write(TABLE, as_csv(table))
        return table


def _text(experiment: Experiment, key: str) -> str:
    """Return a setting's value as text."""
    value = as_toml(experiment).get(key, "")
    return " ".join(value) if isinstance(value, list) else as_text(value)


def _safe(text: str) -> str:
    """Return a short form of a value, unlike any other's, that may name a folder on any system."""
    plain = re.sub(r"[^a-z0-9_.+-]", "_", text.lower())[-24:].rstrip(".")
    return text if plain == text else f"{plain}-{digest(text.encode())[:6]}"


def _heading(key: str) -> str:
    """Return a setting's column. The column `rounds` has those that a run took."""
    return "most_rounds" if key == "rounds" else key.replace("-", "_")


def _attempt(experiment: Experiment) -> str:
    """Do one run, and return its error, or nothing if it succeeds."""
    try:
        run_experiment(experiment)
    except (FedBoostError, OSError) as error:
        return str(error)
    return ""


def _row(experiment: Experiment, error: str = "") -> dict[str, Any]:
    """Return a run's row of the table."""
    row = {axis: getattr(experiment, axis) for axis in AXES} | {"error": error}
    if error:
        return row
    summary = read_summary(experiment.out)
    row |= summary.model_dump(include={*_COUNTS, "seconds"})
    if score := summary.test.get("ensemble"):
        row |= {column: getattr(score, key) for column, key in zip(_LOSSES, METRICS, strict=True)}
    return row | {"fit_loss": summary.fit.get("ensemble")}
