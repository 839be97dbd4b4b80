"""What the exchanges cost, and which replies were left out."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.runs.summary import Bytes, Fault, FaultKind

PARTS = "parts"  # the stage in which the parts of large models travel, whenever that is
MOST_LISTED = 1_000
MOST_LOGGED = 20


class Accounts:
    def __init__(self) -> None:
        self.exchanges: Counter[str] = Counter()  # by stage, outside the rounds
        self.traffic: dict[str, Bytes] = defaultdict(Bytes)
        # One entry for each client and kind, so that memory does not grow with the rounds.
        self.faults: dict[tuple[str, FaultKind], Fault] = {}

    def blame(self, client: str, kind: FaultKind, stage: str, detail: str = "") -> None:
        if (client, kind) not in self.faults and len(self.faults) >= MOST_LISTED:
            client = "(other clients)"
            detail = ""
        if (client, kind) not in self.faults:
            self.faults[client, kind] = Fault(client=client, kind=kind, first=stage, detail=detail)
            if len(self.faults) <= MOST_LOGGED or kind == "left":
                log.warning("Client %r, %s: %s%s", client, stage, kind, detail and f" ({detail})")
        self.faults[client, kind].count += 1


def all_failed(errors: Mapping[str, str], doing: str) -> FedBoostError:
    if not errors:
        return FedBoostError(f"no client answered {doing}")
    name, error = next(iter(errors.items()))
    return FedBoostError(f"every client failed {doing}. Client {name!r}: {error}")
