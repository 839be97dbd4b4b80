"""Collecting the models that clients contribute."""

from fedboost.base.errors import FedBoostError
from fedboost.models.packed import Packed
from fedboost.models.pool import Pool
from fedboost.models.vetting import vet
from fedboost.protocol.queries.setup import Contribute
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roster
from fedboost.strategies.stages.state import RunState

MOST_REMARKS = 10


def gather_models(federation: Federation, roster: Roster, run: RunState) -> None:
    """Add what the sites fit and what they offer, unless the pool has a site's models already."""
    plan = run.setup.plan
    federation.adopt(plan)
    fitting = {
        d.name for d in roster.descriptions if plan.contributes(d.name, d.rows, d.fitting_rows)
    }
    makers = {packed.header.origin.site for packed in run.pool.packed if packed.header.origin}
    offering = roster.offering if plan.contributing or not plan.joint else []
    firsts = dict.fromkeys(sorted({*fitting, *offering} - makers), 0)
    gifts: dict[str, dict[str, bytes]] = {site: {} for site in firsts}
    failures: list[str] = []
    while firsts:
        queries = {site: Contribute(int(site in fitting), first) for site, first in firsts.items()}
        replies = federation.each("set-up", queries)
        failures += [f"{site}: {error}" for site, error in replies.errors.items()]
        for site, gift in replies.answers.items():
            if gift.too_large is not None:
                raise FedBoostError(
                    f"predictor {f'{site}/{gift.too_large}'!r} takes {gift.size or 0:,} bytes, "
                    f"too many for a budget of {federation.limit:,}"
                )
            gifts[site] |= dict(zip(gift.names, gift.predictors, strict=True))
            failures += [f"{site}/{failure}" for failure in gift.failures]
        firsts = {site: g.next for site, g in replies.answers.items() if g.next > firsts[site]}

    remarks = [f"Not contributed: {failure}" for failure in failures[:MOST_REMARKS]]
    if len(failures) > MOST_REMARKS:
        remarks.append(f"And {len(failures) - MOST_REMARKS:,} more were not contributed.")
    pool = Pool({f"{site}/{n}": Packed(m) for site, gift in gifts.items() for n, m in gift.items()})
    run.add(pool, [*vet(pool, run.setup.data, fresh=True), *remarks])
    if not (len(run.pool) or plan.joint):
        why = remarks[0] if remarks else "No client has ten rows to fit one on; give a pool."
        raise FedBoostError(f"the pool has no predictor. {why}")
