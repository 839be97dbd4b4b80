"""`Format`, which holds all that depends on how a model is stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from fedboost.base.errors import FedBoostError
from fedboost.data.schema import Schema
from fedboost.models.formats.trial import Trial
from fedboost.models.header import Header
from fedboost.models.large.sharing import Dismantled
from fedboost.models.predictors.next_words import is_language_model
from fedboost.models.predictors.written_words import scores_written_words

if TYPE_CHECKING:  # exporting needs the extra for ONNX
    from fedboost.models.export.layout import Layout
    from fedboost.models.export.summand import Summand

Body = bytes | memoryview
Conversion = Callable[[], "Summand"]


class Format(ABC):
    """One kind of stored model: how it is recognised, packed, loaded, vetted and exported.

    A format must have a `name` and `load`. The defaults of the rest suit a model that has the
    methods of a scikit-learn estimator.

    Models may be large. So a format is given a user's file by its path and a stored body as a
    view, and it copies a body only where its library takes nothing but `bytes`. It never sees
    the payload or the digest, which are `Packed`'s.
    """

    name: ClassVar[str]  # in headers, and as the suffix of its files in a saved pool
    files: ClassVar[str] = ""  # the users' files that it reads, in words
    suffixes: ClassVar[tuple[str, ...]] = ()  # of those files
    companions: ClassVar[tuple[str, ...]] = ()  # endings of files that are read along with them

    # Whether a model may know its labels only as 0, 1, 2... Such a model has `classes_` of None,
    # `outcomes`, `keeps_numbers` and `name_labels`, as `OnnxModel` does.
    may_number_labels: ClassVar[bool] = False
    # Whether an export must search for the places where a model's answer jumps.
    hides_splits: ClassVar[bool] = False
    # Whether `models.guards` can look into a model for single rows, before it leaves a site.
    can_be_inspected: ClassVar[bool] = True
    # Whether a model says which code to call, so that only its owner's word makes it safe.
    is_a_program: ClassVar[bool] = False
    is_costly: ClassVar[bool] = False  # to score
    extra: ClassVar[str] = ""  # that it needs, unless every image has that

    # Recognising

    def recognises(self, model: Any) -> bool:
        """Say whether `pack` takes this object."""
        return False

    def recognises_file(self, start: bytes) -> bool:
        """Say whether `read_file` takes a file that begins so, whatever its suffix."""
        return False

    # Packing

    def pack(self, model: Any) -> tuple[Header, Body]:
        """Serialise a fitted model. Equal models must give equal bytes."""
        return Header(format=self.name), model.to_bytes()

    def dismantle(self, model: Any) -> Dismantled | None:
        """Return a network's structure and tensors, in place of `pack`, so that it can share."""
        return None

    def read_file(self, path: Path) -> tuple[Header, Body]:
        """Turn a user's file into a header and a body that needs no other file."""
        return Header(format=self.name), path.read_bytes()

    def versions_needed(self, header: Header, body: Body) -> dict[str, str]:
        """Return the libraries that might not load the model in another version, with theirs."""
        return {}

    # Loading

    @abstractmethod
    def load(self, header: Header, body: Body) -> Any:
        """Return the object that scores rows. The body may be hostile, and must run no code."""

    def check_header(self, header: Header) -> None:
        """Raise if the header shows that the model cannot be relied on in this process."""
        return

    def types_to_register(self, header: Header, body: Body) -> set[str]:
        """Return what a new process must give to `fedboost.register` to load the model."""
        return set()

    # Vetting

    def task(self, model: Any) -> str | None:
        """Return the task that the model was fitted for, or None if it does not show."""
        if is_language_model(model) or scores_written_words(model):
            return "text"
        if hasattr(model, "predict_survival"):
            return "survival"
        if hasattr(model, "classes_"):
            return "classification"
        if hasattr(model, "score_samples"):
            return "density"
        if hasattr(model, "predict"):
            return "regression"
        raise FedBoostError("it has no method that predicts")

    def count_labels(self, model: Any, row: Any) -> None:
        """Have a model learn its `outcomes` from a row, if nothing else shows them."""
        return

    def label_count(self, model: Any) -> int:
        """Return how many labels a model has that only numbers them, or 0 if it does not show."""
        return int(model.outcomes)

    def text_columns(self, model: Any, header: Header) -> Iterable[str]:
        """Return the named columns that the model takes as text."""
        return ()

    def vet(self, model: Any, header: Header, schema: Schema) -> Iterator[str]:
        """Raise if the model cannot score the schema's raw columns; else yield any remarks."""
        trial = Trial(model, schema, self.text_columns(model, header))
        yield from trial.remarks()
        if trial.has_only_numbers:  # the server knows no category to try
            trial.score(model)

    def narrowed(self, model: Any, schema: Schema) -> Any:
        """Return the model without what this schema has no use for, or itself."""
        return model

    def named_categories(self, model: Any) -> Iterable[tuple[str, Iterable[Any]]]:
        """Return the raw columns whose categories the model spells out, each with those."""
        return ()

    def hashed_categories(self, model: Any, feature: int) -> Iterable[float] | None:
        """Return the hashes that the model knows in one of its header's features, if it tells."""
        return None

    # Exporting

    def export(
        self, model: Any, header: Header, layout: Layout, fields: Sequence[int]
    ) -> list[Conversion]:
        """Return the ways to put the model into an ONNX graph. The first that is exact is used.

        `fields` are the places in `layout.fields` of the columns that the model takes.
        """
        raise FedBoostError(f"its format, {self.name}, has no counterpart in ONNX")
