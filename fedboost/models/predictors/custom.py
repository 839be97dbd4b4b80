"""Users' own classes, and the register of those that this process may load."""

import sys
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from fedboost.base.errors import FedBoostError
from fedboost.core.loss_register import register_loss
from fedboost.core.losses import Loss
from fedboost.models.predictors.neural.structure import TRUSTED_OBJECTS, Description

Registered = TypeVar("Registered")


@runtime_checkable
class Predictor(Protocol):
    """A fitted model of any library that can turn itself into bytes and back, without pickle.

    It also has, as in scikit-learn, one of:

    - `classes_` and `predict_proba(X)`, for classification;
    - `predict(X)`, for regression;
    - `score_samples(X)`, the logarithm of a density;
    - `predict_next(contexts, words)`, for text: an array with a row for each context, a tuple of
      the two words before, and in it the probability of each of `words`;
    - `score_words(texts)`, for text with no vocabulary: given lists of words as they are written,
      the log probability of each word after those before it, as a list or an array for each text.

    If it has `feature_names_in_`, `X` is a DataFrame of those columns. Otherwise it is an array,
    in which images and token ids keep their shape and type if the class sets `takes_tensors`.
    """

    def to_bytes(self) -> bytes: ...

    @classmethod
    def from_bytes(cls, data: bytes) -> Self: ...


# Bytes name a class but never cause its import: only what is in here is loaded.
PREDICTOR_CLASSES: dict[str, type[Predictor]] = {}
TRUSTED_NAMES: set[str] = set()


def register(thing: Registered) -> Registered:
    """Allow this process to load a `Predictor` class, a `Loss` class, or what a model is made of.

    That is a class or a function in a pipeline or a PyTorch module; a module itself stands for all
    that it holds. Works as a decorator. To put a model in a `Pool` registers what it is made of.
    """
    if isinstance(thing, type) and issubclass(thing, Predictor):
        PREDICTOR_CLASSES[full_name(thing)] = thing
    elif isinstance(thing, type) and issubclass(thing, Loss):
        register_loss(thing)
    elif isinstance(thing, Loss):
        raise FedBoostError(f"register the class {type(thing).__name__}, not an object of it")
    elif "torch" in sys.modules and isinstance(thing, sys.modules["torch"].nn.Module):
        TRUSTED_OBJECTS.update(Description(thing).foreign)
    else:
        TRUSTED_NAMES.add(full_name(thing))
        TRUSTED_OBJECTS[full_name(thing)] = thing
    return thing


def full_name(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__name__}"
