"""Finding the sites that disagree, in a secure run: each compares itself with the total."""

import json

from fedboost.data.disagreement import FINDINGS, VOTES, among_sites, usage_from
from fedboost.data.event import with_event
from fedboost.data.schema import TARGET, Schema
from fedboost.data.values import column_key
from fedboost.protocol.queries.census import Compare, CountHabits
from fedboost.strategies.federation.secure import SecureFederation

_COLUMNS_A_MESSAGE = 25  # so that a small budget in bytes holds the question


def compare_sites(
    federation: SecureFederation, schema: Schema, of_target: bool, declared: str | None
) -> tuple[Schema, list[str]]:
    """The schema with the columns' usage and the event, and a sentence on each disagreement."""
    keys = [column_key(name) for name, _ in schema.across_sites().features] + [TARGET] * of_target
    labels = json.dumps(schema.labels if len(schema.labels) == 2 else ())
    total = federation.sum("set-up", CountHabits(keys, labels, declared)).sums[0]
    by_key = zip(keys, total[2:].reshape(len(keys), VOTES), strict=True)
    usage = {key: usage_from(votes) for key, votes in sorted(by_key) if votes.any()}

    by_site: dict[str, dict[str, str | float]] = {site: {} for site in federation.sites}
    for start in range(0, len(usage), _COLUMNS_A_MESSAGE):
        asked = list(usage)[start : start + _COLUMNS_A_MESSAGE]
        totals = [usage[key].model_dump_json(exclude_defaults=True) for key in asked]
        query = Compare(asked, totals, declared)
        for site, reply in federation.everyone("set-up", query).items():
            found = zip(asked, (FINDINGS[place] for place in reply.findings), strict=True)
            by_site[site] |= {key: finding for key, finding in found if finding}
    schema = with_event(schema, total[:2].tolist()).model_copy(update={"usage": usage})
    return schema, among_sites(schema, by_site)
