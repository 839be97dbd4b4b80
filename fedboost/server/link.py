"""A SuperLink's control routes: registering keys, and starting and following a run.

This uses the client behind the `flwr` command. The command itself exits with 0 when a run fails,
and takes seconds to start.
"""

import hashlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx

from fedboost.base.errors import FedBoostError
from fedboost.protocol import keys
from fedboost.protocol.flower_internals import FINISHED, control_interface
from fedboost.server.experiment import app_manifest

Answer = TypeVar("Answer")

PORT = 8000
ControlHttpClient, control, Fab, build_fab_from_files = control_interface()


class Link:
    """A client of a SuperLink. Every method raises `httpx.TransportError` while that is down."""

    def __init__(self, host: str, authority: Path | None, port: int = PORT) -> None:
        """Prepare the connection. Without the certificate of an `authority`, there is no TLS."""
        trusted = authority.read_bytes() if authority else None
        self._client = ControlHttpClient.from_server_address(
            f"{host}:{port}", insecure=not trusted, root_certificates=trusted, interceptors=[]
        )

    def register(self, name: str, public_key: bytes) -> int:
        """Let a site's key join, and return the id of its node."""
        request = control.RegisterNodeRequest(name=name, public_key=public_key)
        return int(self._client.RegisterNode(request).node_id)

    def unregister(self, node: int) -> None:
        """Shut a node out. Its key cannot be registered again until the SuperLink restarts."""
        self._client.UnregisterNode(control.UnregisterNodeRequest(node_id=node))

    def online(self) -> int:
        """Return how many nodes are online."""
        nodes = self._client.ListNodes(control.ListNodesRequest()).nodes_info
        return sum(node.status == "online" for node in nodes)

    def statuses(self) -> dict[int, Any]:
        """Return the status of each run since the SuperLink last started, by id."""
        runs = self._client.ListRuns(control.ListRunsRequest()).run_dict
        return {run: runs[run].status for run in runs}

    def active_run(self) -> int | None:
        """Return the id of a run that has not finished, if there is one."""
        statuses = self.statuses().items()
        return next((run for run, state in statuses if state.status != FINISHED), None)

    def start(self, settings: str, bundle: bytes | None = None) -> int:
        """Start a run, and return its id.

        The settings go beside the bundle, which `fedboost site` never fetches.
        """
        bundle = bundle or app_bundle()
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        request = control.StartRunRequest(fab=fab)
        request.override_config["settings"].string = settings
        return int(self._client.StartRun(request).run_id)

    def logs(self, run: int, after: float) -> Iterator[tuple[str, float]]:
        """Yield the ServerApp's output with its timestamps, until the run ends."""
        request = control.StreamLogsRequest(run_id=run, after_timestamp=after)
        for piece in self._client.StreamLogs(request):
            yield piece.log_output, piece.latest_timestamp


def patiently(ask: Callable[[], Answer], seconds: float) -> Answer:
    """Ask a SuperLink that may still be starting."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return ask()
        except httpx.TransportError as error:
            if time.monotonic() > deadline:
                raise FedBoostError(
                    f"the SuperLink did not answer within {seconds:g} s ({error})"
                ) from None
            time.sleep(0.5)


def superlink_command(host: str, port: int, key_folder: Path | None) -> list[str]:
    """Return the command that runs a SuperLink. Without keys it has no TLS, and admits anyone."""
    command = ["flower-superlink", "--host", host, "--port", str(port)]
    if key_folder is None:
        return [*command, "--insecure"]
    return [
        *command,
        "--enable-supernode-auth",
        f"--ssl-ca-certfile={key_folder / keys.AUTHORITY}",
        f"--ssl-certfile={key_folder / keys.CERTIFICATE}",
        f"--ssl-keyfile={key_folder / keys.SERVER_KEY}",
    ]


def app_bundle(server: str = "fedboost.server.app:app") -> bytes:
    """Return a Flower app that holds no code, and names the apps that each side has installed."""
    manifest = app_manifest(server, "fedboost.client.app:app", settings="")
    return bytes(build_fab_from_files({"pyproject.toml": manifest.encode()})[0])
