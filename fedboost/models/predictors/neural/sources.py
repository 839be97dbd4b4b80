"""Making a `CausalModel` from what users have: a model's folder, or the loaded objects."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedboost.base.errors import FedBoostError
from fedboost.base.files import reading
from fedboost.models.header import Part
from fedboost.models.inspection import library_of
from fedboost.models.large import hub
from fedboost.models.large.hub import need_neural
from fedboost.models.large.parts import new_part, part_at
from fedboost.models.large.sharing import MOST_IN_A_BODY
from fedboost.models.predictors.neural.causal import (
    ADAPTER,
    FORMAT,
    TOKENIZER,
    Blueprint,
    CausalModel,
)
from fedboost.models.predictors.neural.settings import Settings, harmless_adapter, harmless_config

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = "model.safetensors"
_CAUSAL = ("ForCausalLM", "LMHeadModel")


def is_model_folder(folder: Path) -> bool:
    """Return whether `save_pretrained` wrote this folder."""
    if (folder / ADAPTER_CONFIG).is_file():
        return True
    weights = [*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]
    return (folder / CONFIG).is_file() and bool(weights)


def from_folder(folder: Path, may_download: bool = False) -> CausalModel:
    """Read a model's or an adapter's folder. No weights are loaded, and none of a model copied.

    An adapter names its backbone. That is downloaded only if the adapter was.
    """
    adapter = _json(folder / ADAPTER_CONFIG) if (folder / ADAPTER_CONFIG).is_file() else None
    base = _backbone_folder(folder, adapter, may_download) if adapter else folder
    config = _json(base / CONFIG)
    _refuse_other_tasks(config.get("architectures") or (), adapter)
    parts = [part_at(base / name, name, hub.source_of(base)) for name in _weight_files(base)]
    tokenizer, start = _tokenizer_in(folder if (folder / TOKENIZER).is_file() else base, config)
    blueprint = _blueprint(config, start, adapter)
    parts.append(tokenizer)
    if not adapter:
        return CausalModel(blueprint, parts)

    path = folder / ADAPTER
    if not path.is_file():
        raise FedBoostError(f"it has no {ADAPTER}; other files of weights may hold pickles")
    if path.stat().st_size <= MOST_IN_A_BODY:
        return CausalModel(blueprint, parts, path.read_bytes())
    return CausalModel(blueprint, [*parts, part_at(path, ADAPTER, hub.source_of(folder))])


def is_loaded_model(given: Any) -> bool:
    """Return whether this is a language model of `transformers` or PEFT, in any of its forms."""
    network, _ = _taken_apart(given)
    if not any(
        library_of_class(kind) in ("transformers", "peft") for kind in type(network).__mro__
    ):
        return False
    base = network.get_base_model() if library_of(network) == "peft" else network
    return bool(getattr(base, "can_generate", bool)()) or isinstance(given, tuple)


def library_of_class(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def from_loaded(given: Any) -> CausalModel:
    """Save a model, a (model, tokenizer) pair or a pipeline as parts."""
    network, tokenizer = _taken_apart(given)
    base = network.get_base_model() if library_of(network) == "peft" else network
    _refuse_other_tasks([kind.__name__ for kind in type(base).__mro__], None)
    config = json.loads(base.config.to_json_string(use_diff=False))
    config |= {"architectures": None, "use_cache": False}  # equal networks give equal settings
    if tokenizer is None:
        tokenizer_part, start = _tokenizer_in(_home_of(base), config)
    else:
        tokenizer_part, start = _saved_tokenizer(tokenizer, config)
    safetensors = need_neural("safetensors.torch")
    weights = _backbone_weights(base)
    parts = [new_part(_WEIGHTS, lambda path: safetensors.save_file(weights, path)), tokenizer_part]
    if not getattr(network, "peft_config", None):
        return CausalModel(_blueprint(config, start, None), parts)

    adapter, tensors = _active_adapter(network)
    blueprint = _blueprint(config, start, adapter)
    content = safetensors.save(tensors)
    if len(content) <= MOST_IN_A_BODY:
        return CausalModel(blueprint, parts, content)
    return CausalModel(blueprint, [*parts, new_part(ADAPTER, lambda to: to.write_bytes(content))])


def _blueprint(config: Settings, start: int, adapter: Settings | None) -> Blueprint:
    return Blueprint(
        format=FORMAT,
        config=harmless_config(config),
        start=start,
        adapter=harmless_adapter(adapter) if adapter else None,
    )


def _refuse_other_tasks(architectures: Iterable[str], adapter: Settings | None) -> None:
    names = list(architectures)
    task = adapter.get("task_type") if adapter else None
    if task not in (None, "CAUSAL_LM"):
        raise FedBoostError(f"it is an adapter for {task}, and not for a causal language model")
    if names and not any(name.endswith(_CAUSAL) for name in names):
        raise FedBoostError(
            f"it is a {names[0]}, and no causal language model. A classifier joins a pool as a "
            "PyTorch module, or as an ONNX file"
        )


# Folders


def _json(path: Path) -> Settings:
    with reading(path, "model's settings"):
        return dict(json.loads(path.read_bytes()))


def _backbone_folder(folder: Path, adapter: Settings, may_download: bool) -> Path:
    name = str(adapter.get("base_model_name_or_path") or "")
    if not name:
        raise FedBoostError(f"its {ADAPTER_CONFIG} names no base_model_name_or_path")
    pinned = f"{name}@{adapter['revision']}" if adapter.get("revision") else name
    if may_download:
        return hub.download(pinned)
    # A relative path is from wherever the adapter was trained, which is often a folder above it.
    for above in (Path(), *folder.absolute().parents):
        if (above / name / CONFIG).is_file():
            return above / name
    found = hub.cached(pinned)
    if found is None:
        raise FedBoostError(
            f"its backbone, {name}, is not on this machine. If it is on the hub, "
            f"give --pool {hub.PREFIX}{pinned} before the adapter"
        )
    return found


def _weight_files(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).is_file():
        return [_WEIGHTS]
    index = folder / f"{_WEIGHTS}.index.json"
    if not index.is_file():
        raise FedBoostError(
            f"it has no {_WEIGHTS}. PyTorch's own files hold pickles, which run code on loading; "
            "if you trust this one, load the model yourself and call its save_pretrained"
        )
    return sorted({Path(file).name for file in _json(index)["weight_map"].values()})


def _tokenizer_in(folder: Path, config: Settings) -> tuple[Part, int]:
    """Return a folder's tokenizer as a part, and the token that stands before a text."""
    path = folder / TOKENIZER
    if not path.is_file():
        if not any(folder.glob("vocab*")) and not any(folder.glob("*.model")):
            raise FedBoostError(f"{folder} has no tokenizer; save one there with save_pretrained")
        converted = need_neural("transformers").AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        return _saved_tokenizer(converted, config)
    with reading(path, "tokenizer"):
        tokenizer = need_neural("tokenizers").Tokenizer.from_file(str(path))
    named = folder / "tokenizer_config.json"
    names = _json(named) if named.is_file() else {}
    return part_at(path, TOKENIZER, hub.source_of(folder)), _start_token(tokenizer, names, config)


def _start_token(tokenizer: Any, names: Settings, config: Settings) -> int:
    """Return the token that the tokenizer puts first, or else the one that parts two texts."""
    encoding = tokenizer.encode("a")
    if encoding.special_tokens_mask[:1] == [1] and encoding.attention_mask[0]:
        return int(encoding.ids[0])
    candidates = []
    for key in ("eos_token", "bos_token"):
        token = names.get(key)
        token = token.get("content") if isinstance(token, dict) else token
        listed = config.get(f"{key}_id")
        candidates.append(tokenizer.token_to_id(token) if token else None)
        candidates += listed if isinstance(listed, list) else [listed]
    for number in candidates:
        if number is not None and number < tokenizer.get_vocab_size():
            return int(number)
    raise FedBoostError("its tokenizer has no token for the start or the end of a text")


# Loaded objects


def _taken_apart(given: Any) -> tuple[Any, Any]:
    """Return the network, and its tokenizer if that was given too."""
    if isinstance(given, tuple) and len(given) == 2:
        return given if hasattr(given[0], "state_dict") else given[::-1]
    if library_of(given) == "transformers" and hasattr(given, "task"):  # a pipeline
        return given.model, given.tokenizer
    return given, None


def _home_of(network: Any) -> Path:
    name = network.name_or_path
    folder = None
    if name:
        folder = Path(name) if Path(name).is_dir() else hub.cached(name)
    if folder is None or not any(folder.glob("tokenizer*")):
        raise FedBoostError("its tokenizer is not to be found; give the pair (model, tokenizer)")
    return folder


def _saved_tokenizer(tokenizer: Any, config: Settings) -> tuple[Part, int]:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise FedBoostError(f"its tokenizer cannot be saved as a {TOKENIZER}; give a fast one")
    backend = type(backend).from_str(backend.to_str())
    backend.no_padding()  # these are left over from its latest call
    backend.no_truncation()
    names = {key: getattr(tokenizer, key, None) for key in ("eos_token", "bos_token")}
    part = new_part(TOKENIZER, lambda path: backend.save(str(path)))
    return part, _start_token(backend, names, config)


def _backbone_weights(network: Any) -> dict[str, Any]:
    """Return the weights as they would be with no adapter. Tied ones are listed once."""
    if any(getattr(layer, "merged", False) for layer in network.modules()):
        raise FedBoostError("its adapter is merged in; call unmerge_adapter or merge_and_unload")
    weights = {}
    seen = set()
    wrappers = [name for name, layer in network.named_modules() if _is_adapters_layer(layer)]
    for name, tensor in network.state_dict().items():
        inner = name.replace(".base_layer.", ".").replace(".original_module.", ".")
        if inner == name and name.startswith(tuple(f"{wrapper}." for wrapper in wrappers)):
            continue
        if (tensor.data_ptr(), tensor.shape) not in seen:
            seen.add((tensor.data_ptr(), tensor.shape))
            weights[inner] = tensor.detach().cpu().contiguous()
    return weights


def _is_adapters_layer(layer: Any) -> bool:
    inside = dict(layer.named_children())
    return "base_layer" in inside or "original_module" in inside


def _active_adapter(network: Any) -> tuple[Settings, dict[str, Any]]:
    active = network.active_adapters
    names = active() if callable(active) else active
    if len(names) != 1:
        raise FedBoostError(f"it has {len(names)} active adapters; choose one with set_adapter")
    state = need_neural("peft").get_peft_model_state_dict(
        network, adapter_name=names[0], save_embedding_layers=False
    )
    prefix = "base_model.model."
    tensors = {
        prefix + name.removeprefix(prefix): tensor.detach().cpu().clone().contiguous()
        for name, tensor in state.items()
    }
    settings = json.loads(json.dumps(network.peft_config[names[0]].to_dict(), default=sorted))
    _refuse_other_tasks((), settings)
    return settings, tensors
