"""A PyTorch module as JSON and raw tensors, in place of a pickle.

The JSON holds each layer's class by name, and its attributes. A name never causes an import: it
must be a layer or an activation of PyTorch's own, or have been given to `fedboost.register`. The
attributes are checked too, but that is no sandbox. So a real site builds only the modules that its
config vouches for, and a server builds none that a real client sent.
"""

import json
from collections import OrderedDict, defaultdict
from enum import Enum
from functools import cache, partial
from inspect import isclass, ismethod, isroutine
from types import MethodType
from typing import Any

import numpy as np

from fedboost.base.errors import FedBoostError
from fedboost.base.files import check_format
from fedboost.base.plugins import unregistered
from fedboost.models.large.hub import need_neural
from fedboost.models.large.sharing import Tensors, name_of

FORMAT = 1
TRUSTED_OBJECTS: dict[str, Any] = {}  # the classes and functions that have been registered
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict}
_LISTS_OF_NAMES = ("_keys", "_flat_weights_names")  # which PyTorch's layers give to `getattr`
_ACTIVATIONS = (
    "relu",
    "relu6",
    "gelu",
    "silu",
    "elu",
    "selu",
    "leaky_relu",
    "mish",
    "softplus",
    "tanh",
    "sigmoid",
    "softmax",
)


class Description:
    """A module's `structure`, its `tensors`, and the `foreign` classes and functions in it."""

    def __init__(self, module: Any) -> None:
        self._torch = need_neural("torch")
        self._numbers: dict[int, int] = {}  # of the objects met so far, by identity
        self._alive: list[Any] = []  # so that no identity is used twice
        self.tensors: dict[str, memoryview] = {}
        self.foreign: dict[str, Any] = {}
        document = {"format": FORMAT, "module": self._of(module), "foreign": sorted(self.foreign)}
        self.structure = json.dumps(document, separators=(",", ":")).encode()

    def _of(self, thing: Any) -> Any:
        """Return a plain value as it is, and anything else as a list that begins with its kind."""
        torch = self._torch
        kind = type(thing)
        if thing is None or kind in (bool, int, float, str):
            return thing
        if isinstance(thing, np.generic):
            return thing.item()
        if kind in (list, tuple, torch.Size):
            return ["list" if kind is list else "tuple", *map(self._of, thing)]
        if kind in (set, frozenset):
            return [kind.__name__, *sorted(map(self._of, thing), key=repr)]
        if kind in (dict, OrderedDict, defaultdict):
            pairs = ([self._of(key), self._of(value)] for key, value in thing.items())
            return ["OrderedDict" if kind is OrderedDict else "dict", *pairs]
        if kind is torch.dtype:
            return ["dtype", _dtype_name(thing)]
        if kind is torch.device:
            return ["device"]
        if kind is np.ndarray and thing.dtype.kind in "biufU":
            return ["array", thing.dtype.str, thing.tolist()]
        if kind is partial and isroutine(thing.func) and not ismethod(thing.func):
            return ["partial", *map(self._of, (thing.func, thing.args, thing.keywords))]
        if isinstance(thing, Enum):
            return ["member", self._name(kind), thing.name]
        if ismethod(thing):
            return ["method", self._of(thing.__func__), self._of(thing.__self__)]
        if isclass(thing) or isroutine(thing):
            return ["named", self._name(thing)]
        return self._of_object(thing)

    def _of_object(self, thing: Any) -> list[Any]:
        if id(thing) in self._numbers:
            return ["again", self._numbers[id(thing)]]
        self._numbers[id(thing)] = len(self._alive)
        self._alive.append(thing)
        torch = self._torch
        if type(thing) in (torch.Tensor, torch.nn.Parameter):
            content = thing.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
            name = name_of(content)
            self.tensors[name] = content
            is_parameter = isinstance(thing, torch.nn.Parameter)
            return ["tensor", name, _dtype_name(thing.dtype), list(thing.shape), is_parameter]
        is_compiled = isinstance(thing, torch.jit.ScriptModule | torch.fx.GraphModule)
        is_container = isinstance(thing, dict | list | partial | torch.Tensor)
        is_plain = hasattr(thing, "__dict__") and not is_container
        if is_compiled or not is_plain:
            raise _unstorable(f"a {type(thing).__name__}")
        state = thing.__getstate__() or {}
        if isinstance(thing, torch.nn.Module):
            state = state | {"training": False}
        return ["object", self._name(type(thing)), self._of(state)]

    def _name(self, thing: Any) -> str:
        for name, own in _pytorchs_own().items():
            if thing is own:
                return name
        if thing.__name__ == "<lambda>" or (getattr(thing, "__closure__", None)):
            raise _unstorable("a lambda or a closure")
        name = f"{thing.__module__}.{thing.__name__}"
        if self.foreign.setdefault(name, thing) is not thing:
            raise _unstorable(f"two things named {name}")
        return name


def foreign_names(structure: bytes) -> set[str]:
    """Return what must be registered before the module can be rebuilt."""
    return set(check_format(structure, FORMAT)["foreign"])


def rebuilt(structure: bytes, tensors: Tensors, device: Any, on_device: dict[Any, Any]) -> Any:
    """Reverse a `Description`. `on_device` holds tensors that another module has put there."""
    torch = need_neural("torch")
    objects: list[Any] = []

    def tensor(name: str, dtype: str, shape: list[int], is_parameter: bool) -> Any:
        key = (name, dtype, *shape)
        if key not in on_device:
            content = tensors[name]
            raw = torch.frombuffer(content, dtype=torch.uint8) if content else torch.empty(0)
            on_device[key] = raw.view(_dtype(dtype)).reshape(shape).to(device)
        # A forward pass may change a buffer in place, which must not reach its equals.
        made = on_device[key]
        objects.append(torch.nn.Parameter(made, False) if is_parameter else made.clone())
        return objects[-1]

    def instance(name: str, state: Any) -> Any:
        made = object.__new__(_trusted(name))
        objects.append(made)
        attributes = built(state)
        _check_attributes(made, attributes)
        getattr(made, "__setstate__", vars(made).update)(attributes)
        return made

    def function(described: Any) -> Any:
        if described[0] != "named" or not isroutine(found := built(described)):
            raise FedBoostError("it binds something that is no trusted function")
        return found

    makers: dict[str, Any] = {
        "tensor": tensor,
        "object": instance,
        "again": objects.__getitem__,
        "named": _trusted,
        "dtype": _dtype,
        "device": lambda: device,
        "array": lambda dtype, values: np.array(values, dtype),
        "member": lambda name, member: _trusted(name).__members__[member],
        "method": lambda call, owner: MethodType(function(call), built(owner)),
        "partial": lambda call, given, named: partial(
            function(call), *built(given), **built(named)
        ),
    }

    def built(described: Any) -> Any:
        if not isinstance(described, list):
            return described
        kind, *items = described
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(built, items))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]((built(key), built(value)) for key, value in items)
        return makers[kind](*items)

    return built(check_format(structure, FORMAT)["module"])


def _check_attributes(made: Any, attributes: Any) -> None:
    """Raise if these attributes would have a layer look up, or call, what its author did not."""
    torch = need_neural("torch")
    kind = type(made)
    if not isinstance(attributes, dict):
        attributes = {}  # a registered class may keep its state in a form of its own
    names = list(attributes)
    sound = not any(str(name).startswith("__") for name in names)
    if kind in _pytorchs_own().values():
        for listed in (attributes.get(key, ()) for key in _LISTS_OF_NAMES):
            sound &= type(listed) in (list, dict) or listed == ()
            names += listed if sound else []
        sound &= not any(str(name).startswith("__") for name in names)
        sound &= not any(callable(getattr(kind, str(name), None)) for name in names)
    if isinstance(made, torch.nn.Module):
        contents = {"_modules": torch.nn.Module, "_parameters": torch.Tensor}
        for key, wanted in (contents | {"_buffers": torch.Tensor}).items():
            held = attributes.get(key, {})
            sound &= type(held) in _MAPPINGS.values() and all(
                each is None or isinstance(each, wanted) for each in held.values()
            )
    if not sound:
        raise FedBoostError(f"its {kind.__name__} has attributes that no such layer has")


def _trusted(name: str) -> Any:
    found = _pytorchs_own().get(name) or TRUSTED_OBJECTS.get(name)
    if found is None:
        raise FedBoostError(unregistered(name[:200]))
    return found


@cache
def _pytorchs_own() -> dict[str, Any]:
    """Return the layers of `torch.nn`, and its usual activations, by name."""
    torch = need_neural("torch")
    layers = [*vars(torch.nn.modules).values(), *vars(torch.nn.modules.linear).values()]
    found = {
        f"torch.nn.{kind.__name__}": kind
        for kind in layers
        if isclass(kind) and issubclass(kind, torch.nn.Module)
    }
    for home in (torch.nn.functional, torch):
        for name in _ACTIVATIONS:
            if hasattr(home, name):
                found[f"{home.__name__}.{name}"] = getattr(home, name)
    return found


def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _dtype(name: str) -> Any:
    torch = need_neural("torch")
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise FedBoostError(f"it has a tensor of the unknown type {name[:40]!r}")
    return dtype


def _unstorable(what: str) -> FedBoostError:
    return FedBoostError(f"it holds {what}, which only a pickle could store; export it to ONNX")
