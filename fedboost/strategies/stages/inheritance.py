"""Starting from an earlier run, without ever testing or weighing a model on rows that fitted it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedboost.base.config import Data
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.mode import Mode
from fedboost.core.arrays import Floats
from fedboost.data.schema import Schema
from fedboost.models.packed import Origin
from fedboost.models.pool import Pool
from fedboost.protocol.queries.setup import Holds
from fedboost.runs.plan import Member, Plan, summand_of
from fedboost.runs.result import Run, records_of
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.federation.roll_call import Roll
from fedboost.strategies.stages.joining import ADDITIVE, NAMES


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
        """Load the run in this folder, as the start of one with these settings."""
        run = Run.load(folder)
        _, beginning, outcome = records_of(run)
        setup = beginning.setup
        former = beginning.settings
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

    def weights_for(self, pool: Pool) -> Floats | None:
        """Return the weights to start from. A predictor that is new gets an even share."""
        weights = np.array([self.weights.get(name, 1 / len(pool)) for name in pool.names])
        return weights if weights.any() else None

    def beside_sums(self, plan: Plan, together: Member, given: Pool) -> tuple[Pool, list[str]]:
        """Return the joint models that a secure run can reuse, and a remark on any others.

        They must be of the same rows. A model that one site fitted is no sum, so it is not sent to
        the other sites.
        """
        is_same_fit = (
            plan.joint
            and self.all_rows == together.digest
            and self.plan.class_weights == plan.class_weights
            and self.plan.data.labels == plan.data.labels
            and self.plan.seed == plan.seed
        )
        features = plan.data.across_sites().features
        kept = {}
        for name, packed in self.pool.items():
            joint = packed.header.joint
            saw_all_rows = name in NAMES and joint is not None and bool(joint.digest)
            if is_same_fit and saw_all_rows and packed.header.features == features:
                kept[name] = packed
        return Pool(kept), self._remarks_on_all_but([*kept, *given.names])

    def reusable(self, mode: Mode, schema: Schema, rows: str) -> tuple[Self, list[str]]:
        """Leave out the models that a plain run with this digest of rows cannot score.

        Joint models are fitted again unless nothing has changed. A joint run weighs on all rows, so
        it has no use for models that were fitted on half of them.
        """
        features = schema.across_sites().features
        kept = {}
        for name, packed in self.pool.items():
            header = packed.header
            origin = header.origin
            if header.joint and name in NAMES:
                usable = mode.joint and header.joint.digest == rows and header.features == features
            else:
                usable = not (mode.joint and origin and origin.recipe and not origin.cross_fitted)
            if usable:
                kept[name] = packed
        return replace(self, pool=Pool(kept)), self._remarks_on_all_but(kept)

    def _remarks_on_all_but(self, kept: Collection[str]) -> list[str]:
        dropped = [name for name in self.pool.names if name not in kept]
        if not dropped:
            return []
        return [f"These earlier models do not suit these rows or settings: {listing(dropped)}."]


def public_part(pool: Pool) -> Pool:
    """Return the models of a run's pool that were given to it, and not fitted in it."""
    fitted = {name for name, packed in pool.items() if packed.header.origin} | {*NAMES, ADDITIVE}
    return Pool({name: packed for name, packed in pool.items() if name not in fitted})


def inherit(
    federation: Federation, roll: Roll, schema: Schema, given: Pool, earlier: Earlier | None
) -> tuple[Pool, list[str]]:
    """Return the given models and those of the earlier pool that may stay, with remarks.

    A given model replaces an earlier one of its name.
    """
    carried = earlier.pool if earlier else Pool()
    names = roll.names
    _refuse_fitted_here(given, carried, names)
    pool = Pool(dict(carried.items()) | dict(given.items()))
    origins = (packed.header.origin for packed in pool.packed)
    makers = {origin.site: origin for origin in origins if origin and origin.recipe}
    changed = _changed(federation, roll, {site: makers[site] for site in makers if site in names})

    # The rows of a site that is not here may have come back under another client's name.
    digests = {each.name: each.digest for each in roll.descriptions}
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
    kept = {}
    for name, packed in pool.items():
        origin = packed.header.origin
        if not (origin and origin.recipe and origin.site in changed | moved):
            kept[name] = packed
    return Pool(kept), [text.format(listing(sorted(who))) for text, who in remarks.items() if who]


def _refuse_fitted_here(given: Pool, carried: Pool, clients: Sequence[str]) -> None:
    """Raise if a client fitted one of the given models, unless the earlier run accounts for it."""
    accounted_for = {packed.key for packed in carried.packed}
    for name, packed in given.items():
        header = packed.header
        fitters = list(header.joint.sites) if header.joint else []
        if header.origin and (header.origin.recipe or header.origin.at_home):
            fitters.append(header.origin.site)
        here = {site for site in fitters if site in clients}
        if here and packed.key not in accounted_for:
            raise FedBoostError(
                f"predictor {name!r} was fitted at client {min(here)!r}, which would score it on "
                "the rows that trained it; to reuse a run's pool, start from that run"
            )


def _changed(federation: Federation, roll: Roll, makers: dict[str, Origin]) -> set[str]:
    """Return the sites that cannot show that their models' rows are training rows still.

    Cross-fitted models need the very same rows, or their out-of-fold scores cannot be rebuilt.
    """
    digests = {each.name: each.digest for each in roll.descriptions}
    doubted = {
        site: Holds(origin.digest, int(origin.cross_fitted))
        for site, origin in sorted(makers.items())
        if digests.get(site) != origin.digest
    }
    answers = federation.each("set-up", doubted).answers
    return {site for site in doubted if not (site in answers and answers[site].holds)}


def _columns(schema: Schema) -> set[tuple[str, str]]:
    return {(column.name, column.kind) for column in schema.columns if column.set_aside != "empty"}
