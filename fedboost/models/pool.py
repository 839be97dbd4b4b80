"""The pool: named predictors, in a fixed order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from fedboost.base.errors import FedBoostError, PredictorError, listing
from fedboost.base.garbage import rare_collections
from fedboost.data.describe import plain_label
from fedboost.data.schema import Label
from fedboost.models.formats import format_of
from fedboost.models.header import Header
from fedboost.models.packed import Packed
from fedboost.models.pool_folder import read_folder, write_folder

Labels = Sequence[Any] | Mapping[str, Sequence[Any]]


class Pool:
    """Fitted predictors, serialised once and never refitted.

    Parameters
    ----------
    models : list, dict or Pool
        Fitted models of scikit-learn, XGBoost, LightGBM or CatBoost, `Categorical` distributions,
        or objects that follow `Predictor`. A dict's keys are their names; in a list they are named
        by class and place.
    labels : list or dict, optional
        What the labels 0, 1, 2... stand for, in the ONNX files and boosters that only number them.
        A dict gives a list for each model, by name.
    """

    def __init__(
        self, models: "Mapping[Any, Any] | Iterable[Any] | Pool" = (), labels: Labels = ()
    ) -> None:
        if isinstance(models, Pool):
            named = list(models.items())
        elif isinstance(models, Mapping):
            named = [(str(name), model) for name, model in models.items()]
        elif isinstance(models, str | PathLike) or hasattr(models, "predict"):
            raise FedBoostError("give a list or dict of models; Pool.load reads a folder of them")
        else:
            named = [(f"{type(model).__name__}-{at}", model) for at, model in enumerate(models)]
        self.names: tuple[str, ...] = _unique(name for name, _ in named)
        with rare_collections():  # the first model may import skops, and with it all scikit-learn
            self.packed: tuple[Packed, ...] = tuple(_packed(name, model) for name, model in named)
        if len(labels):
            self.packed = _with_labels(dict(self.items()), labels)

    def __len__(self) -> int:
        return len(self.names)

    def __add__(self, other: "Pool") -> "Pool":
        _unique(self.names + other.names)
        return Pool(dict([*self.items(), *other.items()]))

    def __repr__(self) -> str:
        return f"Pool({listing(self.names, 3)})"

    def items(self) -> Iterator[tuple[str, Packed]]:
        return zip(self.names, self.packed, strict=True)

    @property
    def sizes(self) -> list[int]:
        """Each predictor's bytes on the wire."""
        return [len(packed.payload) for packed in self.packed]

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a new folder that `Pool.load` and `--pool` read."""
        write_folder(Path(folder), dict(self.items()))

    @classmethod
    def load(cls, folder: str | PathLike[str], labels: Labels = ()) -> "Pool":
        """Read a saved pool, a folder of model files, or one such file."""
        return cls(read_folder(Path(folder)), labels)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn whatever a model raises into an error that names it."""
    try:
        yield
    except FedBoostError as error:
        raise PredictorError(f"predictor {name!r}: {error}") from error
    except Exception as error:
        raise PredictorError(f"predictor {name!r}: {type(error).__name__}: {error}") from error


def only_numbers_labels(packed: Packed) -> bool:
    """Say whether a model knows its labels only as 0, 1, 2..."""
    return packed.format.may_number_labels and packed.model.classes_ is None


def _with_labels(models: Mapping[str, Packed], labels: Labels) -> tuple[Packed, ...]:
    """Return the models with the labels that a user has named, for some of them or for all."""
    if not isinstance(labels, Mapping):
        labels = {name: labels for name, packed in models.items() if only_numbers_labels(packed)}
        if not labels:
            raise FedBoostError("labels are named for the pool, but no model only numbers its own")
    if strangers := labels.keys() - models.keys():
        raise FedBoostError(f"labels are named for {listing(strangers)}, which the pool lacks")
    named = dict(models)
    for name, given in labels.items():
        own = tuple(map(plain_label, given))
        with blaming(name):
            named[name] = _labelled(models[name], own)
    return tuple(named.values())


def _labelled(packed: Packed, labels: tuple[Label, ...]) -> Packed:
    if not packed.format.may_number_labels:
        raise FedBoostError("it has labels of its own, which cannot be renamed")
    count = packed.model.outcomes
    are_enough = len(labels) == count if count else len(labels) >= 2
    if not are_enough or len(set(labels)) != len(labels):
        raise FedBoostError(
            f"it needs {count or 'two or more'} different labels, not {listing(labels)}"
        )
    return Packed.of(packed.header.model_copy(update={"labels": labels}), packed.body)


def _packed(name: str, model: Any) -> Packed:
    with blaming(name):
        return pack(model)


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    counts = Counter(names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise FedBoostError(f"two predictors are named {repeated[0]!r}")
    return tuple(counts)


def pack(model: Any, **fields: Any) -> Packed:
    """Serialise a fitted model in its format. `fields` are added to its `Header`."""
    if isinstance(model, Packed):
        return model
    header, body = format_of(model).pack(model)
    return Packed.of(Header.model_validate(dict(header) | fields), body)
