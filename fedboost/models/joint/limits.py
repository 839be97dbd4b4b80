"""What joint models can take on, and why no more."""

from fedboost.base.errors import FedBoostError

FOLDS = 5
FEWEST_ROWS = 5  # no category and no leaf's value stands for fewer persons than this

# A site keeps a margin for each row, label and fold, and each leaf's value has a number a label.
MOST_LABELS = 100
# Agreeing on bins costs a site up to 25 kB for each column, and a tree sees at most 16 of them.
MOST_COLUMNS = 2_000
# A linear model's terms times its outputs: each costs a site 40 bytes a round, the server 1 kB.
MOST_WEIGHTS = 200_000
# Of one column, the survey follows this many categories. Those past a column's cells are linear
# terms, and all columns' together get this many weights.
MOST_CATEGORIES = 10_000
MOST_SURPLUS = 50_000
# A histogram's sums have 32 bits. With this many rows in all, each row is left 15 steps either way.
MOST_ROWS = 2**26
# A reply must hold one pass over one column's values.
LEAST_BYTES = 20_000

MOST_TREES = 500  # in each fold's forest
MOST_DEPTH = 16


def refuse_beyond(count: int, most: int, what: str) -> None:
    """Raise if there are more than `most` of something."""
    if count > most:
        raise FedBoostError(f"joint models take at most {most:,} {what}, and there are {count:,}")
