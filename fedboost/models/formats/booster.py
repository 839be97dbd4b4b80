"""The format of XGBoost's, LightGBM's and CatBoost's models: the library's own file, with notes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedboost.data.schema import Schema
from fedboost.models.formats.base import Body, Conversion, Format
from fedboost.models.formats.scikit import is_estimator, require_fitted
from fedboost.models.formats.trial import Trial
from fedboost.models.header import Header
from fedboost.models.inspection import objects_in
from fedboost.models.predictors import boosters
from fedboost.models.predictors.boosters.booster import Booster
from fedboost.models.predictors.custom import register

if TYPE_CHECKING:
    from fedboost.models.export.layout import Layout


class BoosterFormat(Format):
    name = "booster"
    files = "those that XGBoost, LightGBM and CatBoost write by save_model"
    may_number_labels = True

    def recognises(self, model: Any) -> bool:
        return isinstance(model, Booster) or boosters.is_booster(model)

    def recognises_file(self, start: bytes) -> bool:
        return boosters.library_that_saved(start) is not None

    def pack(self, model: Any) -> tuple[Header, Body]:
        if not isinstance(model, Booster):
            if is_estimator(model):
                require_fitted(model)
            # So that this process also loads such models from skops files, which stored runs hold.
            for part, _ in objects_in(model):
                if boosters.is_booster(part):
                    register(type(part))
            model = boosters.from_fitted(model)
        return Header(format=self.name), model.to_body()

    def read_file(self, path: Path) -> tuple[Header, Body]:
        return self.pack(boosters.from_file(path.read_bytes()))

    def load(self, header: Header, body: Body) -> Booster:
        return boosters.read_booster(bytes(body), len(header.features or ()))

    def task(self, model: Booster) -> str | None:
        if model.suits_either_task:
            return None
        return "classification" if model.outcomes else "regression"

    def label_count(self, model: Booster) -> int:
        return model.outcomes or 2

    def text_columns(self, model: Booster, header: Header) -> Iterable[str]:
        return model.text_columns

    def vet(self, model: Booster, header: Header, schema: Schema) -> Iterator[str]:
        trial = Trial(model, schema, model.text_columns)
        trial.refuse_text(except_at=model.categorical)
        yield from trial.remarks()
        yield from model.remarks([column.name for column in trial.columns], trial.gaps)
        if schema.sparse and model.takes_absent_as_missing:
            yield "XGBoost is given what sparse rows leave out as missing, as it reads them itself"
        trial.score(model)

    def named_categories(self, model: Booster) -> Iterable[tuple[str, Iterable[Any]]]:
        if not hasattr(model, "feature_names_in_"):
            return ()
        return [(model.feature_names_in_[at], listed) for at, listed in model.categories.items()]

    def hashed_categories(self, model: Booster, feature: int) -> Iterable[float]:
        return () if model.preparation is None else model.preparation.hashes_in(feature)

    def export(
        self, model: Any, header: Header, layout: "Layout", fields: Sequence[int]
    ) -> list[Conversion]:
        from fedboost.models.export.of_boosters import of_booster

        return [partial(of_booster, model, layout, fields)]
