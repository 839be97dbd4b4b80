"""Generated tables of the kinds that trip a learner up. Each gives its columns and its target."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

TABLES = {}  # by name: the function that draws one, and its number of training rows


def table(name, rows=3000):
    def register(draw):
        TABLES[name] = draw, rows
        return draw

    return register


def normal(rng, rows, columns):
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")


def noisy(rng, signal, deviation=0.3):
    return np.asarray(signal) + deviation * rng.normal(size=len(signal))


def coin(rng, log_odds):
    return np.where(rng.random(len(log_odds)) < expit(log_odds), "yes", "no")


def named(codes):
    return [f"c{code}" for code in codes]


@table("One column, a fast wave")
def one_column(rng, rows):
    X = normal(rng, rows, 1)
    return X, noisy(rng, np.sin(8 * X.x0))


@table("Two columns, their product")
def product(rng, rows):
    X = normal(rng, rows, 2)
    return X, noisy(rng, X.x0 * X.x1)


@table("Two columns, a chessboard")
def chessboard(rng, rows):
    X = pd.DataFrame(rng.uniform(0, 4, (rows, 2))).add_prefix("x")
    return X, coin(rng, 3 * (-1) ** (np.floor(X.x0) + np.floor(X.x1)))


@table("Two columns, five labels in a spiral")
def spiral(rng, rows):
    X = normal(rng, rows, 2)
    turn = (np.arctan2(X.x0, X.x1) + np.hypot(X.x0, X.x1)).to_numpy()
    chances = softmax(5 * np.cos(turn[:, None] - np.arange(5) * 2 * np.pi / 5), axis=1)
    return X, named((chances.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1))


@table("Two columns of categories that interact")
def crossed(rng, rows):
    first, second = rng.integers(12, size=(2, rows))
    X = pd.DataFrame({"first": named(first), "second": named(second)})
    return X, noisy(rng, rng.normal(size=(12, 12))[first, second])


@table("Three columns, their product")
def triple_product(rng, rows):
    X = normal(rng, rows, 3)
    return X, noisy(rng, X.x0 * X.x1 * X.x2)


@table("Three columns, a ball")
def ball(rng, rows):
    X = normal(rng, rows, 3)
    return X, coin(rng, 3 * (2.4 - (X**2).sum(axis=1)))


@table("XOR among 10 columns")
def narrow_xor(rng, rows):
    X = normal(rng, rows, 10)
    return X, coin(rng, 3 * np.sign(X.x3 * X.x7))


@table("XOR among 40 columns")
def xor(rng, rows):
    X = normal(rng, rows, 40)
    return X, coin(rng, 3 * np.sign(X.x11 * X.x29))


@table("A product and a slope among 100 columns")
def hidden_product(rng, rows):
    X = normal(rng, rows, 100)
    return X, noisy(rng, X.x5 * X.x60 + X.x33)


@table("200 columns, a wave in one", rows=1500)
def one_of_many(rng, rows):
    X = normal(rng, rows, 200)
    return X, coin(rng, 3 * np.sin(3 * X.x30))


@table("300 columns, bends in ten", rows=2000)
def ten_of_many(rng, rows):
    X = normal(rng, rows, 300)
    return X, noisy(rng, np.cos(2 * X.iloc[:, ::30]) @ np.linspace(0.2, 1, 10))


@table("300 columns, a slope in each and one wave", rows=2000)
def dense(rng, rows):
    X = normal(rng, rows, 300)
    return X, noisy(rng, X @ rng.normal(0, 0.06, 300) + 1.5 * np.sin(3 * X.x7))


@table("200 columns, four labels from two", rows=2000)
def labels_of_many(rng, rows):
    X = normal(rng, rows, 200)
    return X, named(2 * (noisy(rng, X.x9.abs(), 0.2) > 0.7) + (noisy(rng, X.x99.abs(), 0.2) > 0.7))


@table("500 rare flags, eight that matter", rows=3000)
def flags(rng, rows):
    X = (normal(rng, rows, 500) > 1.5).astype(float)
    return X, coin(rng, 4 * X.iloc[:, :400:50].max(axis=1) - 2)


@table("1,000 columns and 500 rows", rows=500)
def wider_than_long(rng, rows):
    X = normal(rng, rows, 1000)
    return X, noisy(rng, 2 * (X.x400.abs() > 0.7) + X.x800)


def days_of(rng, rows, years):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(365 * years, size=rows), "D")
    return np.array(days.strftime("%Y%m%d"), float), days.day_of_year.to_numpy() / 365


@table("Dates as yyyymmdd, one of them 0", rows=1500)
def one_zero(rng, rows):
    written, season = days_of(rng, rows, 1)
    written[3] = 0
    return pd.DataFrame({"when": written}), noisy(rng, np.sin(6 * np.pi * season), 0.1)


@table("Five years as yyyymmdd, a tenth of them 0")
def many_zeros(rng, rows):
    written, season = days_of(rng, rows, 5)
    written[rng.random(rows) < 0.1] = 0
    return pd.DataFrame({"when": written}), noisy(rng, np.sin(4 * np.pi * season), 0.1)


@table("A day's times, one of them in 1970", rows=1500)
def one_epoch(rng, rows):
    seconds = rng.integers(86_400, size=rows)
    X = pd.DataFrame({"when": pd.Timestamp("2024-05-01") + pd.to_timedelta(seconds, "s")})
    X.loc[3, "when"] = pd.Timestamp(0)
    return X, noisy(rng, np.sin(seconds / 86_400 * 12 * np.pi), 0.1)


@table("A town's coordinates, 5% of them 0")
def null_island(rng, rows):
    X = normal(rng, rows, 2)
    y = noisy(rng, np.sin(2 * X.x0) + np.cos(2 * X.x1))
    X = X * 0.01 + [47.37, 8.54]
    X[rng.random(rows) < 0.05] = 0
    return X, y


@table("Small ratios, with −999 and 9999 for missing")
def placeholders(rng, rows):
    X = normal(rng, rows, 4)
    y = coin(rng, 3 * np.sin(2 * X.x0) + 2 * X.x1)
    chance = rng.random(X.shape)
    return (0.5 + X / 100).mask(chance < 0.1, -999).mask(chance > 0.95, 9999), y


@table("Heavy tails, and one value of 1e30")
def heavy_tails(rng, rows):
    X = pd.DataFrame(rng.standard_cauchy((rows, 5))).add_prefix("x")
    y = noisy(rng, np.arctan(X.x0) * np.sign(X.x1) + np.log1p(X.x2.abs()))
    X.loc[3, "x0"] = 1e30
    return X, y


@table("800 categories", rows=10_000)
def postcodes(rng, rows):
    codes = rng.integers(800, size=rows)
    return pd.DataFrame({"postcode": named(codes)}), noisy(rng, rng.normal(size=800)[codes])


@table("2,000 categories and a product", rows=30_000)
def postcodes_and_product(rng, rows):
    X, codes = normal(rng, rows, 3), rng.integers(2000, size=rows)
    y = noisy(rng, rng.normal(size=2000)[codes] + X.x0 * X.x1)
    return X.assign(postcode=named(codes)), y


@table("5,000 categories, most of them rare", rows=20_000)
def long_tail(rng, rows):
    X, odds = normal(rng, rows, 2), 1 / np.arange(10, 5010)
    codes = rng.choice(5000, rows, p=odds / odds.sum())
    y = coin(rng, 1.5 * rng.normal(size=5000)[codes] + 2 * np.sin(3 * X.x0))
    return X.assign(product=named(codes)), y


@table("Counts, mostly 0")
def counts(rng, rows):
    X = normal(rng, rows, 4)
    return X, rng.poisson(np.exp(X.x0 + 0.5 * X.x1 - 1.5)).astype(float)


@table("A label in one row of fifty", rows=8000)
def rare_label(rng, rows):
    X = normal(rng, rows, 8)
    return X, coin(rng, 5 * ((X.x0 > 1) & (X.x1.abs() > 1)) - 5.5)


@table("Half of all cells missing")
def gaps(rng, rows):
    X = normal(rng, rows, 6)
    absent = rng.random(X.shape) < 0.5
    return X.mask(absent), noisy(rng, X.x0 * X.x1 + X.x2 + (absent[:, 3] ^ absent[:, 4]))
