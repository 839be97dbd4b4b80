"""A site's own mixture. In a joint run it also has models that never leave the site."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedboost.base.cores import in_threads, thread_count
from fedboost.base.errors import gist
from fedboost.base.log import log
from fedboost.core.arrays import Floats
from fedboost.core.families import as_supervised
from fedboost.core.personal import hedged, one_row, personal_prior, refit
from fedboost.data.schema import Label
from fedboost.models.joint import Model
from fedboost.models.joint.limits import MOST_COLUMNS
from fedboost.models.joint.own import corrections, models_alone, prior
from fedboost.models.joint_pool import completed, folded, joint_origin
from fedboost.models.outputs import score
from fedboost.models.packed import Header, Origin, Packed
from fedboost.models.pool import Pool
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.store import Scored
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import FEWEST_ROWS_TO_FIT

OWN_SHARE = 0.1  # of the prior in a joint run, for the models that the site would have alone
LEAST_JOINT_SHARE = 0.1  # of the prior, whatever the shared weights say of the joint models
LEAST_BASE_WEIGHT = 1e-6  # so that joint models with no weight still have an average
SITES_A_THREAD = 4
NEGLIGIBLE = 1e-3  # a model at home with less weight is not kept


Made = tuple[str, Packed, Floats]  # a name, a predictor, and its honest scores on the training rows


@dataclass
class Home:
    """A site's own models and mixtures. Weights run over the pool, and then over `models`."""

    personal: Floats
    alone: Floats | None  # the best that the site could do without the others
    models: dict[str, Packed] = field(default_factory=dict)  # corrections lack what they correct

    def whole(self, pool: Sequence[Packed]) -> list[Packed]:
        by_key = {packed.key: packed for packed in pool}
        return [*pool, *(completed(packed, by_key) for packed in self.models.values())]


def home_of(site: Site, shared: Floats) -> Home:
    """Return the site's own mixture, which is worked out once for a pool and its weights."""
    home: Home | None = site.rows().homes.get(_key(site, shared))
    return home or _kept(site, shared, _settle(_Given.by(site, shared)))


def with_homes(asked: Sequence[tuple[Site, Floats]]) -> Iterator[Site]:
    """Yield each site once its own mixture is ready, which a few work out at once on all cores."""
    at_once = SITES_A_THREAD * thread_count()
    for first in range(0, len(asked), at_once):
        some = asked[first : first + at_once]
        given = [_Given.by(site, shared) for site, shared in some]
        if any(each.rows.chooses_models or each.own_models for each in given):
            homes = [_settle(each) for each in given]  # a user's code may not bear threads
        else:
            homes = in_threads(_settle, given)
        for (site, shared), home in zip(some, homes, strict=True):
            _kept(site, shared, home)
            yield site


def _kept(site: Site, shared: Floats, home: Home) -> Home:
    homes = site.rows().homes
    homes.clear()
    homes[_key(site, shared)] = home
    return home


def _key(site: Site, shared: Floats) -> tuple[Any, ...]:
    return shared.tobytes(), *site.predictors()


class _Given(NamedTuple):
    """All that a site's own mixture follows from."""

    rows: SiteRows
    pool: Sequence[Packed]
    shared: Floats
    scored: Scored
    own_models: Path | None

    @classmethod
    def by(cls, site: Site, shared: Floats) -> "_Given":
        return cls(site.rows(), site.predictors(), shared, site.scored(), site.own_models)


def _settle(at_site: _Given) -> Home:
    rows, pool, shared, (examples, scores), own_models = at_site
    headers = [packed.header for packed in pool]
    own = np.array([bool(each.origin and each.origin.site == rows.name) for each in headers])
    given = np.array([not (each.origin or each.joint) for each in headers])  # need no partner
    made: list[Made] = []
    unit = one_row(rows.training.weights)
    if rows.plan.joint and len(rows.weighing) >= 2 * FEWEST_ROWS_TO_FIT:
        corrected, chances = _corrections(rows, pool, shared)
        fitted = [] if own.any() else list(_own_models(rows, own_models))
        made = corrected + fitted
        own = np.concatenate([own, np.arange(len(made)) >= len(corrected)])
        given = np.pad(given, (0, len(made)))
        scores = np.vstack([scores, *(each for _, _, each in made)])
        chances = (1 - OWN_SHARE) * np.pad(chances, (0, len(fitted)))
        chances += OWN_SHARE * own / max(own.sum(), 1)
        personal = refit(examples, scores, chances / chances.sum(), unit)
    else:
        personal = refit(examples, scores, personal_prior(shared, own), unit)
    if rows.plan.joint and not rows.plan.terms and len(rows.weighing):
        groups = rows.weighing.groups
        observations = examples.counts.sum() / unit if groups is None else len(np.unique(groups))
        personal = hedged(examples, scores, personal, np.pad(shared, (0, len(made))), observations)
    if made:
        personal[len(pool) :] *= personal[len(pool) :] >= NEGLIGIBLE
        personal /= personal.sum()
    at_hand = own | given
    alone = None
    if at_hand.any() and len(rows.test):
        alone = refit(examples, scores, at_hand / at_hand.sum(), unit)
    used = (personal > 0) | at_hand
    used[: len(pool)] = True
    models = {name: packed for name, packed, _ in compress(made, used[len(pool) :])}
    return Home(personal[used], None if alone is None else alone[used], models)


def _corrections(
    rows: SiteRows, pool: Sequence[Packed], shared: Floats
) -> tuple[list[Made], Floats]:
    """Return the site's corrections to the joint models, and a prior over the pool and them."""
    made: list[Made] = []
    places: dict[str, int] = {}
    for fit in _joint_fits(pool, rows.plan.data.labels):
        places |= fit
        bases = {name: pool[place] for name, place in fit.items()}
        for name, packed, scores in _corrected(rows, bases, shared[list(fit.values())]):
            places[name] = len(pool) + len(made)
            made.append((f"joint {name}", packed, scores))
    chances = np.pad(shared, (0, len(made)))
    weights = {name: float(shared[at]) for name, at in places.items() if at < len(pool)}
    if weights:
        share = max(sum(weights.values()), LEAST_JOINT_SHARE)
        chances[list(places.values())] = share * prior(places, weights)
    return made, chances / chances.sum()


def _joint_fits(pool: Sequence[Packed], labels: tuple[Label, ...]) -> list[dict[str, int]]:
    """Return, for each joint fit that the pool has models of, their places by name."""
    fits: dict[Any, dict[str, int]] = {}
    for place, packed in enumerate(pool):
        joint = packed.header.joint
        if not joint or joint.labels != labels:
            continue
        model: Model = packed.model.model
        names = ["linear"] if model.trees is None else ["trees", "both"]
        taken = {name for fit in fits.values() for name in fit}
        name = next((each for each in names if each not in taken), f"{names[0]}-{place}")
        fits.setdefault((joint.seed, packed.header.features, model.frame), {})[name] = place
    return list(fits.values())


def _corrected(rows: SiteRows, bases: dict[str, Packed], weights: Floats) -> Iterator[Made]:
    """Yield each model of one fit with each correction, which is fitted once, to their average."""
    family = as_supervised(rows.plan.data.family, "a joint model")
    first = next(iter(bases.values()))
    held = folded(rows.weighing, first.header.features or (), joint_origin(first.header).seed)
    margins = [packed.model.model.margins(held.X, held.folds) for packed in bases.values()]
    start = np.average(margins, axis=0, weights=weights + LEAST_BASE_WEIGHT)
    for kind, correction in corrections(first.model.model, held, start, rows.plan.seed).items():
        body = correction.to_bytes()
        added = correction.margins(held.X, held.folds)
        for (name, base), own in zip(bases.items(), margins, strict=True):
            joint = joint_origin(base.header).model_copy(update={"corrects": base.key})
            marks = {"joint": joint, "origin": Origin(site=rows.name, at_home=True)}
            packed = Packed.of(base.header.model_copy(update=marks), body)
            outputs = family.bounded(correction.target.predictions(own + added))
            yield f"{name}+{kind}", packed, family.scores(outputs, rows.weighing.y)


def _own_models(rows: SiteRows, path: Path | None) -> Iterator[Made]:
    """Yield the models that the site has or can fit. No guard applies, as none is sent."""
    batch = rows.weighing
    origin = Origin(site=rows.name, at_home=True)
    given = Pool.load(path) if path else Pool({})
    for name, packed in given.items():
        scores = score(packed.model, packed.header.features, batch.inputs, batch.y)
        header = packed.header.model_copy(update={"origin": origin})
        yield f"given {name}", Packed.of(header, packed.body), scores
    if rows.plan.data.life_table or not rows.chooses_models:
        yield from _default_models(rows, origin)
        return
    for name, recipe in rows.recipes.items():
        try:
            packed = recipe(rows.fitting_batch(everything=True)).packed(origin)
            yield name, packed, rows.cross_fitted(name)
        except Exception as error:  # its other models may still be of use
            log.warning("Site %r cannot fit its model %r: %s", rows.name, name, gist(error))


def _default_models(rows: SiteRows, origin: Origin) -> Iterator[Made]:
    """Yield trees and a linear model of the site's rows alone."""
    batch = rows.weighing
    schema = rows.plan.data
    family = as_supervised(schema.family, "a joint model")
    features = schema.features[:MOST_COLUMNS]
    held = folded(batch, features, rows.plan.seed)
    header = Header(format="joint", features=features, origin=origin, labels=schema.labels)
    for name, model in models_alone(held, family, rows.plan.seed).items():
        out_of_fold = family.bounded(model.predict(held.X, held.folds))
        yield name, Packed.of(header, model.to_bytes()), family.scores(out_of_fold, batch.y)
