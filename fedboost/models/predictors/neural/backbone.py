"""A causal language model in memory, with or without an adapter, and what it says of tokens.

A site builds it from what a server sent. So it is made only by `transformers`' own classes, from
safetensors, and from settings that can name no file, no host and no code.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Flags, Floats
from fedboost.models.large import holder
from fedboost.models.large.hub import hub_closed, need_neural
from fedboost.models.predictors.neural.device import device
from fedboost.models.predictors.neural.settings import (
    Settings,
    harmless_adapter,
    harmless_config,
    leaves_no_trace,
)

LONGEST_WINDOW = 8192  # tokens, whatever the model allows, so that memory has a bound
_LOGITS_AT_ONCE = 2**23  # on a processor; a GPU takes 16 times as many


class Backbone:
    """A loaded network. Its methods must be called within `device.scoring`."""

    def __init__(self, config: Settings, weights: Sequence[Path]) -> None:
        self._torch = need_neural("torch")
        self._network = _loaded(config, weights)
        text_config = self._network.config.get_text_config()
        longest = getattr(text_config, "max_position_embeddings", None) or LONGEST_WINDOW
        self.window = min(longest, LONGEST_WINDOW)
        self._has_plain_head = self._probe()

    @contextmanager
    def adapted(self, config: Settings, weights: dict[str, Any]) -> Iterator[None]:
        """Put a PEFT adapter on the network, and afterwards take it off again."""
        peft = need_neural("peft")
        is_restored = False
        try:
            adapted = peft.PeftModel(self._network, peft.get_peft_config(harmless_adapter(config)))
            wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
            result = peft.set_peft_model_state_dict(adapted, weights)
            if strays := [*(wanted - weights.keys()), *result.unexpected_keys]:
                raise FedBoostError(f"its adapter does not fit its backbone: {listing(strays, 2)}")
            adapted.eval()
            yield
            if leaves_no_trace(config) and not any("base_layer" in name for name in weights):
                adapted.unload()
                vars(self._network).pop("peft_config", None)
                is_restored = True
        finally:
            if not is_restored:
                holder.release()

    def token_scores(
        self, batch: Sequence[Sequence[int]], firsts: Sequence[int], opens_word: Flags
    ) -> Floats:
        """Score each sequence of a batch from its first wanted position on, all end to end.

        The last token of a sequence is only predicted. Returns three rows of log probabilities:
        of the token that comes next, of all the tokens that open a word, and of all the others.
        """
        torch = self._torch
        wanted = [range(first, len(ids) - 1) for ids, first in zip(batch, firsts, strict=True)]
        following = [ids[at + 1] for ids, own in zip(batch, wanted, strict=True) for at in own]
        targets = torch.tensor(following, device=device())[:, None]
        sides = None
        found = []
        done = 0
        for logits in self._logits([ids[:-1] for ids in batch], wanted):
            sides = _sides(opens_word, logits.shape[1]) if sides is None else sides
            logits -= logits.amax(dim=1, keepdim=True)
            chosen = logits.gather(1, targets[done : done + len(logits)]).double().cpu()
            masses = (logits.exp_() @ sides).double().cpu().clamp(min=1e-44)
            total = masses.sum(dim=1, keepdim=True)
            found.append(torch.cat([chosen - total.log(), (masses / total).log()], dim=1))
            done += len(logits)
        return np.asarray(torch.cat(found).numpy().T)

    def next_tokens(self, batch: Sequence[Sequence[int]]) -> Floats:
        """Return each token's probability after each sequence, shape (sequences, tokens)."""
        last = [[len(ids) - 1] for ids in batch]
        chances = [logits.softmax(dim=1).cpu().numpy() for logits in self._logits(batch, last)]
        return np.concatenate(chances)

    def _logits(
        self, batch: Sequence[Sequence[int]], wanted: Sequence[Sequence[int]]
    ) -> Iterator[Any]:
        """Yield the logits at the wanted positions, a few at a time, since they are so large.

        Padding comes last, where no real token of a causal model sees it, so it needs no mask.
        """
        torch = self._torch
        width = max(map(len, batch))
        ids = torch.tensor([[*own, *[0] * (width - len(own))] for own in batch], device=device())
        places = [row * width + at for row, own in enumerate(wanted) for at in own]
        states = self._states(ids) if self._has_plain_head else self._whole(ids)
        states = states.flatten(0, 1)
        head = self._network.get_output_embeddings()
        tokens = self._network.config.get_text_config().vocab_size
        step = max(_LOGITS_AT_ONCE * (1 if device().type == "cpu" else 16) // tokens, 1)
        for start in range(0, len(places), step):
            chosen = states[places[start : start + step]]
            yield (head(chosen) if self._has_plain_head else chosen).float()

    def _states(self, ids: Any) -> Any:
        mask = self._torch.ones_like(ids)
        return self._network.base_model(input_ids=ids, attention_mask=mask, use_cache=False)[0]

    def _whole(self, ids: Any) -> Any:
        mask = self._torch.ones_like(ids)
        return self._network(input_ids=ids, attention_mask=mask, use_cache=False).logits

    def _probe(self) -> bool:
        """Raise unless the network is causal. Return whether its logits are just its head's."""
        torch = self._torch
        ids = torch.tensor([[0, 1, 2], [0, 1, 0]], device=device())
        logits = self._whole(ids)
        rounding = 100 * torch.finfo(logits.dtype).eps * logits.abs().max()
        if (logits[0, :2] - logits[1, :2]).abs().max() > rounding:
            raise FedBoostError("it sees the words that it is to predict, so it is not causal")
        head = self._network.get_output_embeddings()
        if head is None or self._network.base_model is self._network:
            return False
        states = self._states(ids)
        if states.shape[-1] != getattr(head, "in_features", None):
            return False
        return bool(torch.equal(head(states), logits))


def _sides(opens_word: Flags, width: int) -> Any:
    """Return a matrix that sums the tokens which open a word, and the others."""
    opens = np.zeros(width, bool)  # a network may have more outputs than there are tokens
    opens[: len(opens_word)] = opens_word[:width]
    sides = np.column_stack([opens, ~opens]).astype(np.float32)
    return need_neural("torch").from_numpy(sides).to(device())


def _loaded(config: Settings, weights: Sequence[Path]) -> Any:
    torch = need_neural("torch")
    transformers = need_neural("transformers")
    settings = harmless_config(config)
    if settings.get("activation_function") == "gelu_new":  # the same function, in one step
        settings["activation_function"] = "gelu_pytorch_tanh"
    model_type = settings.get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        raise FedBoostError(f"transformers has no model {model_type!r}, and no remote code is run")
    kind = transformers.CONFIG_MAPPING[model_type]
    if kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise FedBoostError(f"a model of the type {model_type!r} is no causal language model")

    state: dict[str, Any] = {}
    for path in weights:
        state |= need_neural("safetensors.torch").load_file(path)
    # Processors are slow in half precision, which is kept there only for want of memory.
    in_single = 4 * sum(tensor.numel() for tensor in state.values())
    fits = in_single < psutil.virtual_memory().available / 2
    stored = max(state.values(), key=torch.numel).dtype
    dtype = torch.float32 if device().type == "cpu" and fits else stored
    with hub_closed(), _quiet(transformers.logging):
        built = kind.from_dict(settings)
        network, report = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[kind].from_pretrained(
            None, config=built, state_dict=state, dtype=dtype, output_loading_info=True
        )
    if report["missing_keys"]:
        raise FedBoostError(f"its weights lack {listing(sorted(report['missing_keys']), 3)}")
    return network.to(device()).eval()


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Keep transformers from drawing a progress bar, and from listing unused weights."""
    verbosity = logging.get_verbosity()
    had_bar = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()
