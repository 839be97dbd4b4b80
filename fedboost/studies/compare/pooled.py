"""Contenders that need every row in one place. Their models are full-sized, unlike the sites'."""

from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.model_selection import KFold

from fedboost.base.errors import gist
from fedboost.core.arrays import Floats
from fedboost.core.families import family_of
from fedboost.data.client_rows import FOLDS
from fedboost.data.inputs import Batch, conform
from fedboost.models.outputs import score
from fedboost.protocol.site.recipes import Fitted, recipes
from fedboost.runs.report.numbers import counted
from fedboost.studies.compare.boosters import CodedRows, library
from fedboost.studies.compare.split import Attempt, NotApplicable, Split

TREES = 60
LIGHTGBM_RATE = 0.05
LIGHTGBM_FOLDS = 5
LIGHTGBM_PATIENCE = 50  # trees without a gain
LIGHTGBM_MOST_TREES = 5_000
_STACKS = {"classifier": ensemble.StackingClassifier, "regressor": ensemble.StackingRegressor}


def pooled_model(split: Split) -> Attempt:
    """Choose a kind of model on a held-out third, and fit it again to all training rows."""
    schema = split.plan.data
    if schema.columns and not schema.family.supervised:
        raise NotApplicable("there is no default model for a density over features")
    kinds = recipes(schema, split.plan.seed, _estimators)
    kept = _rows(split, range(1, FOLDS))
    held = _rows(split, range(1))
    if not len(kept) or not len(held):
        raise NotApplicable("there are too few rows to choose a model")

    def held_out_loss(name: str) -> float:
        return split.pooled(_scores(kinds[name](kept), held)[None], held).objective(np.ones(1))

    best = min(kinds, key=held_out_loss)
    return _judged(split, kinds[best](_rows(split, range(FOLDS))), best)


def stacking(split: Split) -> Attempt:
    """Try scikit-learn's stack of the same kinds of model, on all training rows."""
    kind = _STACKS.get(split.plan.data.family.estimator_type)
    if kind is None:
        raise NotApplicable("scikit-learn stacks classifiers and regressors")
    members = _estimators(split.plan.data.task)
    stack = kind(list(members.items()), cv=KFold(FOLDS, shuffle=True, random_state=split.plan.seed))
    fit = recipes(split.plan.data, split.plan.seed, lambda _: {"stack": stack})["stack"]
    try:
        fitted = fit(_rows(split, range(FOLDS)))
    except ValueError as error:  # such as a fold with one label
        raise NotApplicable(gist(error)) from error
    return _judged(split, fitted, ", ".join(members))


def lightgbm(split: Split) -> Attempt:
    table = CodedRows(split.plan.data, [site.training for site in split.sites])
    model = tuned_lightgbm(table, split.plan.seed)
    test = split.test_rows
    mark = split.mark(table.scores(model.predict(table.coded(test)), test.y), None, None)
    return Attempt([mark], counted(model.current_iteration(), "tree"))


def tuned_lightgbm(table: CodedRows, seed: int) -> Any:
    """Fit a booster to all rows, with the number of trees that cross-validation finds best."""
    return library("lightgbm").train(*cross_validated(table, seed))


def cross_validated(table: CodedRows, seed: int) -> tuple[dict[str, Any], Any, int]:
    """Return LightGBM's parameters, its rows, and the best number of trees."""
    lgb = library("lightgbm")
    if len(table.X) < LIGHTGBM_FOLDS:
        raise NotApplicable("there are too few rows to choose its number of trees")
    parameters = table.objective("lightgbm")
    parameters |= {"learning_rate": LIGHTGBM_RATE, "seed": seed, "num_threads": 1, "verbose": -1}
    parameters |= {"deterministic": True, "force_col_wise": True}
    categorical = np.flatnonzero(table.categorical).tolist()
    rows = lgb.Dataset(table.X, table.y, categorical_feature=categorical, free_raw_data=False)
    folds = KFold(LIGHTGBM_FOLDS, shuffle=True, random_state=seed).split(table.X)
    stopping = [lgb.early_stopping(LIGHTGBM_PATIENCE, verbose=False)]
    losses, _ = lgb.cv(parameters, rows, LIGHTGBM_MOST_TREES, folds, callbacks=stopping).values()
    return parameters, rows, int(np.argmin(losses)) + 1


def _estimators(task: str) -> dict[str, Any]:
    if family_of(task).estimator_type == "regressor":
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


def _rows(split: Split, folds: range) -> Batch:
    parts = (
        site.training.shuffled(np.isin(site.training.folds(split.plan.seed), folds))
        for site in split.sites
    )
    return Batch.joined([conform(part, split.plan.data.across_sites()) for part in parts])


def _scores(fitted: Fitted, rows: Batch) -> Floats:
    return score(fitted.model, fitted.features, rows.inputs, rows.y)


def _judged(split: Split, fitted: Fitted, setting: str) -> Attempt:
    return Attempt([split.mark(_scores(fitted, split.test_rows), None, None)], setting)
