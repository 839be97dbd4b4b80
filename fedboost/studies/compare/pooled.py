"""Contenders that need every row in one place. Their models are full-sized, unlike the sites'."""

from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.model_selection import KFold

from fedboost.client.recipes import Fitted, recipes
from fedboost.core.arrays import Floats
from fedboost.data.inputs import Batch, conform
from fedboost.data.part import FOLDS
from fedboost.errors import gist
from fedboost.predictors.scoring import score
from fedboost.studies.compare.bench import Attempt, Bench, NotApplicable

TREES = 60


def pooled_model(bench: Bench) -> Attempt:
    """The kind of model that does best on a held-out third, fitted again to all training rows."""
    schema = bench.plan.data
    if schema.task == "density" and schema.columns:
        raise NotApplicable("there is no default model for a density over features")
    kinds = recipes(schema, bench.plan.seed, _estimators)
    kept, held = _rows(bench, range(1, FOLDS)), _rows(bench, range(1))
    if not len(kept) or not len(held):
        raise NotApplicable("there are too few rows to choose a model")

    def held_out_loss(name: str) -> float:
        return bench.pooled(_scores(kinds[name](kept), held)[None], held).objective(np.ones(1))

    best = min(kinds, key=held_out_loss)
    return _judged(bench, kinds[best](_rows(bench, range(FOLDS))), best)


def stacking(bench: Bench) -> Attempt:
    task = bench.plan.data.task
    if task not in ("classification", "regression"):
        raise NotApplicable("scikit-learn stacks classifiers and regressors")
    kind = ensemble.StackingRegressor if task == "regression" else ensemble.StackingClassifier
    members = _estimators(task)
    stack = kind(list(members.items()), cv=KFold(FOLDS, shuffle=True, random_state=bench.plan.seed))
    fit = recipes(bench.plan.data, bench.plan.seed, lambda _: {"stack": stack})["stack"]
    try:
        fitted = fit(_rows(bench, range(FOLDS)))
    except ValueError as error:  # such as a fold with one label
        raise NotApplicable(gist(error)) from error
    return _judged(bench, fitted, ", ".join(members))


def _estimators(task: str) -> dict[str, Any]:
    if task == "regression":
        return {
            "linear": linear_model.RidgeCV(),
            "forest": ensemble.RandomForestRegressor(TREES),
            "boosting": ensemble.HistGradientBoostingRegressor(),
        }
    return {
        "linear": linear_model.LogisticRegression(max_iter=500),
        "forest": ensemble.RandomForestClassifier(TREES),
        "boosting": ensemble.HistGradientBoostingClassifier(),
    }


def _rows(bench: Bench, folds: range) -> Batch:
    parts = (
        site.training.shuffled(np.isin(site.training.folds(bench.plan.seed), folds))
        for site in bench.sites
    )
    return Batch.joined([conform(part, bench.plan.data.across_sites()) for part in parts])


def _scores(fitted: Fitted, rows: Batch) -> Floats:
    return score(fitted.model, fitted.features, rows.inputs, rows.y)


def _judged(bench: Bench, fitted: Fitted, setting: str) -> Attempt:
    return Attempt([bench.mark(_scores(fitted, bench.test_rows), None, None)], setting)
