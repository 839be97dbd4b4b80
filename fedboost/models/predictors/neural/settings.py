"""The settings of a language model or an adapter, without those that could make it run code.

`transformers` and PEFT take some settings for the name of a module, a file or a kernel on a hub.
They are taken out when a model is packed, and again when it is loaded.
"""

from typing import Any

from fedboost.base.errors import FedBoostError, listing

Settings = dict[str, Any]

ADAPTERS = ("LORA", "IA3", "LOHA", "LOKR", "ADALORA", "OFT", "VERA", "LN_TUNING")
_OF_CODE = ("auto_map", "custom_pipelines", "transformers_weights", "transformers_version")
_OF_OTHER_SOURCES = ("implementation", "kernels", "kernel_config", "name_or_path", "backbone")
_OF_ADAPTERS_CODE = ("auto_mapping", "base_model_name_or_path", "revision", "runtime_config")


def harmless_config(config: Settings) -> Settings:
    """Return a model's `config.json` with only what describes its network."""
    if config.get("quantization_config"):
        raise FedBoostError("it is quantized, which needs other libraries; give the plain model")
    return {
        key: harmless_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not (key in _OF_CODE or _may_name_code(str(key)))
    }


def harmless_adapter(config: Settings) -> Settings:
    """Return an `adapter_config.json` with only what describes the adapter's layers."""
    kind = config.get("peft_type")
    if kind not in ADAPTERS:
        raise FedBoostError(f"its adapter is of the kind {kind}, and not {listing(ADAPTERS, 10)}")
    if config.get("alora_invocation_tokens"):
        raise FedBoostError("its adapter is switched on by a prompt, which no client's text has")
    kept = {
        key: value
        for key, value in config.items()
        if key not in _OF_ADAPTERS_CODE and not key.startswith(("_", "megatron"))
    }
    return kept | {"inference_mode": True}


def leaves_no_trace(adapter: Settings) -> bool:
    """Return whether the backbone is as before, once this adapter has been taken off it."""
    changes = ("modules_to_save", "layer_replication", "trainable_token_indices")
    return (
        adapter["peft_type"] in ("LORA", "IA3", "LOHA", "LOKR")
        and adapter.get("bias", "none") == "none"
        and adapter.get("init_lora_weights", True) in (True, False, "gaussian")
        and not any(adapter.get(key) for key in (*changes, "target_parameters"))
    )


def _may_name_code(key: str) -> bool:
    return key.startswith("_") or any(word in key for word in _OF_OTHER_SOURCES)
