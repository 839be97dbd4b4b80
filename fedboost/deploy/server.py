"""The SuperLink of a server folder.

It keeps its state in memory. What must outlive it is in files: the sites' keys, and the run's
checkpoint. So each start registers the keys again, and takes up a run that was cut short.
"""

import subprocess
from pathlib import Path

from fedboost.config import Experiment
from fedboost.deploy import keys
from fedboost.deploy.job import start_or_join
from fedboost.deploy.link import PORT, Link, patiently
from fedboost.runs.folder import RunFolder

START_SECONDS = 120


def serve(experiment: Experiment, secrets: Path | None) -> int:
    """Run the SuperLink until it ends. Without a folder of `secrets` it admits anyone."""
    command = ["flower-superlink", "--host", "0.0.0.0", "--port", str(PORT)]
    if secrets:
        command += ["--enable-supernode-auth", f"--ssl-ca-certfile={secrets / keys.AUTHORITY}"]
        command += [f"--ssl-certfile={secrets / keys.CERTIFICATE}"]
        command += [f"--ssl-keyfile={secrets / keys.SERVER_KEY}"]
    else:
        command += ["--insecure"]
    admitted = keys.read_register(Path(keys.REGISTER)) if secrets else {}

    superlink = subprocess.Popen(command)
    try:
        link = Link("127.0.0.1", secrets and secrets / keys.AUTHORITY)
        patiently(link.statuses, START_SECONDS)
        for name, key in admitted.items():
            link.register(name, key)
        folder = RunFolder(experiment.out)
        if folder.resumable and not folder.finished:
            start_or_join(link, experiment)
        return superlink.wait()
    finally:
        superlink.kill()
