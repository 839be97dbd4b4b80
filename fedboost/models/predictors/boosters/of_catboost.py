"""CatBoost's models."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.data.describe import plain_label
from fedboost.data.values import by_distinct, value_key
from fedboost.models.predictors.boosters.booster import Booster

# CatBoost takes no missing category, so its users fill in a word.
_FILLERS = (
    "nan",
    "",
    "?",
    "NA",
    "N/A",
    "NaN",
    "<NA>",
    "missing",
    "Missing",
    "MISSING",
    "__missing__",
    "None",
    "null",
    "-999",
    "unknown",
    "Unknown",
)
_UNSEEN = "(a category that no model has seen)"
# The rest of its metadata tells when and how it was fitted.
_KEPT = ("params", "class_params", "output_options")


class CatBoostModel(Booster):
    begins = rb'CBM1|\s*\{\s*"(ctr_data|features_info)"'

    @staticmethod
    def saved(model: Any) -> tuple[bytes, dict[str, Any]]:
        if not model.is_fitted():
            raise FedBoostError("it has not been fitted, and a pool never fits its models")
        model = model.copy()
        metadata = model.get_metadata()
        for key in [key for key in metadata if key not in _KEPT]:
            del metadata[key]
        return written(model, "cbm"), {}

    def open(self) -> None:
        self.booster = load_into(self.library.CatBoost(), self.content)
        loss = self.booster.get_all_params().get("loss_function", "").partition(":")[0]
        labels = [plain_label(label) for label in self.booster.classes_]
        if labels or loss in ("Logloss", "CrossEntropy"):
            self.classes_ = tuple(labels) or None
            self.outcomes = max(len(labels), 2)
        self.exponential = loss in ("Poisson", "Tweedie")
        if self.booster.get_text_feature_indices() or self.booster.get_embedding_feature_indices():
            raise FedBoostError("CatBoost's text and embedding features are not supported")
        self.set_columns(self.booster.feature_names_, "{}")
        self._spellings: dict[tuple[Any, ...], str] = {}

    @property
    def categorical(self) -> list[int]:
        return list(self.booster.get_cat_feature_indices())

    def remarks(self, names: Sequence[str], gaps: Sequence[str]) -> Iterator[str]:
        for at in (at for at in self.categorical if names[at] in gaps):
            word = self._known(at, *_FILLERS)
            given = "a new category" if word == _UNSEEN else f"its category {word!r}"
            yield f"A CatBoost model is given a missing {names[at]} as {given}"

    def answers(self, table: pd.DataFrame) -> Any:
        columns = {}
        for at, (_, column) in enumerate(table.items()):
            if at in self.categorical:
                spell = partial(self._spelled, at)
                filler = self._known(at, *_FILLERS)
                columns[at] = pd.Series(by_distinct(spell, column, filler, object), dtype=object)
            else:
                columns[at] = pd.Series(np.asarray(column.astype(float)))
        kind = "Probability" if self.outcomes else "RawFormulaVal"
        rows = self._rows(pd.DataFrame(columns))
        found = self.booster.predict(rows, prediction_type=kind, thread_count=1)
        return np.exp(found) if self.exponential else found

    def _rows(self, table: pd.DataFrame) -> Any:
        table = table.set_axis(self.booster.feature_names_, axis=1)
        return self.library.Pool(table, cat_features=self.categorical, thread_count=1)

    def _spelled(self, at: int, value: Any) -> str:
        """Return a value as the model spells it.

        CatBoost knows a category by a hash of its text, and a number can be written in many ways.
        """
        key = value_key(value)
        ways = [value] if isinstance(value, str) else []
        ways += [key, f"{key}.0"] if key.lstrip("-").isdigit() else [key]
        ways += {"0": ["False"], "1": ["True"]}.get(key, [])
        ways = list(dict.fromkeys(ways))
        if len(ways) == 1:
            return ways[0]
        found = self._known(at, *ways)
        return ways[0] if found == _UNSEEN else found

    def _known(self, at: int, *words: str) -> str:
        """Return the first word that the model treats otherwise than a category it never saw."""
        key = (at, *words)
        if key not in self._spellings:
            row = [_UNSEEN if n in self.categorical else 0.0 for n in range(self.n_features_in_)]
            rows = [[*row[:at], word, *row[at + 1 :]] for word in (_UNSEEN, *words)]
            leaves = self.booster.calc_leaf_indexes(self._rows(pd.DataFrame(rows)), thread_count=1)
            known = np.flatnonzero((leaves[1:] != leaves[0]).any(axis=1))
            self._spellings[key] = words[known[0]] if len(known) else _UNSEEN
        return self._spellings[key]


def written(model: Any, form: str) -> bytes:
    """Return a model's file in one of CatBoost's formats. CatBoost writes only to a path."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        model.save_model(str(path), format=form)
        return path.read_bytes()


def load_into(model: Any, content: bytes) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(content)
        return model.load_model(str(path), "cbm" if content.startswith(b"CBM1") else "json")


def leaf_sizes(model: Any) -> Any:
    """Return a lower bound on each leaf's rows. `get_leaf_weights` fails on several labels."""
    weights: list[float] = []

    def noted(node: dict[str, Any]) -> None:
        weights.extend(np.ravel(node.get("leaf_weights", node.get("weight", ()))))

    json.loads(written(model, "json"), object_hook=noted)
    return np.array(weights) / _heaviest_row(model)


def empty_thin_leaves(model: Any, fewest: int) -> None:
    """Make each leaf of too few rows like one with none, since no setting keeps leaves large."""
    least = fewest * _heaviest_row(model)

    def emptied(node: dict[str, Any]) -> dict[str, Any]:
        for weights, values in ("leaf_weights", "leaf_values"), ("weight", "value"):
            if weights in node and values in node:
                kept = np.array(node[weights]) >= least
                node[weights] = (node[weights] * kept).tolist()
                outputs = np.reshape(node[values], (kept.size, -1)) * kept.reshape(-1, 1) + 0.0
                node[values] = outputs.reshape(np.shape(node[values])).tolist()
        return node

    changed = json.loads(written(model, "json"), object_hook=emptied)
    load_into(model, json.dumps(changed).encode())


def _heaviest_row(model: Any) -> Any:
    return max([1, *model.get_all_params().get("class_weights", ())])
