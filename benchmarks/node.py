"""`fedboost site` on loopback: python -m benchmarks.node DATA [--parts twenty delay endurance]

twenty     Adult among twenty sites under engine `sites`, against engine `local`
delay      the hospitals and then the twenty, with 100 ms added each way to every site's link
endurance  one site's share of a core while idle, and its memory over 2,000 rounds

No run here is secure: each weighs models that the sites contribute.
"""

import argparse
import asyncio
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from fedboost.base.offline import stay_offline
from fedboost.server.experiment import resolve
from fedboost.sims import sites_engine
from fedboost.sims.simulation import run_experiment
from tests.deploy.live import Live, until

DELAY = 0.1
IDLE_SECONDS = 120


def slow_link(port):
    """The address of a relay that holds all bytes back by DELAY, in either direction."""
    loop, relays = asyncio.new_event_loop(), []

    async def carry(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**20):
                loop.call_later(DELAY, writer.write, data)
        loop.call_later(2 * DELAY, writer.close)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        relays.append(asyncio.current_task())  # the loop holds a task only weakly
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


def against_local(title, flags, scratch):
    flags, times = flags | {"secure": False, "out": scratch / "run", "overwrite": True}, []
    local = run_experiment(resolve(None, flags))
    experiment = resolve(None, flags | {"engine": "sites"})
    real = run_experiment(experiment, lambda stage, done: times.append(time.monotonic()))
    laps = [later - earlier for earlier, later in pairwise(times)]
    print(
        f"{title}: {len(real.history)} rounds, median {statistics.median(laps):.2f} s; "
        f"weights differ by {np.abs(real.weights - local.weights).max():.1e}"
    )


def twenty_sites(data):
    rows = {"data": data / "adult.csv.gz", "target": "income", "partition": "iid", "clients": 20}
    return rows | {"method": "exact", "contributors": 5}


def twenty(data, scratch):
    against_local("Twenty sites", twenty_sites(data), scratch)


def delay(data, scratch):
    direct, sites_engine.address_for = sites_engine.address_for, slow_link
    hospitals = {"data": data / "heart", "target": "num>0", "method": "exact"}
    against_local("The hospitals, delayed", hospitals, scratch)
    against_local("Twenty sites, delayed", twenty_sites(data), scratch)
    sites_engine.address_for = direct


def endurance(data, scratch):
    rows = pd.read_csv(min((data / "heart").glob("*.csv")), na_values="?")
    with Live(scratch) as live:
        live.start_superlink()
        allowed = {"allow-columns": list(rows.columns.drop("num")), "allow-targets": ["num>0"]}
        folder = live.site_folder("one", rows, secure=False, **allowed, **{"allow-models": True})
        supervisor = psutil.Process(live.start_site(folder).pid)
        until(live.link.online)
        [site] = supervisor.children()
        settings = {"target": "num>0", "sites": ["one"], "rounds": 2_000, "budget": 2}
        run = threading.Thread(target=live.run, kwargs=settings)
        run.start()
        for rounds in (100, 500, 1_000, 1_500, 2_000):
            until(lambda at=rounds: f",round {at}," in (folder / "record/sent.csv").read_text())
            print(f"After round {rounds:,}: {site.memory_info().rss / 1e6:.1f} MB")
        run.join()
        time.sleep(30)  # its polling slows down
        site.cpu_percent()
        time.sleep(IDLE_SECONDS)
        print(f"Idle: {site.cpu_percent():.2f}% of a core")


def main():
    parts = {part.__name__: part for part in (twenty, delay, endurance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    stay_offline()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
