"""Before round 1: agree the schema, settle the pool, and check that they fit each other."""

from collections.abc import Iterable

from fedboost import protocol
from fedboost.config import Learning, Task
from fedboost.data.agree import agree
from fedboost.data.describe import Description
from fedboost.data.remarks import remarks
from fedboost.data.schema import Record, Schema
from fedboost.errors import FedBoostError
from fedboost.predictors.categorical import Categorical
from fedboost.predictors.pool import Pool
from fedboost.predictors.vetting import pool_labels, text_columns, vet
from fedboost.protocol import Plan
from fedboost.strategies.exchange import Exchange
from fedboost.strategies.gathering import contributors, gather, highest_ticket
from fedboost.strategies.inheritance import Earlier, inherit
from fedboost.strategies.roster import Roster

CONTRIBUTORS = 70


class Member(Record):
    """A client, as it described itself."""

    digest: str
    rows: int
    test_rows: int
    sizes: dict[str, float]  # of the rows that weigh the pool, by domain


class Setup(Record):
    """What was settled before round 1. With the pool, it is enough to resume."""

    data: Schema
    plan: Plan
    population: int
    members: dict[str, Member]  # every client, or a sample of a large population
    remarks: list[str]

    @property
    def complete(self) -> bool:
        return len(self.members) == self.population


def set_up(
    exchange: Exchange,
    roster: Roster,
    settings: Learning,
    given: Pool,
    task: Task | None,
    by_domain: bool,
    earlier: Earlier | None,
) -> tuple[Setup, Pool]:
    described = roster.descriptions
    most = settings.contributors
    if most is None:
        most = 0 if len(given) or settings.point_masses or earlier else CONTRIBUTORS

    text = given_text([given, earlier.pool] if earlier else [given])
    schema = agree(described, task, settings.vocabulary, (), text)
    pool, notes = inherit(exchange, roster, schema, given, earlier)
    labels, unseen = pool_labels(pool, schema.labels) if _same_task(pool, schema) else ([], [])
    schema = agree(described, schema.task, settings.vocabulary, labels, text) if labels else schema
    notes += remarks(schema, described) + unseen
    on_symbols = schema.task == "density" and not schema.columns
    if (settings.point_masses or settings.divergence) and not on_symbols:
        raise FedBoostError("point-masses and divergence are for a density over symbols")
    if settings.point_masses:
        masses = {f"point/{symbol}": Categorical({symbol: 1}) for symbol in schema.vocabulary}
        pool += Pool({name: mass for name, mass in masses.items() if name not in pool.names})
    notes += vet(pool, schema)

    exact = settings.method == "exact"
    plan = Plan(
        data=schema.for_clients(),
        digest=protocol.digest(*(f"{each.name} {each.digest}".encode() for each in described)),
        seed=settings.seed,
        contributing=0,
        cross_fit=most > 0 and (exact if settings.cross_fit is None else settings.cross_fit),
        remembers=exact,
        by_domain=by_domain,
        divergence=settings.divergence,
    )
    split = {"contributing": highest_ticket(plan, described, most)}
    if earlier is not None and earlier.plan.contributing:
        split = {"contributing": earlier.plan.contributing, "cross_fit": earlier.plan.cross_fit}
    plan = plan.model_copy(update=split)

    fitting = set(contributors(plan, described))
    makers = {packed.header.origin.site for packed in pool.packed if packed.header.origin}
    offering = set(roster.offering) - makers
    gifts, failures = gather(exchange, protocol.squeezed(plan), fitting - makers, offering)
    notes += vet(gifts, schema, fresh=True)
    pool += gifts
    if not len(pool):
        why = failures[0] if failures else "No client has ten rows to fit one on; give a pool."
        raise FedBoostError(f"the pool has no predictor. {why}")
    members = {each.name: _member(each, each.name in fitting, plan) for each in described}
    setup = Setup(
        data=schema,
        plan=plan,
        population=len(roster.names),
        members=members,
        remarks=notes + failures,
    )
    return setup, pool


def given_text(pools: Iterable[Pool]) -> set[str]:
    """The columns that models take as text, but for those that a client contributed."""
    given = ({name: each for name, each in p.items() if not each.header.origin} for p in pools)
    return {column for models in given for column in text_columns(Pool(models))}


def _member(description: Description, contributes: bool, plan: Plan) -> Member:
    sizes = description.sizes
    if contributes and not plan.cross_fit:
        sizes = {name: size - description.fitting_sizes[name] for name, size in sizes.items()}
    return Member(
        digest=description.digest,
        rows=description.rows,
        test_rows=description.test_rows,
        sizes={name: size for name, size in sorted(sizes.items()) if size},
    )


def _same_task(pool: Pool, schema: Schema) -> bool:
    """Whether the pool's labels mean anything here. If not, vetting names the predictor."""
    return len(pool) > 0 and schema.task in ("classification", "density")
