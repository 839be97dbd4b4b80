"""`fedboost deploy`, which writes a real deployment's folders, and the commands that change it."""

import shlex
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from fedboost.cli.options import PATH, flags, given
from fedboost.config import Experiment, Simulating

if TYPE_CHECKING:
    from fedboost.deploy.upkeep import Deployment

_SIMULATED = {"loader", "test", "client", "partition", "clients", "concentration"}
_OWN = {"data", "out", "overwrite", "resume"}
_DEPLOYMENT = click.option(
    "--deployment",
    type=PATH,
    help="The deployment, or its server's folder. Default: this folder, or else deployment.",
)
_NEW_PEERS = "Hand each site the new peers.toml in its folder. It then checks it, and restarts."
_NEW_RUN = "A run keeps the sites that it began with: give the next a new `out` in experiment.toml."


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
@click.option("--own-keys", is_flag=True, help="Leave it to each site to make its key.")
@click.option("--stock-nodes", is_flag=True, help="Run every site on Flower's stock SuperNode.")
@click.option("--stock-site", multiple=True, metavar="NAME", help="The same, for one. Repeatable.")
@flags(Experiment, without={*Simulating.model_fields, *_SIMULATED, *_OWN})
def deploy(
    experiment: Path | None,
    server: str,
    out: Path,
    own_keys: bool,
    stock_nodes: bool,
    stock_site: tuple[str, ...],
    **values: Any,
) -> None:
    """Write a deployment with TLS and keys: a folder for the server, and one for each site.

    Name the sites with --sites, or with the files of --data. The other flags, and the keys of an
    EXPERIMENT file, are those of `fedboost run`.
    """
    from fedboost.address import Address
    from fedboost.deploy.blueprint import plain_commands
    from fedboost.deploy.folders import write_deployment
    from fedboost.methods import method_named
    from fedboost.server.experiment import resolve

    settings, address = resolve(experiment, given(values)), Address.parse(server)
    out = out.expanduser()
    sites = write_deployment(settings, address, out, own_keys, stock_nodes, stock_site)

    click.echo(f"The server's folder: {shlex.quote(str(out / 'server'))}")
    for site in sites:
        todo = "" if site.data else ", where its rows go as data.csv"
        click.echo(
            f"The folder of {site.name}: {shlex.quote(str(out / 'sites' / site.label))}{todo}"
        )
    click.echo(f"For renewals only, to keep safe: {shlex.quote(str(out / 'authority'))}")
    if own_keys:
        click.echo(
            "\nEach site runs `fedboost site --make-key` in its folder, and sends you the public "
            "half. Then:\n\n    fedboost add-site NAME --public-key FILE"
        )
    where = "on this host, the server's first" if address.local else "on its own host"
    click.echo(f"\nIn each folder, {where}:\n\n    docker compose up --detach --build")
    ports = " (each on one host with its own --port)" if stock_nodes else ""
    click.echo(f"\nOr, in the folder of a site without Docker{ports}:\n")
    click.echo(indent(plain_commands(address, stock_nodes), "    "))
    if settings.secure:
        click.echo(
            "\n`fedboost site --check` prints a mark, which the sites compare among themselves."
        )
    if (stock_nodes or stock_site) and not method_named(settings.method).needs.all_clients:
        click.echo(
            f"\nA round on a stock node takes seconds, and this run has {settings.rounds:,}. "
            "--method exact usually needs a few dozen."
        )
    if not (settings.joint or settings.text or settings.task in ("text", "density")):
        click.echo("With --joint the sites also fit models together, which is usually better.")


@click.command("add-site")
@click.argument("name")
@click.option("--public-key", type=PATH, help="The .pub file of a key that the site made.")
@click.option("--data", type=PATH, help="File of its rows, to copy to its folder.")
@_DEPLOYMENT
def add_site(
    name: str, public_key: Path | None, data: Path | None, deployment: Path | None
) -> None:
    """Admit the site NAME to a deployment, and write its folder if it is new."""
    opened = _open(deployment)
    folder, admitted = opened.add(name, public_key, data)
    if folder:
        click.echo(f"The folder of {name}: {shlex.quote(str(folder))}")
    if admitted:
        click.echo(f"{name} may join, from the moment that the server has the new sites.toml.")
    else:
        click.echo("Once it has made its key, run this again with --public-key.")
    if admitted and opened.secure:
        click.echo(_NEW_PEERS)
    if not opened.awaits(name):
        click.echo(_NEW_RUN)


@click.command("remove-site")
@click.argument("name")
@_DEPLOYMENT
def remove_site(name: str, deployment: Path | None) -> None:
    """Shut the site NAME out of a deployment. Its folder is left as it is."""
    (opened := _open(deployment)).remove(name)
    click.echo(f"{name} is shut out, from the moment that the server has the new sites.toml.")
    if opened.secure:
        click.echo(_NEW_PEERS)
    click.echo(_NEW_RUN)


@click.command()
@click.option("--new-authority", is_flag=True, help="Replace ca.crt too, which every site holds.")
@_DEPLOYMENT
def renew(new_authority: bool, deployment: Path | None) -> None:
    """Give a deployment's server a new key and certificate."""
    opened = _open(deployment)
    click.echo(f"The certificate holds until {opened.renew(new_authority):%Y-%m-%d}.")
    click.echo("In the server's folder:\n\n    docker compose restart superlink proxy\n")
    trusted = opened.server / "keys/ca.crt"
    click.echo(
        f"Hand {trusted} to each site, which then restarts."
        if new_authority
        else "The sites need do nothing."
    )


def _open(folder: Path | None) -> "Deployment":
    from fedboost.deploy.upkeep import Deployment

    here = Path("sites.toml").exists() or Path("server/sites.toml").exists()
    return Deployment(folder.expanduser() if folder else Path("." if here else "deployment"))
