"""What a site lets out in a secure run. It trusts nothing that the server says.

Every reply of such a run passes `Guard.answer`. It is public, or a masked part of a sum.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from flwr.app import Context

from fedboost.config import Columns
from fedboost.errors import Refusal
from fedboost.plan import Plan, Terms, versions
from fedboost.predictors.packed import Packed
from fedboost.privacy import noise
from fedboost.privacy.ledger import SiteLedger
from fedboost.privacy.masks import Masks, card, joined_digest
from fedboost.privacy.numbers import Coded, Figures
from fedboost.protocol import Masked, NoisyQuery, Parcel, Query, SumQuery, encode
from fedboost.queries.census import Card, Consent, Outline, ShowCard
from fedboost.queries.setup import Greeting, Name
from fedboost.site.view import Site

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

    from fedboost.data.declared import Declared

CHANGED = "its rows have changed since the run began"


@dataclass(frozen=True)
class Policy:
    """What a site's own config says."""

    name: str
    key: "EllipticCurvePrivateKey | None"
    peers: Mapping[str, str]  # the public key of each site that it sums with, and its own
    ledger: Path | None  # a folder; without one, a simulated site remembers in memory
    secure: bool = False  # whether it answers in secure runs alone
    cap: Terms | None = None  # the most that its rows may ever spend
    declared: "Declared | None" = None
    pool: Collection[bytes] = ()  # the SHA-256 of each predictor that it vouches for


class Guard:
    def __init__(self, policy: Policy, simulated: bool = False) -> None:
        self.policy, self._simulated = policy, simulated
        self._masks = lru_cache(maxsize=2)(self._new_masks)
        self._unchanged: tuple[str, int] | None = None  # the session, and Flower's run

    def answer(self, query: Query[Any], site: Site, parcel: Parcel, context: Context) -> Any:
        session = parcel.session
        if isinstance(query, Name) and (self.policy.secure or session):
            return Greeting(self.policy.name, versions())  # so that a failure to read has a name
        if session is None:
            if self.policy.secure:
                raise Refusal("this site answers only in secure runs")
            return query.answer(site)
        if not (self.policy.peers and self.policy.key):
            raise Refusal("for a secure run, the site's config must name its `peers`")
        if isinstance(query, ShowCard):
            own = self._ledger.run_key(session)
            return Card(card(self.policy.name, session, own, self.policy.key))
        plan = self._agreed(query, site, parcel)
        if query.public or (self._simulated and not (query.counted or isinstance(query, SumQuery))):
            return query.answer(site)
        if not isinstance(query, SumQuery):
            raise Refusal("in a secure run this site gives only its part of a sum")
        masks = self._masks(session, tuple(parcel.roster or ()), tuple(parcel.cards or ()))
        setting = _setting(query, site, plan, context)
        if isinstance(query, NoisyQuery):
            topic = joined_digest(setting, _written(query))
            part = self._noisy(query, site, session, topic, plan, context.run_id)
        elif self.policy.cap or (plan and plan.terms):
            raise Refusal("under epsilon, this site gives no sum without noise")
        else:
            self._check_rows(site, session, context.run_id)
            if (exact := query.part(site)) is None:
                return Masked()
            topic = joined_digest(setting, exact.asked or _written(query))
            part = self._as_before(Coded.of(exact.figures), session, topic)
        hidden = masks.hide(part, topic)
        return Masked(hidden.counts, hidden.reals)

    def _agreed(self, query: Query[Any], site: Site, parcel: Parcel) -> Plan | None:
        """The plan that the query is about, unless the site's config forbids it or its pool."""
        policy, plan = self.policy, site.plan() if query.needs != "rows" else None
        if policy.cap and not (plan.terms if plan else query.public and type(query) is not Outline):
            raise Refusal("this site answers only under epsilon")
        if plan is None:
            return None
        if plan.session != parcel.session:
            raise Refusal("the plan is another run's")
        if plan.terms:
            self._check_terms(plan, plan.terms)
            # A model of the server's own could mix the rows, or fail on one of them.
            digests = query.pool if isinstance(query, Consent) else []
            if query.needs == "pool":
                digests = [each.digest for each in site.predictors() if not _is_joint(each, plan)]
            if not (self._simulated or set(digests) <= set(policy.pool)):
                raise Refusal("under epsilon, this site scores only the models of its `allow-pool`")
        return plan

    def _check_terms(self, plan: Plan, terms: Terms) -> None:
        from fedboost.data.declared import declared_in
        from fedboost.data.values import column_key

        own, cap = self.policy.declared, self.policy.cap
        declared = declared_in(plan.declared) if plan.declared else None
        if not (declared and (own.covers(declared) if own else self._simulated)):
            raise Refusal("under epsilon, the run's schema must be the one in this site's config")
        plain = not (plan.contributing or plan.by_domain or plan.divergence or plan.domains)
        if not plain or plan.loss or plan.data != declared.agreed().for_clients():
            raise Refusal("the plan does not follow from the schema")
        if cap is None:
            return
        if column_key(terms.person or "") != column_key(cap.person or ""):
            raise Refusal(f"this site protects {_unit(cap)}, and the run {_unit(terms)}")
        if terms.colluding < cap.colluding:
            raise Refusal(f"this site needs noise enough for {cap.colluding} colluding sites")
        if self._ledger.units() - {_unit(cap)}:
            raise Refusal(f"this site's ledger has spending that does not protect {_unit(cap)}")
        earlier = sum(v for run, v in self._ledger.spent().items() if run != plan.session)
        whole = earlier + noise.allowance(terms.epsilon, terms.delta)
        if whole > noise.allowance(cap.epsilon, cap.delta):
            raise Refusal(
                f"the run would take this site to ε = {noise.epsilon_of(whole, cap.delta):.4g}, "
                f"past its cap of {cap.epsilon:g}"
            )

    def _noisy(
        self, query: NoisyQuery, site: Site, session: str, topic: bytes, plan: Any, run: int
    ) -> Coded:
        """A question is charged once, and on the disk before its answer leaves."""
        if (terms := plan.terms) is None:
            raise Refusal("the plan gives no epsilon")
        self._check_rows(site, session, run)
        if (counts := self._ledger.recall(session, topic)) is None:
            cost = noise.cost(query.noise, len(self.policy.peers) - terms.colluding)
            spent = self._ledger.spent().get(session, 0) + cost
            if spent > noise.allowance(terms.epsilon, terms.delta):
                raise Refusal(
                    f"with so little noise, the run would pass its ε of {terms.epsilon:g}"
                )
            total = noise.noised(noise.bounded_sum(*query.vectors(site)), query.noise)
            counts = Coded.of(Figures(total)).counts
            self._ledger.keep(session, topic, counts, cost, _unit(terms))
        return Coded(counts, b"")

    def _as_before(self, part: Coded, session: str, topic: bytes) -> Coded:
        """One mask on two answers would show their difference."""
        answer = joined_digest(part.counts, part.reals)
        if (before := self._ledger.recall(session, topic)) is None:
            self._ledger.keep(session, topic, answer)
        elif before != answer:
            raise Refusal(f"it answered this otherwise before: {CHANGED}, or its processor has")
        return part

    def _check_rows(self, site: Site, session: str, run: int) -> None:
        """By a fingerprint that the test split, which the server chooses, cannot change."""
        from fedboost.data.client_rows import ClientRows
        from fedboost.data.values import row_hashes

        if self._unchanged != (session, run):
            parts = ClientRows.training(client := site.data()), ClientRows.test(client)
            hashes = [row_hashes(rows.X, rows.y, np.arange(len(rows))) for rows in parts]
            now = hashlib.sha256(np.sort(np.concatenate(hashes)).tobytes()).hexdigest()
            if self._ledger.first_rows(session, now) != now:
                raise Refusal(CHANGED)
            self._unchanged = session, run

    def _new_masks(self, session: str, roster: tuple[str, ...], cards: tuple[bytes, ...]) -> Masks:
        shown, own = dict(zip(roster, cards, strict=False)), self._ledger.run_key(session)
        return Masks(self.policy.name, session, own, shown, self.policy.peers)

    @cached_property
    def _ledger(self) -> SiteLedger:
        return SiteLedger(self.policy.ledger, durable=not self._simulated)


def _setting(query: Query[Any], site: Site, plan: Plan | None, context: Context) -> bytes:
    """All that bears on the answer and came from the server, beside the query's own fields."""
    given = json.loads(str(context.run_config.get("settings") or "{}"))  # it lacks unset keys
    keys = Columns.model_fields.keys() - {"schema"}
    reading = sorted((key, value) for key, value in given.items() if key.replace("-", "_") in keys)
    pool = [each.digest for each in site.predictors()] if query.needs == "pool" else []
    agreed = plan.model_dump_json(exclude_defaults=True) if plan else ""  # so, after an upgrade too
    return joined_digest(*map(str.encode, (query.kind, json.dumps(reading), agreed)), *pool)


def _written(query: Query[Any]) -> bytes:
    return repr(encode(query)).encode()


def _is_joint(packed: Packed, plan: Plan) -> bool:
    """Whether it is a joint model of the plan's own columns, which scores each row alone."""
    return packed.header.format == "joint" and packed.header.features == plan.data.features


def _unit(terms: Terms) -> str:
    return f"each person of the column {terms.person!r}" if terms.person else "each row"
