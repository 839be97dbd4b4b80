"""Fit a small LoRA adapter to each stretch of some books, and save them as a pool.

python examples/fit_adapters.py BOOK.txt [BOOK.txt ...] --out adapters
"""

import argparse
from pathlib import Path

import peft
import torch
import transformers

BACKBONE = "distilbert/distilgpt2"
LENGTH = 64  # tokens of a passage
PASSAGES = 4  # in a step
RATE = 3e-3


def with_new_adapter(backbone):
    """Return the backbone with an adapter that changes nothing yet."""
    config = peft.LoraConfig(r=4, lora_alpha=16, task_type="CAUSAL_LM", fan_in_fan_out=True)
    return peft.get_peft_model(backbone, config)


def fit_adapters(books, out, count=16, steps=12):
    """Fit `count` adapters, dealt among the books, each on a stretch of its own."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BACKBONE)
    backbone = transformers.AutoModelForCausalLM.from_pretrained(BACKBONE)
    stretches = -(-count // len(books))
    for number in range(count):
        stretch, place = divmod(number, len(books))
        words = books[place].read_text(encoding="utf-8-sig").split()
        own = words[len(words) * stretch // stretches : len(words) * (stretch + 1) // stretches]
        ids = torch.tensor(tokenizer.encode(" ".join(own), verbose=False))

        model = with_new_adapter(backbone)
        optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], RATE)
        for _ in range(steps):
            starts = torch.randint(len(ids) - LENGTH, (PASSAGES,))
            batch = torch.stack([ids[start : start + LENGTH] for start in starts])
            batch[:, 0] = tokenizer.eos_token_id  # as it stands before each text that is scored
            model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        folder = out / f"{books[place].stem}-{stretch + 1}"
        model.save_pretrained(folder, save_embedding_layers=False)
        print(f"Wrote {folder}.", flush=True)
        backbone = model.unload()
        vars(backbone).pop("peft_config", None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=Path("adapters"))
    parser.add_argument("--count", type=int, default=16)
    arguments = parser.parse_args()
    fit_adapters(arguments.books, arguments.out, arguments.count)
