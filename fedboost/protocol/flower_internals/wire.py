"""Messages to and from a SuperLink, with fewer requests than Flower makes and no blocking.

Flower announces a message, uploads its objects one by one, and deletes them: ten requests, each of
which costs the SuperLink milliseconds. But the SuperLink passes on whatever an announcement holds,
so between a server and a `fedboost site` a small message travels inside its announcement. The
SuperLink keeps its id, about 1 kB with its bookkeeping, until the run ends.
"""

import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto, run_from_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, run_pb2, runtime_pb2
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.interceptors.http.runtime_version import RuntimeVersionHttpInterceptor
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supercore.retry import RetryInvoker, exponential
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedboost.protocol.flower_internals import BULK, CLIENT_FAILED, RECORD

HEARTBEAT_SECONDS = 10  # a node counts as online for twice as long
# The seconds beyond which a SuperLink refuses a node's signature.
CLOCK_AHEAD = 5
CLOCK_BEHIND = 305
_USUAL_OBJECTS = 3  # the message, its records, and our one record, which alone need be fetched
_UPLOADS = 3  # small objects at once. Large ones go in turn, so that each ends in time
_RETRY_SECONDS = 2 * HEARTBEAT_SECONDS  # by then the server has counted the site out anyway
PROXY_STATUSES = (502, 503, 504)  # the server's proxy answers, but cannot reach the SuperLink
INLINE_BYTES = 1_000_000
_READS_INLINE = "fedboost-site"  # an empty record in an announcement, where Flower looks for none


class UploadLost(httpx.HTTPError):
    """The SuperLink did not keep a part of a reply."""


def is_passing(error: Exception) -> bool:
    """Return whether a call failed on the way, so that the same call may yet succeed."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in PROXY_STATUSES
    return isinstance(error, httpx.TransportError)


class Announced:
    """A message whose content may still be on its way."""

    def __init__(self, header: Any, tree: Any, pull: Callable[[str], Any]) -> None:
        self._header = message_from_proto(header)
        self._pull = pull
        self.metadata = self._header.metadata
        objects = [each.object_id for each in iterate_object_tree(tree)]  # children first
        self._wanted = objects[:1] if len(objects) == _USUAL_OBJECTS else objects[:-1]
        self._held: dict[str, bytes] = {}
        self.inline = len(objects) == 1
        self.reads_inline = self._header.has_content() and _READS_INLINE in self._header.content

    def fetch(self) -> Message | None:
        """Return the whole message, or None if a part has yet to be uploaded.

        If a part is lost, the message that is returned is an error.
        """
        if self.inline:
            return self._header
        for name in self._wanted:
            if name not in self._held:
                found = self._pull(name)
                if not found.object_found:
                    return self._failure(ErrorCode.MESSAGE_UNAVAILABLE, "its upload broke off")
                if not found.object_available:
                    return None
                self._held[name] = found.object_content
        try:
            top: Any = inflate_object_from_contents(self._wanted[-1], self._held)
            content = top if isinstance(top, RecordDict) else RecordDict({RECORD: top})
        except Exception:  # each kind of record fails on damaged bytes in ways of its own
            return self._failure(CLIENT_FAILED, "its message cannot be read")
        return make_message(self.metadata, content)

    def _failure(self, code: int, reason: str) -> Message:
        return make_message(self.metadata, error=Error(code, reason))


class Mailbox:
    """The server's end of Flower's deployment grid, whose own pull waits for every upload.

    The server deletes its requests too, so that a site spends no round trip on that.
    """

    def __init__(self, grid: Grid) -> None:
        private: Any = grid
        self._grid = grid
        self._client = private._runtime_client
        self._where = {"node": private.node, "run_id": grid.run.run_id}
        self._coming: dict[str, Announced] = {}  # by the request that it answers
        self._readers: set[int] = set()  # the nodes that read a message in its announcement
        self._uploaded: list[str] = []
        self._spent: list[str] = []

    def push(self, messages: list[Message]) -> dict[str, Message]:
        """Send the messages, and return those that the SuperLink took, by id."""
        inline: list[Message] = []
        others: list[Message] = []
        for message in messages:
            if message.metadata.dst_node_id in self._readers and _is_small(message):
                inline.append(message)
            else:
                others.append(message)
        ids: list[str] = []
        if inline:
            headers, trees = zip(*map(_inline, inline), strict=True)
            request = runtime_pb2.PushAppMessagesRequest(
                messages_list=headers, message_object_trees=trees
            )
            ids += self._client.PushMessages(request).message_ids
        self._uploaded = list(self._grid.push_messages(others))
        pairs = zip(ids + self._uploaded, inline + others, strict=False)
        return {identifier: message for identifier, message in pairs if identifier}

    def pull(self, requests: Iterable[str]) -> list[Message]:
        """Return the replies to these requests that have arrived whole."""
        if unanswered := [each for each in requests if each not in self._coming]:
            asked = runtime_pb2.PullAppMessagesRequest(message_ids=unanswered)
            found = self._client.PullMessages(asked)
            for reply in _announced(found, self._client.PullObject, self._where):
                self._coming[reply.metadata.reply_to_message_id] = reply
                if reply.reads_inline:
                    self._readers.add(reply.metadata.src_node_id)
        fetched = (self._coming[each].fetch() for each in requests if each in self._coming)
        return [reply for reply in fetched if reply]

    def is_arriving(self, request: str) -> bool:
        """Return whether its reply is being uploaded. The SuperLink says if that breaks off."""
        return request in self._coming

    def close(self, silent: Iterable[int]) -> None:
        """Stop awaiting replies. A silent node may come back as a stock one."""
        self._readers.difference_update(silent)
        self._spent += filter(None, self._uploaded)
        self._spent += (one.metadata.message_id for one in self._coming.values() if not one.inline)
        self._coming.clear()

    def tidy(self) -> None:
        """Free the SuperLink's memory. It is best done while the sites work."""
        for name in self._spent:
            self._client.ConfirmMessageReceived(
                message_pb2.ConfirmMessageReceivedRequest(message_object_id=name, **self._where)
            )
        self._spent.clear()


def mailbox_of(grid: Grid) -> Mailbox | None:
    """Return a mailbox on a deployment's grid, or None for any other grid."""
    from flwr.superlink.grid import HttpGrid

    return Mailbox(grid) if isinstance(grid, HttpGrid) else None


class Fleet:
    """A site's connection to the SuperLink.

    It has no call that fetches an app. Each call may raise `httpx.HTTPError`.
    """

    def __init__(
        self, address: str, authority: bytes | None, key: EllipticCurvePrivateKey | None
    ) -> None:
        """Prepare the connection, and send nothing yet.

        Without an `authority` there is no TLS. Without a `key`, it registers one of its own.
        """
        self._keyless = key is None
        key = key or generate_key_pairs()[0]
        self._public = public_key_to_bytes(key.public_key())
        signing = NodeAuthHttpInterceptor(key, key.public_key())
        self._client = FleetHttpClient.from_server_address(
            address, not authority, authority, [RuntimeVersionHttpInterceptor("SuperNode"), signing]
        )
        self._client._client.follow_redirects = False  # to a host that the user did not name
        self._client._client.event_hooks = {"response": [self._read_clock]}
        self._uploads = ThreadPoolExecutor(_UPLOADS)
        self._node: Any = None
        self.clock_lead: float | None = None  # seconds by which this host is ahead of the server

    def join(self) -> None:
        """Come online as a node, having left first if it was online."""
        self.leave()
        if self._keyless:
            with suppress(httpx.HTTPStatusError):  # perhaps it is known from before
                self._client.RegisterNode(
                    fleet_pb2.RegisterNodeFleetRequest(public_key=self._public)
                )
        request = fleet_pb2.ActivateNodeRequest(
            public_key=self._public, heartbeat_interval=HEARTBEAT_SECONDS
        )
        self._node = node_pb2.Node(node_id=self._client.ActivateNode(request).node_id)

    def leave(self) -> None:
        """Go offline, if it is online."""
        if self._node:
            try:
                request = fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id)
                self._client.DeactivateNode(request)
            except httpx.HTTPStatusError as error:  # it is offline already, or forgotten
                if is_passing(error):
                    raise
            self._node = None

    def beat(self) -> bool:
        """Send a heartbeat, and return whether the SuperLink still counts this node in."""
        request = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_SECONDS
        )
        return bool(self._client.SendNodeHeartbeat(request).success)

    def receive(self) -> Announced | None:
        """Return the next message, if there is one.

        This is never tried twice: a message is handed out once, even if it is then lost.
        """
        found = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        run = found.messages_list[0].metadata.run_id if found.messages_list else 0
        pull = partial(_retrying, self._client.PullObject)
        return next(_announced(found, pull, {"node": self._node, "run_id": run}), None)

    def run_config(self, run: int) -> dict[str, Any]:
        """Return the config that a run was started with.

        The defaults are not in it: they are in its app, which is never fetched.
        """
        found = _retrying(self._client.GetRun, run_pb2.GetRunRequest(node=self._node, run_id=run))
        return dict(run_from_proto(found.run).override_config)

    def send(self, reply: Message, may_inline: bool) -> None:
        """Send a reply, inside its announcement if that is allowed and it is small.

        Only a server that has itself sent a message inline is sure to read one.
        """
        if reply.has_content() and may_inline and _is_small(reply):
            self._announce(*_inline(reply))
            return
        with no_object_id_recompute():
            vars(reply.metadata)["_message_id"] = reply.object_id
            objects = get_all_nested_objects(reply)
            tree = get_object_tree(reply)
        header = remove_content_from_message(reply)
        if header.has_content():
            header.content[_READS_INLINE] = ConfigRecord()
        opened = self._announce(message_to_proto(header), tree)
        request = partial(
            message_pb2.PushObjectRequest,
            node=self._node,
            run_id=reply.metadata.run_id,
            session_id=opened.session_id,
        )

        def upload(name: str) -> None:
            self._upload(request(object_id=name, object_content=objects[name].deflate()))

        if header.has_content() and BULK in reply.content:  # its chunks go in turn
            for name in opened.objects_to_push:
                upload(name)
        else:
            list(self._uploads.map(upload, opened.objects_to_push))

    def _upload(self, request: Any) -> None:
        try:
            stored = self._client.PushObject(request).stored
        except httpx.HTTPError as error:
            if not is_passing(error):
                raise
            # The first try may have arrived after all, and then the second is not stored.
            _retrying(self._client.PushObject, request)
            return
        if not stored:
            raise UploadLost("the server gave up on a reply, of which no part came for 3 minutes")

    def _announce(self, header: Any, tree: Any) -> Any:
        request = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=[header], message_object_trees=[tree]
        )
        return _retrying(self._client.PushMessages, request)

    def _read_clock(self, response: httpx.Response) -> None:
        with suppress(ValueError):
            told = parsedate_to_datetime(response.headers.get("date", ""))
            self.clock_lead = time.time() - told.timestamp() - 0.5  # it is told in whole seconds


def _is_small(message: Message) -> bool:
    """Return whether a message fits inside its announcement.

    A `ConfigRecord`'s own `count_bytes` fails on an empty value, which masked replies have.
    """
    content = message.content
    if any(record.count_bytes() > INLINE_BYTES for record in content.array_records.values()):
        return False
    return int(message_to_proto(message).ByteSize()) <= INLINE_BYTES


def _inline(message: Message) -> tuple[Any, Any]:
    """Return an announcement with its content, and a tree of one object that is never uploaded."""
    name = secrets.token_hex(32)
    vars(message.metadata)["_message_id"] = name
    return message_to_proto(message), message_pb2.ObjectTree(object_id=name)


def _retrying(call: Callable[[Any], Any], request: Any) -> Any:
    """Make a call, and again for a while if it fails on the way.

    Flower's own settings for this never give up, and end the process if its key is refused.
    """
    invoker = RetryInvoker(
        partial(exponential, base_delay=0.25, max_delay=4),
        httpx.HTTPError,
        max_tries=None,
        max_time=_RETRY_SECONDS,
        should_giveup=lambda error: not is_passing(error),
    )
    return invoker.invoke(call, request)


def _announced(found: Any, pull_object: Callable[[Any], Any], where: dict[str, Any]) -> Any:
    def pull(name: str) -> Any:
        return pull_object(message_pb2.PullObjectRequest(object_id=name, **where))

    pairs = zip(found.messages_list, found.message_object_trees, strict=True)
    return (Announced(header, tree, pull) for header, tree in pairs)
