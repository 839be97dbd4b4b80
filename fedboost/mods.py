"""Refusing those of Flower's mods and wrappers that would seem to protect a run, and do not.

They clip, noise or mask a reply's `ArrayRecord` as if it held new weights. Our replies have none.
"""

import re
from inspect import currentframe
from traceback import walk_stack

from fedboost.errors import FedBoostError

_PRIVACY_TOOLS = re.compile(r"flwr\..*\.(secagg\w*_mod|\w+dp_mods?|dp_\w+_clipping)")


def refuse_privacy_tools() -> None:
    """Raise if one is among the callers, which finds it however it was wrapped or subclassed."""
    for frame, _ in walk_stack(currentframe()):
        if _PRIVACY_TOOLS.fullmatch(frame.f_globals.get("__name__", "")):
            tool = frame.f_code.co_qualname.partition(".")[0]
            raise FedBoostError(
                f"Flower's {tool} would not protect what fedboost sends: it acts on models' "
                "weights, and these replies hold gradients and losses. Remove it"
            )
