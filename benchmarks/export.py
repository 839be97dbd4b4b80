"""Exports against `fedboost predict`, and their speed, where only onnxruntime and NumPy exist."""

import argparse
import gzip
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import version
from pathlib import Path

import fedboost
from benchmarks.joint import settings_of
from fedboost.studies.output import quiet_log

PRODUCTION = """
import csv, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
rows, feed = list(csv.DictReader(open("rows.csv"))), {}
for each in session.get_inputs():
    cells = [row[each.name] for row in rows]
    if each.type == "tensor(double)":
        feed[each.name] = numpy.array([["nan" if c in ("", "?") else c] for c in cells], float)
    else:
        feed[each.name] = numpy.array(cells, object)[:, None]
found = session.run(None, feed)[-1].reshape(len(rows), -1)
answers = [row[-found.shape[1]:] for row in csv.reader(open("expected.csv"))]
expected = numpy.array(answers[1:], float)
worst = abs((found - expected) / (expected if found.shape[1] == 1 else 1)).max()
times = []
for at in range(0, len(rows), len(rows) // 500):
    one, start = {name: cells[at : at + 1] for name, cells in feed.items()}, time.perf_counter()
    session.run(None, one)
    times.append(time.perf_counter() - start)
print(f"{worst:.0e} | {1000 * numpy.median(times):.2f} ms")
"""


def rows_of(path):
    if path.is_file():
        return gzip.decompress(path.read_bytes()).decode()
    files = [file.read_text().splitlines(keepends=True) for file in sorted(path.iterdir())]
    return "".join([files[0][0], *(line for lines in files for line in lines[1:])])


def measure(name, data, joint, folder, python):
    def command(*words):
        return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout

    settings = settings_of(name, data)
    with quiet_log():
        run = fedboost.run(**settings, joint=joint)
    run.ensemble.save(folder / "model.fedboost")
    (folder / "rows.csv").write_text(rows_of(settings["data"]))
    product = sys.executable, "-m", "fedboost"
    command(*product, "export", "model.fedboost", "--like", "rows.csv", "--overwrite")
    command(
        *product, "predict", "model.fedboost", "rows.csv", "--out", "expected.csv", "--overwrite"
    )
    sizes = run.summary["pool_bytes"], (folder / "model.onnx").stat().st_size
    cells = [name, "default" if joint else "`--no-joint`", len(run.ensemble.pool)]
    cells += [
        *(f"{size / 1e6:.2f} MB" for size in sizes),
        command(python, "-c", PRODUCTION).strip(),
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=["hospitals", "adult", "ames"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(bare := Path(scratch, "bare"), with_pip=True)
        pins = [f"{name}=={version(name)}" for name in ("numpy", "onnxruntime")]
        subprocess.run([bare / "bin/pip", "install", "--quiet", "--no-deps", *pins], check=True)
        print("| Table | Run | Predictors | Whole pool | Export | Largest difference | One row |")
        print("| --- | --- | --- | --- | --- | --- | --- |")
        for name in options.tables:
            for joint in True, False:
                measure(name, options.data.absolute(), joint, Path(scratch), bare / "bin/python")


if __name__ == "__main__":
    main()
