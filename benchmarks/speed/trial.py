"""One timed process: `python -m benchmarks.speed.trial ENGINE WORK FOLDER`.

With `fit` for the engine, it fits the pool that the others read, so that none is timed on that.
"""

import json
import sys
from pathlib import Path

from benchmarks.speed.work import Clock, Work, read_pool, write_pool


def main(engine, fields, folder):
    work = Work(**json.loads(fields))
    if engine == "fit":
        write_pool(work, folder)
        return
    task = work, read_pool(work, folder), Clock(work, Path(folder) / "marks.npy")
    if engine == "bare":
        from benchmarks.speed import loop

        result = loop.run(*task)
    elif engine == "pfl":
        from benchmarks.speed import peer

        result = peer.run(*task)
    else:
        from benchmarks.speed import product

        result = product.run(*task, engine)
    (Path(folder) / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
