"""A site's part in validation by sites: it scores a model that was fitted without it."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from fedboost.base import codec
from fedboost.base.codec import Octets
from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import Family, as_supervised
from fedboost.core.statistics.calibration import INTERCEPT, SLOPE
from fedboost.core.statistics.estimate import Estimate, Span
from fedboost.data.inputs import Batch
from fedboost.data.schema import Record
from fedboost.models.joint import Model
from fedboost.models.joint_pool import folded
from fedboost.protocol.site.review import LOSS, Review, Scored, calibration_of_numbers
from fedboost.protocol.site.rows import SiteRows
from fedboost.runs.diagnosis import Interval
from fedboost.runs.validation import SiteValidation

MARK = b"fbv1"
MOST_ALONE = 10  # sites: up to so many are left out one at a time
GROUPS = 5  # otherwise
FEWEST_TOGETHER = 2  # sites in a group of a secure run, whose sums show by difference
MOST_MODELS = 3  # of one fit
STEPS = 10  # of a weight, from 0 to 1


def site_groups(sites: Collection[str], is_secure: bool) -> list[tuple[str, ...]]:
    """Return the groups to leave out in turn.

    They follow from the names alone. Were the server or a seed to choose them, the sums of
    overlapping groups would show single sites'.
    """
    names = sorted(sites, key=lambda name: hashlib.sha256(name.encode()).digest())
    count = len(names) if len(names) <= MOST_ALONE else GROUPS
    if is_secure:
        count = min(len(names) // FEWEST_TOGETHER, GROUPS)
    return sorted(tuple(sorted(names[at::count])) for at in range(count)) if count > 1 else []


def mixtures_of(count: int) -> Floats:
    """Return the weights to choose among, for so many models."""
    steps = [each for each in product(range(STEPS + 1), repeat=count) if sum(each) == STEPS]
    return np.asarray(np.array(steps) / STEPS)


def validated_figures(family: Family) -> dict[str, Span]:
    """Return the keys of the figures that each site gets, with what each can be."""
    found: dict[str, Span] = {LOSS: "positive"}
    for figure in family.ranking_figures[:1] or family.figures:
        if not figure.from_loss:
            found[figure.key] = "positive" if figure.is_root else "share"
    if family.ranking or family.in_units:
        found |= {SLOPE: "real", INTERCEPT: "real"}
    return found


@dataclass(frozen=True)
class Refits:
    """The models of one or more fits, with their weights, as they travel."""

    groups: str  # as JSON: for each fit, the sites that it left out
    fits: Ints  # (models,): each one's fit
    weights: Floats  # (models,)
    ends: Ints  # (models,): of each one's bytes
    content: Octets

    @classmethod
    def of(
        cls, groups: Sequence[Sequence[str]], fits: Sequence[Sequence[tuple[Model, float]]]
    ) -> Self:
        bodies = [model.to_bytes() for fit in fits for model, _ in fit]
        return cls(
            groups=json.dumps(groups),
            fits=np.repeat(np.arange(len(fits)), [len(fit) for fit in fits]),
            weights=np.array([weight for fit in fits for _, weight in fit], float),
            ends=np.cumsum([len(body) for body in bodies]),
            content=np.frombuffer(b"".join(bodies), np.uint8),
        )

    def to_bytes(self) -> bytes:
        return codec.to_bytes(self, MARK, level=0)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Refits":
        return codec.from_bytes(cls, data, MARK)

    def fit_without(self, site: str) -> int:
        for place, group in enumerate(json.loads(self.groups)):
            if site in group:
                return place
        raise Refusal(Reason.QUESTION, "no model was fitted without it")

    def models(self, fit: int) -> tuple[list[Model], Floats]:
        bodies = np.split(self.content, self.ends[:-1])
        places = np.flatnonzero(self.fits == fit)
        codec.require(0 < len(places) <= MOST_MODELS, "its number of models")
        return [Model.from_bytes(bodies[at].tobytes()) for at in places], self.weights[places]


class Unseen(Record):
    """A site's figures under a model that never saw it."""

    rows: int
    events: int | None = None
    figures: dict[str, Estimate]

    def named(self, name: str) -> SiteValidation:
        figures = {key: Interval.of(each) for key, each in self.figures.items()}
        return SiteValidation(name=name, rows=self.rows, events=self.events, figures=figures)


def mixture_losses(rows: SiteRows, models: Sequence[Model]) -> Floats:
    """Return the summed loss of each of `mixtures_of`, with every row scored without its fold."""
    batch = rows.joint_batch
    schema = rows.plan.data
    family = as_supervised(schema.family, "validation")
    held = folded(batch, schema.across_sites().features, rows.plan.seed)
    outputs = (family.bounded(model.predict(held.X, held.folds)) for model in models)
    scores = np.array([family.scores(each, batch.y) for each in outputs])
    return family.loss.value(mixtures_of(len(models)) @ scores, batch.y) @ batch.counts


def unseen(rows: SiteRows, refits: Refits) -> Unseen:
    """Score the site's training and test rows, by the mixture that was fitted without it."""
    schema = rows.plan.data
    family = as_supervised(schema.family, "validation")
    batch = Batch.joined([rows.weighing, rows.test] if len(rows.test) else [rows.weighing])
    if not len(batch):
        return Unseen(rows=0, figures={})
    X = batch.inputs.encoded(schema.across_sites().features)
    models, weights = refits.models(refits.fit_without(rows.name))
    outputs = np.tensordot(weights, [family.bounded(model.predict(X)) for model in models], 1)
    scores = family.scores(outputs, batch.y)
    losses = family.loss.value(scores, batch.y)
    scored = Scored(batch, scores, family.answers(outputs), losses)

    review = Review.of(family, scored, float(losses.mean() or 1) if family.in_units else 1.0)
    found = review.figures(schema.event)
    if family.in_units:
        found |= calibration_of_numbers(family, scored)
    figures = {key: found[key] for key in validated_figures(family) if key in found}
    return Unseen(rows=review.rows, events=review.events(schema.event), figures=figures)
