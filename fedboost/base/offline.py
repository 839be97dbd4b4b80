"""Keeping Flower and Ray from contacting hosts that the user did not name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray reports even that statistics are off. Port 0 can have no listener.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:0/",
}
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def stay_offline() -> None:
    """Turn off telemetry and update checks in this process and in those that it starts.

    A proxy that the environment names is kept from catching what is sent to this host.
    """
    os.environ.update(SETTINGS)
    if not any(name.lower() in _PROXY_VARIABLES for name in os.environ):
        return
    given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    hosts = [host.strip() for host in given.split(",") if host.strip()]
    if "*" not in hosts:
        direct = ",".join(dict.fromkeys([*hosts, *LOOPBACK]))
        os.environ.update(no_proxy=direct, NO_PROXY=direct)


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for the processes started inside the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
