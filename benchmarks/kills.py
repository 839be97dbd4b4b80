"""Kill a run at random moments, resume it, and compare: python -m benchmarks.kills DATA_FOLDER

Each trial is killed once, by SIGKILL, at a moment drawn from the time between its run folder's
first file and an unbroken run's end. Its weights and history must equal the unbroken run's.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def start(data, out):
    line = [sys.executable, "-m", "fedboost", "run", "--data", data / "heart", "--target", "num>0"]
    line += ["--budget", "8", "--rounds", "2000", "--dropout", "0.1", "--resume", "--out", out]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL)
    while not (out / "setup.json").exists() and process.poll() is None:
        time.sleep(0.005)
    return process


def results(out):
    return [(out / name).read_bytes() for name in ("weights.csv", "history.csv")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds heart/")
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    rng, equal, kills = random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        process, began = start(arguments.data, Path(scratch, "unbroken")), time.monotonic()
        process.wait()
        span = time.monotonic() - began
        while kills < arguments.kills:
            out = Path(tempfile.mkdtemp(dir=scratch))
            process = start(arguments.data, out)
            time.sleep(rng.uniform(0, span))
            process.kill()
            if process.wait() != 0:  # else it had already ended
                kills += 1
                resumed = start(arguments.data, out).wait() == 0
                equal += resumed and results(out) == results(Path(scratch, "unbroken"))
    print(f"{equal} of {kills} killed runs resumed to the unbroken run's weights and history")


if __name__ == "__main__":
    main()
