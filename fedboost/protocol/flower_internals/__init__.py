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
FINISHED = Status.FINISHED
COMPLETED = SubStatus.COMPLETED
CLIENT_FAILED = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
SILENCE = (  # with these the SuperLink answers for a node; any other error is the client's own
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
)
_PRIVACY_TOOLS = re.compile(r"flwr\..*\.(secagg\w*_mod|\w+dp_mods?|dp_\w+_clipping)")
_BLANK_RECORD = vars(ConfigRecord())
_BLANK_RECORDS = vars(RecordDict())


def keep_flower_offline() -> None:
    """Turn off Flower's telemetry, even if Flower has been imported already.

    Flower reads its switch once, on import, which the user's program may have done before ours.
    """
    stay_offline()
    telemetry.FLWR_TELEMETRY_ENABLED = "0"


def refuse_privacy_tools() -> None:
    """Raise if one of Flower's privacy tools is among the callers, however it was wrapped.

    They clip, noise or mask a reply's `ArrayRecord`. Our replies have none, and would pass as they
    are. Their subclasses are found too.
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
            self._run = TaskIdentity.run_id
            self._task = TaskIdentity.task_id
        except RuntimeError:
            self._run = 0
            self._task = None

    def request(self, kind: str, node: int, stage: str, fields: Fields) -> Message:
        """Return a message from the server to a node."""
        return self.of(self.address(kind, stage, node), fields)

    def reply(self, request: Message, fields: Fields) -> Message:
        """Return a node's reply to a request."""
        return Message(_content(fields), reply_to=request)

    def fields(self, message: Message) -> Fields:
        """Return a message's fields, including those that travelled as arrays."""
        fields: Fields = dict(message.content[RECORD])
        for key, array in message.content.array_records.get(BULK, ArrayRecord()).items():
            edges = pairwise(accumulate(array.shape, initial=0))
            parts = [array.data[start:end] for start, end in edges]
            fields[key] = parts if array.dtype == "list" else array.data
        return fields

    def of(self, metadata: Metadata, body: Fields | Error) -> Message:
        """Return a message with this metadata, and these fields or this error."""
        build: Any = Message
        if isinstance(body, Error):
            return build(error=body, metadata=metadata)  # type: ignore[no-any-return]
        return build(_content(body), metadata=metadata)  # type: ignore[no-any-return]

    def address(self, kind: str, stage: str, node: int = 0) -> Metadata:
        """Return the metadata of a message from the server, made now."""
        return Metadata(
            self._run,
            "",
            SUPERLINK_NODE_ID,
            node,
            "",
            stage,
            time.time(),
            self._lifetime,
            kind,
            self._task,
        )


def _content(fields: Fields) -> RecordDict:
    """Return the records of a message, with its largest fields as arrays."""
    bulk = {}
    for key, value in fields.items():
        parts = value if isinstance(value, list) else [value]
        if all(isinstance(part, bytes) for part in parts) and sum(map(len, parts)) > BULK_BYTES:
            bulk[key] = Array(type(value).__name__, tuple(map(len, parts)), "raw", b"".join(parts))
    small = ConfigRecord({key: value for key, value in fields.items() if key not in bulk})
    return RecordDict({RECORD: small, BULK: ArrayRecord(bulk)} if bulk else {RECORD: small})


class DirectMessages(Messages):
    """Makes messages by filling Flower's objects directly. It is for our simulators alone.

    The constructors check every value, which takes longer than a client's own arithmetic.
    """

    def __init__(self, timeout: float = 0) -> None:
        super().__init__(timeout)
        self._template = lru_cache(maxsize=4)(self.address)

    def request(self, kind: str, node: int, stage: str, fields: Fields) -> Message:
        metadata = object.__new__(Metadata)
        template = self._template(kind, stage).__dict__
        metadata.__dict__.update(template, _dst_node_id=node, _created_at=time.time())
        return self.of(metadata, fields)

    def reply(self, request: Message, fields: Fields | Error) -> Message:
        asked = request.metadata.__dict__
        metadata = object.__new__(Metadata)
        now = time.time()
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
        record = object.__new__(ConfigRecord)
        records = object.__new__(RecordDict)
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
    takes_letters: bool = False  # it reads the letters of `Requests`, and returns `Responses`


def abilities_of(grid: Grid) -> Abilities:
    """Return what a grid says that it can do, or else what its class shows."""
    declared = getattr(grid, "abilities", None)
    if isinstance(declared, Abilities):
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
        for message in messages:
            self._pushed += 1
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
    """Return the `flwr` command's client, its requests, an app's bundle and its builder."""
    from flwr.cli.build import build_fab_from_files
    from flwr.proto import control_pb2
    from flwr.proto.fab_pb2 import Fab
    from flwr.supercore.control import ControlHttpClient

    return ControlHttpClient, control_pb2, Fab, build_fab_from_files
