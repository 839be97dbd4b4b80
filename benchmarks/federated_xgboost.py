"""XGBoost's own federated training, a process for each site, on rows that `joint.py` has saved.

It needs the full `xgboost` package for Linux: `xgboost-cpu` is built without federated training.
"""

import argparse
import json
import multiprocessing.connection
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

MODELS, TREES = 5, 100
PARAMETERS = {"objective": "binary:logistic", "eta": 0.2, "max_depth": 6, "nthread": 1}
PORT = 19091  # no other program is on this network
HTTP2_PREFACE, HTTP2_FRAME_HEADER, HTTP2_HEADERS = 24, 9, 1


def refuse_unless_ready():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit(
            "XGBoost's server listens on every interface, with no password, so part cost runs only "
            "where loopback is the only one. On Linux:\n"
            "  unshare --map-root-user --net sh -c "
            "'ip link set lo up && python -m benchmarks.joint DATA --parts cost'"
        )
    with suppress(ImportError):
        import xgboost

        if xgboost.build_info()["USE_FEDERATED"]:
            return
    raise SystemExit(
        "Part cost needs a build of XGBoost with federated training:\n"
        "  pip uninstall xgboost-cpu && pip install --constraint constraints.txt xgboost"
    )


def train(folder, site, sites, port, models):
    """One site's part in each model, which leaves out one fold. The first site tests them."""
    import xgboost

    rows = dict(np.load(folder / "rows.npz"))
    kinds = np.where(rows["categorical"], "c", "q").tolist()

    def matrix(*arrays):
        return xgboost.DMatrix(*arrays, feature_types=kinds, enable_categorical=True, nthread=1)

    with xgboost.collective.CommunicatorContext(
        dmlc_communicator="federated",
        federated_server_address=f"127.0.0.1:{port}",
        federated_world_size=sites,
        federated_rank=site,
    ):
        boosters = []
        for fold in range(models):
            own = (rows["sites"] == site) & (rows["folds"] != fold)
            training = matrix(rows["X"][own], rows["y"][own])
            boosters.append(xgboost.train(PARAMETERS, training, TREES))
    if site == 0:
        margins = [
            booster.predict(matrix(rows["test"]), output_margin=True) for booster in boosters
        ]
        np.save(folder / "margins.npy", np.mean(margins, axis=0))


def relay(listener, counts):
    """Pass on one site's traffic, counting its bytes and the calls that it starts."""
    site, server = listener.accept()[0], socket.create_connection(("127.0.0.1", PORT))
    for end in (site, server):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def pass_down():
        with suppress(OSError):
            while data := server.recv(2**20):
                counts["down"] += len(data)
                site.sendall(data)

    threading.Thread(target=pass_down, daemon=True).start()
    with site.makefile("rb") as sent, suppress(OSError):
        server.sendall(sent.read(HTTP2_PREFACE))
        while header := sent.read(HTTP2_FRAME_HEADER):
            frame = header + sent.read(int.from_bytes(header[:3]))
            counts.update(up=len(frame), exchanges=int(header[3] == HTTP2_HEADERS))
            server.sendall(frame)


def wait_for(server):
    while server.is_alive():
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", PORT)):
            return
        time.sleep(0.05)
    raise SystemExit("XGBoost's server did not start")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", action="store_true", help="the traffic of one model, untimed")
    arguments = parser.parse_args()
    refuse_unless_ready()
    from xgboost.federated import run_federated_server

    folder, models = arguments.folder, 1 if arguments.count else MODELS
    sites = int(np.load(folder / "rows.npz")["sites"].max()) + 1
    forked = multiprocessing.get_context("fork").Process  # so that XGBoost is imported only once
    server = forked(target=run_federated_server, args=(sites, PORT), daemon=True)
    server.start()
    try:
        wait_for(server)
        listener, counts, ports = socket.create_server(("127.0.0.1", 0)), Counter(), [PORT] * sites
        if arguments.count:
            ports[0] = listener.getsockname()[1]
        workers = [
            forked(target=train, args=(folder, site, sites, port, models), daemon=True)
            for site, port in enumerate(ports)
        ]
        for worker in workers:
            worker.start()
        threading.Thread(target=relay, args=(listener, counts), daemon=True).start()
        while running := [worker.sentinel for worker in workers if worker.exitcode is None]:
            multiprocessing.connection.wait(running)
            if any(worker.exitcode for worker in workers):  # the others would wait for it forever
                raise SystemExit("a site failed")
    finally:
        server.kill()
    if arguments.count:
        (folder / "counts.json").write_text(json.dumps(counts))


if __name__ == "__main__":
    main()
