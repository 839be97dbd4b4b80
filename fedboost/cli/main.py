"""The `fedboost` command. Each subcommand imports what it needs only when it runs."""

import io
import logging
import sys
from pathlib import Path
from typing import Any

import click

from fedboost.base.config import Columns, Data, Experiment, Reading, checked
from fedboost.base.errors import FedBoostError
from fedboost.base.offline import stay_offline
from fedboost.base.run_files import MODEL
from fedboost.cli.compare import compare
from fedboost.cli.deploy import add_site, admit, deploy, remove_site, renew
from fedboost.cli.options import PATH, flags, given
from fedboost.cli.report import report
from fedboost.cli.reproduce import reproduce
from fedboost.cli.site import site
from fedboost.cli.sweep import sweep

INTERRUPTED = 130
AT = click.option("--at", multiple=True, help="Time at which to give survival. Repeatable.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fedboost", message="fedboost %(version)s")
def cli() -> None:
    """Learn the best mixture of fitted models from data that never leaves its clients."""


@cli.command()
@click.argument("experiment", type=PATH, required=False)
@flags(Experiment)
def run(experiment: Path | None, **values: Any) -> None:
    """Learn a mixture in a simulation. Flags win over the keys of an EXPERIMENT file."""
    from fedboost.cli.run import run_and_show

    run_and_show(experiment, given(values))


@cli.command()
@flags(Experiment, without={*Data.model_fields, "pool", "plugin", "sites"} - {"seed"})
def demo(**values: Any) -> None:
    """Learn a mixture on handwritten digits, split unevenly among 12 clients."""
    from fedboost.cli.run import run_and_show
    from fedboost.sims.demo import SETTINGS

    run_and_show(None, SETTINGS | given(values))


@cli.command()
@click.argument("experiment", type=PATH, required=False)
@click.option("--write-schema", type=PATH, help="Draft a file for --schema instead.")
@flags(Data)
def check(experiment: Path | None, write_schema: Path | None, **values: Any) -> None:
    """Read the data without training, and say what will hurt."""
    from fedboost.cli import check as checking
    from fedboost.server.experiment import resolve_data

    settings = resolve_data(experiment, given(values), drafting=bool(write_schema))
    if write_schema:
        checking.write_schema(settings, write_schema.expanduser())
    else:
        checking.show_check(settings)


@cli.command()
@click.argument("model", type=PATH)
@click.argument("file", type=PATH)
@click.option("--out", type=PATH, help="CSV file to write. Default: standard output.")
@click.option("--overwrite", is_flag=True, help="Replace that file, if it holds predictions.")
@click.option("--client", help="Use this simulated site's own model.")
@click.option("--plugin", multiple=True, help="Module to import first. Repeatable.")
@click.option("--backbones", multiple=True, help="Folder or hf:NAME that has its large models.")
@click.option("--carry", multiple=True, help="Column to copy to the output. Repeatable.")
@click.option("--threshold", help="Predict a label from this probability on: 0.2, or LABEL=0.2.")
@AT
@flags(Reading, without={"categorical"})
def predict(
    model: Path,
    file: Path,
    out: Path | None,
    overwrite: bool,
    client: str | None,
    plugin: tuple[str, ...],
    backbones: tuple[str, ...],
    carry: tuple[str, ...],
    threshold: str | None,
    at: tuple[str, ...],
    **values: Any,
) -> None:
    """Score the rows of FILE, in order, with a run folder or a MODEL file."""
    from fedboost.cli.predict import predict_file
    from fedboost.models.large import hub, parts

    parts.search_in(map(hub.folder_named, backbones))
    predict_file(model, file, out, overwrite, client, plugin, carry, threshold, at, given(values))


@cli.command()
@click.argument("model", type=PATH)
@click.option("--like", type=PATH, required=True, help="Rows that spell each category.")
@click.option("--out", type=PATH, default=Path("model.onnx"), help="Default: model.onnx.")
@click.option("--overwrite", is_flag=True, help="Replace that file, if it holds an export.")
@click.option("--client", help="Export this simulated site's own model.")
@click.option("--partial", is_flag=True, help="Leave out predictors that cannot be exported.")
@AT
@click.option("--plugin", multiple=True, help="Module to import first. Repeatable.")
@flags(Reading, without={"categorical"})
def export(
    model: Path,
    like: Path,
    out: Path,
    overwrite: bool,
    client: str | None,
    partial: bool,
    at: tuple[str, ...],
    plugin: tuple[str, ...],
    **values: Any,
) -> None:
    """Write a run's MODEL, or a model file, as one ONNX file that takes raw columns."""
    from fedboost.cli.export import export_model

    export_model(model, like, out, overwrite, client, partial, at, plugin, given(values))


@cli.command()
@click.argument("model", type=PATH)
@click.argument("file", type=PATH)
@click.option("--out", type=PATH, default=Path(MODEL), help=f"File to write. Default: {MODEL}.")
@click.option("--overwrite", is_flag=True, help="Replace that file, if it holds a model.")
@click.option("--models", help="module:function that chooses the site's own models.")
@click.option("--plugin", multiple=True, help="Module to import first. Repeatable.")
@flags(Columns, without={"categorical", "text", "domain", "task", "schema"})
def adapt(
    model: Path,
    file: Path,
    out: Path,
    overwrite: bool,
    models: str | None,
    plugin: tuple[str, ...],
    **values: Any,
) -> None:
    """Tune the joint MODEL of a run on a site's own FILE, with no server."""
    from fedboost.cli.adapt import adapt_file

    adapt_file(model, file, out, overwrite, models, plugin, given(values))


@cli.command()
@click.argument("texts", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="Pool folder to write.")
@click.option(
    "--order",
    "orders",
    type=click.IntRange(1, 3),
    multiple=True,
    default=(1, 2, 3),
    help="Order of the models. Repeatable. Default: 1 2 3.",
)
@click.option(
    "--pieces",
    type=click.IntRange(1),
    default=1,
    help="Also fit models on this many parts of each.",
)
@click.option("--encoding", help=Reading.model_fields["encoding"].description)
def pretrain(
    texts: tuple[Path, ...], out: Path, orders: tuple[int, ...], pieces: int, encoding: str | None
) -> None:
    """Fit n-gram models on public TEXTS, files or folders, and write a pool."""
    from fedboost.cli.pretrain import pretrain_pool

    pretrain_pool(texts, out, orders, pieces, checked(Reading, {"encoding": encoding}))


_DEPLOYING = deploy, admit, add_site, remove_site, renew, site
for command in (report, compare, reproduce, sweep, *_DEPLOYING):
    cli.add_command(command)


def main() -> None:
    """Run the command, and turn a failure into one message on standard error and a status."""
    stay_offline()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may lack a letter of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("fedboost").setLevel(logging.INFO)
    try:
        cli(prog_name="fedboost", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Interrupted. If a run had begun, --resume carries it on.", err=True)
        sys.exit(INTERRUPTED)
    except FedBoostError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'cannot read or write'}: {error.strerror or error}")
