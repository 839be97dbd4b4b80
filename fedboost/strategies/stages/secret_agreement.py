"""Agreeing on the plan of a secure run: from a schema file, or else from sums."""

import json
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from fedboost.base.config import Learning, TaskName
from fedboost.base.errors import FedBoostError, listing
from fedboost.core.tasks import TASKS
from fedboost.data.agree import agree, by_column, counts_of
from fedboost.data.declared import read_declared
from fedboost.data.describe import MOST_LABELS, ColumnSummary, Description
from fedboost.data.event import with_event
from fedboost.data.habits import guessed_target
from fedboost.data.remarks import column_remarks
from fedboost.data.schema import LONE, Label, Schema
from fedboost.data.values import column_key
from fedboost.models.pool import Pool
from fedboost.models.vetting import guessed_labels, pool_labels, vet
from fedboost.protocol.privacy import names
from fedboost.protocol.privacy.noise import allowance
from fedboost.protocol.queries import census
from fedboost.runs.plan import ALL_SITES, UNTOLD, Member, Plan, Setup, Terms
from fedboost.strategies.federation.secure import SecureFederation
from fedboost.strategies.stages.agreement import declared_schema, given_text, loss_for
from fedboost.strategies.stages.balancing import refuse_balancing, with_class_weights
from fedboost.strategies.stages.inheritance import Earlier, public_part
from fedboost.strategies.stages.joining import refuse_joint, refuse_namesakes
from fedboost.strategies.stages.resuming import RowsChanged
from fedboost.strategies.stages.secret_comparison import compare_sites
from fedboost.strategies.stages.state import RunState

MOST_NAMES = MOST_LABELS
PASSES = 40
LONE_PASSES = 12  # among 1,000 domains, a lone one goes unseen about once in 100,000 runs


def refuse_unprotected(settings: Learning, by_domain: bool) -> None:
    """What can be refused before any site is asked."""
    if not settings.secure:
        return
    if settings.point_masses or settings.divergence:
        raise FedBoostError("a secure run is for classification or regression, not for a density")
    if settings.epsilon and by_domain:
        raise FedBoostError("AFLBoost has no private form; use it with --secure alone")
    if settings.epsilon:
        allowance(settings.epsilon, settings.delta)  # which needs the library


def agree_in_secret(
    federation: SecureFederation,
    sites: list[str],
    settings: Learning,
    given: Pool,
    task: TaskName | None,
    by_domain: bool,
    earlier: Earlier | None = None,
) -> RunState:
    if earlier and settings.epsilon:
        raise FedBoostError(
            "under epsilon a run cannot start from another, whose models and weights it has not "
            "paid for; give any public models with --pool"
        )
    public = public_part(earlier.pool) if earlier else Pool()
    given = Pool(dict([*public.items(), *given.items()]))
    if not (len(given) or settings.joint):
        raise FedBoostError("contributed models are no sums: a secure run needs --joint or a pool")
    for name, packed in given.items():
        if here := packed.header.fitted_at() & set(sites):
            raise FedBoostError(
                f"predictor {name!r} was fitted at site {min(here)!r}, but the pool of a secure "
                "run must be public"
            )
    federation.agree_on_keys(sites)
    if settings.schema:
        schema, notes = declared_schema(settings.schema, task, given), list[str]()
        held = schema.labels
        if settings.joint and not settings.epsilon:
            schema, notes = _without_lone_declared(federation, schema, settings.schema)
    else:
        schema, held, notes = _from_sums(federation, task, given, settings.joint)
    if settings.joint:
        refuse_joint(schema, len(sites))
        refuse_namesakes(given)
    guessed, guesses = guessed_labels(given, held)
    notes += guesses + vet(given, schema)
    declared = read_declared(settings.schema).text() if settings.schema else None
    warnings = list[str]()
    if settings.epsilon:
        schema = with_event(schema)
    else:
        schema, warnings = compare_sites(
            federation, schema, guessed_target(task, declared), declared
        )
    terms = settings.model_dump(include=set(Terms.model_fields))
    plan = Plan(
        data=schema.for_clients(),
        digest=federation.session,
        seed=settings.seed,
        contributing=0,
        cross_fit=settings.joint,
        joint=settings.joint,
        remembers=True,
        by_domain=by_domain,
        divergence=False,
        declared=declared,
        session=federation.session,
        domains=_domains(federation) if by_domain else (),
        terms=Terms(**terms) if settings.epsilon else None,
        loss=loss_for(settings, schema),
    )
    if settings.class_weight:
        refuse_balancing(schema)
        federation.adopt(plan)
        plan = with_class_weights(plan, federation.sum("set-up", census.CountRows("label")).sums[0])
    together, weighted = _together(federation, plan, given)
    if earlier:
        kept, remarks = earlier.beside_sums(plan, together, given)
        given, notes = given + kept, notes + remarks
    setup = Setup(
        data=schema,
        plan=plan,
        population=len(sites),
        members=dict.fromkeys(sites, UNTOLD),
        remarks=notes + warnings,
        warnings=tuple(warnings),
        guessed=tuple(guessed),
        by_person=True,
        together=together,
        weighted=weighted,
    )
    run = RunState(setup, given, federation.accounts)
    run.keep("spending", federation.spending)
    return run


def agree_again(federation: SecureFederation, sites: list[str], run: RunState, given: Pool) -> None:
    """For a resumed run."""
    if others := run.setup.members.keys() ^ set(sites):
        raise FedBoostError(f"cannot resume: the sites must be the same, but for {listing(others)}")
    federation.agree_on_keys(sites)
    if _together(federation, run.setup.plan, given)[0] != run.setup.together:
        raise RowsChanged("cannot resume: the rows have changed")
    run.keep("spending", federation.spending)


def _together(federation: SecureFederation, plan: Plan, given: Pool) -> tuple[Member, bool]:
    """All sites as one, and whether any has weights."""
    federation.adopt(plan)
    if plan.terms:  # nothing is known of the rows, not even their number
        federation.everyone("set-up", census.Consent([each.model_digest for each in given.packed]))
        return UNTOLD.model_copy(update={"sizes": {ALL_SITES: 1}}), False
    digest, test_rows, *sizes = federation.sum("set-up", census.CountRows()).sums[0].tolist()
    if not sum(sizes):
        raise FedBoostError("no client has a row to train on")
    weighted, *weights = federation.sum("set-up", census.CountRows("domain")).sums[0].tolist()
    by_domain = dict(zip(plan.domains or [ALL_SITES], weights, strict=True))
    member = Member(digest=f"{digest:x}", rows=sum(sizes), test_rows=test_rows, sizes=by_domain)
    return member, bool(weighted)


def _from_sums(
    federation: SecureFederation, task: TaskName | None, given: Pool, joint: bool
) -> tuple[Schema, tuple[Label, ...], list[str]]:
    """The schema, the labels that the sites hold, and remarks.

    Each site is given a description that holds only its columns, and what all have together.
    """
    unknown: dict[str, Any] = {"digest": "", "rows": 1, "test_rows": 0, "fitting_rows": 0}
    unknown |= {"sizes": {}, "fitting_sizes": {}}
    described = []
    for name, reply in federation.everyone("set-up", census.Outline()).items():
        facts = reply.heading.model_dump()
        facts["columns"] = [ColumnSummary(name=n, kind=kind) for n, kind in facts["columns"]]
        if facts["form"] != "labelled" or (task and not TASKS[task].supervised):
            raise FedBoostError("a secure run is for classification or regression on tables")
        described.append(Description(name=name, **unknown, **facts))
    held = by_column(described)
    lone = {key for key, each in held.items() if sum(bool(one.kind) for one in each) == 1}
    keys = [key for key in held if key not in lone]
    nothing = counts_of(ColumnSummary(name=""))
    sums = federation.sum("set-up", census.CountColumns(task, keys)).sums[0]
    (rows, wordy, unlisted), counts = sums[:3].tolist(), sums[3:].reshape(-1, len(nothing)).tolist()
    if not rows:
        raise FedBoostError("no client has a row to train on")
    target = {
        "labels": None if unlisted else sorted(_names(federation, "labels"), key=str),
        "range": None if wordy else _range(federation),
    }
    described = [each.model_copy(update=target) for each in described]
    text = given_text([given])
    totals = rows, dict.fromkeys(lone, nothing) | dict(zip(keys, counts, strict=True))
    schema = agree(described, task, pool_text=text, totals=totals)
    own_labels = schema.labels
    labels, notes = pool_labels(given, schema.labels) if schema.labels else ([], [])
    schema = agree(described, schema.task, pool_labels=labels, pool_text=text, totals=totals)
    schema = _set_aside(schema, lone)
    remarks = column_remarks(schema.across_sites(), described, joint, bool(len(given)))
    return schema, own_labels, remarks + notes


def _without_lone_declared(
    federation: SecureFederation, schema: Schema, file: Path
) -> tuple[Schema, list[str]]:
    query = census.CountHolders(read_declared(file).text())
    holders = zip(schema.columns, federation.sum("set-up", query).sums[0], strict=True)
    lone = [column.name for column, sites in holders if sites == 1]
    notes = [f"Set aside as {LONE}: {listing(lone)}."] if lone else []
    return _set_aside(schema, set(map(column_key, lone))), notes


def _set_aside(schema: Schema, lone: Collection[str]) -> Schema:
    """A sum by such a column would be its one site's own."""
    columns = [
        each.model_copy(update={"set_aside": LONE}) if column_key(each.name) in lone else each
        for each in schema.columns
    ]
    return schema.model_copy(update={"columns": tuple(columns)})


def _range(federation: SecureFederation) -> tuple[float, float]:
    """Of the targets, widened to the next powers of two."""
    held = np.flatnonzero(federation.sum("set-up", census.CountTargets()).sums[0])
    firsts = held.astype(np.uint64) << np.uint64(52)
    ends = np.concatenate([firsts, firsts + np.uint64(2**52 - 1)]).view(float)
    ends[np.abs(ends) < np.finfo(float).tiny] = 0  # zero's octave must not count as positive
    return float(ends.min()), float(ends.max())


def _domains(federation: SecureFederation) -> tuple[str, ...]:
    """Their names are asked for only once none is seen to be one site's alone."""
    for salt in range(LONE_PASSES):
        buckets = min(8 * 4**salt, census.MOST_BUCKETS)
        if 1 in federation.sum("set-up", census.CountDomains(buckets, salt)).sums[0]:
            break
    else:
        holders = _names(federation, "domains")
        if min(holders.values()) > 1:
            return tuple(sorted(holders))
    raise FedBoostError(
        "a secure run refuses AFLBoost with sites as its domains, or with a domain that one site "
        "alone has: that domain's sums would be its own. Give --domain a column whose every value "
        "is at two sites or more"
    )


def _names(federation: SecureFederation, of: str) -> dict[Any, int]:
    """Each name, and how many sites hold it."""
    found: Counter[str] = Counter()
    for salt in range(PASSES):
        buckets = min(32 * 4**salt, census.MOST_BUCKETS)
        sums = federation.sum("set-up", census.CountNames(of, buckets, salt)).sums
        table = sums.reshape(buckets, -1) - names.scattered(found, buckets, salt)
        found.update(new := dict(names.gathered(table)))
        if len(found) > MOST_NAMES:
            break
        if table[:, 0].sum() == sum(new.values()):
            return {json.loads(name): sites for name, sites in found.items()}
    raise FedBoostError(f"a secure run takes at most {MOST_NAMES:,} {of}")
