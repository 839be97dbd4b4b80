"""The stages of a run, in order. `Strategy.start` and a whole run both go through this list."""

from collections.abc import Callable, Iterable

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.run_files import VALIDATION
from fedboost.models.vetting import pool_task
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import call_roll
from fedboost.strategies.stages.agreement import agree_on_plan, announce
from fedboost.strategies.stages.census.base import Brief, CensusTaker
from fedboost.strategies.stages.context import RunContext
from fedboost.strategies.stages.evaluation import Evaluation, check_budget
from fedboost.strategies.stages.gathering import gather_models
from fedboost.strategies.stages.inheritance import Earlier
from fedboost.strategies.stages.protections import PARTS, Parts
from fedboost.strategies.stages.resuming import Resumption, RowsChanged
from fedboost.strategies.stages.state import JOINT, WEIGHING
from fedboost.strategies.stages.validation import Validator, check_validation
from fedboost.strategies.stages.weighing import Weighing, check_cap

Stage = Callable[[RunContext], None]


def find_clients(context: RunContext) -> None:
    """Make the federation, and call the roll."""
    settings = context.settings
    options = context.options
    former = context.former
    if options.start_from and not former:
        context.earlier = Earlier.load(options.start_from, options.settings)
    parts = _parts(context)
    aggregator = parts.aggregator(settings, former.session if former else None)
    context.federation = Federation(
        context.grid, settings, aggregator, options.running.timeout, options.dropout
    )
    request = parts.census.greeting(_brief(context))
    expected = former.clients if former else ()
    context.roll = call_roll(context.federation, settings, request, expected)


def agree(context: RunContext) -> None:
    """Agree on the schema and the plan. A resumed run checks that its own still hold."""
    if context.former and not _resume(context, context.former):
        log.warning("The run begins again, since a person's rows now stay together.")
        context.former = None
        find_clients(context)
    if not context.former:
        context.run = agree_on_plan(_census(context))
    context.run.progress = context.progress
    if context.options.running.validate:
        check_validation(context.federation, context.run.setup, context.settings.mode)
        if context.folder:
            context.folder.refuse_foreign([VALIDATION])
    size = len(context.roll.names), context.options.running.rounds
    for name, account in context.federation.aggregator.open_accounts(*size).items():
        context.run.keep(name, account)  # a resumed run's stays as it was


def gather(context: RunContext) -> None:
    """Add the models that clients contribute to the pool. A resumed run has them already."""
    if not context.former:
        gather_models(context.federation, context.roll, context.run)
    options = context.options
    announce(context.settings, context.run.setup, [*options.notes, *options.warnings])


def fit_jointly(context: RunContext) -> None:
    """Fit the joint models, unless the pool has them from before a kill or an earlier run."""
    run = context.run
    kind = _parts(context).joint_fit
    if not (kind and context.settings.mode.joint) or set(kind.model_names) <= set(run.pool.names):
        return
    check_cap(context.settings.domain_cap, len(run.setup.domains))
    fit = kind(context.federation, run, context.settings.mode)
    if context.former:
        log.info("Resuming after joint round %d.", run.joint_rounds)
        context.take_folder(fit.departed)
    if context.progress:
        context.progress(JOINT, run.joint_rounds)
    fit.survey()
    context.take_folder(fit.departed)
    fit.finish()


def validate(context: RunContext) -> None:
    """Score each site with joint models that never saw it, if the user has asked for that."""
    if not context.options.running.validate:
        return
    context.run.has_left_out = True  # the privacy statement must say so, even after a kill
    departed = [name for name, fault in context.run.accounts.faults if fault == "left"]
    context.take_folder(departed)
    setup = context.run.setup
    sites = sorted({*setup.trainers} & {*context.roll.names} - {*departed})
    context.validation = Validator(
        context.federation, setup, sites, context.settings.mode
    ).validation()


def start_method(context: RunContext) -> None:
    """State the problem, and start the method that learns the weights."""
    context.weighing = Weighing(
        context.federation, context.run, context.settings, context.roll.names, context.earlier
    )
    if context.wants_report:
        check_budget(context.weighing, context.options.running)
    context.take_folder(context.weighing.departed)


def weigh(context: RunContext) -> None:
    """Have the strategy hold its rounds."""
    done = len(context.run.history)
    if context.former:
        log.info("Resuming after round %d.", done)
    if context.progress:
        context.progress(WEIGHING, done)
    context.hold_rounds(context.weighing)
    context.run.checkpoint()


def evaluate(context: RunContext) -> None:
    """Prune the mixture, and score it on the test rows."""
    evaluate_mixture = _parts(context).evaluate
    running = context.options.running
    if context.wants_report:
        context.evaluation = evaluate_mixture(context.weighing, running)
        return
    context.evaluation = Evaluation(kept=len(context.run.pool))
    if context.run.setup.may_have_test_rows:
        try:
            context.evaluation = evaluate_mixture(context.weighing, running)
        except FedBoostError as error:
            log.warning("There are no test metrics: %s", str(error).partition(". --resume")[0])


SET_UP: tuple[Stage, ...] = (find_clients, agree, gather, fit_jointly, validate, start_method)
STAGES: tuple[Stage, ...] = (*SET_UP, weigh, evaluate)


def go_through(stages: Iterable[Stage], context: RunContext) -> None:
    for stage in stages:
        stage(context)


def _parts(context: RunContext) -> Parts:
    return PARTS[context.settings.mode.protection]


def _brief(context: RunContext) -> Brief:
    earlier = context.earlier
    task = context.settings.task or pool_task(context.given)
    if task is None and earlier:
        task = earlier.plan.data.task
    names_domains = bool(context.options.settings.get("domain"))
    return Brief(context.settings, context.given, task, context.by_domain, earlier, names_domains)


def _census(context: RunContext) -> CensusTaker:
    return _parts(context).census(context.federation, context.roll, _brief(context))


def _resume(context: RunContext, former: Resumption) -> bool:
    """Take up the stored run. Returns False if its rows are no longer split as they were."""
    census = _census(context)
    try:
        context.run = former.state(context.federation.recorded)
        context.run.setup = census.confirm(context.run.setup)
    except RowsChanged:
        if former.may_be_split_anew and census.may_have_persons:
            return False
        raise
    return True
