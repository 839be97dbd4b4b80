"""A private run in containers, through a killed site and a killed server."""

import sqlite3
from contextlib import closing
from itertools import dropwhile

from fedboost import Run
from fedboost.base.mode import DELTA
from fedboost.protocol.privacy.noise import epsilon_of
from tests.compose.harness import fedboost, kill, running, slow_down


def through_faults(data, target, epsilon, scratch, variables):
    """The run, and by each site's own ledger, how many answers it paid for and the ε of them."""
    folder, schema = scratch / "deployment", scratch / "schema.toml"
    fedboost("check", "--data", data, "--target", target, "--write-schema", schema)
    lines = schema.read_text().splitlines(keepends=True)  # as its reviewer would
    schema.write_text("".join(dropwhile(lambda line: line.startswith("#"), lines)))
    terms = "--schema", schema, "--epsilon", epsilon, "--joint"
    fedboost("deploy", "--data", data, *terms, "--out", folder)
    slow_down(folder)
    with running(folder, variables) as deployment:
        for container in (min(deployment.sites.values()), deployment.superlink):
            deployment.rounds_pass("Joint round ")
            kill(container)
        status, output = deployment.wait()
        assert status == 0, output
    spent = {}
    for site in sorted((folder / "sites").iterdir()):
        with closing(sqlite3.connect(site / "record/ledger.sqlite")) as ledger:
            asked = "SELECT count(*), total(cost) FROM answers WHERE cost > 0"
            answers, cost = ledger.execute(asked).fetchone()
        spent[site.name] = answers, epsilon_of(cost, DELTA)
    return Run.load(deployment.run), spent
