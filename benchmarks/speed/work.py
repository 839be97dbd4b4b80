"""The work that every engine is given: generated regression clients and a pool of fitted models.

pfl-research's environment imports this too, so it needs only NumPy, psutil and scikit-learn.
"""

import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

FEATURES = 8


@dataclass(frozen=True)
class Work:
    """Method `adaptive`. Timing starts after round `untimed`."""

    clients: int
    rows: int
    models: str
    predictors: int
    rounds: int
    untimed: int
    cohort: int = 100
    budget: int = 32
    ledger: bool = False  # pfl-research gives the server only a sum of replies, so it can have none
    evaluation_clients: int = 0

    @property
    def pool_name(self):
        return f"{self.models}-{self.predictors}.pickle"


class Clients(Sequence):
    """Each client's rows are made when asked for."""

    def __init__(self, count, rows):
        self.count, self.rows = count, rows

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        return draw_rows(np.random.default_rng(range(self.count)[int(number)]), self.rows)


def draw_rows(rng, count):
    X = rng.normal(size=(count, FEATURES)) + 0.5 * rng.normal(size=FEATURES)
    return X, X[:, :4].sum(axis=1) + np.sin(2 * X[:, 4]) + rng.normal(size=count)


class Plane:
    """A linear predictor that costs next to nothing to store or load, for pools of thousands."""

    def __init__(self, slopes):
        self.slopes = slopes

    def predict(self, X):
        return X @ self.slopes

    def to_bytes(self):
        return self.slopes.tobytes()

    @classmethod
    def from_bytes(cls, data):
        return cls(np.frombuffer(data))


def fit(kind, number):
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import Ridge
    from sklearn.tree import DecisionTreeRegressor

    rng = np.random.default_rng([1, number])
    if kind == "planes":
        return Plane(np.linalg.lstsq(*draw_rows(rng, 30))[0])
    if kind == "forests":
        forest = RandomForestRegressor(10, max_depth=8, random_state=number)
        return forest.fit(*draw_rows(rng, 400))
    model = DecisionTreeRegressor(max_depth=4, random_state=number) if number % 2 else Ridge()
    return model.fit(*draw_rows(rng, 40))


def write_pool(work, folder):
    models = [fit(work.models, number) for number in range(work.predictors)]
    (Path(folder) / work.pool_name).write_bytes(pickle.dumps(models))


def read_pool(work, folder):
    return pickle.loads((Path(folder) / work.pool_name).read_bytes())


class Clock:
    """Notes when each round ends, and the process's resident memory then, in a file at the end.

    A file, since under Flower's runtime the rounds run in a process that Flower starts.
    """

    def __init__(self, work, path):
        self._path, self._marks = path, np.zeros((work.rounds, 2))
        self._watched = {work.untimed, work.rounds}

    def round_done(self, number):
        self._marks[number - 1, 0] = time.time()
        if number in self._watched:
            self._marks[number - 1, 1] = psutil.Process().memory_info().rss
        if number == len(self._marks):
            np.save(self._path, self._marks)
