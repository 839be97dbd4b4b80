"""Clients from your own function.

Run it from this folder: fedboost run --loader loader:hospitals --out run
"""

from sklearn.datasets import load_breast_cancer


def hospitals():
    """Take no arguments, and return each client's (X, y). Test rows are cut off for you."""
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    names = ["basel", "bern", "zurich"]
    return {name: (X[start::3], y[start::3]) for start, name in enumerate(names)}


if __name__ == "__main__":
    for name, (X, y) in hospitals().items():
        print(f"{name}: {len(X)} rows, {y.mean():.0%} benign")
