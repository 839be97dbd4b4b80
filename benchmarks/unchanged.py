"""Check that a change to the code changes no result.

    python -m benchmarks.unchanged record before.json      # on the earlier commit
    python -m benchmarks.unchanged compare before.json     # on yours

There is a small case for each method, protection and task. A case's weights, models and byte counts
must be the same to the bit, and the figures of its summary to nine digits. Record and compare on
one machine, since another processor may round otherwise. Words after the file's name choose the
cases whose names begin with them.
"""

import hashlib
import json
import math
import os
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture

import fedboost
from fedboost.client import guard
from fedboost.protocol.privacy import noise

SCHEMA = """format = 1

[target]
name = "{target}"
{values}

[columns]
age = {{ range = [0, 100] }}
dose = {{ range = [0, 10], gaps = true }}
ward = {{ categories = ["north", "south", "east"] }}
"""
TARGETS = {
    "ill": 'labels = ["no", "yes"]',
    "stage": 'labels = ["early", "late", "middle"]',
    "days": "range = [-20, 40]",
}
WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "rug", "and", "slept"]
SITES = ["basel", "bern", "chur"]
CARD_BYTES = 32 + 103  # a key, and a signature of the commonest length


def linear_only(task):
    return {"linear": LogisticRegression() if task == "classification" else Ridge()}


def visits(count=360, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": rng.choice(SITES, count),
            "age": rng.integers(20, 80, count),
            "dose": rng.normal(5, 2, count).round(2).clip(0, 10),
            "ward": rng.choice(["north", "south", "east"], count),
            "heavy": rng.choice([0.5, 1, 3], count),
        }
    )
    risk = (frame["age"] - 50) / 10 + 2 * (frame["ward"] == "north") + rng.logistic(size=count)
    frame["ill"] = np.where(risk > 0.5, "yes", "no")
    frame["stage"] = np.select([risk < -0.5, risk < 1.5], ["early", "middle"], "late")
    frame["days"] = (10 + 3 * risk).round(2)
    frame.loc[rng.random(count) < 0.1, "dose"] = np.nan
    return frame


def write_inputs():
    """Write the tables, schemas and pools that the cases name, in the working folder."""
    rows = visits()
    public = visits(120, seed=1).fillna(5)
    for target, values in TARGETS.items():
        rows[["site", "age", "dose", "ward", target]].to_csv(f"{target}.csv", index=False)
        Path(f"{target}.toml").write_text(SCHEMA.format(target=target, values=values))
        kind = Ridge if target == "days" else LogisticRegression
        models = {
            f"part-{part}": kind().fit(public[["age"]][part::6], public[target][part::6])
            for part in range(6)
        }
        fedboost.Pool(models).save(f"{target}-pool")
    rows[["site", "age", "dose", "ward", "heavy", "ill"]].to_csv("weighted.csv", index=False)

    rng = np.random.default_rng(2)
    lines = [" ".join(rng.choice(WORDS, 8)) for _ in range(90)]
    pd.DataFrame({"site": rng.choice(SITES, 90), "line": lines}).to_csv("lines.csv", index=False)


def table_cases():
    """Yield each case's name and its settings for `fedboost.run`."""
    contributed = {"models": "benchmarks.unchanged:linear_only"}
    for target in TARGETS:
        data = {"data": f"{target}.csv", "target": target, "client": "site"}
        given = data | {"pool": f"{target}-pool"}
        private = {"epsilon": 8, "schema": f"{target}.toml"}
        yield f"joint/plain/{target}", data
        yield f"joint/masked/{target}", data | {"secure": True}
        yield f"joint/noised/{target}", data | private
        yield f"pool/adaptive/{target}", given | {"budget": 3, "rounds": 30}
        yield f"pool/exact/{target}", given | {"method": "exact"}
        yield f"pool/masked/{target}", given | {"secure": True}
        yield f"pool/noised/{target}", given | private
        yield f"contributed/exact/{target}", data | contributed | {"method": "exact"}

    data = {"data": "ill.csv", "target": "ill", "client": "site"}
    given = data | {"pool": "ill-pool", "rounds": 30}
    worst = {"strategy": "aflboost"}
    yield "pool/no-cache", given | {"budget": 3, "cache": 0}
    yield "pool/small-cache", given | {"budget": 2, "cache": 3, "ledger": False}
    yield "pool/bytes", given | {"budget": "12kB", "dropout": 0.2, "keep": 2}
    yield "pool/paper", given | {"method": "paper", "budget": 3}
    yield "pool/em", given | {"method": "em", "prune_tolerance": 0.01}
    yield "pool/brier", given | {"method": "exact", "loss": "brier", "dropout": 0.2}
    yield "pool/balanced", given | {"method": "exact", "class_weight": "balanced"}
    yield "pool/masked-balanced", given | {"secure": True, "class_weight": "balanced"}
    yield "pool/masked-bytes", given | {"secure": True, "budget": "12kB", "schema": "ill.toml"}
    yield "worst/adaptive", given | worst | {"budget": 3}
    yield "worst/exact", given | worst | {"method": "exact", "domain": "ward"}
    yield "worst/masked", given | worst | {"secure": True, "domain": "ward"}
    yield "worst/joint", data | worst | contributed
    yield "contributed/adaptive", data | {"joint": False, "rounds": 20}
    yield "joint/declared", data | {"schema": "ill.toml", "budget": "60kB"}
    yield "joint/masked-declared", data | {"schema": "ill.toml", "secure": True}
    yield "joint/noised-pool", given | {"joint": True, "epsilon": 8, "schema": "ill.toml"}

    weighted = data | {"data": "weighted.csv", "weight": "heavy"}
    yield "joint/weighted", weighted
    yield "joint/masked-weighted", weighted | {"secure": True}

    symbols = {"data": "ill.csv", "target": "ward", "client": "site", "task": "density"}
    yield "density/symbols", symbols | {"point_masses": True, "divergence": True, "rounds": 20}
    yield "text/adaptive", {"data": "lines.csv", "text": "line", "client": "site", "rounds": 20}


def density_over_features():
    X, _ = make_blobs(240, 2, random_state=0)
    models = [GaussianMixture(count, random_state=0).fit(X[:60]) for count in (1, 2, 3)]
    clients = {
        name: fedboost.ClientData(name, X[60 + at :: 3], None) for at, name in enumerate(SITES)
    }
    return fedboost.simulate(fedboost.FedBoost(models, method="exact"), clients, 30)


def carried_on(second, **keys):
    """Run for three rounds, and then again with the `second` settings."""
    keys |= {"data": "ill.csv", "target": "ill", "client": "site"}
    with tempfile.TemporaryDirectory() as folder:
        first = Path(folder, "first")
        fedboost.run(**keys, rounds=3, out=first)
        again = {"out": first, "resume": True} if second == "resume" else {"start_from": first}
        return fedboost.run(**keys, rounds=20, **again)


def cases():
    """Return a function for each case, by name, that runs it."""
    found = {name: lambda keys=keys: fedboost.run(**keys) for name, keys in table_cases()}
    found["density/features"] = density_over_features
    found["again/resumed"] = lambda: carried_on("resume", pool="ill-pool", budget=3)
    found["again/masked"] = lambda: carried_on("start", secure=True)
    return found


@contextmanager
def fixed_randomness():
    """Replace the system's randomness, which names a secure run and draws its noise."""
    rng = np.random.default_rng(0)

    def noised(total, deviation):
        return total + np.rint(rng.normal(0, deviation, len(total))).astype(np.int64)

    def card(*arguments):  # a signature's length varies, and counts among the bytes
        while len(signed := real_card(*arguments)) != CARD_BYTES:
            pass
        return signed

    real_card = guard.card
    with (
        mock.patch.object(noise, "noised", noised),
        mock.patch.object(guard, "card", card),
        mock.patch("secrets.token_hex", lambda size: "5e" * size),
    ):
        yield


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def results_of(run):
    """Return what must stay the same of a run."""
    summary = json.loads(json.dumps(run.summary, default=str))
    del summary["seconds"], summary["version"]
    summary["notes"] = sorted(summary.get("notes", []))
    return {
        "weights": [float(weight).hex() for weight in run.weights],
        "models": {name: digest(packed.payload) for name, packed in run.pool.items()},
        "history": digest(run.history.to_csv().encode()),
        "summary": summary,
    }


def differences(before, now, place=""):
    """Yield a line for each value that differs."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in sorted(before.keys() | now.keys()):
            yield from differences(before.get(key), now.get(key), f"{place}.{key}")
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for at, pair in enumerate(zip(before, now, strict=True)):
            yield from differences(*pair, f"{place}[{at}]")
    elif isinstance(before, float) and isinstance(now, float):
        both_missing = math.isnan(before) and math.isnan(now)
        if not (both_missing or math.isclose(before, now, rel_tol=1e-9, abs_tol=1e-12)):
            yield f"{place}: {before!r} is now {now!r}"
    elif before != now:
        yield f"{place}: {before!r:.200} is now {now!r:.200}"


def main(action, file, *prefixes):
    file = Path(file).absolute()
    recorded = json.loads(file.read_text()) if action == "compare" else {}
    chosen = {name: run for name, run in cases().items() if name.startswith(prefixes or "")}
    sys.path.insert(0, os.fspath(Path.cwd()))
    changed = 0
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        for name, run in chosen.items():
            with fixed_randomness():
                results = results_of(run())
            if action == "record":
                recorded[name] = results
            elif lines := list(differences(recorded[name], results, name)):
                changed += 1
                print(*lines[:8], sep="\n", flush=True)
    if action == "record":
        file.write_text(json.dumps(recorded))
    print(f"{len(chosen)} cases, {changed} changed.")
    return 1 if changed else 0


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("record", "compare"):
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
