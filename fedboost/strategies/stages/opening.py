"""The stages before any round, for a run that is not resumed."""

from fedboost.base.config import Learning, TaskName
from fedboost.models.pool import Pool
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roster
from fedboost.strategies.federation.secure import SecureFederation
from fedboost.strategies.stages.agreement import agree_on_plan
from fedboost.strategies.stages.gathering import gather_models
from fedboost.strategies.stages.inheritance import Earlier
from fedboost.strategies.stages.secret_agreement import agree_in_secret
from fedboost.strategies.stages.state import RunState


def open_run(
    federation: Federation,
    roster: Roster,
    settings: Learning,
    given: Pool,
    task: TaskName | None,
    by_domain: bool,
    earlier: Earlier | None = None,
) -> RunState:
    if isinstance(federation, SecureFederation):
        sites = [*roster.names]
        return agree_in_secret(federation, sites, settings, given, task, by_domain, earlier)
    run = agree_on_plan(federation, roster, settings, given, task, by_domain, earlier)
    gather_models(federation, roster, run)
    return run
