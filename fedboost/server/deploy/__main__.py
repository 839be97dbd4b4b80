"""What the server's two containers run, in the folder that holds `experiment.toml`."""

import signal
import sys
from pathlib import Path

import click

from fedboost.base.errors import FedBoostError
from fedboost.base.offline import stay_offline
from fedboost.base.run_files import EXPERIMENT
from fedboost.protocol import keys
from fedboost.server.deploy.job import submit
from fedboost.server.deploy.server import serve
from fedboost.server.experiment import resolve
from fedboost.server.link import Link

KEY_FOLDER = Path("/tmp/keys")  # where as-owner.sh puts the keys


@click.command()
@click.argument("role", type=click.Choice(["serve", "submit"]))
@click.option("--insecure", is_flag=True, help="Use neither TLS nor keys.")
def main(role: str, insecure: bool) -> None:
    # A container's first process ignores a signal that it does not handle.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    key_folder = None if insecure else KEY_FOLDER
    try:
        stay_offline()
        experiment = resolve(Path(EXPERIMENT), {})
        if experiment.out.parent != Path("runs"):
            raise FedBoostError(f"{EXPERIMENT}: out must be a folder in runs/, which the host sees")
        if role == "serve":
            sys.exit(serve(experiment, key_folder))
        authority = key_folder / keys.AUTHORITY if key_folder else None
        submit(Link("superlink", authority), experiment)
    except (FedBoostError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
