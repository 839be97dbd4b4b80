"""`fedboost check`: the data as a run will understand it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedboost.config import Data
from fedboost.data.check import CheckedClient, CheckedData, examine
from fedboost.data.client_data import TEST_SET
from fedboost.data.schema import Label, Schema
from fedboost.errors import listing

_MOST_CLIENTS_SHOWN = 200
_MOST_LABELS_SHOWN = 6


def show_check(settings: Data) -> None:
    findings = examine(settings)
    console = Console(soft_wrap=True)
    for sentence in (*_overview(findings, settings), *findings.notes):
        console.print(_plain(sentence))
    console.print("", _client_table(findings), sep="", soft_wrap=False)
    if findings.schema.columns:
        console.print("", _column_table(findings.schema), sep="", soft_wrap=False)
    heading = "What will hurt" if findings.warnings else "Found nothing that will hurt."
    console.print(Text(f"\n{heading}", style="bold"))
    for warning in findings.warnings:
        console.print(_plain(f"- {warning}"))


def _overview(findings: CheckedData, settings: Data) -> Iterable[str]:
    schema, sites = findings.schema, findings.sites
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
    schema, sites = findings.schema, findings.sites
    headings = {"classification": ["Labels"], "regression": ["Target"], "text": ["Words"]}
    table = _table(["Client", "Training rows", "Test rows", *headings.get(schema.task, [])])
    for column in table.columns[1:3]:
        column.justify = "right"

    def add(shown: Sequence[CheckedClient]) -> None:
        for site in shown:
            facts = site.description
            cells = [facts.name, f"{facts.rows:,}", f"{facts.test_rows:,}", *_target(schema, site)]
            table.add_row(*map(_plain, cells))

    if len(sites) <= _MOST_CLIENTS_SHOWN:
        add(sites)
    else:
        by_size = sorted(sites, key=lambda site: -site.description.rows)
        add(by_size[:20])
        table.add_row(f"... {len(sites) - 40:,} more, between these in size")
        add(by_size[-20:])
    return table


def _target(schema: Schema, site: CheckedClient) -> list[str]:
    facts = site.description
    if schema.task == "classification":
        return [_balance(schema, site.labels)]
    if schema.task == "regression" and facts.range:
        return ["{:g} to {:g}".format(*facts.range)]
    return [f"{sum(facts.sizes.values()):,.0f}"] if schema.task == "text" else []


def _balance(schema: Schema, counts: Counter[Label]) -> str:
    held = [(label, count) for label in schema.labels if (count := counts[label])]
    if len(held) > _MOST_LABELS_SHOWN:
        held.sort(key=lambda pair: -pair[1])
    shares = (f"{label}: {count / counts.total():.1%}" for label, count in held)
    return listing(shares, _MOST_LABELS_SHOWN)


def _column_table(schema: Schema) -> Table:
    table = _table(["Column", "Kind", "Missing values", "Use"])
    for column in schema.columns:
        use = f"set aside as {column.set_aside}" if column.set_aside else "feature"
        table.add_row(_plain(column.name), column.kind, "some" if column.gaps else "none", use)
    return table


def _table(headings: Sequence[str]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _plain(text: str) -> Text:
    """Users' text, which neither rich nor the terminal may take for an instruction."""
    return Text("".join(sign if sign.isprintable() else " " for sign in text))
