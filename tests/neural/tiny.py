"""Language models so small that they are made afresh, with random weights."""

from functools import cache

import numpy as np
import peft
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from fedboost import ClientData

END = "<end>"
WORDS = ["a", "b", "ab", "ba", "Ab,", "bab", "aab.", "é"]


def lines(seed, count=12, longest=9):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(len(WORDS)))
    return [" ".join(rng.choice(WORDS, rng.integers(1, longest), p=shares)) for _ in range(count)]


def clients(count=4):
    return {
        f"c{at}": ClientData(f"c{at}", lines(at), test=(lines(at)[:2] + lines(99 - at, 3), None))
        for at in range(count)
    }


@cache
def tokenizer(kind="bytes"):
    """`bytes` marks a space as GPT-2 does, `pieces` as SentencePiece; `words` has an unknown."""
    special = [END, "<unk>"]
    if kind == "words":
        known = {word: at for at, word in enumerate([*special, "a", "b", "ab"])}
        made = Tokenizer(models.WordLevel(known, "<unk>"))
        made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    else:
        made = Tokenizer(models.BPE(unk_token="<unk>"))
        if kind == "bytes":
            made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            made.decoder = decoders.ByteLevel()
        else:
            made.pre_tokenizer = pre_tokenizers.Metaspace()
            made.decoder = decoders.Metaspace()
        trainer = trainers.BpeTrainer(vocab_size=16, special_tokens=special, show_progress=False)
        made.train_from_iterator([" ".join(WORDS), *lines(0, 50)], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, eos_token=END, unk_token="<unk>"
    )


def network(seed=0, kind="bytes", window=64, architecture="gpt2"):
    torch.manual_seed(seed)
    shape = {"vocab_size": len(tokenizer(kind)), "bos_token_id": 0, "eos_token_id": 0}
    shape |= {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"max_position_embeddings": window, "initializer_range": 0.2}
    if architecture != "gpt2":
        shape |= {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 16}
    if architecture == "gemma2":
        shape["final_logit_softcapping"] = 2.0
    config = transformers.AutoConfig.for_model(architecture, **shape)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def adapted(base, seed, **settings):
    """A network with a LoRA adapter whose weights are random."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True, **settings)
    model = peft.get_peft_model(base, config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.3 * torch.randn_like(weight)
    return model.eval()


def write_pool(folder, adapters=6, backbone=0):
    """Save a backbone in `base`, and adapters for it in `adapters`."""
    network(backbone).save_pretrained(folder / "base")
    tokenizer().save_pretrained(folder / "base")
    for seed in range(adapters):
        base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
        adapted(base, seed).save_pretrained(folder / "adapters" / f"lora-{seed}")


@torch.no_grad()
def by_hand(model, words, kind="bytes"):
    """Each word's log probability from the formula, with a pass over every prefix by itself."""
    own = tokenizer(kind)
    mark = {"bytes": "Ġ", "pieces": "▁", "words": ""}[kind]
    spellings = own.convert_ids_to_tokens(range(len(own)))
    opens = torch.tensor([each.startswith((mark, "<")) for each in spellings])

    def after(ids):
        return model(torch.tensor([[0, *ids]])).logits[0, -1].double().softmax(0)

    so_far = [float(after([])[~opens if kind == "bytes" else opens].sum().log())]
    for count in range(1, len(words) + 1):
        ids = own.encode(" ".join(words[:count]), add_special_tokens=False)
        tokens = sum(after(ids[:at])[token].log() for at, token in enumerate(ids))
        so_far.append(float(tokens + after(ids)[opens].sum().log()))
    return np.diff(so_far)
