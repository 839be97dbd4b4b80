"""The joint models, from a whole run of their own on the same clients."""

from dataclasses import replace

from fedboost.base.config import size_in_bytes
from fedboost.base.errors import FedBoostError
from fedboost.runs.result import records_of
from fedboost.runs.summary import Summary
from fedboost.server.preparation import options_for, strategy_for
from fedboost.server.run import run_on_grid
from fedboost.sims.grid import LocalGrid
from fedboost.studies.compare.split import Attempt, Mark, NotApplicable, Split


def summarised(split: Split) -> Summary:
    """Run the joint models on the split's clients, and return the run's summary."""
    changes = {"joint": True, "method": "exact", "cross_fit": True, "task": split.plan.data.task}
    experiment = split.experiment.model_copy(update=changes)
    grid = LocalGrid(split.simulated, size_in_bytes(experiment.store_memory))
    options = replace(options_for(experiment), out=None)
    try:
        return records_of(run_on_grid(strategy_for(experiment), grid, options))[0]
    except FedBoostError as refusal:
        raise NotApplicable(str(refusal)) from refusal


def entry(summary: Summary, mixture: str) -> Attempt:
    """Return one of the run's mixtures. Its bytes leave out the evaluation, as all others' do."""
    joint = summary.joint
    setup = summary.setup_bytes
    assert joint is not None
    if not (score := summary.test.get(mixture)):
        raise NotApplicable("no site has test rows of its own")
    sent = setup.down + setup.up + sum(each.bytes_down + each.bytes_up for each in (joint, summary))
    mark = Mark(joint.rounds + summary.rounds, sent, score.loss, score.worst_domain_loss)
    return Attempt([mark])
