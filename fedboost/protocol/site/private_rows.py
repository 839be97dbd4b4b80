"""A site's rows under differential privacy, where no row may bear on another's figures."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from fedboost.core.arrays import Floats, Ints
from fedboost.core.families import as_supervised
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import Batch, Inputs, conform
from fedboost.data.values import by_distinct, person_key
from fedboost.models.outputs import outputs, pieces
from fedboost.models.packed import Packed
from fedboost.runs.plan import Plan


class PrivateRows:
    def __init__(self, training: ClientRows, test: ClientRows, plan: Plan) -> None:
        self.training = conform(training, plan.data)
        self.test = conform(test, plan.data)
        self.persons: Ints | None = None  # of the training rows, and then of the test rows
        person = plan.terms.person if plan.terms else None
        if person:
            keys = [
                by_distinct(person_key, rows.X[person], "", object) for rows in (training, test)
            ]
            self.persons = pd.factorize(np.concatenate(keys))[0].astype(np.int64)
        self._family = plan.data.family
        self._scores: dict[Packed, Floats] = {}

    @cached_property
    def trainers(self) -> Ints | None:
        return None if self.persons is None else self.persons[: len(self.training)]

    def scores(self, pool: Sequence[Packed]) -> Floats:
        """Return the paper's H for the training rows."""
        for packed in set(pool).difference(self._scores):
            answered = row_by_row(packed, self.training)
            self._scores[packed] = self._family.scores(answered, self.training.y)
        return np.array([self._scores[packed] for packed in pool])


def row_by_row(packed: Packed, batch: Batch) -> Floats:
    """Return a predictor's outputs. A row on which it fails gets those of knowing nothing."""
    model = packed.model
    uninformed = as_supervised(batch.inputs.schema.family, "epsilon").uninformed()

    def attempt(inputs: Inputs) -> Floats:
        try:
            return outputs(model, packed.header.features, inputs)
        except Exception:  # or the server would learn that such a row is here
            if len(inputs) == 1:
                return uninformed
            halves = np.array_split(np.arange(len(inputs)), 2)
            return np.concatenate([attempt(inputs.take(half)) for half in halves])

    answered = [attempt(batch.inputs.take(rows)) for rows in pieces(batch.inputs)]
    return np.concatenate([uninformed[:0], *answered])
