"""`fedboost deploy`: write the folders of a real deployment, and say how to start them."""

import shlex
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from fedboost.cli.options import PATH, flags, given
from fedboost.config import Experiment, Simulating

_SIMULATED = {"loader", "test", "client", "partition", "clients", "concentration"}
_OWN = {"data", "out", "overwrite", "resume"}


@click.command()
@click.argument("experiment", type=PATH, required=False)
@click.option(
    "--server",
    default="localhost",
    metavar="HOST[:PORT]",
    help="Where the sites reach the server. Default: localhost:8443, for one host.",
)
@click.option("--data", type=PATH, help="Folder with a file per site, to copy to each its own.")
@click.option(
    "--out", type=PATH, default="deployment", help="Folder to write. Default: deployment."
)
@flags(Experiment, without={*Simulating.model_fields, *_SIMULATED, *_OWN})
def deploy(experiment: Path | None, server: str, out: Path, **values: Any) -> None:
    """Write a deployment with TLS and keys: a folder for the server, and one for each site.

    Name the sites with --sites, or with the files of --data. The other flags, and the keys of an
    EXPERIMENT file, are those of `fedboost run`.
    """
    from fedboost.deploy.folders import plain_commands, write_deployment
    from fedboost.deploy.parties import Address
    from fedboost.methods import method_named
    from fedboost.server.experiment import resolve

    settings, address = resolve(experiment, given(values)), Address.parse(server)
    out = out.expanduser()
    sites = write_deployment(settings, address, out)

    click.echo(f"The server's folder: {shlex.quote(str(out / 'server'))}")
    for site in sites:
        todo = "" if site.data else ", where its rows go as data.csv"
        click.echo(
            f"The folder of {site.name}: {shlex.quote(str(out / 'sites' / site.label))}{todo}"
        )
    where = "on this host, the server's first" if address.local else "on its own host"
    click.echo(f"\nIn each folder, {where}:\n\n    docker compose up --detach --build")
    click.echo(
        "\nOr, in the folder of a site without Docker (each on one host with its own --port):\n"
    )
    click.echo(indent(plain_commands(address), "    "))
    if not method_named(settings.method).needs.all_clients:
        click.echo(
            f"\nA deployed round takes seconds, and this run has {settings.rounds:,}. "
            "--method exact usually needs a few dozen."
        )
    if not (settings.joint or settings.text or settings.task in ("text", "density")):
        click.echo("With --joint the sites also fit models together, which is usually better.")
