"""`fedboost check`: the data as a run will understand it."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from fedboost.base.config import Data
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.files import write_atomically
from fedboost.data.check import CheckedClient, CheckedData, examine
from fedboost.data.client_data import TEST_SET
from fedboost.data.drafting import CAUTION, draft
from fedboost.data.schema import Column, Label, Schema
from fedboost.runs.report.console import Table, show

_MOST_CLIENTS_SHOWN = 200
_MOST_LABELS_SHOWN = 6


def write_schema(settings: Data, path: Path) -> None:
    if path.exists():
        raise FedBoostError(f"{path} exists, and may have been reviewed; choose another name")
    findings = examine(settings.model_copy(update={"schema": None, "test_fraction": 0}))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(
        path, draft(findings.schema, findings.samples, settings.target, settings.person)
    )
    show([f"Wrote {path}.", CAUTION])


def show_check(settings: Data) -> None:
    findings = examine(settings)
    columns = [
        (each.name, each.kind, "some" if each.gaps else "none", _use(each))
        for each in findings.schema.columns
    ]
    show(
        [
            *_overview(findings, settings),
            *findings.notes,
            *findings.persons,
            _client_table(findings),
        ]
    )
    if columns:
        show([Table(("Column", "Kind", "Missing values", "Use"), columns, prose=True)])
    heading = "What will hurt" if findings.warnings else "Found nothing that will hurt."
    show([heading, *(f"- {warning}" for warning in findings.warnings)])


def _overview(findings: CheckedData, settings: Data) -> Iterable[str]:
    schema = findings.schema
    sites = findings.sites
    train = sum(site.description.rows for site in sites)
    test = sum(site.description.test_rows for site in sites)
    count = sum(site.description.name != TEST_SET for site in sites)
    clients = f"{count:,} {'client' if count == 1 else 'clients'}"
    yield f"{clients}, {train + test:,} rows: {train:,} for training and {test:,} for testing."
    guessed = "" if settings.task or settings.text else " (guessed; --task overrides it)"
    yield f"Task: {schema.sentence()}{guessed}."
    if schema.labels:
        yield f"Labels: {_balance(schema, sum((site.labels for site in sites), Counter()))}."


def _client_table(findings: CheckedData) -> Table:
    schema = findings.schema
    sites = findings.sites
    targets: dict[str, tuple[str, Callable[[CheckedClient], str]]] = {
        "labels": ("Labels", lambda site: _balance(schema, site.labels)),
        "numbers": (
            "Target",
            lambda site: " to ".join(f"{x:g}" for x in site.description.range or ()),
        ),
        "times": ("Events", lambda site: f"{site.events:,}"),
        "words": ("Words", lambda site: f"{sum(site.description.sizes.values()):,.0f}"),
    }
    heading, target = targets.get(schema.family.target_type, ("", lambda site: ""))
    if too_many := len(sites) > _MOST_CLIENTS_SHOWN:
        sites = tuple(sorted(sites, key=lambda site: -site.description.rows))
    rows = []
    for site in sites:
        facts = site.description
        rows.append([facts.name, f"{facts.rows:,}", f"{facts.test_rows:,}", target(site)])
    if too_many:
        rows[20:-20] = [[f"... {len(sites) - 40:,} more, between these in size"]]
    return Table(("Client", "Training rows", "Test rows", heading), rows, prose=True)


def _balance(schema: Schema, counts: Counter[Label]) -> str:
    held = [(label, counts[label]) for label in schema.labels if counts[label]]
    if len(held) > _MOST_LABELS_SHOWN:
        held.sort(key=lambda pair: -pair[1])
    shares = (f"{label}: {count / counts.total():.1%}" for label, count in held)
    return listing(shares, _MOST_LABELS_SHOWN)


def _use(column: Column) -> str:
    return f"set aside as {column.set_aside}" if column.set_aside else "feature"
