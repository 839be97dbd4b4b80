"""A connection to Ray that contacts no host the user did not name, and leaves nothing behind.

Every use of Ray's private parts is here. `tests/test_internals.py` fails if one of them changes.
"""

import logging
import os
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
import psutil
import ray
from ray._private import ray_constants, worker
from ray._private.grpc_utils import init_grpc_channel

from fedboost.base.errors import FedBoostError, last_line
from fedboost.base.log import log
from fedboost.base.offline import LOOPBACK, SETTINGS, environment

CONNECT_SECONDS = 5
LONGEST_SCRATCH_PARENT = 20  # Ray's sockets lie deep below it, and their paths may have 103 bytes
# The first binds a local Ray to loopback, where it would find its address by a route to a public
# name server. The second starts a new Ray, where it would join the last cluster started here.
LOCAL_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ADDRESS": "local"}
_QUIET = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
# Spare workers would only take memory, and Ray's usual low priority starves them on a busy machine.
_LOCAL_CONFIG = {"prestart_worker_first_driver": False, "worker_niceness": 0}
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def local_ray_environment(home: Path) -> dict[str, str]:
    """Return the variables for processes that start a local Ray, whose home folder is `home`.

    Ray asks three clouds' metadata services who it is unless ~/ray_bootstrap_config.yaml exists,
    and has no switch for that. A scratch home holds the file, so the user's own stays as it is.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    user_packages = os.environ.get("PYTHONUSERBASE") or site.getuserbase()
    return SETTINGS | LOCAL_RAY | {"HOME": str(home), "PYTHONUSERBASE": user_packages}


@contextmanager
def ray_session(address: str | None, cpus: int | None) -> Iterator[None]:
    """Be connected to Ray inside the block.

    A Ray that this process is already connected to is used as it is, and stays up. Otherwise the
    cluster at `address` is joined, or without one a private Ray with `cpus` processors (by default
    one a core) is started on loopback.
    """
    if ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            log.warning("Using the Ray that this process is connected to, not %s.", address)
        yield
        return
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray would keep its own handler
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.enter_context(_started(cpus) if address is None else _joined(address))
        yield


@contextmanager
def _started(cpus: int | None) -> Iterator[None]:
    """Run a private Ray inside the block."""
    parent = tempfile.gettempdir()
    if os.name == "posix" and len(parent) > LONGEST_SCRATCH_PARENT:
        parent = "/tmp"
    # Ray's own processes get a scratch home. Workers run the user's code, as it would run here.
    workers = {
        "HOME": str(Path.home()),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as home:
        try:
            with (
                environment(local_ray_environment(Path(home)) | _ONE_THREAD),
                # Ray read these on import. Under `uv run` it would build workers an environment.
                _constants(ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
            ):
                _connect(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    runtime_env={"env_vars": workers},
                    _temp_dir=home,
                    _system_config=dict(_LOCAL_CONFIG),
                )
            yield
        finally:
            _shut_down(home)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    """Be connected to an existing cluster inside the block."""
    on_loopback = address != "auto" and _reach(address) in LOOPBACK
    try:
        with _constants(ENABLE_RAY_CLUSTER=ray_constants.ENABLE_RAY_CLUSTER and not on_loopback):
            _connect(address)
        yield
    finally:
        ray.shutdown()


def _connect(address: str, **options: Any) -> None:
    try:
        # Naming the debugger has it put back: Ray replaces it with its own.
        with environment(SETTINGS | _QUIET | {"PYTHONBREAKPOINT": ""}):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:
        doing = "start Ray" if address == "local" else f"join the Ray cluster at {address}"
        raise FedBoostError(f"cannot {doing}: {last_line(error.__cause__ or error)}") from None


def _reach(address: str) -> str:
    """Return the address's host, having seen that it answers. Ray would try for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host = parts.hostname
        port = parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise FedBoostError(f"ray-address: write host:port or 'auto', not {address!r}")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        reason = error.strerror or error
        raise FedBoostError(f"cannot reach a Ray cluster at {address}: {reason}") from None
    with init_grpc_channel(parts.netloc, ray_constants.GLOBAL_GRPC_OPTIONS) as channel:
        try:
            grpc.channel_ready_future(channel).result(CONNECT_SECONDS)
        except grpc.FutureTimeoutError:
            raise FedBoostError(
                f"{address} does not answer as Ray does; give the port of `ray start --head`"
            ) from None
    return host


@contextmanager
def _constants(**values: Any) -> Iterator[None]:
    """Change some of Ray's constants inside the block."""
    before = {name: getattr(ray_constants, name) for name in values}
    vars(ray_constants).update(values)
    try:
        yield
    finally:
        vars(ray_constants).update(before)


def _shut_down(home: str) -> None:
    """Stop the Ray whose folder is `home`, and kill all its processes.

    Its agents and workers would outlive `ray.shutdown` by seconds, and write to that folder.
    """
    family = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(home in word for word in child.cmdline()):
                family += [child, *child.children(recursive=True)]
    node: Any = worker._global_node
    kinds = node.all_processes.values() if node else ()
    started = [each.process for kind in kinds for each in kind]
    ray.shutdown()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for process in started:  # Ray does not wait for the last that it kills, which stays a zombie
        process.kill()
        process.wait()
