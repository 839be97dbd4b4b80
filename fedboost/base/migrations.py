"""What lets this release open the files that earlier ones stored.

Each function takes what an earlier format held, and returns it as the present code expects it.
`tests/fixtures` has a small file of each format.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

Document = Mapping[str, Any]

# Settings


def as_begun(stored: Document, now: Document) -> dict[str, Any]:
    """Return the settings of a run that is carried on. If its clients kept nothing, they still do.

    Before there was a setting `cache`, clients kept nothing.
    """
    if stored.get("cache", 0) == 0 and now.get("cache") == "all":
        return {**now, "cache": 0}
    return dict(now)


def stored_settings(stored: Document, defaults: Document) -> dict[str, Any]:
    """Fill in the settings that a stored run lacks, because they were added after it."""
    return {**defaults, "cache": 0, **stored}


# A stored experiment may name this method: it is method adaptive with no ledger.
STEADY = "steady"

# Checkpoints


def checkpoint(record: Document, arrays: Document) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a checkpoint's record and arrays in format 3."""
    record = {"joint": {"rounds": 0}, "tree_losses": [], **record}
    migrated = _arrays_of_format_1(arrays) if record["format"] == 1 else dict(arrays)
    if record["format"] < 3:
        record["rule"] = _rule_before_format_3(arrays)
        migrated["state.haste"] = np.zeros(())
    return record, migrated


def _rule_before_format_3(arrays: Document) -> dict[str, Any] | None:
    """Tell from the state's arrays which rule method adaptive followed."""
    if "state.logits" not in arrays:
        return None
    kept = "holdings.held" in arrays
    if "state.momentum" in arrays:
        name = "steady"
    else:
        name = "cached" if kept else "plain"
    return {"name": name, "ledger": "state.ledger.known" in arrays, "kept": kept}


def _arrays_of_format_1(arrays: Document) -> dict[str, Any]:
    """Move the attendance out of the method's state, and give its sums a column of sizes."""
    if "holdings.lacks" not in arrays:
        return dict(arrays)
    losses = arrays["state.exact.loss_sums"]
    sums = np.column_stack([arrays["state.exact.gradient_sums"], losses, 0 * losses])
    return {
        **{key.replace("exact.solver.", ""): array for key, array in arrays.items()},
        "attendance.present": arrays["state.exact.present"],
        "attendance.awaited": arrays["state.exact.awaited"],
        "attendance.strikes": arrays["state.strikes"],
        "attendance.sums": sums,
        "holdings.held": ~arrays["holdings.lacks"],
    }
