"""What the contenders from LightGBM and XGBoost share: their library, and rows as numbers."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from fedboost.core.arrays import Floats
from fedboost.core.families import Scale, Supervised
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import Batch, conform
from fedboost.data.schema import Schema
from fedboost.protocol.site.recipes import MANY_LABELS
from fedboost.studies.compare.split import NotApplicable


def library(name: str) -> Any:
    """Import a library that only a comparison needs, or raise `NotApplicable`."""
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
        Each label's place, or the target in the unit of the family's `truths`.
    categorical : array of shape (features,)
        Whether each feature is a category.
    """

    def __init__(self, schema: Schema, training: Sequence[ClientRows]) -> None:
        schema = schema.across_sites()
        self._schema = schema
        self.labels = len(schema.labels)
        family = schema.family
        if not isinstance(family, Supervised):
            raise NotApplicable("its trees are for classification and regression")
        self.family = family
        if self.labels > MANY_LABELS:
            raise NotApplicable(f"its trees are too slow for over {MANY_LABELS} labels")
        rows = Batch.joined([conform(part, schema) for part in training])
        self.rows = rows
        if not schema.features or rows.y is None or len(np.unique(rows.y)) < 2:
            raise NotApplicable("there is nothing for trees to learn")
        self.categorical = np.array([kind == "category" for _, kind in schema.features])
        hashes = rows.inputs.encoded(schema.features)
        self._known = {
            place: pd.Index(np.setdiff1d(hashes[:, place], [-1]))  # -1 is a missing one
            for place in np.flatnonzero(self.categorical)
        }
        self.X = self.coded(rows)
        self._scale = Scale(float(rows.y.mean()), float(rows.y.std()))
        self.y = rows.y.astype(float) if self.labels else family.truths(rows.y, self._scale)[:, 0]

    def objective(self, library: str) -> dict[str, Any]:
        """Return the parameters that have a library fit the family's loss."""
        if library not in self.family.objectives:
            raise NotApplicable(f"no objective of {library} is known for {self.family.task}")
        parameters: dict[str, Any] = {"objective": self.family.objectives[library]}
        if self.family.margin_count > 1:
            parameters["num_class"] = self.family.margin_count
        return parameters

    def coded(self, rows: Batch) -> Floats:
        """Return the rows' features as numbers. A category that no training row has is missing."""
        X = rows.inputs.encoded(self._schema.features).copy()
        for place, known in self._known.items():
            codes = known.get_indexer(pd.Index(X[:, place]))
            X[:, place] = np.where(codes < 0, np.nan, codes)
        return X

    def scores(self, predicted: Floats, y: Any) -> Floats:
        """Return the scores of a library's predictions, bounded as the pool's predictors are."""
        expected = predicted.astype(float).reshape(len(predicted), self.family.margin_count)
        outputs = self.family.bounded(self.family.predictions(expected, self._scale))
        return self.family.scores(outputs, y)
