"""Running a trial in a process of its own, and reporting figures."""

import json
import os
import platform
import statistics
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.work import Work

ROOT = Path(__file__).parents[2]
SAMPLE_SECONDS = 2  # a sample of Ray's processes takes 40 ms of a core that a worker needs
# Engines local and ray see to these themselves. The others are given the same advantages.
LEVELLING = {
    "bare": {"OMP_NUM_THREADS": "1"},
    "pfl": {"OMP_NUM_THREADS": "1"},
    "flower": {"RAY_worker_niceness": "0"},
}


@dataclass(frozen=True)
class Usage:
    started: float
    seconds: float
    memory: int  # the peak, in bytes, of the process and all that it started
    processor: float  # seconds, of the process and the children that it waited for


def measured(command, environment=None):
    """Run a command. Pages that its processes share are counted once."""
    peak, done = 0, threading.Event()

    def sample(root):
        nonlocal peak
        while not done.wait(SAMPLE_SECONDS):
            with suppress(psutil.Error):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(map(_memory, family)))

    with tempfile.TemporaryFile("w+") as output:
        started = time.time()
        process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output)
        threading.Thread(target=sample, args=[process], daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.time() - started
        done.set()
        if status:
            output.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{output.read()[-3000:]}")
    # Samples can miss a short peak, but the kernel knows that of the largest process.
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(started, seconds, max(peak, largest), usage.ru_utime + usage.ru_stime)


def _memory(process):
    with suppress(psutil.Error):
        info = process.memory_full_info()
        return getattr(info, "pss", info.uss)
    return 0


@dataclass(frozen=True)
class Trial:
    work: Work
    usage: Usage
    ends: np.ndarray  # of each round, in seconds from the launch
    resident: np.ndarray  # the server's bytes after the last untimed round, and the last round
    result: dict

    @property
    def round_seconds(self):
        work = self.work
        return (self.ends[-1] - self.ends[work.untimed - 1]) / (work.rounds - work.untimed)

    @property
    def updates_a_second(self):
        return self.work.cohort / self.round_seconds


def run_trial(engine, work, folder, python=sys.executable):
    if not (folder / work.pool_name).exists():
        measured(_command(sys.executable, "fit", work, folder))
    usage = measured(_command(python, engine, work, folder), os.environ | LEVELLING.get(engine, {}))
    ends, resident = np.load(folder / "marks.npy").T
    result = json.loads((folder / "result.json").read_text())
    if result.get("replies", wanted := work.rounds * work.cohort) != wanted:
        raise SystemExit(f"{engine} got {result['replies']} replies, not {wanted}")
    return Trial(work, usage, ends - usage.started, resident[[work.untimed - 1, -1]], result)


def _command(python, engine, work, folder):
    return [python, "-m", "benchmarks.speed.trial", engine, json.dumps(asdict(work)), folder]


def spread(values, digits=0):
    """The median, and the range if there are several."""
    values = list(values)
    low, middle, high = (f"{pick(values):,.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low}–{high})" if len(values) > 1 else middle


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_machine():
    memory, busy = psutil.virtual_memory().total / 1e9, psutil.cpu_percent(0.5)
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores ({busy:.0f}% busy "
        f"beforehand), {memory:.0f} GB, Python {platform.python_version()}"
    )
