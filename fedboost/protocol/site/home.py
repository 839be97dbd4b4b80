"""A site's own mixture. In a joint run it also has models that never leave the site."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedboost.base.errors import gist
from fedboost.base.log import log
from fedboost.core.arrays import Floats
from fedboost.core.families import Supervised, as_supervised
from fedboost.core.personal import hedged, one_row, personal_prior, refit
from fedboost.models.joint import candidates, prior
from fedboost.models.joint.alone import fitted_alone
from fedboost.models.joint_pool import completed, folded
from fedboost.models.outputs import score
from fedboost.models.packed import Header, Origin, Packed
from fedboost.models.pool import Pool
from fedboost.protocol.site.rows import SiteRows
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import FEWEST_ROWS_TO_FIT

OWN_SHARE = 0.1  # of the prior in a joint run, for the models that the site would have alone
LEAST_JOINT_SHARE = 0.1  # of the prior, whatever the shared weights say of the joint models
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
    rows = site.rows()
    key = (shared.tobytes(), *site.predictors())
    if rows.home is None or rows.home[0] != key:
        rows.home = key, _settle(site, rows, shared)
    home: Home = rows.home[1]
    return home


def _settle(site: Site, rows: SiteRows, shared: Floats) -> Home:
    pool = site.predictors()
    examples, scores = site.scored()
    headers = [packed.header for packed in pool]
    own = np.array([bool(each.origin and each.origin.site == rows.name) for each in headers])
    given = np.array([not (each.origin or each.joint) for each in headers])  # need no partner
    made: list[Made] = []
    unit = one_row(rows.training.weights)
    if rows.plan.joint and len(rows.weighing) >= 2 * FEWEST_ROWS_TO_FIT:
        corrections, chances = _corrections(rows, pool, shared)
        fitted = [] if own.any() else list(_own_models(rows, site))
        made = corrections + fitted
        own = np.concatenate([own, np.arange(len(made)) >= len(corrections)])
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
    return Home(personal, alone, {name: packed for name, packed, _ in made})


def _corrections(
    rows: SiteRows, pool: Sequence[Packed], shared: Floats
) -> tuple[list[Made], Floats]:
    """Return the site's corrections to the joint models, and a prior over the pool and them."""
    batch = rows.weighing
    schema = rows.plan.data
    family = as_supervised(schema.family, "a joint model")
    made: list[Made] = []
    places: dict[str, int] = {}
    for place, packed in enumerate(pool):
        header = packed.header
        if not header.joint or header.joint.labels != schema.labels:
            continue
        base = "linear" if packed.model.model.trees is None else "trees"
        if base in places:
            base += f"-{place}"
        places[base] = place
        joint = header.joint.model_copy(update={"corrects": packed.key})
        marks = {"joint": joint, "origin": Origin(site=rows.name, at_home=True)}
        held = folded(batch, header.features or (), joint.seed)
        for kind, found in candidates(packed.model.model, held, rows.plan.seed).items():
            places[f"{base}+{kind}"] = len(pool) + len(made)
            correction = Packed.of(header.model_copy(update=marks), found.correction.to_bytes())
            scores = family.scores(family.bounded(found.out_of_fold), batch.y)
            made.append((f"joint {base}+{kind}", correction, scores))
    chances = np.pad(shared, (0, len(made)))
    weights = {name: float(shared[at]) for name, at in places.items() if at < len(pool)}
    if weights:
        share = max(sum(weights.values()), LEAST_JOINT_SHARE)
        chances[list(places.values())] = share * prior(places, weights)
    return made, chances / chances.sum()


def _own_models(rows: SiteRows, site: Site) -> Iterator[Made]:
    """Yield the models that the site has or can fit. No guard applies, as none is sent."""
    batch = rows.weighing
    origin = Origin(site=rows.name, at_home=True)
    given = Pool.load(site.own_models) if site.own_models else Pool({})
    for name, packed in given.items():
        scores = score(packed.model, packed.header.features, batch.inputs, batch.y)
        header = packed.header.model_copy(update={"origin": origin})
        yield f"given {name}", Packed.of(header, packed.body), scores
    family = as_supervised(rows.plan.data.family, "a joint model")
    if family.life_table or (family.link == "logarithm" and not rows.chooses_models):
        yield from _by_joint_methods(rows, family, origin)
        return
    for name, recipe in rows.recipes.items():
        try:
            packed = recipe(rows.fitting_batch(everything=True)).packed(origin)
            yield name, packed, rows.cross_fitted(name)
        except Exception as error:  # its other models may still be of use
            log.warning("Site %r cannot fit its model %r: %s", rows.name, name, gist(error))


def _by_joint_methods(rows: SiteRows, family: Supervised, origin: Origin) -> Iterator[Made]:
    """Yield trees and a linear model, fitted on the site's rows as the joint ones are on all."""
    batch = rows.weighing
    features = rows.plan.data.features
    held = folded(batch, features, rows.plan.seed)
    header = Header(format="joint", features=features, origin=origin)
    for name, model in fitted_alone(held, family, rows.plan.seed).items():
        out_of_fold = family.bounded(model.predict(held.X, held.folds))
        yield name, Packed.of(header, model.to_bytes()), family.scores(out_of_fold, batch.y)
