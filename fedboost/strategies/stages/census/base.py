"""What the agreement asks of whoever takes the census."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.core.families import target_type_of
from fedboost.data.census import Census
from fedboost.data.declared import read_declared
from fedboost.data.schema import Schema
from fedboost.models.pool import Pool
from fedboost.models.vetting import needs_tensors, needs_written_words
from fedboost.protocol.queries.setup import Greeting
from fedboost.protocol.query import Query, SumQuery
from fedboost.runs.plan import Plan, Setup
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roll
from fedboost.strategies.stages.inheritance import Earlier


@dataclass(frozen=True)
class Brief:
    """What is known of a run before any client is asked."""

    settings: Learning
    given: Pool
    task: str | None
    by_domain: bool
    earlier: Earlier | None
    names_domains: bool = False  # whether the experiment has a column of them

    @cached_property
    def vocabulary(self) -> int:
        """The most words that a text run knows, or 0 if it takes them as they are written."""
        is_text = target_type_of(self.task) == "words"
        return (
            0
            if is_text and any(map(needs_written_words, self._pools))
            else self.settings.vocabulary
        )

    @cached_property
    def keeps_shape(self) -> bool:
        """Whether images and token ids stay as they are. Models that sites fit need columns."""
        fits = self.settings.mode.joint or self.settings.contributors
        if self.earlier and not self.earlier.plan.data.tensors:
            return False
        return not fits and any(map(needs_tensors, self._pools))

    @property
    def may_be_counts(self) -> bool:
        """Whether a target that looks like counts is taken for those, as a joint run does."""
        settings = self.settings
        is_open = not (self.task or settings.schema or settings.class_weight or len(self.given))
        return is_open and settings.mode.joint

    @property
    def _pools(self) -> list[Pool]:
        return [self.given, self.earlier.pool] if self.earlier else [self.given]

    @cached_property
    def declared(self) -> str | None:
        """The content of the schema file, if there is one, as it is sent."""
        return read_declared(self.settings.schema).text() if self.settings.schema else None


class CensusTaker(ABC):
    """Asks the clients what `agree_on_plan` needs to know, in the order of these methods."""

    def __init__(self, federation: Federation, roll: Roll, brief: Brief) -> None:
        self.federation = federation
        self.roll = roll
        self.brief = brief
        self.settings = brief.settings
        self.given = brief.given
        self.remarks: list[str] = []  # for the user, in the order found

    @staticmethod
    @abstractmethod
    def greeting(brief: Brief) -> Query[Greeting]:
        """Return what the roll call asks each client."""

    @abstractmethod
    def open(self) -> None:
        """Refuse what this protection cannot do, and prepare to ask."""

    def refuse_fitted_here(self) -> None:
        """Raise unless the given pool is public, as far as its models say."""
        for name, packed in self.given.items():
            if here := [site for site in sorted(packed.header.fitted_at()) if site in self.names]:
                raise FedBoostError(
                    f"predictor {name!r} was fitted at site {here[0]!r}, but the pool of a "
                    "protected run must be public"
                )

    def refuse_earlier_run(self) -> None:
        if self.brief.earlier:
            raise FedBoostError(
                "under epsilon a run cannot start from another, whose models and weights it has "
                "not paid for; give any public models with --pool"
            )

    def public_schema(self) -> Schema | None:
        """Return the schema, if it is to be had without a census or a file."""
        return None

    @abstractmethod
    def take(self) -> Census:
        """Return the census, from which the schema is made if no file declares one."""

    def sum(self, query: SumQuery[Any]) -> NDArray[Any]:
        """Return the total over the clients that the census is taken of."""
        names = [each.name for each in self.roll.descriptions if each.rows] or self.names
        total: NDArray[Any] = self.federation.sum("set-up", query, names).sums[0]
        return total

    def without_unusable(self, schema: Schema) -> Schema:
        """Return the schema with the columns set aside that this protection cannot use."""
        return schema

    @abstractmethod
    def starting_pool(self, schema: Schema) -> Pool:
        """Return the given predictors, with those of an earlier run that may stay."""

    @abstractmethod
    def compare_sites(self, schema: Schema) -> tuple[Schema, list[str]]:
        """Return the schema with the columns' usage and the event, and warnings about the data."""

    @abstractmethod
    def plan(self, **agreed: Any) -> Plan:
        """Return the plan, which has the `agreed` fields."""

    @abstractmethod
    def label_totals(self, plan: Plan) -> Floats:
        """Return the weight of each label's training rows, over all clients."""

    @abstractmethod
    def complete(self, setup: Setup, pool: Pool) -> tuple[Setup, Pool]:
        """Add the members' sizes under the final plan, and any predictors that depend on those."""

    # A resumed run asks only these.

    @abstractmethod
    def confirm(self, setup: Setup) -> Setup:
        """Return the setup to go on with. Raise if its clients or their rows have changed."""

    @property
    @abstractmethod
    def may_have_persons(self) -> bool:
        """Whether some client may keep a person's rows together."""

    @property
    def names(self) -> Sequence[str]:
        return self.roll.names
