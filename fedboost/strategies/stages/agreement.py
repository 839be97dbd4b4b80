"""Agreeing on the schema and the plan, and checking that the given pool fits them."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from fedboost.base.config import Learning
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.log import log
from fedboost.core.arrays import Floats
from fedboost.core.families import target_type_of
from fedboost.core.loss_register import Brier, loss_named
from fedboost.data.agree import schema_from
from fedboost.data.client_data import TEST_SET
from fedboost.data.declared import read_declared
from fedboost.data.schema import Schema
from fedboost.models.pool import Pool
from fedboost.models.predictors.categorical import Categorical
from fedboost.models.vetting import (
    count_labels,
    guessed_labels,
    narrowed,
    pool_labels,
    text_columns,
    vet,
)
from fedboost.runs.plan import Setup
from fedboost.strategies.methods import method_named
from fedboost.strategies.stages.census.base import CensusTaker
from fedboost.strategies.stages.census.intervals import life_table
from fedboost.strategies.stages.joining import refuse_joint, refuse_namesakes
from fedboost.strategies.stages.state import RunState


def agree_on_plan(taker: CensusTaker) -> RunState:
    """Return the state of a new run, with its schema, its plan and the pool that it starts with."""
    brief = taker.brief
    settings = taker.settings
    taker.open()

    # The schema is declared in a file, or else it follows from the census.
    text = given_text([taker.given, brief.earlier.pool] if brief.earlier else [taker.given])
    if settings.schema:
        census = None
        schema = _declared_schema(settings.schema, brief.task, taker.given)
    elif public := taker.public_schema():
        census = None
        schema = public
    else:
        census = taker.take()
        schema = schema_from(census, brief.task, brief.vocabulary, (), text)
    if settings.mode.joint:
        refuse_namesakes(taker.given)

    # The pool may know labels that no client has.
    pool = narrowed(taker.starting_pool(schema), schema)
    count_labels(pool, schema)
    guessed, guesses = guessed_labels(pool, schema.labels)
    is_listed = schema.labels or schema.symbol_count  # if not, vetting refuses a pool with labels
    labels, unseen = pool_labels(pool, schema.labels) if is_listed else ([], [])
    if labels and census:
        schema = schema_from(census, schema.task, brief.vocabulary, labels, text)
    schema = taker.without_unusable(schema)
    if schema.family.target_type == "times":
        schema = schema.model_copy(update={"life_table": life_table(taker.sum)})
    if settings.mode.joint:
        refuse_joint(schema, sum(name != TEST_SET for name in taker.names))

    schema, warnings = taker.compare_sites(schema)
    pool = _with_point_masses(pool, schema, settings)
    remarks = [*taker.remarks, *warnings, *unseen, *guesses, *vet(pool, schema)]

    plan = taker.plan(
        data=schema.for_clients(),
        seed=settings.seed,
        joint=settings.mode.joint,
        remembers=method_named(settings.method).needs.all_clients,
        by_domain=brief.by_domain,
        divergence=settings.divergence,
        declared=brief.declared,
        loss=_loss_for(settings, schema),
    )
    if settings.class_weight:
        if not schema.labels:
            raise FedBoostError(
                f"class-weight is for classification, but the task is {schema.task}"
            )
        plan = plan.model_copy(update={"class_weights": _balancing(taker.label_totals(plan))})
    setup = Setup(
        data=schema,
        plan=plan,
        population=len(taker.names),
        members={},
        remarks=remarks,
        warnings=tuple(warnings),
        guessed=tuple(guessed),
        by_person=True,
    )
    setup, pool = taker.complete(setup, pool)
    return RunState(setup, pool, taker.federation.recorded)


def announce(settings: Learning, setup: Setup, told: Collection[str] = ()) -> None:
    """Log the task, and those of the remarks that the user has not been `told` already."""
    about = (
        ""
        if setup.complete or not setup.members
        else f", judged by a sample of {len(setup.members):,}"
    )
    if setup.data.family.takes_exposure and not settings.task:
        about += ", since the target looks like counts"
    about += "" if settings.schema else ". --task overrides this"
    log.info("Task: %s%s.", setup.data.sentence(), about)
    for remark in setup.remarks:
        if remark not in told:
            log.warning("%s", remark)


def given_text(pools: Iterable[Pool]) -> set[str]:
    """Return the columns that models take as text, but for models that a client contributed."""
    columns: set[str] = set()
    for pool in pools:
        given = {name: packed for name, packed in pool.items() if not packed.header.origin}
        columns.update(text_columns(Pool(given)))
    return columns


def _declared_schema(file: Path, task: str | None, given: Pool) -> Schema:
    schema = read_declared(file).agreed()
    if task is not None:
        if target_type_of(task) != schema.family.target_type:
            raise FedBoostError(f"{file} declares a task of {schema.task}, not of {task}")
        schema = schema.model_copy(update={"task": task})
    others = pool_labels(given, schema.labels)[0] if schema.labels else []
    if others:
        raise FedBoostError(f"the pool has labels that {file} does not declare: {listing(others)}")
    return schema


def _with_point_masses(pool: Pool, schema: Schema, settings: Learning) -> Pool:
    if (settings.point_masses or settings.divergence) and not schema.symbol_count:
        raise FedBoostError("point-masses and divergence are for a density over symbols")
    if not settings.point_masses:
        return pool
    masses = {f"point/{symbol}": Categorical({symbol: 1}) for symbol in schema.vocabulary}
    return pool + Pool({name: mass for name, mass in masses.items() if name not in pool.names})


def _loss_for(settings: Learning, schema: Schema) -> str | None:
    """Return the plan's `loss`, once it is seen to suit the task."""
    if not settings.loss:
        return None
    loss = loss_named(settings.loss)
    if loss is schema.family.loss:
        return None
    if schema.task not in loss.tasks:
        raise FedBoostError(f"loss {loss.name} is for {listing(loss.tasks)}, not {schema.task}")
    if isinstance(loss, Brier) and len(schema.labels) > 2:
        raise FedBoostError(f"loss brier is for two labels, not {len(schema.labels):,}")
    return settings.loss


def _balancing(totals: Floats) -> tuple[float, ...]:
    """Return the class weights that give each label the same total, and keep the sum of all.

    A label with no training row keeps a weight of 1.
    """
    even = totals.sum() / np.count_nonzero(totals)
    return tuple((even / np.where(totals > 0, totals, even)).tolist())
