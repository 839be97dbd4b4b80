"""Models of XGBoost, LightGBM and CatBoost, each stored and run by its own library."""

import re
from typing import Any

from fedboost.base import codec
from fedboost.base.errors import FedBoostError
from fedboost.base.files import check_format
from fedboost.models.archive import open_archive
from fedboost.models.inspection import library_of
from fedboost.models.predictors.boosters.booster import FORMAT, PREPARED, Booster, Notes
from fedboost.models.predictors.boosters.of_catboost import CatBoostModel
from fedboost.models.predictors.boosters.of_lightgbm import LightGbmModel
from fedboost.models.predictors.boosters.of_xgboost import XgBoostModel
from fedboost.models.predictors.plain import Preparation

LIBRARIES: dict[str, type[Booster]] = {
    "xgboost": XgBoostModel,
    "lightgbm": LightGbmModel,
    "catboost": CatBoostModel,
}


def is_booster(model: Any) -> bool:
    """Say whether an object belongs to one of the three libraries."""
    return library_of(model) in LIBRARIES


def from_fitted(model: Any, preparation: Preparation | None = None, labels: Any = None) -> Booster:
    """Wrap a library's fitted object. `labels` name the classes, if the library numbers them."""
    kind = LIBRARIES[library_of(model)]
    content, notes = kind.saved(model)
    if labels is not None:
        notes["labels"] = labels.tolist()
    return kind(content, Notes(format=FORMAT, library=library_of(model), **notes), preparation)


def library_that_saved(start: bytes) -> str | None:
    """Return the library whose files begin so, if any. These libraries take any suffix."""
    found = (name for name, kind in LIBRARIES.items() if re.match(kind.begins, start, re.DOTALL))
    return next(found, None)


def from_file(content: bytes) -> Booster:
    """Wrap a file that one of the libraries wrote by `save_model`."""
    library = library_that_saved(content)
    if library is None:
        raise FedBoostError("it is not a file of XGBoost, LightGBM or CatBoost")
    try:
        model = LIBRARIES[library](content, Notes(format=FORMAT, library=library))
        if implied := model.as_saved():
            return LIBRARIES[library](content, model.notes.model_copy(update=implied))
        return model
    except FedBoostError:
        raise
    except Exception as error:  # each library fails on damaged bytes in ways of its own
        cause = re.sub(r"^\[[\d:]+\] \S+ ", "", str(error)).partition("\n")[0][:200]
        raise FedBoostError(f"{library} cannot load it; is it damaged? ({cause})") from None


def read_booster(body: bytes, columns: int) -> Booster:
    """Load what `Booster.to_body` wrote, for a header that lists that many columns."""
    archive = open_archive(body)
    preparation = None
    notes = Notes.model_validate(check_format(archive.read("notes.json"), FORMAT))
    if "preparation" in archive.namelist():
        preparation = codec.from_bytes(Preparation, archive.read("preparation"), PREPARED)
        preparation.check(columns)
    return LIBRARIES[notes.library](archive.read("model"), notes, preparation)
