"""Keeping Flower and Ray from contacting hosts that the user did not name."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray reports even that statistics are off. Port 0 can have no listener.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:0/",
}
# Binds a local Ray to loopback. Otherwise it finds its address by a route to a public name server.
# And starts a new one, where Ray would join whichever cluster was last started on this machine.
LOCAL_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ADDRESS": "local"}


def stay_offline() -> None:
    """Turn off telemetry and update checks in this process and in those that it starts."""
    os.environ.update(SETTINGS)
    # Flower reads its switch once, on import, which the user's program may have done already.
    if telemetry := sys.modules.get("flwr.supercore.telemetry"):
        vars(telemetry)["FLWR_TELEMETRY_ENABLED"] = "0"


def local_ray_environment(home: Path) -> dict[str, str]:
    """The variables for processes that start a local Ray, with `home` as their home folder.

    Ray asks three clouds' metadata services who it is unless ~/ray_bootstrap_config.yaml exists,
    and has no switch for that. A scratch home holds the file, so the user's own stays as it is.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    user_packages = os.environ.get("PYTHONUSERBASE") or site.getuserbase()
    return SETTINGS | LOCAL_RAY | {"HOME": str(home), "PYTHONUSERBASE": user_packages}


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
