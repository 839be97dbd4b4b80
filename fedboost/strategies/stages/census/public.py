"""The set-up of a run that hides whole clients. No client is asked anything but its name."""

import secrets
from typing import Any

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.families import Supervised
from fedboost.data.census import Census
from fedboost.data.event import with_event
from fedboost.data.schema import Schema
from fedboost.models.pool import Pool
from fedboost.models.public_schema import schema_of_pool
from fedboost.protocol.queries.setup import Greeting, Name
from fedboost.protocol.query import Query
from fedboost.runs.plan import Plan, Setup
from fedboost.strategies.stages.census.base import Brief, CensusTaker


class PublicCensus(CensusTaker):
    """The columns, labels and symbols come from a schema file, or else from the pool."""

    @staticmethod
    def greeting(brief: Brief) -> Query[Greeting]:
        return Name()

    def open(self) -> None:
        self.refuse_earlier_run()
        self.refuse_fitted_here()

    def public_schema(self) -> Schema:
        return schema_of_pool(self.given, self.brief.task)

    def take(self) -> Census:
        raise FedBoostError("a run that hides its clients takes no census")

    def without_unusable(self, schema: Schema) -> Schema:
        family = schema.family
        if isinstance(family, Supervised) and not family.may_be_private:
            raise FedBoostError(f"the task {schema.task} has no private form")
        return schema

    def starting_pool(self, schema: Schema) -> Pool:
        return self.given

    def compare_sites(self, schema: Schema) -> tuple[Schema, list[str]]:
        return with_event(schema), []

    def plan(self, **agreed: Any) -> Plan:
        # Nothing is known of the rows, so no client may take scores that it stored for this run's.
        return Plan(
            digest=secrets.token_hex(8),
            contributing=0.0,
            cross_fit=False,
            domains=tuple(sorted(self.settings.domains)),
            **agreed,
        )

    def label_totals(self, plan: Plan) -> Floats:
        raise FedBoostError("class weights need the labels' counts, which are not public")

    def complete(self, setup: Setup, pool: Pool) -> tuple[Setup, Pool]:
        return setup.model_copy(update={"guessed": ()}), pool  # no row may check such a guess

    def confirm(self, setup: Setup) -> Setup:
        """Accept any clients and rows. Each keeps the chance that the run began with."""
        return setup

    @property
    def may_have_persons(self) -> bool:
        return False
