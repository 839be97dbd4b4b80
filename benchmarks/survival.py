"""Survival: python -m benchmarks.survival DATA_FOLDER [--parts tables truth]

tables  Concordance and Brier score on test rows, against Cox regression and XGBoost on the same
        rows in one place. Every model is judged from its curves, by lifelines and on exact times:
        the Brier score is the mean over the deciles of the events' times, and the risk is the mean
        chance of the event by those. Each is a mean over three splits, but for FLamby's own.
truth   The mean error of predicted survival, on generated rows whose hazards are known.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.model_selection import KFold

import fedboost
from benchmarks.speed.measure import print_header, print_row
from fedboost.studies.output import quiet_log

TABLES = {
    "stroke": ("COUNTRY", "TD", "DIED"),
    "support": ("dzgroup", "d.time", "death"),
    "brca": ("region", "T", "E"),
}
COX_PENALTIES = 3, 30, 300  # over the rows; the best on the test rows is kept, which flatters Cox


def splits(data, name):
    if name == "brca":
        yield tuple(pd.read_csv(data / f"brca-{part}.csv.gz") for part in ("train", "test"))
        return
    table = pd.read_csv(data / f"{name}.csv.gz")
    for seed in range(3):
        is_test = np.random.default_rng(seed).random(len(table)) < 0.2
        yield table[~is_test], table[is_test]


def judged(curves, times, events, horizons):
    """Concordance, and the Brier score with weights for censoring."""
    followed = KaplanMeierFitter().fit(times, 1 - events).survival_function_at_times
    is_free = times[:, None] > horizons
    had_event = ~is_free & (events[:, None] == 1)
    until_exit = followed((times - 1e-6).clip(0)).to_numpy().clip(1e-3)[:, None]
    weights = is_free / followed(horizons).to_numpy() + had_event / until_exit
    brier = (weights * (is_free - curves) ** 2).mean()
    return concordance_index(times, curves.mean(axis=1), events), brier


def cox_curves(wide, rows, times, events, horizons):
    gaps = wide.isna().loc[:, wide.isna().any()].add_suffix("?")
    terms = pd.concat([wide, gaps], axis=1).astype(float)
    terms = ((terms - terms.mean()) / terms.std().clip(lower=0.5)).fillna(0).clip(-5, 5)
    terms = terms.loc[:, terms[:rows].std() > 0]
    for penalty in COX_PENALTIES:
        model = CoxPHFitter(penalizer=penalty / rows)
        model.fit(terms[:rows].assign(time_=times, event_=events), "time_", "event_")
        yield model.predict_survival_function(terms[rows:], horizons).T.to_numpy()


def xgboost_curves(wide, rows, times, events, horizons):
    """Cox's partial likelihood, stopped by cross-validation, with Breslow's baseline."""
    X = wide.to_numpy()
    training = xgboost.DMatrix(X[:rows], np.where(events, 1, -1) * (times + 0.5))
    settings = {"objective": "survival:cox", "eta": 0.05, "max_depth": 3, "subsample": 0.8}
    folds = KFold(3, shuffle=True, random_state=0)
    rounds = len(xgboost.cv(settings, training, 600, folds=folds, early_stopping_rounds=20))
    booster = xgboost.train(settings, training, rounds)
    risks = booster.predict(training)
    moments, counts = np.unique(times[events == 1], return_counts=True)
    steps = counts / np.array([risks[times >= moment].sum() for moment in moments])
    baseline = (moments <= horizons[:, None]) @ steps
    return np.exp(-np.outer(booster.predict(xgboost.DMatrix(X[rows:])), baseline))


def one_split(train, test, site, time, event):
    times, events = train[time].to_numpy(float), train[event].to_numpy()
    horizons = np.quantile(times[events == 1], np.arange(1, 10) / 10)
    truth = test[time].to_numpy(float), test[event].to_numpy(), horizons
    wide = pd.get_dummies(pd.concat([train, test]).drop(columns=[site, time, event]))
    pooled = wide.astype(float).reset_index(drop=True), len(train), times, events, horizons
    with warnings.catch_warnings(action="ignore"):
        coxes = [judged(curves, *truth) for curves in cox_curves(*pooled)]
    figures = {
        "pooled Cox": (max(each[0] for each in coxes), min(each[1] for each in coxes)),
        "pooled XGBoost": judged(xgboost_curves(*pooled), *truth),
    }

    with quiet_log():
        run = fedboost.run(data=train, test=test, client=site, target=time, event=event)
    own = np.empty((len(test), len(horizons)))
    for name, rows in test.reset_index().groupby(site).indices.items():
        own[rows] = run.ensemble_for(name).predict_survival(test.iloc[rows], horizons)
    figures["shared"] = judged(run.ensemble.predict_survival(test, horizons), *truth)
    figures["sites' own"] = judged(own, *truth)
    return figures, run.summary["test"]


def tables(data):
    contenders = "pooled Cox", "pooled XGBoost", "shared", "sites' own"
    print_header("table", *contenders, "log loss, own", "log loss, alone")
    for name, columns in TABLES.items():
        figures, scores = zip(
            *(one_split(*each, *columns) for each in splits(data, name)), strict=True
        )
        means = [np.mean([each[key] for each in figures], axis=0) for key in contenders]
        losses = [np.mean([each[key]["loss"] for each in scores]) for key in ("personal", "alone")]
        print_row(
            name, *(f"{c:.4f}, {brier:.4f}" for c, brier in means), *(f"{x:.4f}" for x in losses)
        )


def generated(rows, seed, strength, shape):
    """Weibull times at four sites, which differ in their patients and in how long they follow."""
    rng = np.random.default_rng(seed)
    site = rng.integers(4, size=rows)
    X = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcde"))
    X["a"] += (site - 1.5) / 2
    rates = np.exp(strength * (0.7 * X["a"] - 0.5 * X["b"] + 0.5 * (X["c"] > 0))).to_numpy()
    times = 10 * (rng.exponential(size=rows) / rates) ** (1 / shape)
    ends = np.minimum(
        rng.exponential(np.take([60, 30, 15, 8], site)), np.take([25, 20, 8, 4], site)
    )
    table = X.assign(site=site, time=np.minimum(times, ends), event=(times <= ends).astype(int))
    return table, lambda at: np.exp(-np.outer(rates, (at / 10) ** shape))


def truth(_):
    print_header("rows", "effects", "Weibull shape", "mean error", "worst time's")
    horizons = np.array([1.0, 2, 4, 6, 8, 12, 16])
    for rows, strength, shape in (4000, 1, 1.5), (4000, 2, 0.7), (16000, 1, 1.5), (16000, 2, 0.7):
        train, _ = generated(rows, 0, strength, shape)
        new, curves = generated(5000, 1, strength, shape)
        with quiet_log():
            run = fedboost.run(
                data=train, client="site", target="time", event="event", importance=0
            )
        errors = np.abs(run.ensemble.predict_survival(new, horizons) - curves(horizons)).mean(
            axis=0
        )
        print_row(
            f"{rows:,}", f"× {strength}", f"{shape}", f"{errors.mean():.4f}", f"{errors.max():.4f}"
        )


if __name__ == "__main__":
    parts = {"tables": tables, "truth": truth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.data)
