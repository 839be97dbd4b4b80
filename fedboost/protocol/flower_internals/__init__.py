"""Every use of the parts of Flower that are not its public interface is in this package.

They are why Flower is pinned. `tests/test_internals.py` fails if one of them changes.
"""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from inspect import currentframe
from itertools import accumulate, pairwise
from traceback import walk_stack
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, Metadata, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode, Status, SubStatus
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore import telemetry
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedboost.base.errors import FedBoostError
from fedboost.base.offline import stay_offline

Fields = dict[str, Any]

RECORD = "fedboost"  # the name of a message's one `ConfigRecord`
BULK = "fedboost-bulk"  # and of an `ArrayRecord`, for its fields that are too large for that
# Flower sends a `ConfigRecord` in one request, and an `Array` in chunks of 5 MB. It gives up an
# upload in which no request ends for three minutes, so no record may be much larger than a chunk.
BULK_BYTES = 2_000_000
GRACE_SECONDS = 60  # a message outlives its timeout by this; then a slow site may skip it
FINISHED, COMPLETED = Status.FINISHED, SubStatus.COMPLETED
CLIENT_FAILED = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
SILENCE = (  # with these the SuperLink answers for a node; any other error is the client's own
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
)
_PRIVACY_TOOLS = re.compile(r"flwr\..*\.(secagg\w*_mod|\w+dp_mods?|dp_\w+_clipping)")
_BLANK_RECORD, _BLANK_RECORDS = vars(ConfigRecord()), vars(RecordDict())


def keep_flower_offline() -> None:
    """Flower reads its switch once, on import, which the user's program may have done already."""
    stay_offline()
    telemetry.FLWR_TELEMETRY_ENABLED = "0"


def refuse_privacy_tools() -> None:
    """Raise if one of Flower's is among the callers, however it was wrapped or subclassed.

    They clip, noise or mask a reply's `ArrayRecord`. Our replies have none, and would pass as
    they are.
    """
    for frame, _ in walk_stack(currentframe()):
        if _PRIVACY_TOOLS.fullmatch(frame.f_globals.get("__name__", "")):
            tool = frame.f_code.co_qualname.partition(".")[0]
            raise FedBoostError(
                f"Flower's {tool} would not protect what fedboost sends: it acts on models' "
                "weights, and these replies hold gradients and losses. Remove it"
            )


class Messages:
    """Makes messages with Flower's constructors, and reads them.

    Outside a Flower runtime there is no task identity, and `Message`'s usual form fails.
    """

    def __init__(self, timeout: float = 0) -> None:
        self._lifetime = timeout + GRACE_SECONDS
        self._task: int | None
        try:
            self._run, self._task = TaskIdentity.run_id, TaskIdentity.task_id
        except RuntimeError:
            self._run, self._task = 0, None

    def request(self, kind: str, node: int, stage: str, fields: Fields) -> Message:
        return self.of(self.address(kind, stage, node), fields)

    def reply(self, request: Message, fields: Fields) -> Message:
        return Message(_content(fields), reply_to=request)

    def fields(self, message: Message) -> Fields:
        fields: Fields = dict(message.content[RECORD])
        for key, array in message.content.array_records.get(BULK, ArrayRecord()).items():
            parts = [array.data[a:b] for a, b in pairwise(accumulate(array.shape, initial=0))]
            fields[key] = parts if array.dtype == "list" else array.data
        return fields

    def of(self, metadata: Metadata, body: Fields | Error) -> Message:
        build: Any = Message
        if isinstance(body, Error):
            return build(error=body, metadata=metadata)  # type: ignore[no-any-return]
        return build(_content(body), metadata=metadata)  # type: ignore[no-any-return]

    def address(self, kind: str, stage: str, node: int = 0) -> Metadata:
        source, now = SUPERLINK_NODE_ID, time.time()
        return Metadata(
            self._run, "", source, node, "", stage, now, self._lifetime, kind, self._task
        )


def _content(fields: Fields) -> RecordDict:
    bulk = {}
    for key, value in fields.items():
        parts = value if isinstance(value, list) else [value]
        if all(isinstance(part, bytes) for part in parts) and sum(map(len, parts)) > BULK_BYTES:
            bulk[key] = Array(type(value).__name__, tuple(map(len, parts)), "raw", b"".join(parts))
    small = ConfigRecord({key: value for key, value in fields.items() if key not in bulk})
    return RecordDict({RECORD: small, BULK: ArrayRecord(bulk)} if bulk else {RECORD: small})


class DirectMessages(Messages):
    """For our simulators alone: fills Flower's objects directly.

    The constructors check every value, which takes longer than a client's own arithmetic.
    """

    def __init__(self, timeout: float = 0) -> None:
        super().__init__(timeout)
        self._template = lru_cache(maxsize=4)(self.address)

    def request(self, kind: str, node: int, stage: str, fields: Fields) -> Message:
        metadata, template = object.__new__(Metadata), self._template(kind, stage).__dict__
        metadata.__dict__.update(template, _dst_node_id=node, _created_at=time.time())
        return self.of(metadata, fields)

    def reply(self, request: Message, fields: Fields) -> Message:
        asked, metadata, now = request.metadata.__dict__, object.__new__(Metadata), time.time()
        metadata.__dict__.update(
            asked,
            _message_id="",
            _reply_to_message_id=asked["_message_id"],
            _src_node_id=asked["_dst_node_id"],
            _dst_node_id=asked["_src_node_id"],
            _src_task_id=asked["_dst_task_id"],
            _dst_task_id=asked["_src_task_id"],
            _created_at=now,
            _ttl=asked["_created_at"] + asked["_ttl"] - now,
        )
        return self.of(metadata, fields)

    def fields(self, message: Message) -> Fields:
        fields: Fields = message.content.__dict__["_data"][RECORD].__dict__["_data"]
        return fields

    def of(self, metadata: Metadata, body: Fields | Error) -> Message:
        if isinstance(body, Error):
            return super().of(metadata, body)
        record, records = object.__new__(ConfigRecord), object.__new__(RecordDict)
        record.__dict__.update(_BLANK_RECORD, _data=body.copy())
        records.__dict__.update(_BLANK_RECORDS, _data={RECORD: record})
        message = object.__new__(Message)
        metadata.__dict__["_delivered_at"] = ""
        message.__dict__.update(_metadata=metadata, _content=records, _error=None)
        return message


@dataclass(frozen=True)
class Abilities:
    """What a grid can do. Ours say so in their attribute `abilities`."""

    live: bool = False  # nodes come and go on their own, and replies can be pulled as they arrive
    simulated: bool = False  # every client runs beside the server, and can be told the whole pool


def abilities_of(grid: Grid) -> Abilities:
    if isinstance(declared := getattr(grid, "abilities", None), Abilities):
        return declared
    from flwr.superlink.grid import HttpGrid, InMemoryGrid  # takes most of a second

    return Abilities(live=isinstance(grid, HttpGrid | InMemoryGrid))


class NamedGrid(Grid):
    """A grid over sorted names, whose nodes follow their order. It lacks `send_and_receive`."""

    FIRST_NODE = SUPERLINK_NODE_ID + 1

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._replies: dict[str, Message] = {}
        self._pushed = 0
        self._run = Run.create_empty(0)

    def get_node_ids(self) -> Iterable[int]:
        return range(self.FIRST_NODE, self.FIRST_NODE + len(self.names))

    def get_nodes(self) -> Iterable[NodeInfo]:
        numbered = enumerate(self.names, self.FIRST_NODE)
        return (NodeInfo(node_id=node, name=name) for node, name in numbered)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        messages = list(messages)
        for self._pushed, message in enumerate(messages, self._pushed + 1):  # noqa: B020
            vars(message.metadata)["_message_id"] = str(self._pushed)  # as Flower's own grids do
        replies = self.send_and_receive(messages)
        self._replies |= {reply.metadata.reply_to_message_id: reply for reply in replies}
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(each) for each in message_ids if each in self._replies]

    def create_message(  # type: ignore[override]
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, **ttl: Any
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, **ttl)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run


def control_interface() -> tuple[Any, Any, Any, Any]:
    """What the `flwr` command uses: its client, its requests, an app's bundle and its builder."""
    from flwr.cli.build import build_fab_from_files
    from flwr.proto import control_pb2
    from flwr.proto.fab_pb2 import Fab
    from flwr.supercore.control import ControlHttpClient

    return ControlHttpClient, control_pb2, Fab, build_fab_from_files
