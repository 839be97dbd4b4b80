"""The process in which, under ε, a site makes its own model after it has replied.

How long that takes depends on its rows, so the server must not be able to time it. The task waits
in the store as `tuning.json`, and a site that was stopped meanwhile takes it up when it starts.
"""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context, RecordDict

from fedboost.base.config import checked
from fedboost.base.files import check_format, reading
from fedboost.base.log import log
from fedboost.base.run_files import FORMAT, TUNING
from fedboost.client.app import load_site
from fedboost.client.config import NodeConfig
from fedboost.client.guard import Guard
from fedboost.client.policy import policy_of
from fedboost.client.resident import ResidentStore
from fedboost.protocol.messages import Parcel
from fedboost.protocol.queries.evaluation import ScoreTestRows


def tune(node_config: dict[str, Any]) -> None:
    """Do the task that waits in the site's store."""
    store = Path(node_config["store"])
    try:
        with reading(store / TUNING, "task"):
            task = check_format((store / TUNING).read_bytes(), FORMAT)
        context = Context(0, 0, node_config, RecordDict(), task["run-config"])
        # It sums with nobody, so it needs no keys.
        guard = Guard(policy_of(checked(NodeConfig, node_config | {"peers": None})))
        opener = ResidentStore(load_site, guard.policy.pool)
        site = opener.open(context, Parcel(catalogue=task["catalogue"]))
        weights = np.array(task["weights"])
        query = ScoreTestRows(weights, task["kept"], int(weights.argmax()))
        # The catalogue may hold more than the question did, or have been written anew since.
        guard.agreed(query, site, str(site.plan().session))
        query.answer(site)
    except Exception as error:
        log.error("Site %r could not make its own model: %s", node_config["name"], error)
    (store / TUNING).unlink(missing_ok=True)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(19)  # so that it slows no reply
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    log.setLevel(logging.INFO)
    tune(json.load(sys.stdin))
