"""The questions after the last round."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats
from fedboost.core.losses import finite
from fedboost.core.pruning import losses_by_count
from fedboost.protocol.messages import encode, framed_size
from fedboost.protocol.privacy.numbers import Figures
from fedboost.protocol.query import DomainFigures, MaskedQuery, MixtureQuery, Part, Query
from fedboost.protocol.site.report import MOST_GROUPS, TestReport
from fedboost.protocol.site.tally import Tally
from fedboost.protocol.site.view import Site

MOST_CONFUSED = 200  # labels
# What a report goes without, in turn, if a budget in bytes cannot hold it.
_SPARED: tuple[dict[str, Any], ...] = {"groups": {}}, {"spread": [], "shuffled": []}, {"review": []}


class ScorePrunings(MixtureQuery):
    """The loss of each predictor alone, and then that of the heaviest one, two, and so on."""

    kind = "evaluate.fedboost_survey"
    needs = "pool"

    def width(self) -> int:
        return 2 * len(self.weights)

    def answer(self, site: Site) -> DomainFigures:
        examples, scores = site.scored()
        scores = finite(scores) if examples.in_logarithms else scores
        pruned = losses_by_count(examples, scores, self.weights)
        values = np.vstack([[examples.losses(row) for row in scores], pruned])
        return DomainFigures.summed(values.T, pruned[-1], examples)


@dataclass
class Measure(MixtureQuery):
    """The losses of several mixtures. Only a simulator can afford it, so it is not counted."""

    kind = "evaluate.fedboost_measure"
    needs = "pool"
    counted = False
    mixtures: int

    def width(self) -> int:
        return self.mixtures

    def answer(self, site: Site) -> DomainFigures:
        examples, scores = site.scored()
        values = examples.losses(examples.mixed(self.weights.reshape(self.mixtures, -1), scores))
        return DomainFigures.summed(values.T, values[-1], examples)


@dataclass
class Confusion(MixtureQuery):
    """The rows of each label, by the label that the heaviest predictor finds likeliest."""

    kind = "evaluate.fedboost_confusion"
    needs = "pool"
    labels: int

    def width(self) -> int:
        return self.labels**2

    def answer(self, site: Site) -> DomainFigures:
        from fedboost.models.outputs import outputs, pieces

        rows = site.rows()
        packed = site.predictors()[int(self.weights.argmax())]
        batch = rows.weighing
        count = len(rows.plan.data.labels)
        if count != self.labels or count > MOST_CONFUSED:
            raise Refusal(Reason.QUESTION, "it is about other labels than the plan's")
        sizes = rows.examples_of(batch, rows.plan.by_domain).sizes
        y = np.asarray(batch.y)
        table = np.zeros((len(sizes), count, count))
        for part in pieces(batch.inputs):
            given = outputs(packed.model, packed.header.features, batch.inputs.take(part))
            domains = batch.domains[part] * rows.plan.by_domain
            np.add.at(table, (domains, given.argmax(axis=1), y[part]), y[part] >= 0)
        return DomainFigures(table.ravel(), np.zeros(len(sizes)), sizes)


@dataclass
class Tested:
    report: TestReport


@dataclass
class ScoreTestRows(Query[Tested]):
    """How the mixtures do on a client's test rows. Its verdict is its own, so this is no sum."""

    kind = "evaluate.fedboost_test"
    reply = Tested
    needs = "pool"
    in_cohorts = True
    weights: Floats
    kept: int  # how many of the heaviest predictors the saved model has
    best: int  # the best single predictor
    shuffles: int | None = None  # see `insight.shuffles_for`
    loss_unit: Floats | None = None  # (1,): that of a `Review`

    @classmethod
    def answer_cohort(cls, asked: Sequence[tuple[Self, Site]]) -> list[Tested]:
        from fedboost.protocol.site.home import with_homes

        if not asked[0][1].plan().joint:  # then a site's own mixture takes little time
            return super().answer_cohort(asked)
        sites = with_homes([(site, query.weights) for query, site in asked])
        return [query.answer(site) for (query, _), site in zip(asked, sites, strict=True)]

    def answer(self, site: Site) -> Tested:
        from fedboost.protocol.site.testing import report_on_test_rows

        asked = self.weights, self.kept, self.best, self.shuffles or 0, _unit(self.loss_unit)
        report = report_on_test_rows(site, *asked)
        for spared in _SPARED:
            if site.limit and framed_size(encode(Tested(report))) > site.limit:
                report = report.model_copy(update=spared)
        return Tested(report)


class ShowVerdict(ScoreTestRows):
    """A site's report in a secure simulation, which no real server sees. A real site refuses."""

    kind = "evaluate.fedboost_show"
    counted = False

    def answer(self, site: Site) -> Tested:
        if not site.simulated:
            raise Refusal(Reason.OWN_MODELS)
        return super().answer(site)


@dataclass
class SumTestRows(MaskedQuery):
    """The tally of the site's test rows, as its part of a secure sum."""

    kind = "evaluate.fedboost_test_sum"
    needs = "pool"
    weights: Floats
    kept: int
    best: int
    unit: Floats  # (1,): a typical row's weighted loss
    shuffles: int | None = None
    grain: int = 0  # weights are counted in steps of 2 to this power
    loss_unit: Floats | None = None
    groups: list[str] = field(default_factory=list)  # domains, each of which several sites have
    pooled: int | None = None  # 1 if even AFLBoost's losses are wanted only over all domains

    def part(self, site: Site) -> Part:
        from fedboost.protocol.site.testing import report_on_test_rows

        asked = self.weights, self.kept, self.best, self.shuffles or 0, _unit(self.loss_unit)
        report = report_on_test_rows(site, *asked)
        if len(self.groups) > MOST_GROUPS:
            raise Refusal(Reason.QUESTION, f"it names over {MOST_GROUPS} groups")
        tally = Tally.for_sum(site.rows().plan, self.unit[0], self.groups, bool(self.pooled))
        tally.add([report])
        return Part(tally.as_part(self.grain))

    def arranged(self, total: Figures) -> Floats:
        return np.concatenate([total.counts.astype(float), total.reals])[None]


def _unit(given: Floats | None) -> float:
    return 1.0 if given is None else float(given[0])


@dataclass
class HomeModels:
    names: list[str] = field(default_factory=list)
    predictors: list[bytes] = field(default_factory=list)


@dataclass
class FetchHomeModels(Query[HomeModels]):
    """A simulated site has no store, so its run keeps its models. A real site refuses."""

    kind = "evaluate.fedboost_home"
    reply = HomeModels
    needs = "pool"
    counted = False
    weights: Floats

    def answer(self, site: Site) -> HomeModels:
        from fedboost.protocol.site.home import home_of

        if not site.simulated:
            raise Refusal(Reason.OWN_MODELS)
        home = home_of(site, self.weights)
        weights = home.personal[len(self.weights) :]
        kept = [name for name, weight in zip(home.models, weights, strict=True) if weight]
        return HomeModels(kept, [home.models[name].payload for name in kept])
