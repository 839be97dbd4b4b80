"""`fedboost site`: run one site, check it, or make its key."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from fedboost.base.errors import FedBoostError, printable
from fedboost.base.log import log
from fedboost.cli.options import PATH, flags, given
from fedboost.client.config import NODE, NodeConfig, read_node

_FLAGS = {
    "name",
    "data",
    "store",
    "record",
    "server",
    "keys",
    "insecure",
    "secure",
    "allow_columns",
    "allow_targets",
    "allow_models",
}
_PATHS = ("data", "store", "record", "keys")


@click.command()
@click.argument("config", type=PATH, required=False)
@click.option("--check", is_flag=True, help="Try its data, keys, clock and connection, and stop.")
@click.option("--make-key", is_flag=True, help="Make its key and the public half, and stop.")
@click.option(
    "--new-ledger", is_flag=True, help="Begin a ledger of ε, if it never had one, and stop."
)
@flags(NodeConfig, without=NodeConfig.model_fields.keys() - _FLAGS)
def site(config: Path | None, check: bool, make_key: bool, new_ledger: bool, **values: Any) -> None:
    """Serve one site's rows to a federation, until stopped.

    CONFIG is the site's node.toml, by default the one in this folder. Flags win over its keys.
    """
    values = given(values)
    values |= {key: Path(values[key]).expanduser().absolute() for key in _PATHS if key in values}
    if config is None and Path(NODE).exists():
        config = Path(NODE)
    if config is None and make_key:
        _make_key(values.get("keys", Path("keys")), values.get("name"))
        return
    if config is None and not values:
        raise FedBoostError(f"there is no {NODE} here; name the site's config, or go to its folder")
    settings = read_node(config, values)
    os.chdir(config.parent if config else ".")
    if make_key:
        _make_key(settings.keys, settings.name)
    elif new_ledger:
        _new_ledger(settings.record)
    elif check:
        _check(settings)
    else:
        _serve(settings)


def _make_key(folder: Path, name: str | None) -> None:
    """Make the site's key unless it has one, and print the public line to send."""
    from fedboost.base.files import write_atomically
    from fedboost.protocol import keys

    key_file = folder / keys.SITE_KEY
    public_file = folder / f"{keys.SITE_KEY}.pub"
    if key_file.exists():
        click.echo(f"{key_file} exists, and is kept.")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        keys.write_private(key_file, keys.site_key()[0])
    public_key = keys.read_site_key(key_file).public_key()
    line = f"{keys.public_line(public_key)} {name or ''}".strip()
    write_atomically(public_file, f"{line}\n")
    click.echo(
        f"Send this line, which is also in {public_file.name}, to whoever runs the server:\n"
    )
    click.echo(printable(line))


def _new_ledger(folder: Path) -> None:
    from fedboost.protocol.privacy.ledger import LEDGER, PrivacyLedger, has_ledger

    if has_ledger(folder):
        raise FedBoostError(f"{folder / LEDGER} exists, and holds what the site has spent")
    PrivacyLedger(folder)
    click.echo(f"Began {folder / LEDGER}. Back it up, and never put back an older copy.")


def _check(settings: NodeConfig) -> None:
    from fedboost.client.checkup import Checkup

    has_faults = False
    checkup = Checkup(settings)
    for what, sound, sentence in checkup.findings():
        has_faults |= not sound
        click.echo(printable(f"{'ok  ' if sound else 'MEND'}  {what}: {sentence}."))
    if checkup.draft:
        click.echo(printable(f"\nReview these lines, and put them in {NODE}:\n\n{checkup.draft}"))
    if has_faults:
        sys.exit(1)


def _serve(settings: NodeConfig) -> None:
    from fedboost.client.node import Node

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Node(settings).serve()
    except KeyboardInterrupt:
        log.info("Stopped.")
