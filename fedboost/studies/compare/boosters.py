"""What the contenders from LightGBM and XGBoost share: their library, and rows as numbers."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from fedboost.core.arrays import Floats
from fedboost.core.tasks import TASKS
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import Batch, conform
from fedboost.data.schema import LABEL_FLOOR, Schema
from fedboost.models.outputs import observed
from fedboost.protocol.site.recipes import MANY_LABELS
from fedboost.studies.compare.split import NotApplicable


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise NotApplicable(f"it needs {name}: pip install 'fedboost[compare]'") from None


class CodedRows:
    """All sites' training rows, site after site, with categories numbered on all of them.

    Attributes
    ----------
    X : array of shape (rows, features)
    y : array of shape (rows,)
        Each label's place, or the standardised target.
    categorical : array of shape (features,)
        Whether each feature is a category.
    """

    def __init__(self, schema: Schema, training: Sequence[ClientRows]) -> None:
        self._schema = schema = schema.across_sites()
        self.labels = len(schema.labels)
        if not TASKS[schema.task].supervised:
            raise NotApplicable("its trees are for classification and regression")
        if self.labels > MANY_LABELS:
            raise NotApplicable(f"its trees are too slow for over {MANY_LABELS} labels")
        self.rows = rows = Batch.joined([conform(part, schema) for part in training])
        if not schema.features or rows.y is None or len(np.unique(rows.y)) < 2:
            raise NotApplicable("there is nothing for trees to learn")
        self.categorical = np.array([kind == "category" for _, kind in schema.features])
        hashes = rows.inputs.encoded(schema.features)
        self._known = {
            place: pd.Index(np.setdiff1d(hashes[:, place], [-1]))  # -1 is a missing one
            for place in np.flatnonzero(self.categorical)
        }
        self._centre = 0.0 if self.labels else float(rows.y.mean())
        self._spread = 1.0 if self.labels else float(rows.y.std())
        self.X, self.y = self.coded(rows), (rows.y - self._centre) / self._spread

    def coded(self, rows: Batch) -> Floats:
        """A category that no training row has is missing."""
        X = rows.inputs.encoded(self._schema.features).copy()
        for place, known in self._known.items():
            codes = known.get_indexer(pd.Index(X[:, place]))
            X[:, place] = np.where(codes < 0, np.nan, codes)
        return X

    def scores(self, predicted: Floats, y: Any) -> Floats:
        """From a library's predictions; floored and clipped, as the pool's predictors are."""
        predicted, schema = predicted.astype(float), self._schema
        if not self.labels:
            return np.asarray(predicted * self._spread + self._centre).clip(schema.low, schema.high)
        if predicted.ndim == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        return observed((1 - LABEL_FLOOR) * predicted + LABEL_FLOOR / self.labels, y)
