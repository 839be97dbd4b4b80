"""LightGBM's models."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.describe import plain_label
from fedboost.models.predictors.boosters.booster import Booster

_TELLING = 20  # values of a column, none of which is a known category
_UNRECORDED = (
    "LightGBM has not recorded which columns its categories belong to; fit it with every column "
    "of categories, and no other, as an unordered pandas category"
)


class LightGbmModel(Booster):
    begins = rb"(\xef\xbb\xbf)?tree\r?\nversion="
    keeps_numbers = False

    @staticmethod
    def saved(model: Any) -> tuple[bytes, dict[str, Any]]:
        labels = [plain_label(label) for label in getattr(model, "classes_", ())]
        text = getattr(model, "booster_", model).model_to_string()
        notes = {"labels": labels or None, "classifies": bool(labels)}
        is_regressor = hasattr(model, "booster_") and not labels
        if is_regressor and re.search(r"^objective=(binary|cross_entropy)", text, re.MULTILINE):
            notes["regresses"] = True
        return text.encode(), notes

    def open(self) -> None:
        text = self.content.decode("utf-8-sig").replace("\r\n", "\n")
        if "\nend of trees" not in text or ("\nparameters:" in text) != ("\nend of param" in text):
            raise FedBoostError("it is a LightGBM model that has been cut short")
        # Given their sizes, it reads the trees in threads, where an error ends the process.
        self.booster = self.library.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))
        head = dict(re.findall(r"^(\w+)=(.*)", text.partition("\nTree=")[0], re.MULTILINE))
        self.objective: str = head.get("objective", "custom")
        for_labels = self.objective.startswith(("binary", "multiclass"))
        if self.notes.classifies or (for_labels and not self.notes.regresses):
            self.outcomes = max(int(head["num_class"]), 2)
        has_task = self.outcomes or self.notes.regresses
        self.suits_either_task = self.objective == "cross_entropy" and not has_task
        self.set_columns(self.booster.feature_name(), "Column_{}")
        self._doubtful = set[int]()
        if lists := self.booster.pandas_categorical:
            marked = self.booster.params.get("categorical_feature") or ()
            ways = _ways(lists, set(marked), head["feature_infos"].split())
            self.categories = dict(zip(ways[0], lists, strict=True))
            # Of a column that may rather hold codes, only its values can show which it is.
            self._doubtful = {at for way in ways[1:] for at in ways[0] if at not in way}

    def coded(self, at: int, column: Any) -> Floats:
        codes = super().coded(at, column)
        if at in self._doubtful and np.isnan(codes).all() and column.notna().sum() >= _TELLING:
            raise FedBoostError(_UNRECORDED)
        return codes

    def answers(self, table: pd.DataFrame) -> Any:
        return self.booster.predict(self.numbers(table), num_threads=1)


def _ways(lists: list[list[Any]], marked: set[int], ranges: list[str]) -> list[list[int]]:
    """Return the columns that the lists of categories may belong to, the likeliest first.

    The file has the lists in the order of their columns, but does not name those. It marks the
    unordered ones, and columns of codes too. An ordered one shows by its range.
    """

    def highest(at: int) -> int:
        return max(map(int, re.findall(r"-?\d+", ranges[at])), default=-1)

    def ways(done: int, start: int) -> Iterator[list[int]]:
        if done == len(lists):
            yield []
            return
        last = len(lists[done]) - 1
        for at in range(start, len(ranges)):
            if ranges[at] == f"[0:{last}]" or (at in marked and highest(at) == last):
                yield from ([at, *rest] for rest in ways(done + 1, at + 1))

    found = list(islice(ways(0, 0), 20))
    usual = sorted(marked)
    pairs = zip(usual, lists, strict=False)
    if len(usual) == len(lists) and all(highest(at) < len(listed) for at, listed in pairs):
        return [usual, *found]
    if len(found) != 1:
        raise FedBoostError(_UNRECORDED)
    return found
