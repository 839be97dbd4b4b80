"""Pools and clients for measuring the methods, each with its scores pooled for a central solver.

A random half of each client's rows fits the pool, and the other half weighs it. The pooled scores
are worked out here, from the models themselves, and not by the product.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fedboost import Categorical, Pool
from fedboost.studies.central import Pooled


@dataclass
class Task:
    pool: Pool
    clients: dict
    pooled: Pooled  # each client is a domain, except where examples are merged across clients


def adult(folder: Path, rng):
    """The 70 largest occupation × education groups each give a tree, a linear model, a forest."""
    table = pd.read_csv(folder / "adult.csv.gz")
    y = (table.pop("income") == ">50K").to_numpy(int)
    groups = table.groupby(["occupation", "education"]).indices.values()
    X = scale(pd.get_dummies(table).to_numpy(float))
    return _classification(X, y, sorted(groups, key=len, reverse=True)[:70], rng)


def digits(folder: Path, rng):
    """Ten labels among 40 small clients, each of which sees a few of them."""
    X, y = load_digits(return_X_y=True)
    appetite = rng.dirichlet(np.full(40, 0.3), 10)
    owners = np.array([rng.choice(40, p=appetite[label]) for label in y])
    groups = [rows for owner in range(40) if len(rows := np.flatnonzero(owners == owner)) > 3]
    return _classification(scale(X), y, groups, rng)


def parkinsons(folder: Path, rng):
    """70 random groups of 8 subjects each give a tree, a ridge and a nearest-neighbour model."""
    table = pd.read_csv(folder / "parkinsons.csv.gz")
    groups = list(table.groupby("subject#").indices.values())
    X = scale(table.drop(columns=["subject#", "motor_UPDRS", "total_UPDRS"]).to_numpy())
    return _regression(X, table["total_UPDRS"].to_numpy(), groups, rng)


def friedman(folder: Path, rng):
    """Targets in millions, and 50 clients, whose sizes span a hundredfold, cut by one feature."""
    X, y = make_friedman1(8000, noise=1.0, random_state=rng.integers(2**31))
    sizes = rng.permutation(np.geomspace(1, 100, 50))
    edges = (np.cumsum(sizes) / sizes.sum() * len(y)).astype(int)[:-1]
    return _regression(X, y * 1e6, np.split(np.argsort(X[:, 0]), edges), rng)


def shakespeare(folder: Path, rng):
    """The 715 roles with most words each give a unigram model over 10,000 words."""
    table = pd.read_csv(folder / "shakespeare.csv.gz", keep_default_na=False)
    speeches = table.groupby(["play", "role"])["text"].agg(" ".join).str.lower()
    roles = sorted((re.findall(r"[a-z]+(?:'[a-z]+)*", s) for s in speeches), key=len)[-715:]
    common = Counter(word for role in roles for word in role).most_common(9_999)
    number = {word: place for place, (word, _) in enumerate(common)}
    halves = [_halves(np.array([number.get(w, 9_999) for w in role]), rng) for role in roles]
    counts = np.array([np.bincount(fitting, minlength=10_000) for fitting, _ in halves])
    rest = 0.05 / 10_000
    scores = 0.95 * counts / counts.sum(axis=1, keepdims=True) + rest
    models = [
        Categorical({at: row[at] for at in np.flatnonzero(row > rest)}, rest) for row in scores
    ]
    return _density(models, scores, [weighing for _, weighing in halves])


def power_law(folder: Path, rng):
    """1,000 symbols with probability ∝ 1/rank, a point mass on each, 100 clients of 200 draws."""
    law = 1 / np.arange(1, 1001)
    draws = rng.choice(1000, (100, 200), p=law / law.sum())
    return _density([Categorical({symbol: 1}) for symbol in range(1000)], np.eye(1000), draws)


TASKS = {
    task.__name__: task for task in (adult, parkinsons, shakespeare, power_law, digits, friedman)
}


def _halves(items, rng):
    return np.split(rng.permutation(items), [len(items) // 2])


def _classification(X, y, groups, rng):
    fitting, weighing = zip(*(_halves(rows, rng) for rows in groups), strict=True)
    models = []
    for rows in fitting:
        seed = rng.integers(2**31)
        linear = LogisticRegression(C=0.1, max_iter=500)
        kinds = [
            DecisionTreeClassifier(max_depth=4, random_state=seed),
            linear if len(set(y[rows])) > 1 else DecisionTreeClassifier(),
            RandomForestClassifier(10, random_state=seed),
        ]
        models += [kind.fit(X[rows], y[rows]) for kind in kinds]
    rows = np.concatenate(weighing)
    chances = [(m.predict_proba(X[rows]) * (m.classes_ == y[rows, None])).sum(1) for m in models]
    scores = 0.999 * np.array(chances) + 0.001 / len(set(y))
    return _table_task(models, X, y, weighing, scores, None)


def _regression(X, y, groups, rng):
    fitting, weighing = zip(*(_halves(rows, rng) for rows in groups), strict=True)
    models = []
    for _ in range(70):
        rows = np.concatenate([fitting[at] for at in rng.choice(len(groups), 8, replace=False)])
        tree = DecisionTreeRegressor(max_depth=6, random_state=rng.integers(2**31))
        models += [kind.fit(X[rows], y[rows]) for kind in (tree, Ridge(), KNeighborsRegressor(10))]
    rows = np.concatenate(weighing)
    low, high, span = y[rows].min(), y[rows].max(), np.ptp(y[rows])
    scores = np.array([model.predict(X[rows]) for model in models]).clip(low - span, high + span)
    return _table_task(models, X, y, weighing, scores, y[rows])


def _table_task(models, X, y, weighing, scores, targets):
    clients = {f"{place:03}": (X[rows], y[rows]) for place, rows in enumerate(weighing)}
    domains = np.repeat(np.arange(len(weighing)), [len(rows) for rows in weighing])
    return Task(Pool(models), clients, Pooled(scores, np.ones(len(domains)), domains, targets))


def _density(models, scores, draws):
    clients = {f"{place:03}": (None, symbols) for place, symbols in enumerate(draws)}
    symbols, counts = np.unique(np.concatenate(draws), return_counts=True)
    pooled = Pooled(scores[:, symbols], counts.astype(float), np.zeros(len(symbols), int))
    return Task(Pool(models), clients, pooled)
