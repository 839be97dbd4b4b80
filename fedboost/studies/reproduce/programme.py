"""Reading the experiments' files, running them, and writing up what held."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from threadpoolctl import threadpool_limits

from fedboost.base.config import Settings, checked
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import read_toml, reading
from fedboost.base.manifest import OwnedFolder
from fedboost.runs.report.console import Table
from fedboost.runs.report.layout import Section
from fedboost.studies.output import write_study
from fedboost.studies.reproduce.appendix_d import AppendixD, appendix_d
from fedboost.studies.reproduce.findings import Findings
from fedboost.studies.reproduce.language import Language, language
from fedboost.studies.reproduce.lemmas import Lemmas, lemmas
from fedboost.studies.reproduce.theorems import Theorems, theorems

FORMAT = 1
CLAIMS = "claims.csv"
ON_TEXT = "language"
# Text comes first, so that a table that cannot be read is named at once.
EXPERIMENTS: dict[str, tuple[type[Settings], Callable[..., Findings]]] = {
    ON_TEXT: (Language, language),
    "appendix-d": (AppendixD, appendix_d),
    "theorems": (Theorems, theorems),
    "lemmas": (Lemmas, lemmas),
}


class _File(Settings):
    experiment: Literal["language", "appendix-d", "theorems", "lemmas"]
    paper: dict[str, Any] | None = None
    ours: dict[str, Any] | None = None
    quick: dict[str, Any] | None = None


@dataclass(frozen=True)
class ExperimentFile:
    """An experiment's file. Its settings are in two tables: the paper's, and ours."""

    name: str
    design: Settings
    paper: dict[str, Any]
    ours: dict[str, Any]
    source: bytes  # the file, as it was read
    is_quick: bool = False

    @classmethod
    def read(cls, name: str, quick: bool = False) -> "ExperimentFile":
        """Read a file that ships with the package by its name, or the user's own by its path."""
        path = Path(__file__).with_name(f"{name}.toml") if name in EXPERIMENTS else Path(name)
        if not path.is_file():
            raise FedBoostError(f"{name} is neither a file nor one of {listing(EXPERIMENTS)}")
        with reading(path, "TOML file"):
            file = checked(_File, read_toml(path, FORMAT))
            paper = file.paper or {}
            shortened = (file.quick or {}) if quick else {}
            ours = (file.ours or {}) | shortened
            kind = EXPERIMENTS[file.experiment][0]
            given = {key.replace("-", "_") for key in paper | ours}
            if lacking := [key.replace("_", "-") for key in kind.model_fields if key not in given]:
                raise FedBoostError(f"it lacks {listing(lacking)}")
            design = checked(kind, paper | ours)
            return cls(file.experiment, design, paper, ours, path.read_bytes(), bool(shortened))

    @property
    def files(self) -> tuple[str, str]:
        return f"{self.name}.csv", f"{self.name}.toml"

    @property
    def provenance(self) -> str:
        paper, ours = (
            "; ".join(f"{key} = {value}" for key, value in table.items()) or "none"
            for table in (self.paper, self.ours)
        )
        told = f"The paper's settings: {paper}. Ours, as only its appendix was available: {ours}."
        return told + " This is the quick form, whose verdicts may differ." * self.is_quick

    def run(self, source: dict[str, Any]) -> Findings:
        run = EXPERIMENTS[self.name][1]
        with threadpool_limits(1):
            return run(self.design, source) if self.name == ON_TEXT else run(self.design)


Done = tuple[ExperimentFile, Findings]


def plans_for(
    names: Sequence[str], source: Mapping[str, Any], quick: bool = False
) -> list[ExperimentFile]:
    """Return the named experiments, in the order in which they run.

    With no names these are all of them, but for language modelling if no text is named.
    """
    names = list(dict.fromkeys(names))
    if not names:
        names = [name for name in EXPERIMENTS if source or name != ON_TEXT]
    files = [ExperimentFile.read(name, quick) for name in names]
    plans = {plan.name: plan for plan in files}
    if len(plans) < len(names):
        raise FedBoostError("two of the files are for the same experiment; run them apart")
    if ON_TEXT in plans and not {"data", "text"} <= source.keys():
        raise FedBoostError("language modelling needs --data, and --text to name its column")
    if source and ON_TEXT not in plans:
        raise FedBoostError(f"only {ON_TEXT} reads data; name it too, or leave the flags out")
    return [plans[name] for name in EXPERIMENTS if name in plans]


def tally(done: Sequence[Done]) -> str:
    claims = [claim for _, findings in done for claim in findings.claims]
    return f"Claims that held in this run: {sum(claim.held for claim in claims)} of {len(claims)}."


def write_up(done: Sequence[Done], folder: Path) -> None:
    """Write the claims, each experiment's measurements and file, and the page."""
    claims = pd.DataFrame(
        {"experiment": plan.name} | asdict(claim) for plan, found in done for claim in found.claims
    )
    rows = [
        (claim.claim, "held" if claim.held else "did not hold")
        for _, findings in done
        for claim in findings.claims
    ]
    sections = [Section("Verdict", [tally(done)], tables=[Table(("claim", ""), rows, prose=True)])]
    tables = {CLAIMS: claims}
    folder.mkdir(parents=True, exist_ok=True)
    for plan, findings in done:
        sentences = [*map(str, findings.claims), findings.method, plan.provenance]
        sections.append(Section(findings.title, sentences, findings.plots, [findings.table]))
        measurements, settings = plan.files
        tables[measurements] = findings.measurements
        OwnedFolder(folder).write(settings, plan.source)
    heading = "The FedBoost paper, reproduced", "Hamer, Mohri and Suresh, ICML 2020: the appendix."
    write_study(folder, tables, heading, sections)
