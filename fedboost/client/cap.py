"""How a site keeps to ε: which runs it takes part in, and what each answer costs it.

Every refusal here follows from the question, the config and the ledger. None follows from a row.
"""

from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.mode import Terms
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.policy import Policy
from fedboost.data.declared import declared_in
from fedboost.data.inputs import label_places
from fedboost.data.values import column_key
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.models.vetting import count_labels
from fedboost.protocol.privacy import noise
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.protocol.privacy.numbers import Coded, Figures
from fedboost.protocol.queries.census import Consent
from fedboost.protocol.query import NoisyQuery, Query
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import Plan


def check_terms(
    policy: Policy, ledger: PrivacyLedger, plan: Plan, query: Query[Any], site: Site
) -> None:
    """Raise unless the site's config allows this plan under ε, and this pool."""
    terms = plan.terms
    assert terms is not None
    declared = declared_in(plan.declared) if plan.declared else None
    if not declared:
        raise Refusal(Reason.SCHEMA)
    is_covered = policy.declared.covers(declared) if policy.declared else policy.simulated
    if not is_covered:
        raise Refusal(Reason.SCHEMA)
    other_uses = (
        plan.contributing,
        plan.by_domain,
        plan.divergence,
        plan.domains,
        plan.class_weights,
    )
    agreed = declared.agreed().for_clients().model_copy(update={"event": plan.data.event})
    if any(other_uses) or plan.loss or plan.data != agreed:
        raise Refusal(Reason.PLAN)
    if terms.person and not (policy.cap or policy.simulated):
        raise Refusal(Reason.UNCAPPED)
    if policy.cap:
        _check_cap(policy.cap, ledger, terms, str(plan.session))

    # A model of the server's own could mix the rows, or fail on one of them.
    digests = query.pool if isinstance(query, Consent) else []
    if query.needs == "pool":
        digests = [each.model_digest for each in site.predictors() if not _is_joint(each, plan)]
    if not (policy.simulated or set(digests) <= set(policy.pool)):
        raise Refusal(Reason.POOL)
    if query.needs == "pool" and not all(_has_fit_labels(each, plan) for each in site.predictors()):
        raise Refusal(Reason.POOL, "the labels that are named for a model do not fit it")


def _has_fit_labels(packed: Packed, plan: Plan) -> bool:
    """Return whether the labels that are named for a model fit both it and the plan.

    With others it would fail on every row, and take a time that shows how many there are.
    """
    named = packed.header.labels
    labels = plan.data.labels
    if not (named and packed.format.may_number_labels):
        return True
    if not packed.model.outcomes:  # or the answer would change once a row had been scored
        count_labels(Pool([packed]), plan.data)
    if len(named) > len(labels) or len(named) != (packed.model.outcomes or len(labels)):
        return False
    places = label_places(np.array(named, object), labels)
    return bool(places.min() >= 0 and len(set(places)) == len(named))


def charged_part(
    policy: Policy, ledger: PrivacyLedger, query: NoisyQuery, site: Site, topic: bytes
) -> Coded:
    """Return the site's noisy part of a sum, and charge it to the ledger.

    A question is charged once, and the charge is on the disk before its answer leaves.
    """
    plan = site.plan()
    if (terms := plan.terms) is None:
        raise Refusal(Reason.PLAN, "it gives no epsilon")
    session = str(plan.session)
    if (counts := ledger.recall(session, topic)) is None:
        cost = noise.cost(query.noise, len(policy.peers) - terms.colluding)
        if ledger.spent().get(session, 0) + cost > noise.allowance(terms.epsilon, terms.delta):
            raise Refusal(Reason.LITTLE_NOISE)
        total = _bounded_sum(query, site, policy)
        counts = Coded.of(Figures(noise.noised(total, query.noise))).counts
        ledger.keep(session, topic, counts, cost, _unit(policy.cap or terms))
    return Coded(counts, b"")


def _bounded_sum(query: NoisyQuery, site: Site, policy: Policy) -> Any:
    """Return the sum of the rows' clipped vectors.

    The question is checked whole first. Once rows are touched, a fault gives a sum of zero.
    """
    try:
        length = query.checked_length(site)
    except FedBoostError as error:
        raise Refusal(Reason.QUESTION, str(error)) from None
    try:
        return noise.bounded_sum(*query.vectors(site)).reshape(length)
    except Exception as error:
        if policy.simulated or isinstance(error, Refusal):
            raise
        log.error("Site %r adds only noise to this sum, since it failed: %r", policy.name, error)
        return np.zeros(length, np.int64)


def _check_cap(cap: Terms, ledger: PrivacyLedger, terms: Terms, session: str) -> None:
    """Raise unless the run protects the cap's unit, and fits in what is left of the cap."""
    if column_key(terms.person or "") != column_key(cap.person or ""):
        raise Refusal(Reason.PERSON, f"it protects {_unit(cap)}, and the run {_unit(terms)}")
    if terms.colluding < cap.colluding:
        raise Refusal(Reason.COLLUDING, f"the run allows for {terms.colluding}")
    if any(column_key(unit) != column_key(_unit(cap)) for unit in ledger.units()):
        raise Refusal(Reason.LEDGER_UNIT)
    earlier = sum(cost for run, cost in ledger.spent().items() if run != session)
    whole = earlier + noise.allowance(terms.epsilon, terms.delta)
    if whole > noise.allowance(cap.epsilon, cap.delta):
        reached = noise.epsilon_of(whole, cap.delta)
        raise Refusal(Reason.CAP, f"to ε = {reached:.4g}, where its cap is {cap.epsilon:g}")


def _is_joint(packed: Packed, plan: Plan) -> bool:
    """Return whether it is a sound joint model of the plan's data, which scores each row alone."""
    header = packed.header
    data = plan.data
    if header.format != "joint" or header.joint is None:
        return False
    if header.features != data.features or header.joint.labels != data.labels:
        return False
    return bool(packed.model.model.target.family.task == data.task)


def _unit(terms: Terms) -> str:
    return f"each person of the column {terms.person!r}" if terms.person else "each row"
