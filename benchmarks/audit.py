"""A lower bound on ε, from canary rows in one private joint run: python -m benchmarks.audit

Each canary has a ward and a label that no other has together, and is in the data by the toss of a
coin. From the sums that the server saw, the audit guesses the tosses that it is surest of. So many
right guesses rule out any smaller ε (Steinke, Nasr and Jagielski, 2023). It can show a fault, but
never that there is none.
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import tomli_w
from scipy.optimize import brentq
from scipy.stats import binom

from benchmarks.speed.measure import print_header, print_row
from fedboost import ClientData, FedBoost, simulate
from fedboost.base.mode import DELTA
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import conform
from fedboost.models.joint.additive import Additive
from fedboost.protocol.privacy import noise
from fedboost.studies.output import quiet_log

WARDS, LABELS, SITES = 100, 20, 3
GUESSES = 200  # half of them "in", and half "out"
DOUBT = 0.05


def lower_bound(right, canaries, delta=DELTA):
    def too_likely(epsilon):
        tails = binom.sf(np.arange(right - 1, -2, -1), GUESSES, 1 / (1 + np.exp(-epsilon)))
        slope = np.max((tails[1:] - tails[0]) / np.arange(1, len(tails)))
        return tails[0] + 2 * canaries * delta * slope - DOUBT

    return brentq(too_likely, 0, 20) if too_likely(0) < 0 else 0.0


def right_guesses(epsilon, weakening, schema):
    rng = np.random.default_rng()
    present = rng.random((WARDS, LABELS)) < 0.5
    wards, labels = present.nonzero()
    rows = pd.DataFrame({"ward": [f"w{ward}" for ward in wards]})
    clients = {str(site): (rows[site::SITES], labels[site::SITES]) for site in range(SITES)}
    seen, update, noised = [], Additive.update, noise.noised

    def watched(fit, total, deviation):
        seen.append((fit.steps, total))
        update(fit, total, deviation)

    with (
        patch.object(Additive, "update", watched),
        patch.object(noise, "noised", lambda total, size: noised(total, size // weakening)),
        quiet_log(),
    ):
        strategy = FedBoost(joint=True, epsilon=epsilon, colluding=0, schema=schema)
        run = simulate(strategy, clients, evaluation_clients=0)

    # Each canary's score: how far the sums lie along what it would have added.
    scores, every = np.zeros(present.size), np.indices(present.shape).reshape(2, -1)
    table, agreed = pd.DataFrame({"ward": [f"w{ward}" for ward in every[0]]}), run.ensemble.schema
    canaries = ClientRows.training(ClientData("canaries", table, every[1]))
    X = conform(canaries, agreed).inputs.encoded(agreed.features)
    for steps, total in seen:
        if steps.values is None:  # a question of the survey
            continue
        vectors = steps.vectors(X, every[1].astype(float))
        scores += vectors @ (total - vectors.sum(axis=0) / 2)
    ranked = present.ravel()[np.argsort(scores)]
    return int((~ranked[: GUESSES // 2]).sum() + ranked[-GUESSES // 2 :].sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epsilon", type=float, default=1)
    epsilon = parser.parse_args().epsilon
    columns = {"ward": {"categories": [f"w{ward}" for ward in range(WARDS)]}}
    declared = {"format": 1, "target": {"labels": list(range(LABELS))}, "columns": columns}
    print_header("noise", "ε claimed", f"right of {GUESSES}", "ε is at least, with 95% confidence")
    with tempfile.TemporaryDirectory() as scratch:
        (schema := Path(scratch, "schema.toml")).write_text(tomli_w.dumps(declared))
        for name, weakening in (("as it is", 1), ("a tenth", 10)):
            right = right_guesses(epsilon, weakening, schema)
            print_row(name, epsilon, right, f"{lower_bound(right, WARDS * LABELS):.2f}")


if __name__ == "__main__":
    main()
