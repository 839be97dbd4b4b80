"""The stages before any round, for a run that is not resumed."""

from fedboost.config import Learning, TaskName
from fedboost.federation.federation import Federation
from fedboost.federation.roll_call import Roster
from fedboost.federation.secure import SecureFederation
from fedboost.predictors.pool import Pool
from fedboost.stages.agreement import agree_on_plan
from fedboost.stages.gathering import gather_models
from fedboost.stages.inheritance import Earlier
from fedboost.stages.secret_agreement import agree_in_secret
from fedboost.stages.state import RunState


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
