"""Users' own classes, and the register of those that this process may load."""

from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from fedboost.base.errors import FedBoostError
from fedboost.core.loss_register import register_loss
from fedboost.core.losses import Loss

Registered = TypeVar("Registered")


@runtime_checkable
class Predictor(Protocol):
    """A fitted model of any library that can turn itself into bytes and back, without pickle.

    It also has, as in scikit-learn, one of:

    - `classes_` and `predict_proba(X)`, for classification;
    - `predict(X)`, for regression;
    - `score_samples(X)`, the logarithm of a density;
    - `predict_next(contexts, words)`, for text: an array with a row for each context, a tuple of
      the two words before, and in it the probability of each of `words`.

    If it has `feature_names_in_`, `X` is a DataFrame of those columns. Otherwise it is an array.
    """

    def to_bytes(self) -> bytes: ...

    @classmethod
    def from_bytes(cls, data: bytes) -> Self: ...


# Bytes name a class but never cause its import: only what is in here is loaded.
PREDICTOR_CLASSES: dict[str, type[Predictor]] = {}
TRUSTED_NAMES: set[str] = set()


def register(thing: Registered) -> Registered:
    """Allow this process to load a `Predictor` class, a `Loss` class, or a part of a pipeline.

    Works as a decorator. The parts of a model that is put in a `Pool` are registered by that.
    """
    if isinstance(thing, type) and issubclass(thing, Predictor):
        PREDICTOR_CLASSES[full_name(thing)] = thing
    elif isinstance(thing, type) and issubclass(thing, Loss):
        register_loss(thing)
    elif isinstance(thing, Loss):
        raise FedBoostError(f"register the class {type(thing).__name__}, not an object of it")
    else:
        TRUSTED_NAMES.add(full_name(thing))
    return thing


def full_name(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__name__}"


def unregistered(names: str) -> str:
    """Return the message for a model that uses classes or functions which are not registered."""
    return (
        f"it uses {names}, which this process has not been told to trust. If you do trust it, "
        "call fedboost.register on it first, in your program or in a module given to --plugin"
    )
