"""Models of the three libraries, fitted as their users would, on categories and missing values."""

from functools import cache

import catboost
import lightgbm
import numpy as np
import xgboost

from tests.support import table

TABLE = table(count=400).replace("süd", "west")
TABLE.loc[::9, "ward"] = None
COLUMNS = ["ward", "dose", "age"]  # not the order in which a run has them
TARGETS = {
    "two": (TABLE["outcome"] == "ill").astype(int),
    "three": (TABLE["outcome"] == "ill") + (TABLE["age"] > 60).astype(int),
    "number": TABLE["age"] / 10 + 3 * (TABLE["ward"] == "west") + TABLE["dose"].isna(),
}
SUFFIXES = {"xgboost": ".json", "lightgbm": ".txt", "catboost": ".cbm"}


def unfitted(library, classifies, **more):
    if library == "xgboost":
        kind = xgboost.XGBClassifier if classifies else xgboost.XGBRegressor
        return kind(n_estimators=8, max_depth=3, enable_categorical=True, n_jobs=1, **more)
    if library == "lightgbm":
        kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
        return kind(n_estimators=8, num_leaves=6, min_data_per_group=5, verbose=-1, **more)
    kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    return kind(8, depth=3, silent=True, allow_writing_files=False, thread_count=1, **more)


@cache
def fitted(library, target):
    """The model, and its own answers for `TABLE`."""
    X = TABLE[COLUMNS].astype({"ward": "category"})
    classifies = target != "number"
    more = {"cat_features": ["ward"]} if library == "catboost" else {}
    if more:
        X = TABLE[COLUMNS].fillna({"ward": "missing"}).astype({"ward": object})
    model = unfitted(library, classifies, **more).fit(X, TARGETS[target])
    return model, np.asarray(model.predict_proba(X) if classifies else model.predict(X))


def save(model, path):
    getattr(model, "booster_", model).save_model(str(path))
