"""One client's rows under a plan: which fit its models, which weigh the pool, which test."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Flags, Floats
from fedboost.core.losses import Examples
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import FOLDS, ClientRows
from fedboost.data.declared import declared_in
from fedboost.data.inputs import Batch, conform, label_places
from fedboost.data.persons import with_persons
from fedboost.models.outputs import score
from fedboost.models.packed import Origin
from fedboost.protocol.site.private_rows import PrivateRows
from fedboost.runs.plan import Plan

if TYPE_CHECKING:
    from fedboost.protocol.site.recipes import Chooser, Recipe


class SiteRows:
    """A client's rows in line with the plan's schema, split into those that fit, weigh and test."""

    def __init__(self, client: ClientData, plan: Plan, choose: "Chooser | None" = None) -> None:
        self.name = client.name
        self.plan = plan
        self._client = client if plan.terms else with_persons(client)
        self._choose = choose
        self.homes: dict[Any, Any] = {}  # its own mixture, by the latest shared one
        given = self._declared(ClientRows.training(self._client))
        self.training = self._balanced(given)
        self._given = given
        self.fitting = np.zeros(len(self.training), bool)
        if plan.contributing:
            half = self.training.fitting_half(plan.seed)
            if plan.contributes(self.name, len(half), int(half.sum())):
                self.fitting = np.ones_like(half) if plan.cross_fit else half
        if plan.cross_fit:
            # Fold by fold, since repeats of a word may be merged only within one.
            folds = self.training.folds(plan.seed)
            self._folds = [
                conform(self.training.take(folds == at), plan.data) for at in range(FOLDS)
            ]
            self.weighing = Batch.joined(self._folds)
        else:
            rest = self.training.take(~self.fitting) if self.fitting.any() else self.training
            self.weighing = conform(rest, plan.data)

    @cached_property
    def test(self) -> Batch:
        return conform(self.testing, self.plan.data)

    @cached_property
    def testing(self) -> ClientRows:
        return self._balanced(self._declared(ClientRows.test(self._client)))

    @property
    def joint_batch(self) -> Batch:
        """The rows that it adds to a joint fit: none, while a validation leaves it out."""
        if self.name in self.plan.left_out:
            return conform(self.training.take(np.arange(0)), self.plan.data)
        return self.weighing

    @property
    def digest(self) -> str:
        """The digest of the training rows, as it was when the client described itself."""
        return self._given.full_digest

    @property
    def weighted(self) -> bool:
        return self.training.weights is not None or self.testing.weights is not None

    def _balanced(self, rows: ClientRows) -> ClientRows:
        if self.plan.terms and (rows.weights is not None or self.plan.class_weights):
            raise Refusal(Reason.NO_WEIGHTS)
        if not self.plan.class_weights:
            return rows
        factors = np.append(self.plan.class_weights, 1)[label_places(rows.y, self.plan.data.labels)]
        return replace(rows, weights=rows.counts * factors)

    @cached_property
    def private(self) -> PrivateRows:
        return PrivateRows(self.training, self.testing, self.plan)

    def _declared(self, rows: ClientRows) -> ClientRows:
        if self.plan.declared is None:
            return rows
        person = self.plan.terms.person if self.plan.terms else None
        return declared_in(self.plan.declared).restrict(rows, person)

    @cached_property
    def examples(self) -> Examples:
        return self.examples_of(self.weighing, self.plan.by_domain)

    def examples_of(self, batch: Batch, by_domain: bool) -> Examples:
        domains = batch.domains if by_domain else None
        symbols = None
        if self.plan.divergence:
            _, symbols = np.unique(batch.inputs.X, return_inverse=True)
        logarithms = self.plan.data.family.in_logarithms
        return Examples.of(self.plan.objective, batch.counts, domains, batch.y, symbols, logarithms)

    @property
    def names_domains(self) -> bool:
        """Whether its user has said what its rows' domains are. Otherwise it is one by itself."""
        return self._client.domain is not None

    @property
    def chooses_models(self) -> bool:
        """Whether the user has said which models it fits."""
        return self._choose is not None

    @cached_property
    def recipes(self) -> "dict[str, Recipe]":
        from fedboost.protocol.site.recipes import recipes

        return recipes(self.plan.data, self.plan.seed, self._choose)

    def fitting_batch(self, everything: bool = False) -> Batch:
        """Return the rows for a model that leaves the site, or `everything` for one that stays."""
        return self._to_fit(self.fitting | everything, leaves=not everything)

    def _to_fit(self, chosen: Flags, leaves: bool) -> Batch:
        """Return the chosen rows, shuffled.

        The guards on a model that `leaves` the site count rows, so it gets one row of each person.
        """
        rows = self.training.shuffled(chosen)
        if leaves and self.plan.data.columns:
            rows = rows.one_each()
        return conform(rows, self.plan.data)

    def trained_on_weighing_rows(self, origin: Origin | None) -> bool:
        if origin is None or origin.site != self.name or origin.recipe is None:
            return False
        return origin.cross_fitted or self.plan.cross_fit or not self.fitting.any()

    def out_of_fold(self, origin: Origin) -> Floats:
        """Return honest scores for a model of the site's own: each row's from the other folds."""
        same = self.plan.cross_fit and origin.digest == self.training.digest
        if not same or origin.recipe not in self.recipes:
            raise FedBoostError("this site fitted it, but its rows or models have changed since")
        return self.cross_fitted(origin.recipe, leaves=True)

    def cross_fitted(self, recipe: str, leaves: bool = False) -> Floats:
        folds = self.training.folds(self.plan.seed)
        scores = []
        for fold, held in enumerate(self._folds):
            if len(held) == len(self.weighing):
                raise FedBoostError("the site has too few rows to cross-fit")
            if len(held):
                fitted = self.recipes[recipe](self._to_fit(folds != fold, leaves))
                scores.append(score(fitted.model, fitted.features, held.inputs, held.y))
        return np.concatenate(scores)
