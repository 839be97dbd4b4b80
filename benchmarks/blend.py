"""Against a blend of the best learners on pooled rows: python -m benchmarks.blend DATA_FOLDER

The blend has two LightGBMs, CatBoost and a linear model. Each is bagged over five folds and stopped
on the fold that it did not see, and their weights minimise the held-out loss. The shared model is
set against a blend that does not see the site, and the sites' own models against one that does.
The blends take minutes, so `--cache FILE` keeps their losses for the next time.
"""

import argparse
import json
import warnings
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold

import fedboost
from benchmarks.speed.measure import print_header, print_row
from fedboost.studies.output import quiet_log

TABLES = {  # the target, the site, and columns to drop
    "hospitals": ("num", "hospital", []),
    "adult": ("income", "occupation", []),
    "flights": ("late", "carrier", []),
    "beijing": ("PM2.5", "station", ["date"]),
    "stroke": ("DIED", "COUNTRY", ["TD"]),
    "ames": ("log_price", "Neighborhood", []),
}
SPLITS = {"hospitals": 5}  # its test rows are few; the others have one split


def table_of(data, name):
    _, site, dropped = TABLES[name]
    if name != "hospitals":
        table = pd.read_csv(data / f"{name}.csv.gz", na_values="?", dtype={site: str})
        return table.fillna({site: "none"}).drop(columns=dropped)
    files = sorted(data.glob("heart/*.csv"))
    parts = [pd.read_csv(file, na_values="?").assign(hospital=file.stem) for file in files]
    return pd.concat(parts, ignore_index=True).assign(num=lambda rows: (rows["num"] > 0) * 1)


def members(X, y, fit, held, is_binary):
    """Yield each fitted learner, with the table in the form that it takes."""
    texts = list(X.select_dtypes(exclude="number"))
    as_text = X.fillna(dict.fromkeys(texts, "none"))
    as_codes = as_text.astype(dict.fromkeys(texts, "category"))
    for leaves in 6, 31:
        kind = lightgbm.LGBMClassifier if is_binary else lightgbm.LGBMRegressor
        model = kind(num_leaves=leaves, n_estimators=2000, learning_rate=0.04, n_jobs=1)
        model.set_params(colsample_bytree=0.5, verbose=-1)
        stopping = {"callbacks": [lightgbm.early_stopping(40, verbose=False)]}
        model.fit(as_codes.iloc[fit], y[fit], eval_set=[(as_codes.iloc[held], y[held])], **stopping)
        yield model, as_codes
    kind = catboost.CatBoostClassifier if is_binary else catboost.CatBoostRegressor
    model = kind(500, 0.08, thread_count=1, verbose=0, allow_writing_files=False)
    model.set_params(one_hot_max_size=64, cat_features=texts, early_stopping_rounds=40)
    yield model.fit(as_text.iloc[fit], y[fit], eval_set=(as_text.iloc[held], y[held])), as_text
    terms = pd.get_dummies(as_text).astype(float)
    terms = ((terms - terms.mean()) / terms.std().clip(lower=0.5)).fillna(0).clip(-5, 5)
    model = LogisticRegression(C=0.1, max_iter=300) if is_binary else Ridge(10)
    yield model.fit(terms.iloc[fit], y[fit]), terms


def blend_loss(X, y, rows):
    """Fit on the first rows, and return the loss on the rest."""
    X = X.set_axis([f"c{at}" for at in range(X.shape[1])], axis=1)
    is_binary = y.nunique() == 2
    y = pd.factorize(y)[0] if is_binary else y.to_numpy(float)
    loss = log_loss if is_binary else mean_squared_error
    predicted = np.zeros((4, len(y)))
    for fit, held in KFold(5, shuffle=True, random_state=0).split(y[:rows]):
        for own, (model, table) in zip(predicted, members(X, y, fit, held, is_binary), strict=True):
            answers = model.predict_proba(table)[:, 1] if is_binary else model.predict(table)
            own[held] = answers[held]
            own[rows:] += answers[rows:] / 5

    def relative(logits):
        return 100 * loss(y[:rows], softmax(logits) @ predicted[:, :rows]) / even

    even = loss(y[:rows], predicted[:, :rows].mean(axis=0))
    weights = softmax(minimize(relative, np.zeros(4)).x)
    return loss(y[rows:], weights @ predicted[:, rows:])


def split_of(data, name, seed):
    table = table_of(data, name)
    test = table.groupby(TABLES[name][1]).sample(frac=0.2, random_state=seed)
    return table.drop(test.index), test


def blend_losses(data, name, seed, cache):
    """Without the site, and with it."""
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    key = f"{name} {seed}"
    if key not in known:
        target, site, _ = TABLES[name]
        train, test = split_of(data, name, seed)
        X = pd.concat([train, test])
        y = X.pop(target)
        with warnings.catch_warnings(action="ignore"):
            known[key] = [blend_loss(each, y, len(train)) for each in (X.drop(columns=site), X)]
        if cache:
            cache.write_text(json.dumps(known))
    return known[key]


def own_losses(data, name, seed):
    """Of the shared model, of the sites' own, and of staying alone; and megabytes a site."""
    target, site, _ = TABLES[name]
    train, test = split_of(data, name, seed)
    with quiet_log():
        summary = fedboost.run(
            data=train, test=test, target=target, client=site, importance=0
        ).summary
    sent = summary["joint"]["bytes_down"] + summary["joint"]["bytes_up"]
    losses = [summary["test"][key]["loss"] for key in ("ensemble", "personal", "alone")]
    return *losses, sent / summary["clients"] / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES)[:5])
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    print_header("table", "shared, over the blend", "own, over the blend", "alone", "MB a site")
    ratios = []
    for name in options.tables:
        seeds = range(SPLITS.get(name, 1))
        blends = np.mean([blend_losses(options.data, name, at, options.cache) for at in seeds], 0)
        *losses, alone, sent = np.mean([own_losses(options.data, name, at) for at in seeds], 0)
        ratios.append(losses / blends)
        print_row(name, *(f"{ratio:.4f}" for ratio in ratios[-1]), f"{alone:.5g}", f"{sent:.1f}")
    print_row("mean", *(f"{ratio:.4f}" for ratio in np.mean(ratios, axis=0)), "", "")
