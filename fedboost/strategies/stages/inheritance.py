"""Starting from an earlier run, without ever testing or weighing a model on rows that fitted it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fedboost.base.config import Data, Learning
from fedboost.base.errors import FedBoostError, listing
from fedboost.data.schema import Schema
from fedboost.models.packed import Origin, Packed
from fedboost.models.pool import Pool
from fedboost.protocol.queries.setup import Holds
from fedboost.runs.plan import Member, Plan, summand_of
from fedboost.runs.result import Run, records_of
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roster
from fedboost.strategies.stages.joining import ADDITIVE, NAMES

_UNSUITED = "These earlier models do not suit these rows or settings: {}."


@dataclass(frozen=True)
class Earlier:
    """A finished run to start from."""

    pool: Pool
    weights: dict[str, float]
    plan: Plan
    holders: list[str]  # the clients that were sent its whole pool
    digests: dict[str, str]  # of each client's training rows
    same_split: bool  # whether the settings still send a row with the same values to the same part
    all_rows: str  # a digest of all clients' training rows, as a secure run adds it up

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> "Earlier":
        """The run in this folder, as the start of one with these settings."""
        _, beginning, outcome = records_of(run := Run.load(folder))
        setup, former = beginning.setup, beginning.settings
        for key in ("seed", "test-fraction", "test-latest", "test-group"):
            if setup.plan.contributing and former.get(key) != settings.get(key):
                raise FedBoostError(
                    f"{key} must stay {former.get(key)!r}: the earlier run's models were fitted "
                    "on that split"
                )
        usual = Data().model_dump(mode="json", by_alias=True, exclude={"data", "loader", "test"})
        same_split = (
            all(former.get(key, value) == settings.get(key, value) for key, value in usual.items())
            and ("test" in former) == ("test" in settings)
            and "test-latest" not in settings
        )
        weights = dict(zip(run.pool.names, outcome.weights, strict=True))
        digests = {name: member.digest for name, member in setup.members.items()}
        if setup.together:
            all_rows = setup.together.digest
        else:
            all_rows = f"{sum(map(summand_of, digests.values())):x}"
        return cls(run.pool, weights, setup.plan, outcome.holders, digests, same_split, all_rows)

    def beside_sums(self, plan: Plan, together: Member, given: Pool) -> tuple[Pool, list[str]]:
        """For a secure run: the joint models, if they are of the same rows, and a remark.

        A model that one site fitted is no sum, so it is not sent to the others.
        """
        same = (self.all_rows, self.plan.class_weights, self.plan.data.labels, self.plan.seed) == (
            (together.digest, plan.class_weights, plan.data.labels, plan.seed)
        )
        kept = {
            name: packed
            for name, packed in self.pool.items()
            if name in NAMES and plan.joint and same and (joint := packed.header.joint)
            if joint.digest and packed.header.features == plan.data.across_sites().features
        }
        dropped = [name for name in self.pool.names if name not in (*kept, *given.names)]
        return Pool(kept), [_UNSUITED.format(listing(dropped))] if dropped else []

    def reusable(self, settings: Learning, schema: Schema, rows: str) -> tuple[Self, list[str]]:
        """Without the models that a run with these settings and this digest of rows cannot score.

        Joint models are fitted again unless nothing has changed. A joint run weighs on all rows, so
        it has no use for models that were fitted on half of them.
        """
        kept, features = dict[str, Packed](), schema.across_sites().features
        for name, packed in self.pool.items():
            joint, origin = packed.header.joint, packed.header.origin
            if joint and name in NAMES:
                usable = (joint.digest, packed.header.features) == (rows, features)
                usable &= settings.joint
            else:
                usable = not (
                    settings.joint and origin and origin.recipe and not origin.cross_fitted
                )
            kept |= {name: packed} if usable else {}
        dropped = [name for name in self.pool.names if name not in kept]
        remark = _UNSUITED.format(listing(dropped))
        return replace(self, pool=Pool(kept)), [remark] if dropped else []


def public_part(pool: Pool) -> Pool:
    """Of a run's pool, the models that were given to it, and not fitted in it."""
    fitted = {name for name, packed in pool.items() if packed.header.origin} | {*NAMES, ADDITIVE}
    return Pool({name: packed for name, packed in pool.items() if name not in fitted})


def inherit(
    federation: Federation, roster: Roster, schema: Schema, given: Pool, earlier: Earlier | None
) -> tuple[Pool, list[str]]:
    """The earlier pool's models that may stay, and the given ones, which replace namesakes."""
    carried, names = earlier.pool if earlier else Pool(), roster.names
    keys = {packed.key for packed in carried.packed}
    for name, packed in given.items():
        origin, joint = packed.header.origin, packed.header.joint
        fitters = [origin.site] if origin and (origin.recipe or origin.at_home) else []
        fitters += joint.sites if joint else ()
        if (here := {site for site in fitters if site in names}) and packed.key not in keys:
            raise FedBoostError(
                f"predictor {name!r} was fitted at client {min(here)!r}, which would score it on "
                "the rows that trained it; to reuse a run's pool, start from that run"
            )
    pool = Pool(dict([*carried.items(), *given.items()]))
    origins = (packed.header.origin for packed in pool.packed)
    makers = {origin.site: origin for origin in origins if origin and origin.recipe}
    changed = _changed(federation, roster, {site: makers[site] for site in makers if site in names})

    # The rows of a site that is not here may have come back under another client's name.
    digests = {each.name: each.digest for each in roster.descriptions}
    newcomers = digests.items() - (earlier.digests if earlier else {}).items()
    absent = {site for site in makers if site not in names} if newcomers else set()
    here = set(digests.values())
    moved = {site for site in absent if makers[site].digest in here}
    if earlier and not (earlier.same_split and _columns(earlier.plan.data) == _columns(schema)):
        moved = absent
    remarks = {
        "These sites' rows have changed, so they fit their models again: {}.": changed,
        "These sites' models are left out, since their rows may now be other clients': {}.": moved,
        "Some models were fitted at sites that are not in this run: {}. If other clients now hold "
        "those rows, the figures flatter them.": absent - moved,
    }
    kept = {
        name: packed
        for name, packed in pool.items()
        if not (
            (origin := packed.header.origin) and origin.recipe and origin.site in changed | moved
        )
    }
    return Pool(kept), [text.format(listing(sorted(who))) for text, who in remarks.items() if who]


def _changed(federation: Federation, roster: Roster, makers: dict[str, Origin]) -> set[str]:
    """The sites that cannot show that the rows which fitted their models are training rows still.

    Cross-fitted models need the very same rows, or their out-of-fold scores cannot be rebuilt.
    """
    digests = {each.name: each.digest for each in roster.descriptions}
    doubted = {
        site: Holds(origin.digest, int(origin.cross_fitted))
        for site, origin in sorted(makers.items())
        if digests.get(site) != origin.digest
    }
    answers = federation.each("set-up", doubted).answers
    return {site for site in doubted if not (site in answers and answers[site].holds)}


def _columns(schema: Schema) -> set[tuple[str, str]]:
    return {(column.name, column.kind) for column in schema.columns if column.set_aside != "empty"}
