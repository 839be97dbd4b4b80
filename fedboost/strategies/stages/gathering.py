"""Collecting the models that clients contribute."""

from fedboost.base.errors import FedBoostError
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.models.vetting import vet
from fedboost.protocol.queries.setup import Contribute
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roll
from fedboost.strategies.stages.state import RunState

MOST_REMARKS = 10


def gather_models(federation: Federation, roll: Roll, run: RunState) -> None:
    """Add what the sites fit and what they offer, unless the pool has a site's models already."""
    plan = run.setup.plan
    federation.use_plan(plan)
    fitting = {
        each.name
        for each in roll.descriptions
        if plan.contributes(each.name, each.rows, each.fitting_rows)
    }
    offering = roll.offering if plan.contributing or not plan.joint else []
    makers = {packed.header.origin.site for packed in run.pool.packed if packed.header.origin}
    # The place of the next model to ask each site for. A budget in bytes may cut a reply short.
    next_model = dict.fromkeys(sorted({*fitting, *offering} - makers), 0)
    payloads: dict[str, dict[str, bytes]] = {site: {} for site in next_model}
    failures: list[str] = []
    while next_model:
        queries = {
            site: Contribute(int(site in fitting), first) for site, first in next_model.items()
        }
        replies = federation.each("set-up", queries)
        failures += [f"{site}: {error}" for site, error in replies.errors.items()]
        for site, reply in replies.answers.items():
            if reply.too_large is not None:
                raise FedBoostError(
                    f"predictor {f'{site}/{reply.too_large}'!r} takes {reply.size or 0:,} bytes, "
                    f"too many for a budget of {federation.limit:,}"
                )
            payloads[site] |= dict(zip(reply.names, reply.predictors, strict=True))
            failures += [f"{site}/{failure}" for failure in reply.failures]
        next_model = {
            site: reply.next
            for site, reply in replies.answers.items()
            if reply.next > next_model[site]
        }

    remarks = [f"Not contributed: {failure}" for failure in failures[:MOST_REMARKS]]
    if len(failures) > MOST_REMARKS:
        remarks.append(f"And {len(failures) - MOST_REMARKS:,} more were not contributed.")
    contributed = {
        f"{site}/{name}": Packed(payload)
        for site, models in payloads.items()
        for name, payload in models.items()
    }
    pool = Pool(contributed)
    if federation.abilities.live and pool.has_programs:
        raise FedBoostError("a real client may not contribute a PyTorch module; export it to ONNX")
    run.add(pool, [*vet(pool, run.setup.data, fresh=True), *remarks])
    if not (len(run.pool) or plan.joint):
        why = remarks[0] if remarks else "No client has ten rows to fit one on; give a pool."
        raise FedBoostError(f"the pool has no predictor. {why}")
