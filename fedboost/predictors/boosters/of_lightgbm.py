"""LightGBM's models."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd

from fedboost.data.describe import plain_label
from fedboost.errors import FedBoostError
from fedboost.predictors.boosters.booster import Booster


class LightGbmModel(Booster):
    begins = rb"(\xef\xbb\xbf)?tree\r?\nversion="

    @staticmethod
    def saved(model: Any) -> tuple[bytes, dict[str, Any]]:
        labels = [plain_label(label) for label in getattr(model, "classes_", ())]
        text = getattr(model, "booster_", model).model_to_string()
        return text.encode(), {"labels": labels or None, "classifies": bool(labels)}

    def open(self) -> None:
        text = self.content.decode("utf-8-sig").replace("\r\n", "\n")
        if "\nend of trees" not in text or ("\nparameters:" in text) != ("\nend of param" in text):
            raise FedBoostError("it is a LightGBM model that has been cut short")
        # Given their sizes, it reads the trees in threads, where an error ends the process.
        self.booster = self.library.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))
        head = dict(re.findall(r"^(\w+)=(.*)", text.partition("\nTree=")[0], re.MULTILINE))
        self.objective: str = head.get("objective", "custom")
        if self.notes.classifies or self.objective.startswith(("binary", "multiclass")):
            self.outcomes = max(int(head["num_class"]), 2)
        self.takes(self.booster.feature_name(), "Column_{}")
        if lists := self.booster.pandas_categorical:
            marked = self.booster.params.get("categorical_feature") or ()
            self.categories = _matched(lists, set(marked), head["feature_infos"].split())

    def answers(self, table: pd.DataFrame) -> Any:
        return self.booster.predict(self.numbers(table), num_threads=1)


def _matched(lists: list[list[Any]], marked: set[int], ranges: list[str]) -> dict[int, list[Any]]:
    """The file lists categories in the order of their columns, but does not name those.

    It marks the unordered ones, and columns of codes too. An ordered one shows by its range.
    """
    if len(marked) == len(lists):
        return dict(zip(sorted(marked), lists, strict=True))

    def ways(done: int, start: int) -> Iterator[list[int]]:
        if done == len(lists):
            yield []
            return
        last = len(lists[done]) - 1
        for at in range(start, len(ranges)):
            codes = re.findall(r"-?\d+", ranges[at]) if at in marked else []
            if ranges[at] == f"[0:{last}]" or max(map(int, codes), default=None) == last:
                yield from ([at, *rest] for rest in ways(done + 1, at + 1))

    if len(found := list(islice(ways(0, 0), 2))) != 1:
        raise FedBoostError(
            "LightGBM has not recorded which columns its categories belong to; fit it with every "
            "column of categories, and no other, as an unordered pandas category"
        )
    return dict(zip(found[0], lists, strict=True))
