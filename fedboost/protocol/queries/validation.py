"""The questions of validation by sites. Each is under a plan that names some sites as left out."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats
from fedboost.protocol.messages import Malformed, squeezed, unsqueezed
from fedboost.protocol.queries.census import Done
from fedboost.protocol.query import ArraySum, Query
from fedboost.protocol.site.view import Site
from fedboost.runs.plan import Plan

if TYPE_CHECKING:
    from fedboost.protocol.site.validation import Refits, Unseen


@dataclass(kw_only=True)
class WithRefits:
    """The fields of a question that brings models."""

    refits: bytes = b""
    kept_as: str | None = None  # their key, if they came before, in pieces

    def brought(self, site: Site) -> "Refits":
        from fedboost.protocol.site.validation import Refits

        if not site.plan().left_out:  # or the site would not have checked that it allows this
            raise Refusal(Reason.QUESTION, "its plan leaves no site out")
        return Refits.from_bytes(
            site.take_pieces(int(self.kept_as, 16)) if self.kept_as else self.refits
        )

    def unseen(self, site: Site) -> "Unseen":
        from fedboost.protocol.site.validation import unseen

        refits = self.brought(site)  # first, so that no row bears on whether it is refused
        return unseen(site.rows(), refits)


@dataclass
class CountRemaining(ArraySum):
    """Of the sites that are not left out: the rows, their weight, and any `Exits.sums`."""

    kind = "query.fedboost_remaining"
    needs = "plan"
    intervals: int

    def length(self) -> int:
        return 2 + 3 * self.intervals

    def values(self, site: Site) -> Floats:
        batch = site.rows().joint_batch
        table = site.plan().data.life_table
        sums = table.exits(np.asarray(batch.y)).sums(batch.counts, len(table.ends)) if table else ()
        return np.append([len(batch), batch.counts.sum()], sums)


@dataclass
class CountRemainingHolders(ArraySum):
    """For each feature, how many of the sites that are not left out have a value of it."""

    kind = "query.fedboost_remaining_holders"
    needs = "plan"
    features: int

    def length(self) -> int:
        return self.features

    def values(self, site: Site) -> Floats:
        features = site.plan().data.across_sites().features
        X = site.rows().joint_batch.inputs.encoded(features)
        is_category = np.array([kind == "category" for _, kind in features], bool)
        return np.asarray(np.where(is_category, X >= 0, ~np.isnan(X)).any(axis=0), float)


@dataclass
class WeighRefits(WithRefits, ArraySum):
    """At the sites that are not left out: the loss of each mixture of one fit's models."""

    kind = "train.fedboost_weigh_refits"
    needs = "plan"
    mixtures: int

    def length(self) -> int:
        return self.mixtures

    def values(self, site: Site) -> Floats:
        from fedboost.protocol.site.validation import mixture_losses

        models, _ = self.brought(site).models(0)
        site.derived.drop_participant()  # this fit is over
        return mixture_losses(site.rows(), models)


@dataclass
class SumUnseen(WithRefits, ArraySum):
    """The site's terms of the sums that pool each figure over all sites."""

    kind = "evaluate.fedboost_unseen_sum"
    needs = "plan"
    units: Floats  # of each figure
    variances: Floats  # between sites

    def length(self) -> int:
        from fedboost.core.statistics.random_effects import TERMS

        return TERMS * len(self.units)

    def values(self, site: Site) -> Floats:
        return self.terms(self.unseen(site), site.plan())

    def terms(self, found: "Unseen", plan: Plan) -> Floats:
        from fedboost.core.statistics.random_effects import terms_of
        from fedboost.protocol.site.validation import validated_figures

        terms = []
        keys = validated_figures(plan.data.family)
        for key, unit, variance in zip(keys, self.units, self.variances, strict=True):
            each = found.figures.get(key)
            scaled = each and replace(each, value=each.value / unit, error=each.error / unit)
            terms.append(terms_of(scaled, variance))
        return np.concatenate(terms)


@dataclass
class Validated:
    figures: bytes

    @property
    def unseen(self) -> "Unseen":
        from fedboost.protocol.site.validation import Unseen

        return unsqueezed(Unseen, self.figures)


@dataclass
class ScoreUnseen(WithRefits, Query[Validated]):
    """The site's own figures. They are no sum."""

    kind = "evaluate.fedboost_unseen"
    reply = Validated
    needs = "plan"

    def answer(self, site: Site) -> Validated:
        return Validated(squeezed(self.unseen(site)))

    def check(self, reply: Validated, client: str, sizes: Floats | None) -> None:
        if not all(abs(each.value) < 1e300 for each in reply.unseen.figures.values()):
            raise Malformed("a number in it is not finite", "non-finite")


class ShowUnseen(ScoreUnseen):
    """A site's figures in a secure simulation, which no real server sees. A real site refuses."""

    kind = "evaluate.fedboost_show_unseen"
    counted = False

    def answer(self, site: Site) -> Validated:
        if not site.simulated:
            raise Refusal(Reason.OWN_MODELS)
        return super().answer(site)


@dataclass
class KeepValidation(WithRefits, Query[Done]):
    """The pooled figures, which the site writes beside its own on a page that stays with it."""

    kind = "evaluate.fedboost_validation_page"
    reply = Done
    needs = "plan"
    public = True
    validation: str  # as JSON

    def answer(self, site: Site) -> Done:
        from fedboost.runs.report.validation import site_page
        from fedboost.runs.validation import Validation

        if site.results:
            pooled = Validation.model_validate_json(self.validation)
            own = self.unseen(site).named(site.rows().name)
            site.results.keep_page(site_page(pooled, own, site.plan().data))
        return Done()
