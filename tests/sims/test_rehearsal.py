"""Engine `sites` runs what `fedboost deploy` would write."""

import os
import signal

import pytest

from fedboost import ClientData, FedBoost, FedBoostError, simulate
from fedboost.client.record import SiteRecord
from fedboost.server.choice import chosen, rehearsed, rehearsed_strategy
from fedboost.server.experiment import resolve
from tests.support import pool, sites

TABLES = {name: ClientData(name, *rows) for name, rows in sites().items()}
TEXTS = {name: ClientData(name, ["some words"]) for name in TABLES}


@pytest.mark.parametrize(
    ("settings", "clients", "secure", "joint"),
    [
        ({}, TABLES, True, True),
        ({"budget": "2MB"}, TABLES, True, True),
        ({"secure": False}, TABLES, False, True),
        ({"secure": False, "joint": False}, TABLES, False, False),
        ({"method": "adaptive"}, TABLES, False, False),
        ({"contributors": 2}, TABLES, False, False),
        ({}, {"bern": TABLES["bern"]}, False, True),
        ({}, TEXTS, False, False),
    ],
)
def test_a_rehearsal_is_secure_wherever_it_can_be(settings, clients, secure, joint):
    task = {"task": "text"} if clients is TEXTS else {}
    found = chosen(rehearsed(resolve(None, settings | task), clients))
    assert (found.secure, found.joint) == (secure, joint)


@pytest.mark.parametrize(
    ("keys", "secure"),
    [
        ({"method": "exact"}, True),
        ({"method": "exact", "secure": False}, False),
        ({}, True),
        ({"clients_per_round": 1}, False),
    ],
)
def test_a_strategy_keeps_its_method_and_gets_masks_if_that_allows(keys, secure):
    given = FedBoost(pool(), **keys)
    chosen = rehearsed_strategy(given, TABLES, None).settings
    assert (chosen.method, chosen.secure) == (given.settings.method, secure)


@pytest.mark.slow
def test_a_killed_site_is_named_as_in_a_deployment():
    def models(task):
        """Its first call is in a site's own process."""
        SiteRecord.note = lambda record, reply: os.kill(os.getpid(), signal.SIGKILL)
        return {}

    with pytest.raises(FedBoostError, match="needs every site, and these are absent"):
        simulate(FedBoost(joint=True, wait=2), sites(), engine="sites", models=models, timeout=30)
