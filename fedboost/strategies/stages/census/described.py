"""The census of a plain run, which the server adds up from each client's own description."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats
from fedboost.data.census import Census
from fedboost.data.describe import MOST_ASKED, Description
from fedboost.data.inputs import label_places
from fedboost.data.remarks import column_remarks, compared, hazards, person_remarks
from fedboost.data.schema import Label, Schema
from fedboost.models.pool import Pool
from fedboost.protocol.queries.setup import Describe, Greeting
from fedboost.protocol.query import Query
from fedboost.runs.plan import Member, Plan, Setup, digest, ticket
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.methods import method_named
from fedboost.strategies.stages.census.base import Brief, CensusTaker
from fedboost.strategies.stages.inheritance import inherit
from fedboost.strategies.stages.resuming import RowsChanged

CONTRIBUTORS = 70

# By domain: each label's weight in all training rows, and in the half that fits models.
LabelWeights = dict[str, Floats]


class DescribedCensus(CensusTaker):
    """The descriptions came with the roll call. Only class weights need another question."""

    @staticmethod
    def greeting(brief: Brief) -> Query[Greeting]:
        shape = 1 if brief.keeps_shape else None
        seed = brief.settings.seed
        query = Describe(seed, brief.vocabulary, brief.task, brief.declared, keeps_shape=shape)
        query.may_be_counts = 1 if brief.may_be_counts else None
        return query

    def open(self) -> None:
        settings = self.settings
        if len(self.names) > MOST_ASKED and (self.brief.by_domain or self._keeps_pool):
            needer = "AFLBoost" if self.brief.by_domain else f"method {settings.method}"
            raise FedBoostError(
                f"{needer} needs every client's size, so it takes at most {MOST_ASKED:,} clients, "
                f"not {len(self.names):,}"
            )
        if settings.person and all(each.persons is None for each in self.roll.descriptions):
            raise FedBoostError(f"no client has told its rows apart by person {settings.person!r}")
        if settings.mode.joint and self._contributors and "joint" in self.names:
            raise FedBoostError(
                "a client named 'joint' would take the joint models' names; rename it"
            )
        self._label_weights: dict[str, LabelWeights] = {}  # by client, if labels are balanced

    def take(self) -> Census:
        return Census.of(self.roll.descriptions)

    def starting_pool(self, schema: Schema) -> Pool:
        earlier = self.brief.earlier
        if earlier:
            earlier, remarks = earlier.reusable(self.settings.mode, schema, self._rows_digest)
            self.remarks += remarks
        pool, remarks = inherit(self.federation, self.roll, schema, self.given, earlier)
        self.remarks += remarks
        return pool

    def compare_sites(self, schema: Schema) -> tuple[Schema, list[str]]:
        descriptions = self.roll.descriptions
        schema = compared(schema, descriptions)
        warnings = list(hazards(schema, descriptions))
        joint = self.settings.mode.joint
        self.remarks += column_remarks(
            schema.across_sites() if joint else schema,
            [each for each in descriptions if each.rows],
            fits=joint or self._contributors > 0,
            given=bool(len(self.given)),
        )
        self.remarks += person_remarks(descriptions)
        return schema, warnings

    def plan(self, **agreed: Any) -> Plan:
        """Decide, beside what was agreed, which clients contribute models and on which rows."""
        joint = self.settings.mode.joint
        earlier = self.brief.earlier.plan if self.brief.earlier else None
        cross_fit = self._keeps_pool if self.settings.cross_fit is None else self.settings.cross_fit
        plan = Plan(
            digest=self._rows_digest,
            contributing=1.0,
            cross_fit=joint or (self._contributors > 0 and cross_fit),
            **agreed,
        )
        if earlier and earlier.contributing and (earlier.cross_fit or not joint):
            split = {"contributing": earlier.contributing, "cross_fit": earlier.cross_fit}
        else:
            split = {"contributing": self._highest_ticket(plan)}
        return plan.model_copy(update=split)

    def label_totals(self, plan: Plan) -> Floats:
        shape = 1 if plan.data.tensors else None
        query = Describe(plan.seed, 1, plan.data.task, plan.declared, by_label=1, keeps_shape=shape)
        names = [each.name for each in self.roll.descriptions]
        replies = self.federation.each("set-up", dict.fromkeys(names, query))
        for name in names:
            reply = replies.answers.get(name)
            if reply is None or reply.described is None:
                raise all_failed(replies.errors, "to count its labels")
            self._label_weights[name] = _by_label(reply.described, plan.data.labels)
        tables = [table for own in self._label_weights.values() for table in own.values()]
        return np.asarray(np.sum([table[0] for table in tables], axis=0))

    def complete(self, setup: Setup, pool: Pool) -> tuple[Setup, Pool]:
        plan = setup.plan
        descriptions = self.roll.descriptions
        if plan.class_weights:
            descriptions = [self._reweighted(each, plan.class_weights) for each in descriptions]
        sizes = {
            "members": {each.name: _member(each, plan) for each in descriptions},
            "weighted": any(each.weighted for each in descriptions),
        }
        return setup.model_copy(update=sizes), pool

    def confirm(self, setup: Setup) -> Setup:
        descriptions = self.roll.descriptions
        members = setup.members
        if new := [each.name for each in descriptions if each.name not in members]:
            raise FedBoostError(f"cannot resume: these clients were not in the run: {listing(new)}")
        if not setup.complete and len(self.names) != setup.population:
            raise FedBoostError(f"cannot resume: the run had {setup.population:,} clients")
        changed = [each.name for each in descriptions if each.digest != members[each.name].digest]
        if changed:
            raise RowsChanged(
                f"cannot resume: the rows or the schema have changed at {listing(changed)}"
            )
        return setup

    @property
    def may_have_persons(self) -> bool:
        return any(each.grouped for each in self.roll.descriptions)

    @property
    def _keeps_pool(self) -> bool:
        return method_named(self.settings.method).needs.all_clients

    @cached_property
    def _contributors(self) -> int:
        """The most clients that contribute models. None do where the run has other models."""
        settings = self.settings
        if settings.contributors is not None:
            return settings.contributors
        tunes_at_home = settings.mode.joint and not self.brief.by_domain
        has_others = len(self.given) or settings.point_masses or self.brief.earlier or tunes_at_home
        return 0 if has_others else CONTRIBUTORS

    @cached_property
    def _rows_digest(self) -> str:
        rows = digest(*(f"{each.name} {each.digest}".encode() for each in self.roll.descriptions))
        return digest(rows.encode(), b"balanced") if self.settings.class_weight else rows

    def _highest_ticket(self, open_plan: Plan) -> float:
        """Return the ticket that lets the wanted number of clients with enough rows contribute."""
        if not self._contributors:
            return 0.0
        tickets = sorted(
            ticket(open_plan.seed, each.name)
            for each in self.roll.descriptions
            if open_plan.contributes(each.name, each.rows, each.fitting_rows)
        )
        return 1.0 if self._contributors >= len(tickets) else tickets[self._contributors - 1]

    def _reweighted(self, description: Description, class_weights: Sequence[float]) -> Description:
        """Return a description with its sizes under these class weights."""
        tables = self._label_weights[description.name]
        changes = {
            "sizes": {name: float(table[0] @ class_weights) for name, table in tables.items()},
            "fitting_sizes": {
                name: float(table[1] @ class_weights) for name, table in tables.items()
            },
            "weighted": True,
        }
        return description.model_copy(update=changes)


def _by_label(description: Description, labels: tuple[Label, ...]) -> LabelWeights:
    tables = {}
    for domain, listed in description.by_label.items():
        held, *sizes = zip(*listed, strict=True)
        places = label_places(np.array(held, object), labels)
        tables[domain] = np.array(sizes) @ (places[:, None] == np.arange(len(labels)))
    return tables


def _member(description: Description, plan: Plan) -> Member:
    contributes = plan.contributes(description.name, description.rows, description.fitting_rows)
    sizes = description.sizes
    if contributes and not plan.cross_fit:
        sizes = {name: size - description.fitting_sizes[name] for name, size in sizes.items()}
    return Member(
        digest=description.digest,
        rows=description.rows,
        test_rows=description.test_rows,
        sizes={name: size for name, size in sorted(sizes.items()) if size > 0},
    )
