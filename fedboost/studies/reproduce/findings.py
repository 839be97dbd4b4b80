"""What an experiment gives back."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fedboost.runs.report.console import Table
from fedboost.runs.report.plots import Plot


@dataclass(frozen=True)
class Claim:
    claim: str
    held: bool
    evidence: str

    def __str__(self) -> str:
        return f"{'Held' if self.held else 'Did not hold'}: {self.claim}. {self.evidence}."


@dataclass(frozen=True)
class Findings:
    title: str
    method: str  # what was measured, and how
    claims: Sequence[Claim]
    measurements: pd.DataFrame
    plots: Sequence[Plot]
    table: Table
