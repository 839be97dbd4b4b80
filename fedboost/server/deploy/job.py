"""Submitting a server folder's experiment, and following it across restarts of the SuperLink."""

import json
from collections.abc import Iterable
from contextlib import suppress

import httpx
from filelock import FileLock

from fedboost.base.config import Experiment
from fedboost.base.errors import FedBoostError
from fedboost.base.run_files import EXPERIMENT
from fedboost.protocol.flower_internals import COMPLETED, FINISHED
from fedboost.runs.folder import RunFolder
from fedboost.runs.report.terminal import print_summary
from fedboost.runs.summary import read_summary
from fedboost.server.experiment import as_toml, resolve
from fedboost.server.link import Link, patiently

_TRACEBACK = "ServerApp raised an exception"  # Flower's heading
_FAILURE = "ServerApp failed with exception: "


def submit(link: Link, experiment: Experiment) -> None:
    """Return once the run has finished, or raise with the reason why it has not."""
    if is_done(experiment):
        print(f"{experiment.out} already holds this run. For another, change `out` or remove it.")
    else:
        _follow(link, experiment)
    print_summary(read_summary(experiment.out), experiment.out)


def is_done(experiment: Experiment) -> bool:
    """Return whether the folder holds a finished run with these very settings."""
    if not RunFolder(experiment.out).finished:
        return False
    return as_toml(resolve(experiment.out / EXPERIMENT, {})) == as_toml(experiment)


def start_or_join(link: Link, experiment: Experiment) -> int:
    """Return the run that is under way, having started one if there is none.

    The job and a restarted server both call this, perhaps at once. One run comes of it.
    """
    settings = as_toml(experiment) | {"out": str(experiment.out.absolute()), "resume": True}
    with FileLock(experiment.out.parent / ".submitting"):
        return link.active_run() or link.start(json.dumps(settings))


def _follow(link: Link, experiment: Experiment) -> None:
    """Print the run's log until it ends, and start it again if the SuperLink forgets it."""
    run = 0
    relay = _Relay()
    while True:
        state = patiently(link.statuses, experiment.wait).get(run)
        if state is None and is_done(experiment):
            return
        # The stream breaks if the server restarts, or the run is silent for half a minute.
        with suppress(httpx.TransportError):
            if state is None:  # not yet started, or forgotten in a restart
                run = start_or_join(link, experiment)
                relay = _Relay()
            relay.pass_on(link.logs(run, relay.seen))
        if state is not None and state.status == FINISHED:
            if state.sub_status != COMPLETED:
                relay.explain()
                reason = state.details.removeprefix(_FAILURE)
                raise FedBoostError(reason or f"the run has {state.sub_status}")
            return


class _Relay:
    """Prints a run's log, but holds back the traceback that Flower adds to any failure."""

    def __init__(self) -> None:
        self.seen = 0.0
        self._traceback = ""

    def pass_on(self, pieces: Iterable[tuple[str, float]]) -> None:
        for text, timestamp in pieces:
            self.seen = timestamp
            for line in text.splitlines(keepends=True):
                if self._traceback or _TRACEBACK in line:
                    self._traceback += line
                else:
                    print(line, end="")

    def explain(self) -> None:
        """Print the traceback after all, if the failure is not one that the user can mend."""
        if FedBoostError.__name__ not in self._traceback:
            print(self._traceback, end="")
