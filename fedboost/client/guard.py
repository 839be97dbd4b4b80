"""What a site lets out. It trusts nothing that the server says.

Every reply passes `Guard.answer`. In a secure run it is a masked part of a sum, a name that the
site's own config holds, its public key, findings from a fixed list, how much it has of the parts
of the server's models, or a bare acknowledgement.
"""

import hashlib
import json
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flwr.app import Context

from fedboost.base.config import Columns
from fedboost.base.refusals import Reason, Refusal
from fedboost.client.cap import charged_part, check_terms
from fedboost.client.policy import Policy
from fedboost.data.client_rows import ClientRows
from fedboost.data.values import column_key, row_hashes
from fedboost.protocol.messages import Parcel, Receipt, encode
from fedboost.protocol.privacy.ledger import PrivacyLedger
from fedboost.protocol.privacy.masks import Masks, card, joined_digest
from fedboost.protocol.privacy.numbers import Coded
from fedboost.protocol.queries.census import Card, Compare, Done, Headed, Outline, ShowCard
from fedboost.protocol.queries.parts import ListParts, parts_named
from fedboost.protocol.queries.setup import Greeting, Name
from fedboost.protocol.query import Masked, MixtureQuery, NoisyQuery, Query, SumQuery
from fedboost.protocol.site.validation import site_groups
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import Plan, versions

_ACKNOWLEDGEMENTS = Done(), Receipt(kept=1)


class Guard:
    """Answers a site's queries, and refuses whatever its policy does not let out."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._masks = lru_cache(maxsize=2)(self._new_masks)
        self._unchanged: tuple[str, int] | None = None  # the session, and Flower's run
        self._latest: tuple[bytes, Coded] | None = None  # a question, and its masked answer

    def answer(self, query: Query[Any], site: Site, parcel: Parcel, context: Context) -> Any:
        """Return the reply that the policy allows, or raise a `Refusal`."""
        policy = self.policy
        session = parcel.session
        if isinstance(query, Name):
            return Greeting(policy.name, versions())
        if session is None:
            if policy.secure:
                raise Refusal(Reason.NOT_SECURE)
            return query.answer(site)
        if not (policy.peers and policy.key):
            raise Refusal(Reason.NO_PEERS)
        if isinstance(query, ShowCard):
            return Card(card(policy.name, session, self._ledger.run_key(session), policy.key))
        plan = self.agreed(query, site, session)
        if plan and plan.left_out:
            self._check_left_out(plan)
        if isinstance(query, SumQuery):
            return self._masked(query, site, plan, parcel, context)
        if isinstance(query, Outline):
            return self._with_allowed_columns(query.answer(site))
        if isinstance(query, Compare | ListParts):
            return query.answer(site)
        if policy.simulated and not query.counted:  # what a simulation shows, and no server sees
            return query.answer(site)
        if query.public:
            reply = query.answer(site)
            if reply in _ACKNOWLEDGEMENTS:
                return reply
        raise Refusal(Reason.NOT_A_SUM)

    def agreed(self, query: Query[Any], site: Site, session: str) -> Plan | None:
        """Return the plan of the query, or raise if the config forbids it or its pool."""
        if isinstance(query, MixtureQuery) and query.needs != "pool":
            raise Refusal(Reason.NOT_A_SUM)  # it brings a plan and models that no mask is tied to
        if self.policy.cap and not self.policy.parts.issuperset(parts_named(query)):
            raise Refusal(Reason.POOL)
        plan = site.plan() if query.needs != "rows" else None
        reads_no_rows = query.public and not isinstance(query, Outline | Compare)
        suits_a_cap = plan.terms is not None if plan else reads_no_rows
        if self.policy.cap and not suits_a_cap:
            raise Refusal(Reason.ONLY_EPSILON)
        if plan is None:
            return None
        if plan.session != session:
            raise Refusal(Reason.OTHER_RUN)
        if plan.terms:
            check_terms(self.policy, self._ledger, plan, query, site)
        elif (plan.by_domain or plan.domains) and site.data().domain is None:
            raise Refusal(Reason.SITE_AS_DOMAIN)
        return plan

    def _check_left_out(self, plan: Plan) -> None:
        """Raise unless the config allows validation, and the group is one of its peers' own."""
        if plan.terms or not (self.policy.validates or self.policy.simulated):
            raise Refusal(Reason.VALIDATION)
        if plan.left_out not in site_groups(self.policy.peers, is_secure=True):
            raise Refusal(Reason.LEFT_OUT)

    def _with_allowed_columns(self, reply: Headed) -> Headed:
        """Return a heading with only the columns that the config names, as it spells them."""
        if self.policy.columns is None:
            return reply
        spelled = {column_key(name): name for name in self.policy.columns}
        found = ((spelled.get(column_key(name)), kind) for name, kind in reply.heading.columns)
        columns = tuple((name, kind) for name, kind in found if name is not None)
        return Headed(reply.heading.model_copy(update={"columns": columns}))

    def _masked(
        self, query: SumQuery[Any], site: Site, plan: Plan | None, parcel: Parcel, context: Context
    ) -> Masked:
        """Return the site's part of a sum under its masks, or as much of it as the budget holds."""
        session = str(parcel.session)
        masks = self._masks(session, tuple(parcel.roster or ()), tuple(parcel.cards or ()))
        setting = _setting(query, site, plan, context)
        topic = joined_digest(setting, _written(query))
        question = joined_digest(session.encode(), topic)
        if parcel.offset and self._latest and self._latest[0] == question:
            return Masked.cut(self._latest[1], parcel.offset, parcel.limit)

        if isinstance(query, NoisyQuery):
            part = charged_part(self.policy, self._ledger, query, site, topic)
        elif self.policy.cap or (plan and plan.terms):
            raise Refusal(Reason.NO_NOISE)
        else:
            self._check_rows(site, session, context.run_id)
            if (exact := query.part(site)) is None:
                return Masked()
            topic = joined_digest(setting, exact.asked) if exact.asked else topic
            part = self._as_before(Coded.of(exact.figures), session, topic)
        hidden = masks.hide(part, topic)
        reply = Masked.cut(hidden, parcel.offset or 0, parcel.limit)
        self._latest = (question, hidden) if reply.left else None
        return reply

    def _as_before(self, part: Coded, session: str, topic: bytes) -> Coded:
        """Return the part, unless the site has answered this topic otherwise in this run.

        One mask on two answers would show their difference.
        """
        answer = joined_digest(part.counts, part.reals)
        if self._ledger.first_answer(session, topic, answer) != answer:
            raise Refusal(Reason.CHANGED, "it answered this question otherwise before")
        return part

    def _check_rows(self, site: Site, session: str, run: int) -> None:
        """Raise if the site's rows have changed since it first answered in this run.

        The fingerprint is one that the test split, which the server chooses, cannot change.
        """
        if self._unchanged == (session, run):
            return
        client = site.data()
        parts = ClientRows.training(client), ClientRows.test(client)
        hashes = [row_hashes(rows.X, rows.y, np.arange(len(rows))) for rows in parts]
        fingerprint = hashlib.sha256(np.sort(np.concatenate(hashes)).tobytes()).hexdigest()
        if self._ledger.first_rows(session, fingerprint) != fingerprint:
            raise Refusal(Reason.CHANGED)
        self._unchanged = session, run

    def _new_masks(self, session: str, roster: tuple[str, ...], cards: tuple[bytes, ...]) -> Masks:
        shown = dict(zip(roster, cards, strict=False))
        run_key = self._ledger.run_key(session)
        masks = Masks(self.policy.name, session, run_key, shown, self.policy.peers)
        # One answer in sums over two rosters would show the part of a site that only one has.
        if self._ledger.first_answer(session, b"roster", masks.roster) != masks.roster:
            raise Refusal(Reason.OTHER_ROSTER)
        return masks

    @cached_property
    def _ledger(self) -> PrivacyLedger:
        policy = self.policy
        return PrivacyLedger(policy.ledger, not policy.simulated, may_create=policy.cap is None)


def _setting(query: Query[Any], site: Site, plan: Plan | None, context: Context) -> bytes:
    """Return a digest of all that the server sent to bear on the answer, beside the query."""
    given = json.loads(str(context.run_config.get("settings") or "{}"))  # it lacks unset keys
    keys = Columns.model_fields.keys() - {"schema"}
    effective = {key.replace("-", "_"): (key, value) for key, value in given.items()}
    reading = sorted(effective[key] for key in keys & effective.keys())
    pool = [each.digest for each in site.predictors()] if query.needs == "pool" else []
    # Defaults are left out, so that the digest is the same after an upgrade that adds a field.
    agreed = plan.model_dump_json(exclude_defaults=True) if plan else ""
    return joined_digest(query.kind.encode(), json.dumps(reading).encode(), agreed.encode(), *pool)


def _written(query: Query[Any]) -> bytes:
    return repr(encode(query)).encode()
