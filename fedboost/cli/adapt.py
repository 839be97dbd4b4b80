"""`fedboost adapt`: a site's own model, from a saved joint model and its own file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedboost.base.config import Columns, Reading, checked
from fedboost.base.errors import FedBoostError
from fedboost.base.ownership import Mark, refuse_foreign
from fedboost.base.plugins import import_named
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.describe import has_names
from fedboost.data.disagreement import beside_training
from fedboost.data.habits import habits_of
from fedboost.data.inputs import conform
from fedboost.data.new_rows import reading_for
from fedboost.data.schema import Schema
from fedboost.data.sources import open_site
from fedboost.data.values import column_key
from fedboost.models.ensemble import Ensemble, load
from fedboost.models.joint_pool import joint_origin
from fedboost.models.model_file import find_model
from fedboost.protocol.site.adaptation import NAME, adapt, shared_part
from fedboost.protocol.site.verdict import site_result
from fedboost.runs.report.console import Table, show
from fedboost.runs.report.decision import site_verdict
from fedboost.runs.report.numbers import counted, number
from fedboost.runs.summary import SiteResult

# The notations that a site must share with the model. It writes numbers and dates its own way.
_OF_CATEGORIES = ("text", "by value", "verbatim")


def adapt_file(
    source: Path,
    file: Path,
    out: Path,
    overwrite: bool,
    models: str | None,
    plugins: Sequence[str],
    flags: dict[str, Any],
) -> None:
    """Adapt the model in `source` to the rows of `file`, save it, and say how it does."""
    refuse_foreign([out], Mark.MODEL)
    if out.exists() and (not overwrite or out.samefile(find_model(source))):
        raise FedBoostError(f"{out} exists; choose another --out, or give --overwrite")
    for plugin in plugins:
        import_named(plugin)
    model = load(source)
    schema = model.schema
    columns = _columns(model, source, file, flags)
    client, notes = _rows(file, columns, schema)
    disagreements = beside_training(schema, habits_of(client, not schema.labels), f"in {file.name}")

    choose = import_named(models) if models else None
    own, report = adapt(model, source, client, columns.seed, choose)
    out.parent.mkdir(parents=True, exist_ok=True)
    own.save(out)

    inputs = conform(ClientRows.training(client), schema).inputs
    unknown = model.unknown_categories(inputs)
    warnings = [f"Warning: {each}" for each in (*disagreements, *unknown)]
    verdict = _verdict(site_result(NAME, report, schema.family), schema.family.loss.title)
    show([*notes, *warnings, *verdict, f"This site's own model: {out}"])


def _columns(model: Ensemble, source: Path, file: Path, flags: dict[str, Any]) -> Columns:
    """Return how to read the file: as the model's run did, unless the flags say otherwise."""
    schema = model.schema
    pool, _ = shared_part(model, source)
    headers = [packed.header for packed in pool.packed]
    seed = next(joint_origin(header).seed for header in headers if header.joint)
    reading = {key: value for key, value in flags.items() if key in Reading.model_fields}
    settings: dict[str, Any] = {**schema.outcome_settings, "seed": seed, **flags}
    settings |= reading_for(schema, file, reading).model_dump(exclude={"categorical"})
    columns = checked(Columns, settings)
    if not columns.target:
        raise FedBoostError("the model does not name its target; give the column as --target")
    notations = {column_key(each.name): each.notation for each in schema.columns}
    expected = {key: each for key, each in notations.items() if each and each in _OF_CATEGORIES}
    return columns.expecting(expected)


def _rows(file: Path, columns: Columns, schema: Schema) -> tuple[ClientData, tuple[str, ...]]:
    """Return the file's rows, and notes on them.

    Columns that the model lacks are left out, since they would change which rows are kept to test.
    """
    client, notes = open_site(NAME, file, columns)
    wanted = {column_key(column.name) for column in schema.columns}
    held = client.X.columns if schema.named and has_names(client.X) else ()
    extra = tuple(name for name in held if column_key(name) not in wanted)
    if not extra:
        return client, notes
    return open_site(NAME, file, columns.model_copy(update={"drop": columns.drop + extra}))


def _verdict(site: SiteResult, loss: str) -> list[Table | str]:
    """Return the lines that compare the adapted model with the shared one and the site alone."""
    if not site.test_rows:
        return ["No rows were kept for testing."]
    losses = {"shared model": site.shared, "adapted": site.personal, "this site alone": site.alone}
    rows = [[name, number(value)] for name, value in losses.items() if value is not None]
    table = Table(["", loss], rows, f"On {counted(site.test_rows, 'test row')}")
    return [table, f"Against staying alone: {site_verdict(site)}."]
