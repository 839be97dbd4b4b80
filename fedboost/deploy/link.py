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

from fedboost.errors import FedBoostError
from fedboost.flower_internals import FINISHED, control_interface
from fedboost.server.experiment import app_manifest

Answer = TypeVar("Answer")

PORT = 8000
ControlHttpClient, control, Fab, build_fab_from_files = control_interface()


class Link:
    """Every method raises `httpx.TransportError` while the SuperLink is down."""

    def __init__(self, host: str, authority: Path | None) -> None:
        """Without the certificate of an `authority`, there is no TLS."""
        trusted = authority.read_bytes() if authority else None
        self._client = ControlHttpClient.from_server_address(
            f"{host}:{PORT}", insecure=not trusted, root_certificates=trusted, interceptors=[]
        )

    def register(self, name: str, public_key: bytes) -> None:
        self._client.RegisterNode(control.RegisterNodeRequest(name=name, public_key=public_key))

    def statuses(self) -> dict[int, Any]:
        """The runs since the SuperLink last started, by id."""
        runs = self._client.ListRuns(control.ListRunsRequest()).run_dict
        return {run: runs[run].status for run in runs}

    def active_run(self) -> int | None:
        statuses = self.statuses().items()
        return next((run for run, state in statuses if state.status != FINISHED), None)

    def start(self, settings: str) -> int:
        bundle = app_bundle(settings)
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        return int(self._client.StartRun(control.StartRunRequest(fab=fab)).run_id)

    def logs(self, run: int, after: float) -> Iterator[tuple[str, float]]:
        """The ServerApp's output with its timestamps, until the run ends."""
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


def app_bundle(settings: str) -> bytes:
    """A Flower app that holds no code: it names the apps of the fedboost that each side has."""
    manifest = app_manifest("fedboost.server.app:app", "fedboost.client.app:app", settings=settings)
    return bytes(build_fab_from_files({"pyproject.toml": manifest.encode()})[0])
