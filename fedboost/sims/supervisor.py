"""Runs commands until its own standard input closes, then ends all that they started.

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
EACH_ALONE = "--each-alone"
ENDED = "Ended:"  # begins the line that is then printed for a command that ends
SCRATCH_VARIABLE = "FEDBOOST_SCRATCH"  # the launcher's folder, which is removed if it dies


def main(words: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    until_exit, launcher = words[0] == "--until-exit", os.getppid()
    each_alone = words[0] == EACH_ALONE
    words = words[until_exit or each_alone :]
    commands = [list(group) for gap, group in groupby(words, NEXT.__eq__) if not gap]
    children = [subprocess.Popen(command, stdin=subprocess.DEVNULL) for command in commands]
    awaited = children[0].wait if until_exit else sys.stdin.read
    (listener := threading.Thread(target=awaited, daemon=True)).start()
    family: set[psutil.Process] = set()  # remembered, since orphans leave the tree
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
            family.update(psutil.Process().children(recursive=True))
    family.update(psutil.Process().children(recursive=True))
    status = children[0].poll()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(family, timeout=3)
    if os.getppid() != launcher and SCRATCH_VARIABLE in os.environ:
        shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
    return 1 if status is None else status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
