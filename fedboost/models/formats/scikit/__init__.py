"""The format of scikit-learn's models, which skops stores.

Importing skops and scikit-learn takes a second or more, so each method imports what it needs.
"""

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedboost.base.errors import FedBoostError
from fedboost.data.schema import Schema
from fedboost.models.formats.base import Body, Conversion, Format
from fedboost.models.formats.trial import Trial
from fedboost.models.formats.versions import same_minor, versions_for
from fedboost.models.header import Header
from fedboost.models.inspection import Owners, library_of, objects_in

if TYPE_CHECKING:
    from fedboost.models.export.layout import Layout


class SkopsFormat(Format):
    name = "skops"
    files = "skops files"
    suffixes = (".skops",)
    hides_splits = True

    def recognises(self, model: Any) -> bool:
        return is_estimator(model)

    def pack(self, model: Any) -> tuple[Header, Body]:
        from fedboost.models.formats.scikit.skops_file import dumps

        require_fitted(model)
        body, library = dumps(model)
        return Header(format=self.name, library=library), body

    def read_file(self, path: Path) -> tuple[Header, Body]:
        from fedboost.models.formats.scikit.skops_file import normalised

        body, library = normalised(path.read_bytes())
        return Header(format=self.name, library=library), body

    def versions_needed(self, header: Header, body: Body) -> dict[str, str]:
        return versions_for(bytes(body), header.library)

    def load(self, header: Header, body: Body) -> Any:
        from fedboost.models.formats.scikit.skops_file import loads

        return loads(bytes(body))

    def check_header(self, header: Header) -> None:
        """Refuse a model of another minor version, which may fail or be silently wrong."""
        running = version("scikit-learn")
        if header.library and not same_minor(header.library, running):
            raise FedBoostError(
                f"it was saved by scikit-learn {header.library}, and this is {running}; "
                "fit it again with this version, or export it to ONNX"
            )

    def types_to_register(self, header: Header, body: Body) -> set[str]:
        from fedboost.models.formats.scikit.skops_file import foreign_types

        return foreign_types(bytes(body))

    def text_columns(self, model: Any, header: Header) -> Iterable[str]:
        return _encoded_text(model) if header.features is None else ()

    def vet(self, model: Any, header: Header, schema: Schema) -> Iterator[str]:
        trial = Trial(model, schema, self.text_columns(model, header))
        if _is_bare(model):
            trial.refuse_text()
        yield from trial.remarks()
        if trial.has_only_numbers:  # the server knows no category to try
            trial.score(model)

    def named_categories(self, model: Any) -> Iterator[tuple[str, Iterable[Any]]]:
        for part, _ in objects_in(model):
            fitted = getattr(part, "__dict__", {})
            names = fitted.get("feature_names_in_", ())
            yield from zip(names, fitted.get("categories_", ()), strict=False)

    def export(
        self, model: Any, header: Header, layout: "Layout", fields: Sequence[int]
    ) -> list[Conversion]:
        from fedboost.models.export.of_onnx import of_scikit

        return of_scikit(model, layout, fields, prepared=header.features is not None)


def is_estimator(model: Any) -> bool:
    from sklearn.base import BaseEstimator

    return isinstance(model, BaseEstimator)


def require_fitted(estimator: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise FedBoostError("it has not been fitted, and a pool never fits its models") from None


def _is_bare(model: Any) -> bool:
    """Say whether it is a linear model or a tree with nothing in front to encode text."""
    return any(hasattr(model, part) for part in ("coef_", "tree_", "support_", "theta_"))


def _encoded_text(model: Any) -> Iterator[str]:
    """Yield the columns in which one of the model's encoders has met text."""
    for part, owners in objects_in(model):
        categories = getattr(part, "__dict__", {}).get("categories_", ())
        if not categories:
            continue
        path = (*owners, part)
        names = _nearest_names(path)
        if len(names) != len(categories):
            continue
        may_be_made = _follows_own_code(path)
        for name, values in zip(names, categories, strict=True):
            words = [value for value in values if isinstance(value, str)]
            if words and (not may_be_made or all(map(str.isdigit, words))):
                yield name


def _nearest_names(path: Owners) -> Any:
    """Return an encoder's columns. One behind an imputer knows no names, but its pipeline does."""
    for each in reversed(path):
        names = getattr(each, "feature_names_in_", None)
        if names is not None:
            return names
    return ()


def _follows_own_code(path: Owners) -> bool:
    """Say whether an earlier step may have made the text, as by naming ranges of a number."""
    for owner, held in pairwise(path):
        for _, step in getattr(owner, "steps", ()):
            if step is held:
                break
            inside = [each for each, _ in objects_in(step) if hasattr(each, "transform")]
            if any(getattr(each, "func", None) or library_of(each) != "sklearn" for each in inside):
                return True
    return False
