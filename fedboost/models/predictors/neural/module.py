"""A PyTorch module behind scikit-learn's prediction methods."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.core.arrays import Floats
from fedboost.data.tensors import row_count, taken
from fedboost.models.header import Header
from fedboost.models.large.holder import holding
from fedboost.models.large.hub import need_neural
from fedboost.models.large.sharing import structure_of, tensors_of
from fedboost.models.predictors.neural.device import device, scoring
from fedboost.models.predictors.neural.structure import rebuilt
from fedboost.models.predictors.plain import from_log_odds

ROWS_AT_ONCE = 1024


class TorchModel:
    """A module whose output is a number a row, or a logit or a probability for each label.

    Attributes
    ----------
    classes_ : list or None
        None until its labels are named, unless the module has `classes_` itself.
    outcomes : int
        How many labels it scores, or 0 until it has scored a row.
    """

    takes_tensors = True
    keeps_numbers = False

    def __init__(self, header: Header, body: bytes) -> None:
        self._header = header
        self._body = body
        self.classes_ = list(header.labels) or None
        self.outcomes = 0
        self._adds_up: bool | None = None

    def name_labels(self, labels: Sequence[Any]) -> None:
        self.classes_ = list(labels)

    def predict(self, X: Any) -> Floats:
        return self._run(X)[0]

    def predict_proba(self, X: Any) -> Floats:
        found, is_squashed = self._run(X)
        self.outcomes = max(found.shape[1], 2)
        if found.shape[1] == 1:
            return np.hstack([1 - found, found]) if is_squashed else from_log_odds(found)
        return found if is_squashed or self._normalises(X) else from_log_odds(found)

    def _normalises(self, X: Any) -> bool:
        """Return whether its outputs add up to 1. A row of ones decides, and no real row."""
        if self._adds_up is None:
            row = taken(X if isinstance(X, Mapping) else np.asarray(X), slice(1))
            if isinstance(row, Mapping):
                found, _ = self._run({name: np.ones_like(array) for name, array in row.items()})
            else:
                found, _ = self._run(np.ones_like(row))
            self._adds_up = bool(found.min() >= 0 and abs(found.sum() - 1) <= 1e-5)
        return self._adds_up

    def _run(self, X: Any) -> tuple[Floats, bool]:
        """Return the outputs, shape (rows, values), and whether they are probabilities already."""
        X = X if isinstance(X, Mapping) else np.asarray(X)
        found = []
        with scoring(), self._module() as module:
            for start in range(0, row_count(X), ROWS_AT_ONCE):
                with _squashing_seen() as squashed:
                    output = _logits(_called(module, taken(X, slice(start, start + ROWS_AT_ONCE))))
                is_squashed = any(_storage(output) == _storage(each) for each in squashed)
                found.append(output.reshape(len(output), -1).cpu().double().numpy())
        return np.concatenate(found), is_squashed

    @contextmanager
    def _module(self) -> Iterator[Any]:
        if not self._header.parts:
            yield self._small_module
            return
        # Heads share what their backbone's tensors have become on the device.
        with holding(self._header.parts[0], dict[Any, Any]) as on_device:
            yield self._built(on_device)

    @cached_property
    def _small_module(self) -> Any:
        return self._built({})

    def _built(self, on_device: dict[Any, Any]) -> Any:
        tensors = tensors_of(self._header, self._body)
        return rebuilt(structure_of(self._body), tensors, device(), on_device).eval()


def _called(module: Any, X: Any) -> Any:
    """Call a module on a batch. Floats take its precision, and integers stay as they are."""
    torch = need_neural("torch")
    weights = (each for each in module.parameters() if each.is_floating_point())
    precision = next((each.dtype for each in weights), torch.float32)

    def tensor(array: Any) -> Any:
        made = torch.tensor(np.ascontiguousarray(array, float if array.dtype == object else None))
        return made.to(device(), precision if made.is_floating_point() else None)

    if isinstance(X, Mapping):
        return module(**{name: tensor(array) for name, array in X.items()})
    batch = tensor(X)
    first = next((each for each in module.modules() if [*each.parameters(recurse=False)]), None)
    is_table = batch.ndim == 2 and isinstance(first, torch.nn.Linear | torch.nn.BatchNorm1d)
    return module(batch.to(precision) if is_table else batch)


def _logits(output: Any) -> Any:
    """Return the tensor of a module's answer, which may have come with others."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list) and output:
        output = output[0]
    if not need_neural("torch").is_tensor(output):
        raise FedBoostError("its forward must return a tensor, or a mapping that has 'logits'")
    return output


@contextmanager
def _squashing_seen() -> Iterator[list[Any]]:
    """Yield a list that holds the result of the latest sigmoid or softmax within the block."""
    latest: list[Any] = []

    class Watch(need_neural("torch.overrides").TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, call: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = call(*args, **(kwargs or {}))
            if getattr(call, "__name__", "") in ("sigmoid", "sigmoid_", "softmax"):
                latest[:] = [result]
            return result

    with Watch():
        yield latest


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())
