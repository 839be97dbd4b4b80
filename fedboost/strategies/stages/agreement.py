"""Agreeing on the schema and the plan, and checking that the given pool fits them."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from fedboost.base.config import Learning, TaskName
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.log import log
from fedboost.core.loss_register import Brier, loss_named
from fedboost.core.tasks import TASKS
from fedboost.data.agree import agree
from fedboost.data.client_data import TEST_SET
from fedboost.data.declared import read_declared
from fedboost.data.describe import MOST_ASKED, Description
from fedboost.data.remarks import column_remarks, compared, hazards, person_remarks
from fedboost.data.schema import Schema
from fedboost.models.pool import Pool
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.vetting import guessed_labels, pool_labels, pool_task, text_columns, vet
from fedboost.runs.plan import Member, Plan, Setup, digest, ticket
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roster
from fedboost.strategies.methods import method_named
from fedboost.strategies.stages.balancing import balanced
from fedboost.strategies.stages.inheritance import Earlier, inherit
from fedboost.strategies.stages.joining import refuse_joint, refuse_namesakes
from fedboost.strategies.stages.state import RunState

CONTRIBUTORS = 70


def task_of(settings: Learning, given: Pool, earlier: Earlier | None = None) -> TaskName | None:
    """The task, if it is known before the clients are asked."""
    return settings.task or pool_task(given) or (earlier.plan.data.task if earlier else None)


def agree_on_plan(
    federation: Federation,
    roster: Roster,
    settings: Learning,
    given: Pool,
    task: TaskName | None,
    by_domain: bool,
    earlier: Earlier | None = None,
) -> RunState:
    described, remembers = roster.descriptions, method_named(settings.method).needs.all_clients
    if len(roster.names) > MOST_ASKED and (by_domain or remembers):
        raise FedBoostError(
            f"{'AFLBoost' if by_domain else f'method {settings.method}'} needs every client's "
            f"size, so it takes at most {MOST_ASKED:,} clients, not {len(roster.names):,}"
        )
    if settings.person and not any(each.persons is not None for each in described):
        raise FedBoostError(f"no client has told its rows apart by person {settings.person!r}")
    most = settings.contributors
    if most is None:
        at_home = settings.joint and not by_domain
        most = 0 if len(given) or settings.point_masses or earlier or at_home else CONTRIBUTORS

    text = given_text([given, earlier.pool] if earlier else [given])
    if settings.schema:
        schema = declared_schema(settings.schema, task, given)
    else:
        schema = agree(described, task, settings.vocabulary, (), text)
    if settings.joint:
        refuse_joint(schema, sum(name != TEST_SET for name in roster.names))
    rows = digest(*(f"{each.name} {each.digest}".encode() for each in described))
    rows = digest(rows.encode(), b"balanced") if settings.class_weight else rows
    earlier, notes = earlier.reusable(settings, schema, rows) if earlier else (None, [])
    pool, remarked = inherit(federation, roster, schema, given, earlier)
    if settings.joint:
        refuse_namesakes(given)
    if settings.joint and most and "joint" in roster.names:
        raise FedBoostError("a client named 'joint' would take the joint models' names; rename it")
    listed = schema.labels or schema.symbol_count  # if not, vetting names a predictor with labels
    guessed, guesses = guessed_labels(pool, schema.labels)
    labels, unseen = pool_labels(pool, schema.labels) if listed else ([], [])
    if labels and not settings.schema:
        schema = agree(described, schema.task, settings.vocabulary, labels, text)
    schema = compared(schema, described)
    used, fits = schema.across_sites() if settings.joint else schema, settings.joint or most > 0
    warnings = [*hazards(schema, described)]
    notes += [*remarked, *column_remarks(used, described, fits, bool(len(given)))]
    notes += [*person_remarks(described), *warnings, *unseen, *guesses]
    if (settings.point_masses or settings.divergence) and not schema.symbol_count:
        raise FedBoostError("point-masses and divergence are for a density over symbols")
    if settings.point_masses:
        masses = {f"point/{symbol}": Categorical({symbol: 1}) for symbol in schema.vocabulary}
        pool += Pool({name: mass for name, mass in masses.items() if name not in pool.names})
    notes += vet(pool, schema)

    cross_fit = remembers if settings.cross_fit is None else settings.cross_fit
    plan = Plan(
        data=schema.for_clients(),
        digest=rows,
        seed=settings.seed,
        contributing=0,
        cross_fit=settings.joint or (most > 0 and cross_fit),
        joint=settings.joint,
        remembers=remembers,
        by_domain=by_domain,
        divergence=settings.divergence,
        declared=read_declared(settings.schema).text() if settings.schema else None,
        loss=loss_for(settings, schema),
    )
    split = {"contributing": _highest_ticket(plan, described, most)}
    if earlier and earlier.plan.contributing and (earlier.plan.cross_fit or not settings.joint):
        split = {"contributing": earlier.plan.contributing, "cross_fit": earlier.plan.cross_fit}
    plan = plan.model_copy(update=split)
    if settings.class_weight:
        plan, described = balanced(federation, plan, described)
    members = {each.name: _member(each, plan) for each in described}
    setup = Setup(
        data=schema,
        plan=plan,
        population=len(roster.names),
        members=members,
        remarks=notes,
        warnings=tuple(warnings),
        guessed=tuple(guessed),
        by_person=True,
        weighted=any(each.weighted for each in described),
    )
    return RunState(setup, pool, federation.accounts)


def declared_schema(file: Path, task: TaskName | None, given: Pool) -> Schema:
    schema = read_declared(file).agreed()
    if task not in (None, schema.task):
        raise FedBoostError(f"{file} declares a task of {schema.task}, not of {task}")
    if schema.labels and (others := pool_labels(given, schema.labels)[0]):
        raise FedBoostError(f"the pool has labels that {file} does not declare: {listing(others)}")
    return schema


def loss_for(settings: Learning, schema: Schema) -> str | None:
    """The plan's `loss`, once it is seen to suit the task."""
    if not settings.loss or (loss := loss_named(settings.loss)) is TASKS[schema.task].loss:
        return None
    if schema.task not in loss.tasks:
        raise FedBoostError(f"loss {loss.name} is for {listing(loss.tasks)}, not {schema.task}")
    if isinstance(loss, Brier) and len(schema.labels) > 2:
        raise FedBoostError(f"loss brier is for two labels, not {len(schema.labels):,}")
    return settings.loss


def announce(settings: Learning, setup: Setup, told: Collection[str] = ()) -> None:
    """The user has been `told` some of the remarks already."""
    about = "" if setup.complete else f", judged by a sample of {len(setup.members):,}"
    about += "" if settings.schema else ". --task overrides this"
    log.info("Task: %s%s.", setup.data.sentence(), about)
    for remark in setup.remarks:
        if remark not in told:
            log.warning("%s", remark)


def given_text(pools: Iterable[Pool]) -> set[str]:
    """The columns that models take as text, but for those that a client contributed."""
    given = ({name: each for name, each in p.items() if not each.header.origin} for p in pools)
    return {column for models in given for column in text_columns(Pool(models))}


def _highest_ticket(plan: Plan, described: Sequence[Description], most: int) -> float:
    """The ticket that lets `most` of the clients with enough rows contribute."""
    anyone = plan.model_copy(update={"contributing": 1.0})
    able = [
        each.name
        for each in described
        if anyone.contributes(each.name, each.rows, each.fitting_rows)
    ]
    if most >= len(able):
        return float(most > 0)
    return sorted(ticket(plan.seed, name) for name in able)[most - 1] if most else 0.0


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
