"""A program that runs commands until its own standard input closes, then ends all that they began.

The pipe closes however the launcher dies, even by SIGKILL, so nothing is ever left behind.
With `--until-exit` first, standard input is ignored and the command's own end is awaited.
With `--each-alone` first, one command's end does not end the others.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import groupby

import psutil

NEXT = "--and-also"  # between two commands
UNTIL_EXIT = "--until-exit"
EACH_ALONE = "--each-alone"
ENDED = "Ended:"  # begins the line that is then printed for a command that ends
SCRATCH_VARIABLE = "FEDBOOST_SCRATCH"  # the launcher's folder, which is removed if it dies


def main(words: list[str]) -> int:
    """Run the commands, and return the first one's exit status, or 1 if it had to be killed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    launcher = os.getppid()
    until_exit = words[0] == UNTIL_EXIT
    each_alone = words[0] == EACH_ALONE
    if until_exit or each_alone:
        words = words[1:]
    commands = [list(group) for is_gap, group in groupby(words, NEXT.__eq__) if not is_gap]
    children = [subprocess.Popen(command, stdin=subprocess.DEVNULL) for command in commands]

    awaited = children[0].wait if until_exit else sys.stdin.read
    listener = threading.Thread(target=awaited, daemon=True)
    listener.start()
    descendants = _watch(children, listener, each_alone)

    status = children[0].poll()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(descendants, timeout=3)
    if os.getppid() != launcher and SCRATCH_VARIABLE in os.environ:
        shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
    return 1 if status is None else status


def _watch(
    children: list[subprocess.Popen[bytes]], listener: threading.Thread, each_alone: bool
) -> set[psutil.Process]:
    """Wait until it is time to stop, and return every descendant that was seen meanwhile."""
    descendants: set[psutil.Process] = set()  # remembered, since orphans leave the tree
    running = list(children)
    with suppress(KeyboardInterrupt):
        while listener.is_alive():
            ended = [child for child in running if child.poll() is not None]
            if ended and not each_alone:
                break
            for child in ended:
                running.remove(child)
                print(ENDED, child.args, flush=True)
            listener.join(0.3)
            descendants.update(psutil.Process().children(recursive=True))
    descendants.update(psutil.Process().children(recursive=True))
    return descendants


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
