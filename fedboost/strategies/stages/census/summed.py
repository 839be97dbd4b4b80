"""The census of a secure run: from masked sums, or under epsilon from the schema file alone."""

import json
from dataclasses import dataclass
from typing import Any

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats
from fedboost.core.families import as_supervised, family_of
from fedboost.data.census import Census, Targets, by_column, counts_of
from fedboost.data.describe import ColumnSummary
from fedboost.data.disagreement import FINDINGS, VOTES, among_sites, usage_from
from fedboost.data.event import with_event
from fedboost.data.habits import guessed_target
from fedboost.data.remarks import column_remarks
from fedboost.data.schema import LONE, TARGET, Schema, Tensor, Usage
from fedboost.data.values import column_key
from fedboost.models.pool import Pool
from fedboost.protocol.queries import census as queries
from fedboost.protocol.queries.setup import Greeting, Name
from fedboost.protocol.query import Query
from fedboost.protocol.site.report import MOST_GROUPS
from fedboost.runs.plan import ALL_SITES, UNDESCRIBED, Member, Plan, Setup
from fedboost.strategies.stages.census.base import Brief, CensusTaker
from fedboost.strategies.stages.census.unions import (
    groups_to_report,
    names_held,
    shared_domains,
    target_range,
)
from fedboost.strategies.stages.inheritance import public_part
from fedboost.strategies.stages.resuming import RowsChanged

_COLUMNS_A_MESSAGE = 25  # so that a small budget in bytes holds a comparison
_NO_GROUPS = (
    "The report has no figures by domain, since one site alone has the training or the test rows "
    "of some domain, whose figures would be that site's own."
)


@dataclass(frozen=True)
class SiteOutline:
    """All that a site says in the clear of its table: its columns' names and kinds."""

    name: str
    form: str
    named: bool
    sparse: bool
    columns: list[ColumnSummary]
    tensors: tuple[Tensor, ...]


class SummedCensus(CensusTaker):
    @staticmethod
    def greeting(brief: Brief) -> Query[Greeting]:
        return Name()

    def open(self) -> None:
        if self.brief.earlier:
            public = public_part(self.brief.earlier.pool)
            self.given = Pool(dict(public.items()) | dict(self.given.items()))
        if not (len(self.given) or self.settings.mode.joint):
            raise FedBoostError(
                "contributed models are no sums: a secure run needs --joint or a pool"
            )
        self.refuse_fitted_here()
        self.federation.connect(self.names)
        self._outlines: list[SiteOutline] = []  # there are none where a file declares the schema
        self._lone: set[str] = set()  # the columns that only one site has, by `column_key`

    def take(self) -> Census:
        self._outlines = self._ask_outlines()
        held = by_column(self._outlines)
        self._lone = {
            key
            for key, summaries in held.items()
            if sum(bool(summary.kind) for summary in summaries) == 1
        }
        shared = [key for key in held if key not in self._lone]
        total = self.sum(queries.CountColumns(self.brief.task, shared))
        rows, with_text, without_labels = total[:3].tolist()
        if not rows:
            raise FedBoostError("no client has a row to train on")
        nothing = counts_of(ColumnSummary(name=""))
        columns = dict.fromkeys(self._lone, nothing)
        columns |= zip(shared, total[3:].reshape(-1, len(nothing)).tolist(), strict=True)
        targets = Targets(
            "some site",
            None if without_labels else sorted(names_held(self.sum, "labels"), key=str),
            None if with_text else target_range(self.sum),
        )
        is_asked = self.brief.may_be_counts and not with_text
        wholes = self.sum(queries.CountWholes()).tolist() if is_asked else ()
        return Census(self._outlines, rows, columns, [targets], wholes=wholes)

    def without_unusable(self, schema: Schema) -> Schema:
        """Set aside each column that one site alone has: a sum by it would be that site's own."""
        if self.brief.declared and self.settings.mode.joint:
            holders = self.sum(queries.CountHolders(self.brief.declared))
            counted = zip(schema.columns, holders, strict=True)
            lone = [column.name for column, sites in counted if sites == 1]
            if lone:
                self.remarks.append(f"Set aside as {LONE}: {listing(lone)}.")
            self._lone = set(map(column_key, lone))
        columns = [
            column.model_copy(update={"set_aside": LONE})
            if column_key(column.name) in self._lone
            else column
            for column in schema.columns
        ]
        return schema.model_copy(update={"columns": tuple(columns)})

    def starting_pool(self, schema: Schema) -> Pool:
        return self.given

    def compare_sites(self, schema: Schema) -> tuple[Schema, list[str]]:
        """Add up the sites' habits, and have each site compare its own with the total."""
        declared = self.brief.declared
        if self._outlines:
            self.remarks += column_remarks(
                schema.across_sites(),
                self._outlines,
                fits=self.settings.mode.joint,
                given=bool(len(self.given)),
            )
        keys = [column_key(name) for name, _ in schema.across_sites().features]
        if guessed_target(self.brief.task, declared):
            keys.append(TARGET)
        labels = json.dumps(schema.labels if schema.family.has_event else ())
        total = self.sum(queries.CountHabits(keys, labels, declared))
        label_rows = total[:2].tolist()
        votes_by_key = zip(keys, total[2:].reshape(len(keys), VOTES), strict=True)
        usage = {key: usage_from(votes) for key, votes in sorted(votes_by_key) if votes.any()}
        findings = self._ask_findings(usage)
        schema = with_event(schema, label_rows).model_copy(update={"usage": usage})
        return schema, among_sites(schema, findings)

    def plan(self, **agreed: Any) -> Plan:
        session = self.federation.aggregator.session
        assert session is not None
        return Plan(
            digest=session,
            contributing=0,
            cross_fit=self.settings.mode.joint,
            session=session,
            domains=shared_domains(self.sum) if self.brief.by_domain else (),
            terms=self.settings.mode.terms,
            **agreed,
        )

    def label_totals(self, plan: Plan) -> Floats:
        self.federation.use_plan(plan)
        return self.sum(queries.CountRows("label"))

    def complete(self, setup: Setup, pool: Pool) -> tuple[Setup, Pool]:
        self.federation.use_plan(setup.plan)
        together, weighted = self._all_sites(setup.plan)
        remarks = setup.remarks
        if self.brief.earlier:
            kept, dropped = self.brief.earlier.beside_sums(setup.plan, together, pool)
            pool += kept
            remarks = remarks + dropped
        sizes: dict[str, Any] = {
            "members": dict.fromkeys(self.names, UNDESCRIBED),
            "together": together,
            "weighted": weighted,
            "remarks": remarks,
        }
        return self._with_groups(setup.model_copy(update=sizes)), pool

    def confirm(self, setup: Setup) -> Setup:
        if others := setup.members.keys() ^ set(self.names):
            raise FedBoostError(
                f"cannot resume: the sites must be the same, but for {listing(others)}"
            )
        self.federation.connect(self.names)
        self.federation.use_plan(setup.plan)
        together, _ = self._all_sites(setup.plan)
        if together != setup.together:
            raise RowsChanged("cannot resume: the rows have changed")
        return self._with_groups(setup)  # the fingerprint does not cover the test rows' domains

    @property
    def may_have_persons(self) -> bool:
        return True  # the sites do not say

    def _with_groups(self, setup: Setup) -> Setup:
        """Add the domains that get test figures. None does if one would get a single site's."""
        has_domains = self.brief.names_domains or setup.plan.domains
        if not has_domains or setup.plan.terms or setup.has_lone_domain:
            return setup
        groups = groups_to_report(self.sum, MOST_GROUPS, setup.plan.domains)
        if groups is not None:
            return setup.model_copy(update={"groups": groups})
        remarks = [*setup.remarks, _NO_GROUPS]
        return setup.model_copy(update={"has_lone_domain": True, "remarks": remarks})

    def _ask_outlines(self) -> list[SiteOutline]:
        task = self.brief.task
        outlines = []
        query = queries.Outline(1 if self.brief.keeps_shape else None)
        for name, reply in self.federation.ask_all("set-up", query, self.names).items():
            heading = reply.heading
            is_table = heading.form in ("labelled", "timed")
            is_table &= not task or family_of(task).supervised
            if not (is_table or (heading.form == "text" and not self.brief.vocabulary)):
                raise FedBoostError(
                    "a secure run is for tables with a target, or for text with no vocabulary"
                )
            columns = [ColumnSummary(name=column, kind=kind) for column, kind in heading.columns]
            outlines.append(
                SiteOutline(
                    name, heading.form, heading.named, heading.sparse, columns, heading.tensors
                )
            )
        return outlines

    def _ask_findings(self, usage: dict[str, Usage]) -> dict[str, dict[str, str | float]]:
        """Return, by site and column, how its habits differ from the usage of all sites."""
        by_site: dict[str, dict[str, str | float]] = {site: {} for site in self.names}
        for start in range(0, len(usage), _COLUMNS_A_MESSAGE):
            keys = list(usage)[start : start + _COLUMNS_A_MESSAGE]
            totals = [usage[key].model_dump_json(exclude_defaults=True) for key in keys]
            query = queries.Compare(keys, totals, self.brief.declared)
            for site, reply in self.federation.ask_all("set-up", query, self.names).items():
                for key, place in zip(keys, reply.findings, strict=True):
                    if finding := FINDINGS[place]:
                        by_site[site][key] = finding
        return by_site

    def _all_sites(self, plan: Plan) -> tuple[Member, bool]:
        """Return the sizes of all sites as one member, and whether any site has weights."""
        digest, test_rows, *rows = self.sum(queries.CountRows()).tolist()
        if not sum(rows):
            raise FedBoostError("no client has a row to train on")
        weighted, *weights = self.sum(queries.CountRows("domain")).tolist()
        sizes = dict(zip(plan.domains or [ALL_SITES], weights, strict=True))
        member = Member(digest=f"{digest:x}", rows=sum(rows), test_rows=test_rows, sizes=sizes)
        return member, bool(weighted)


class DeclaredCensus(SummedCensus):
    """Under epsilon nothing is read from the rows for free, not even their number.

    A schema file is required there, so `take` is never called.
    """

    def open(self) -> None:
        self.refuse_earlier_run()
        super().open()

    def without_unusable(self, schema: Schema) -> Schema:
        if not as_supervised(schema.family, "epsilon").may_be_private:
            raise FedBoostError(f"the task {schema.task} has no private form; use --secure alone")
        return schema

    def compare_sites(self, schema: Schema) -> tuple[Schema, list[str]]:
        return with_event(schema), []

    def _all_sites(self, plan: Plan) -> tuple[Member, bool]:
        """Ask only for each site's consent to the plan and the pool."""
        consent = queries.Consent([packed.model_digest for packed in self.given.packed])
        self.federation.ask_all("set-up", consent, self.names)
        return UNDESCRIBED.model_copy(update={"sizes": {ALL_SITES: 1}}), False
