"""The pool: named predictors, in a fixed order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, compress, starmap
from os import PathLike
from pathlib import Path
from typing import Any

from fedboost.base.errors import FedBoostError, PredictorError, listing
from fedboost.base.garbage import rare_collections
from fedboost.data.describe import plain_label
from fedboost.data.schema import Label
from fedboost.models.formats import format_of
from fedboost.models.formats.onnx import SharedOnnxFormat
from fedboost.models.header import Header, Part
from fedboost.models.large.sharing import LEAST_SHARED, packed_together, shared_bytes
from fedboost.models.packed import Packed
from fedboost.models.pool_folder import read_folder, write_folder
from fedboost.models.predictors.shared_onnx import dismantled

Labels = Sequence[Any] | Mapping[str, Sequence[Any]]
_OF_A_MODEL = "predict", "forward"


class Pool:
    """Fitted predictors, serialised once and never refitted.

    Parameters
    ----------
    models : list, dict or Pool
        Fitted models of scikit-learn, XGBoost, LightGBM or CatBoost, `Categorical` distributions,
        PyTorch modules, causal language models of `transformers` or PEFT, or objects that follow
        `Predictor`. A dict's keys are their names; in a list they are named by class and place.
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
        elif isinstance(models, str | PathLike) or any(hasattr(models, m) for m in _OF_A_MODEL):
            raise FedBoostError("give a list or dict of models; Pool.load reads a folder of them")
        else:
            named = [
                (f"{_class_of(model).__name__}-{at}", model) for at, model in enumerate(models)
            ]
        self.names: tuple[str, ...] = _unique(name for name, _ in named)
        with rare_collections():  # the first model may import skops, and with it all scikit-learn
            self.packed: tuple[Packed, ...] = _all_packed(named)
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

    @property
    def parts(self) -> list[Part]:
        """The files of its large models, each once, however many predictors share it."""
        every = (part for packed in self.packed for part in packed.header.parts)
        return list({part.sha256: part for part in every}.values())

    @property
    def has_programs(self) -> bool:
        """Whether it has a model that a real site loads only if its own config lists that."""
        return any(packed.format.is_a_program for packed in self.packed)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a new folder that `Pool.load` and `--pool` read. Backbones are copied into it."""
        write_folder(Path(folder), dict(self.items()), self.parts)

    @classmethod
    def load(cls, folder: str | PathLike[str], labels: Labels = ()) -> "Pool":
        """Read a saved pool, a model's file or folder, a folder of those, or `hf:NAME`."""
        return cls(read_folder(Path(folder)), labels)


def growing_sizes(predictors: Iterable[Packed]) -> list[int]:
    """Return the bytes of the first predictor, the first two, and so on, with each part once."""
    sizes = []
    seen: set[str] = set()
    for packed in predictors:
        new = [part for part in packed.header.parts if part.sha256 not in seen]
        seen.update(part.sha256 for part in new)
        sizes.append(len(packed.payload) + sum(part.size for part in new))
    return list(accumulate(sizes))


def with_shared_tensors(pool: Pool) -> Pool:
    """Return the pool with the backbones that its ONNX files have in common made into parts."""
    files = {
        name: packed
        for name, packed in pool.items()
        if packed.header.format == "onnx" and len(packed.body) >= LEAST_SHARED
    }
    if len(files) < 2:
        return pool
    networks = {}
    for name, packed in files.items():
        marks = {"format": SharedOnnxFormat.name, "whole": packed.digest.hex()}
        with blaming(name):
            networks[name] = dismantled(packed.header.model_copy(update=marks), bytes(packed.body))
    sharing = list(compress(networks, shared_bytes(list(networks.values()))))
    together = packed_together([networks[name] for name in sharing])
    return Pool(dict(pool.items()) | dict(zip(sharing, starmap(Packed.of, together), strict=True)))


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


def _all_packed(named: Sequence[tuple[str, Any]]) -> tuple[Packed, ...]:
    """Pack each model. Networks are packed together, so that they share what they can."""
    packed = {}
    networks = {}
    for name, model in named:
        with blaming(name):
            network = None if isinstance(model, Packed) else format_of(model).dismantle(model)
            if network:
                networks[name] = network
            else:
                packed[name] = pack(model)
    together = packed_together(list(networks.values()))
    packed |= zip(networks, starmap(Packed.of, together), strict=True)
    return tuple(packed[name] for name, _ in named)


def _class_of(model: Any) -> type:
    return type(model[0] if isinstance(model, tuple) and model else model)  # with its tokenizer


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
