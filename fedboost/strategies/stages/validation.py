"""Validation by sites, also called internal-external cross-validation.

Each site, or group of sites, is left out in turn. The others fit the joint models and weigh them
anew, and it scores that mixture on all of its rows. Their figures are pooled by random effects.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError, listing
from fedboost.base.log import log
from fedboost.base.mode import Mode
from fedboost.core.arrays import Floats
from fedboost.core.families import as_supervised
from fedboost.core.life_table import LifeTable
from fedboost.core.statistics import random_effects
from fedboost.core.statistics.calibration import INTERCEPT
from fedboost.data.schema import LONE
from fedboost.models.joint import Model
from fedboost.protocol.queries.census import Consent
from fedboost.protocol.queries.validation import (
    CountRemaining,
    CountRemainingHolders,
    KeepValidation,
    ScoreUnseen,
    ShowUnseen,
    SumUnseen,
    WeighRefits,
)
from fedboost.protocol.site.validation import (
    FEWEST_TOGETHER,
    Refits,
    Unseen,
    mixtures_of,
    site_groups,
    validated_figures,
)
from fedboost.runs.plan import Setup
from fedboost.runs.validation import PooledFigure, Validation
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.stages.joint_rounds import JointRounds

STAGE = "validation"
Fit = list[tuple[Model, float]]  # models, with their weights


def check_validation(federation: Federation, setup: Setup, mode: Mode) -> None:
    """Raise, before anything is fitted, if the run or one of its sites rules validation out."""
    if mode.spends_epsilon:
        raise FedBoostError("under epsilon there is no --validate, since each fit would spend more")
    if not mode.joint:
        raise FedBoostError("--validate fits the joint models again, and this run has none")
    groups = site_groups(setup.trainers, mode.only_sums)
    if not groups and mode.only_sums:
        raise FedBoostError(
            f"a secure run needs {2 * FEWEST_TOGETHER} sites for --validate, since to leave out "
            "one alone would show its sums"
        )
    if not groups:
        raise FedBoostError("--validate needs two sites with training rows")
    if mode.only_sums:
        federation.use_plan(setup.plan.model_copy(update={"left_out": groups[0]}))
        federation.ask_all("set-up", Consent(), setup.trainers)
        federation.use_plan(setup.plan)


class Validator:
    """Holds the rounds of a validation. Nothing is checkpointed, so a resumed run begins again."""

    def __init__(self, federation: Federation, setup: Setup, sites: list[str], mode: Mode) -> None:
        self._federation = federation
        self._setup = setup
        self._sites = sites
        self._only_sums = mode.only_sums

    def validation(self) -> Validation:
        groups = site_groups(self._sites, self._only_sums)
        if not groups:
            raise FedBoostError("too few sites are left for --validate")
        plan = self._setup.plan
        unused = self._set_lone_columns_aside(groups) if self._only_sums else []
        fits = []
        for place, group in enumerate(groups, 1):
            log.info("Validation %d of %d: without %s.", place, len(groups), listing(group))
            fits.append(self._fit_without(group))
        refits = Refits.of(groups, fits)

        by_site: dict[str, Unseen] = {}
        if not self._only_sums or self._federation.abilities.simulated:
            kind = ShowUnseen if self._only_sums else ScoreUnseen
            _, replies = self._ask(kind(), refits, self._sites)
            by_site = {name: reply.unseen for name, reply in replies.items()}
        found = Validation(
            groups=[list(group) for group in groups],
            figures=list(validated_figures(self._setup.data.family)),
            pooled=self._pooled(refits, by_site, fits[0][0][0].target.spread),
            sites=[],
            unused_columns=unused,
        )
        if not self._federation.abilities.simulated:
            self._ask(KeepValidation(validation=found.model_dump_json()), refits, self._sites)
        self._federation.use_plan(plan)
        traffic = self._federation.accounts.traffic[STAGE]
        found.bytes_down, found.bytes_up = traffic.down, traffic.up
        found.sites = [each.named(name) for name, each in by_site.items() if each.rows]
        return found

    def _set_lone_columns_aside(self, groups: Sequence[tuple[str, ...]]) -> list[str]:
        """Keep out of every fit the columns that only one site of some group has, and name them.

        That group's sums by such a column would be the one site's own.
        """
        setup = self._setup
        features = setup.data.across_sites().features
        holders = []
        for group in [(), *groups]:
            self._federation.use_plan(setup.plan.model_copy(update={"left_out": group}))
            query = CountRemainingHolders(len(features))
            holders.append(self._federation.sum(STAGE, query, self._sites).sums[0])
        is_lone = (holders[0] - np.array(holders[1:]) == 1).any(axis=0)
        lone = [name for name, _ in compress(features, is_lone)]
        columns = [
            each.model_copy(update={"set_aside": LONE}) if each.name in lone else each
            for each in setup.data.columns
        ]
        schema = setup.data.model_copy(update={"columns": tuple(columns)})
        plan = setup.plan.model_copy(update={"data": schema.for_clients()})
        self._setup = setup.model_copy(update={"data": schema, "plan": plan})
        return lone

    @property
    def _rounds(self) -> JointRounds:
        return JointRounds(self._federation, self._setup, STAGE)

    def _fit_without(self, group: tuple[str, ...]) -> Fit:
        """Fit and weigh the joint models. Under masks, a site that is left out adds zeros."""
        federation = self._federation
        federation.use_plan(self._setup.plan.model_copy(update={"left_out": group}))
        sites = [name for name in self._sites if self._only_sums or name not in group]
        table = self._setup.data.life_table
        query = CountRemaining(len(table.ends) if table else 0)
        (rows, weight), exits = np.split(federation.sum(STAGE, query, sites).sums[0], [2])
        if not rows:
            raise FedBoostError(f"--validate: only {listing(group)} have rows to train on")
        if table:
            table = LifeTable.of(np.array(table.ends), exits.reshape(3, -1), weight / rows)
        fitting = self._rounds.new_fitting(weight / rows if self._setup.weighted else None, table)
        while not fitting.finished:
            total, gone, errors = self._rounds.whole_sum(fitting, sites)
            self._refuse_absences(gone, errors)
            fitting.update(total)

        models = list(fitting.result().values())
        mixtures = mixtures_of(len(models))
        refits = Refits.of([group], [[(model, 0.0) for model in models]])
        losses = self._sum(WeighRefits(len(mixtures)), refits, sites)
        weights = mixtures[losses.argmin()].tolist()
        return [(model, weight) for model, weight in zip(models, weights, strict=True) if weight]

    def _pooled(
        self, refits: Refits, by_site: dict[str, Unseen], spread: float
    ) -> dict[str, PooledFigure]:
        """Pool each figure. `spread` is the target's, which is the unit of an intercept."""
        plan = self._setup.plan
        spans = validated_figures(plan.data.family)
        is_direct = as_supervised(plan.data.family, "validation").link == "direct"
        units = np.array([spread if key == INTERCEPT and is_direct else 1.0 for key in spans])

        def summed(variances: Floats) -> Floats:
            query = SumUnseen(units, variances)
            if self._only_sums:
                total = self._sum(query, refits, self._sites)
            else:
                total = np.sum([query.terms(each, plan) for each in by_site.values()], axis=0)
            return total.reshape(len(spans), -1)

        variances = np.array(list(map(random_effects.variance_between, summed(0 * units))))
        found = {}
        for key, sums, variance, unit in zip(
            spans, summed(variances), variances, units, strict=True
        ):
            if each := random_effects.pooled(sums, variance, spans[key]):
                found[key] = _in_unit(each, float(unit))
        return found

    def _sum(self, query: Any, refits: Refits, sites: Sequence[str]) -> Floats:
        return np.asarray(self._federation.total(*self._ask(query, refits, sites))[0])

    def _ask(self, query: Any, refits: Refits, sites: Sequence[str]) -> tuple[Any, dict[str, Any]]:
        """Return a question about these models as it was asked, and every site's answer."""
        stage = STAGE if query.counted else "measurement"
        content, key = self._rounds.sent_ahead(refits.to_bytes(), sites, stage)
        asked = replace(query, refits=content, kept_as=key)
        replies = self._federation.each(stage, dict.fromkeys(sites, asked))
        self._refuse_absences(replies.lacking(sites), replies.errors)
        return asked, replies.answers

    def _refuse_absences(self, gone: Sequence[str], errors: dict[str, str]) -> None:
        if gone:
            cause = f": {errors[gone[0]]}" if gone[0] in errors else ""
            raise FedBoostError(
                f"--validate needs every site, and {gone[0]!r} gave no answer{cause}. --resume "
                "carries the run on, with or without --validate"
            )


def _in_unit(pooled: random_effects.Pooled, unit: float) -> PooledFigure:
    new_low, new_high = [unit * end for end in pooled.at_a_new_site or ()] or (None, None)
    low, high = (unit * end for end in pooled.interval)
    return PooledFigure(
        value=unit * pooled.mean,
        low=low,
        high=high,
        sites=pooled.sites,
        spread=unit * pooled.spread,
        new_low=new_low,
        new_high=new_high,
    )
