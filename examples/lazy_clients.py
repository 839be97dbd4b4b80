"""A million clients that are never in memory together: any Mapping will do.

Run it from this folder: fedboost run --loader lazy_clients:Phones --out run
"""

from collections.abc import Mapping

import numpy as np


class Phones(Mapping):
    """Makes a client's rows when asked. Yours might query a database instead."""

    def __init__(self, count=1_000_000):
        self.count = count

    def __len__(self):
        return self.count

    def __iter__(self):
        return (f"phone-{number}" for number in range(self.count))

    def __getitem__(self, name):
        number = name.removeprefix("phone-")
        if not number.isdigit() or int(number) >= self.count:
            raise KeyError(name)
        generator = np.random.default_rng(int(number))  # the same rows each time
        X = generator.normal(size=(40, 3)) + generator.normal(size=3)
        return X, X @ [1.0, -2.0, 0.5] + generator.normal(size=40) > 0


if __name__ == "__main__":
    phones = Phones()
    X, y = phones["phone-123456"]
    print(f"{len(phones):,} clients; phone-123456 has {len(X)} rows")
