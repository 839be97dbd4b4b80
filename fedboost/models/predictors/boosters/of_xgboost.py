"""XGBoost's models."""

import codecs
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedboost.base.errors import FedBoostError, listing
from fedboost.models.predictors.boosters.booster import Booster
from fedboost.models.predictors.plain import from_log_odds


class XgBoostModel(Booster):
    begins = rb"(\xef\xbb\xbf)?\s*\{.{1,12}learner"  # JSON, or its binary form
    takes_absent_as_missing = True

    @staticmethod
    def saved(model: Any) -> tuple[bytes, dict[str, Any]]:
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        notes: dict[str, Any] = {"classifies": hasattr(model, "predict_proba")}
        if booster is not model and not notes["classifies"] and _is_logistic(model.objective):
            notes["regresses"] = True
        missing = getattr(model, "missing", math.nan)
        if not math.isnan(missing):
            notes["missing"] = missing
        if booster is model and model.attr("best_iteration") and not model.attr("scikit_learn"):
            booster = model.copy()  # a bare booster predicts with all its trees
            booster.set_attr(best_iteration=None)
        return bytes(booster.save_raw("ubj")), notes

    def open(self) -> None:
        content = bytearray(self.content.removeprefix(codecs.BOM_UTF8).lstrip())
        with self.library.config_context(verbosity=0):
            booster = self.library.Booster({"nthread": 1}, model_file=content)
        learner = json.loads(booster.save_config())["learner"]
        best = booster.attr("best_iteration")
        is_linear = learner["gradient_booster"]["name"] == "gblinear"
        if best and not (is_linear or self.notes.all_rounds):
            self.rounds = int(best) + 1
        else:
            self.rounds = 0  # all
        self.booster = booster
        self.objective = learner["objective"]["name"]
        weighting = learner["objective"].get("reg_loss_param", {})
        self.scale_pos_weight = float(weighting.get("scale_pos_weight", 1))
        for_labels = self.objective.startswith(("binary:", "multi:")) and not self.notes.regresses
        if self.notes.classifies or for_labels:
            self.outcomes = max(int(learner["learner_model_param"]["num_class"]), 2)
        has_task = self.outcomes or self.notes.regresses
        self.suits_either_task = self.objective == "reg:logistic" and not has_task
        names = booster.feature_names or [f"f{n}" for n in range(booster.num_features())]
        self.set_columns(names, "f{}")
        if not is_linear:
            self._read_categories()

    def _read_categories(self) -> None:
        stored = self.booster.get_categories(export_to_arrow=True)
        if not stored or stored.empty():
            return
        for at, (_, listed) in enumerate(stored.to_arrow()):
            if listed is None:
                continue
            if listed.type == "string" and not listed.buffers()[-1].to_pybytes().isascii():
                names = self.booster.feature_names
                name = names[at] if names else at
                raise FedBoostError(
                    f"XGBoost has cut short the categories of {name!r}, as it does if one has a "
                    "letter outside ASCII; fit it on plain names, and read yours so with --map"
                )
            self.categories[at] = listed.to_pylist()

    def as_saved(self) -> dict[str, Any]:
        # A file of XGBoost's scikit-learn classes says so. Any other is a bare booster's.
        wrapper = self.booster.attr("scikit_learn")
        if not wrapper:
            return {"all_rounds": True} if self.rounds else {}
        if json.loads(wrapper).get("_estimator_type") == "classifier":
            return {} if self.outcomes else {"classifies": True}
        return {"regresses": True} if _is_logistic(self.objective) else {}

    def remarks(self, names: Sequence[str], gaps: Sequence[str]) -> Iterator[str]:
        kinds = enumerate(self.booster.feature_types or ())
        if bare := [names[at] for at, kind in kinds if kind == "c" and at not in self.categories]:
            yield (
                f"An XGBoost model lists no categories for {listing(bare)}, as none from before "
                "version 3.1 does, so these columns must hold its codes"
            )

    def answers(self, table: pd.DataFrame) -> Any:
        if self.outcomes and self.objective in ("multi:softmax", "binary:logitraw"):
            return from_log_odds(self.run(self.numbers(table), margins=True).astype(float))
        return self.run(self.numbers(table), margins=False)

    def run(self, numbers: Any, margins: bool) -> Any:
        if self.notes.missing is not None:
            numbers = np.where(numbers == self.notes.missing, np.nan, numbers)
        rows = self.library.DMatrix(
            numbers, feature_types=self.booster.feature_types, enable_categorical=True, nthread=1
        )
        found = self.booster.predict(
            rows, output_margin=margins, validate_features=False, iteration_range=(0, self.rounds)
        )
        return found.reshape(len(numbers), -1)


def _is_logistic(objective: object) -> bool:
    return str(objective).startswith(("binary:", "reg:logistic"))
