"""Runs a command until its own standard input closes, then ends all that the command started.

The pipe closes however the launcher dies, even by SIGKILL, so nothing is ever left behind.
With `--until-exit` first, standard input is ignored and the command's own end is awaited.
"""

import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    until_exit = command[0] == "--until-exit"
    child = subprocess.Popen(command[until_exit:], stdin=subprocess.DEVNULL)
    listener = threading.Thread(target=child.wait if until_exit else sys.stdin.read, daemon=True)
    listener.start()
    family: set[psutil.Process] = set()  # remembered, since orphans leave the tree
    with suppress(KeyboardInterrupt):
        while listener.is_alive() and child.poll() is None:
            listener.join(0.3)
            family.update(psutil.Process().children(recursive=True))
    family.update(psutil.Process().children(recursive=True))
    status = child.poll()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(family, timeout=3)
    return 1 if status is None else status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
