"""`fedboost deploy`, which writes a real deployment's folders, and the commands that change it."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from fedboost.base.config import Experiment, Simulating
from fedboost.base.errors import listing, printable
from fedboost.cli.options import PATH, flags, given

if TYPE_CHECKING:
    from fedboost.base.address import Address
    from fedboost.server.deploy.folders import Written
    from fedboost.server.deploy.upkeep import Deployment

_SIMULATED = {"loader", "test", "client", "partition", "clients", "concentration"}
_OWN = {"data", "out", "overwrite", "resume"}
_DEPLOYMENT = click.option(
    "--deployment",
    type=PATH,
    help="The deployment, or its server's folder. Default: this folder, or else deployment.",
)
_NEW_RUN = "A run keeps the sites that it began with: give the next a new `out` in experiment.toml."


@click.command()
@click.argument("experiment", type=PATH, required=False)
@click.option(
    "--server",
    metavar="HOST[:PORT]",
    help="Where the sites reach the server; each then makes its own key. Default: one host.",
)
@click.option("--data", type=PATH, help="Folder with a file per site, to copy to each its own.")
@click.option(
    "--out", type=PATH, default="deployment", help="Folder to write. Default: deployment."
)
@click.option("--own-keys", is_flag=True, help="Have each site make its key, even on one host.")
@click.option("--stock-nodes", is_flag=True, help="Run every site on Flower's stock SuperNode.")
@click.option("--stock-site", multiple=True, metavar="NAME", help="The same, for one. Repeatable.")
@flags(Experiment, without={*Simulating.model_fields, *_SIMULATED, *_OWN})
def deploy(
    experiment: Path | None,
    server: str | None,
    out: Path,
    own_keys: bool,
    stock_nodes: bool,
    stock_site: tuple[str, ...],
    **values: Any,
) -> None:
    """Write a deployment with TLS and keys: a folder for the server, and one for each site.

    On a table the sites fit joint models, and the server gets only masked sums. A run that cannot
    be secure needs --no-secure.

    Name the sites with --sites, or with the files of --data. The other flags, and the keys of an
    EXPERIMENT file, are those of `fedboost run`.
    """
    from fedboost.base.address import Address
    from fedboost.server.choice import secure_unless_flagged
    from fedboost.server.deploy.folders import write_deployment
    from fedboost.server.experiment import resolve

    settings = resolve(experiment, given(values))
    address = Address.parse(server or "localhost")
    settings = secure_unless_flagged(settings, values)
    out = out.expanduser()
    own_keys = own_keys or server is not None
    written = write_deployment(settings, address, out, own_keys, stock_nodes, stock_site)
    for paragraph in (
        _what_was_chosen(written, out),
        _folders(written, out),
        _next_steps(written, address, out, own_keys, stock_nodes),
    ):
        click.echo(printable("\n".join(paragraph)) + "\n")


def _what_was_chosen(written: "Written", out: Path) -> Iterator[str]:
    """Yield the lines that say how the run protects the sites, and which columns it omits."""
    from fedboost.base.run_files import STATEMENT

    settings = written.experiment
    mode = settings.mode
    way = "Joint models" if mode.joint else f"Method {mode.method}"
    if mode.terms:
        yield f"{way} under secure sums, with differential privacy at ε = {mode.terms.epsilon:g}."
    elif mode.only_sums:
        yield f"{way} under secure sums: the server gets only totals over all sites."
    else:
        yield f"{way}, NOT secure: the server sees each site's own replies."
    yield f"The privacy statement: {_shown(out / 'server' / STATEMENT)}"
    left_out: dict[str, str] = {}  # why each column is left out
    for draft in written.drafts.values():
        left_out |= draft.left_out
    for why in sorted(set(left_out.values())):
        names = [name for name in left_out if left_out[name] == why]
        yield f"Left out of the sites' allow-columns, as {why}: {listing(names)}."
    persons = sorted({each.person for each in written.drafts.values() if each.person})
    if persons and mode.terms and not mode.terms.person:
        yield f"ε protects each row. To protect each person instead, give --person {persons[0]!r}."


def _folders(written: "Written", out: Path) -> Iterator[str]:
    """Yield a line for each folder that was written."""
    yield f"The server's folder: {_shown(out / 'server')}"
    for site in written.sites:
        todo = "" if site.data else ", where its rows go as data.csv"
        yield f"The folder of {site.name}: {_shown(out / 'sites' / site.label)}{todo}"
    yield f"For renewals only, to keep safe: {_shown(out / 'authority')}"


def _next_steps(
    written: "Written", address: "Address", out: Path, own_keys: bool, stock_nodes: bool
) -> Iterator[str]:
    """Yield the lines that say how to admit the sites and start the deployment."""
    from fedboost.server.deploy.blueprint import plain_commands
    from fedboost.strategies.methods import method_named

    settings = written.experiment
    if own_keys:
        where = "" if out == Path("deployment") else f" --deployment {_shown(out)}"
        yield "Hand each site its folder. Its README has it make a key, and send you one line."
        yield f"Save the lines in a file, and admit them:\n\n    fedboost admit FILE{where}\n"
        if settings.mode.only_sums:
            yield f"Then send {_shown(out / 'server/peers.toml')} to every site.\n"
    where = "on this host, the server's first" if address.local else "on its own host"
    yield f"In each folder, {where}:\n\n    docker compose up --detach --build\n"
    ports = " (each on one host with its own --port)" if stock_nodes else ""
    yield f"Or, in the folder of a site without Docker{ports}:\n"
    yield indent(plain_commands(address, stock_nodes, own_keys), "    ")
    if stock_nodes and not method_named(settings.method).needs.all_clients:
        yield (
            f"\nA round on a stock node takes seconds, and this run has {settings.rounds:,}. "
            "--method exact usually needs a few dozen."
        )


def _shown(path: Path) -> str:
    return shlex.quote(str(path))


@click.command()
@click.argument("files", type=click.Path(path_type=Path, allow_dash=True), nargs=-1, required=True)
@_DEPLOYMENT
def admit(files: tuple[Path, ...], deployment: Path | None) -> None:
    """Admit the sites whose public keys are in FILES: .pub files or saved mails, or - to paste."""
    from fedboost.data.tables.unpack import read_text

    opened = _open(deployment)
    texts = {
        str(path): sys.stdin.read() if path == Path("-") else read_text(path, None)
        for path in files
    }
    click.echo(printable(f"Admitted: {listing(opened.admit(texts), 200)}."))
    _say_what_is_next(opened)


def _say_what_is_next(opened: "Deployment") -> None:
    """Say whose keys are still awaited, or else that the roster is ready to hand out."""
    from fedboost.protocol import keys

    if awaited := opened.keyless():
        click.echo(printable(f"Still awaited: the keys of {listing(awaited, 200)}."))
    elif opened.secure:
        peers = opened.server / keys.PEERS
        click.echo(f"Every site has a key. Send {_shown(peers)} to each; a running one restarts.")
        mark = keys.roster_mark(keys.read_lines(peers))
        click.echo(f"Its mark, which each site's check must show: {mark}")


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
        click.echo("Once it has sent you its public key, give that to `fedboost admit`.")
    _say_what_is_next(opened)
    if not opened.awaits(name):
        click.echo(_NEW_RUN)


@click.command("remove-site")
@click.argument("name")
@_DEPLOYMENT
def remove_site(name: str, deployment: Path | None) -> None:
    """Shut the site NAME out of a deployment. Its folder is left as it is."""
    opened = _open(deployment)
    opened.remove(name)
    click.echo(f"{name} is shut out, from the moment that the server has the new sites.toml.")
    _say_what_is_next(opened)
    click.echo(_NEW_RUN)


@click.command()
@click.option("--new-authority", is_flag=True, help="Replace ca.crt too, which every site holds.")
@_DEPLOYMENT
def renew(new_authority: bool, deployment: Path | None) -> None:
    """Give a deployment's server a new key and certificate."""
    opened = _open(deployment)
    click.echo(f"The certificate holds until {opened.renew(new_authority):%Y-%m-%d}.")
    click.echo("In the server's folder:\n\n    docker compose restart superlink proxy\n")
    if new_authority:
        trusted = opened.server / "keys/ca.crt"
        click.echo(f"Hand {trusted} to each site, which then restarts.")
    else:
        click.echo("The sites need do nothing.")


def _open(folder: Path | None) -> "Deployment":
    from fedboost.server.deploy.upkeep import Deployment

    if folder:
        return Deployment(folder.expanduser())
    is_here = Path("sites.toml").exists() or Path("server/sites.toml").exists()
    return Deployment(Path("." if is_here else "deployment"))
