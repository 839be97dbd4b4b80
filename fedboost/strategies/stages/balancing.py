"""Rows' weights over all sites: their mean, and those that let each label count the same."""

from collections.abc import Sequence

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.describe import Description
from fedboost.data.inputs import label_places
from fedboost.data.schema import Schema
from fedboost.protocol.queries.setup import Describe
from fedboost.runs.plan import Plan, Setup
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.federation.federation import Federation


def mean_weight(setup: Setup, sites: Sequence[str]) -> float | None:
    """Of these sites' training rows, where all of them weigh the pool. None without weights."""
    if not setup.weighted:
        return None
    members = [setup.together] if setup.together else [setup.members[name] for name in sites]
    return sum(sum(each.sizes.values()) for each in members) / sum(each.rows for each in members)


def refuse_balancing(schema: Schema) -> None:
    if not schema.labels:
        raise FedBoostError(f"class-weight is for classification, but the task is {schema.task}")


def with_class_weights(plan: Plan, totals: Floats) -> Plan:
    """The weights add up as before. A label with no training row keeps a weight of 1."""
    even = totals.sum() / np.count_nonzero(totals)
    weights = even / np.where(totals > 0, totals, even)
    return plan.model_copy(update={"class_weights": tuple(weights.tolist())})


def balanced(
    federation: Federation, plan: Plan, described: Sequence[Description]
) -> tuple[Plan, list[Description]]:
    """The plan with class weights, and the descriptions with their sizes under those."""
    refuse_balancing(schema := plan.data)
    query = Describe(plan.seed, 1, schema.task, plan.declared, by_label=1)
    replies = federation.each("set-up", {each.name: query for each in described})
    tables: dict[str, dict[str, Floats]] = {}  # by client and domain: (2, labels)
    for each in described:
        reply = replies.answers.get(each.name)
        if reply is None or reply.described is None:
            raise all_failed(replies.errors, "to count its labels")
        tables[each.name] = {}
        for domain, listed in reply.described.by_label.items():
            labels, *sizes = zip(*listed, strict=True)
            held = label_places(np.array(labels, object), schema.labels)[:, None]
            tables[each.name][domain] = np.array(sizes) @ (held == np.arange(len(schema.labels)))
    totals = np.sum([table[0] for own in tables.values() for table in own.values()], axis=0)
    plan, resized = with_class_weights(plan, totals), []
    for each in described:
        changes = {
            key: {
                name: float(both[at] @ plan.class_weights)
                for name, both in tables[each.name].items()
            }
            for at, key in enumerate(("sizes", "fitting_sizes"))
        }
        resized.append(each.model_copy(update=changes | {"weighted": True}))
    return plan, resized
