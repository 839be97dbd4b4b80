"""Collecting the models that clients contribute."""

from collections.abc import Collection, Sequence

from fedboost import protocol
from fedboost.data.describe import Description
from fedboost.errors import FedBoostError, gist
from fedboost.predictors.packed import Packed
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields, Plan
from fedboost.strategies.exchange import Exchange

MOST_REMARKS = 10


def contributors(plan: Plan, descriptions: Sequence[Description]) -> list[str]:
    able = (
        each for each in descriptions if plan.contributes(each.name, each.rows, each.fitting_rows)
    )
    return [description.name for description in able]


def highest_ticket(plan: Plan, descriptions: Sequence[Description], most: int) -> float:
    """The ticket that lets `most` of the clients with enough rows contribute."""
    able = contributors(plan.model_copy(update={"contributing": 1.0}), descriptions)
    if most >= len(able):
        return float(most > 0)
    return sorted(protocol.ticket(plan.seed, name) for name in able)[most - 1] if most else 0.0


def gather(
    exchange: Exchange, plan: bytes, fitting: Collection[str], offering: Collection[str]
) -> tuple[Pool, list[str]]:
    """Ask some clients to fit models and others for those they have; also say what failed."""
    firsts = dict.fromkeys(sorted({*fitting, *offering}), 0)
    gifts: dict[str, dict[str, Packed]] = {name: {} for name in firsts}
    failures: list[str] = []
    while firsts:
        requests = {
            name: (protocol.CONTRIBUTE, {"plan": plan, "fit": int(name in fitting), "first": first})
            for name, first in firsts.items()
        }
        outcome = exchange.insist("set-up", requests, _read)
        failures += [f"{name}: {error}" for name, error in outcome.errors.items()]
        answers = sorted(outcome.answers.items())
        for site, fields in answers:
            if "too-large" in fields:
                raise too_large(f"{site}/{fields['too-large']}", fields["size"], exchange.limit)
            gifts[site] |= {f"{site}/{name}": packed for name, packed in fields["models"].items()}
            failures += [f"{site}/{failure}" for failure in fields.get("failures", ())]
        firsts = {site: fields["next"] for site, fields in answers if fields["next"] > firsts[site]}
    remarks = [f"Not contributed: {failure}" for failure in failures[:MOST_REMARKS]]
    if len(failures) > MOST_REMARKS:
        remarks.append(f"And {len(failures) - MOST_REMARKS:,} more were not contributed.")
    return Pool({name: packed for gift in gifts.values() for name, packed in gift.items()}), remarks


def too_large(name: str, size: int, budget: int | None, needed: int | None = None) -> FedBoostError:
    advice = f"; it needs a budget of at least {needed // 1000 + 1}kB" if needed else ""
    return FedBoostError(
        f"predictor {name!r} takes {size:,} bytes, too many for a budget of {budget:,}{advice}"
    )


def _read(site: str, fields: Fields) -> Fields:
    if "too-large" in fields:
        return fields | {"size": protocol.field(fields, "size", int)}
    fields = {"names": [], "predictors": [], "failures": []} | fields
    names, sent, _ = (
        protocol.field(fields, key, list) for key in ("names", "predictors", "failures")
    )
    try:
        models = dict(zip(names, map(Packed, sent), strict=True))
        origins = [packed.header.origin for packed in models.values()]
    except (ValueError, TypeError) as error:
        raise protocol.BadReply(gist(error)) from None
    if any(not origin or origin.site != site for origin in origins):
        raise protocol.BadReply("a predictor is not marked as its own")
    return fields | {"models": models, "next": protocol.field(fields, "next", int)}
