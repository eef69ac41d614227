"""Open event streams, and delivery to them.

Events go straight to each socket rather than through a queue and a task per stream. That encodes
an event once for any number of listeners, and puts it on the wire before the answer to the post
that caused it, as aX does.
"""

import asyncio
import time
from dataclasses import dataclass, field

from axsupervisor.sandbox.wire import Json, encode
from axsupervisor.sandbox.world import Agent

# Delivery is best-effort: a listener this far behind is cut off rather than buffered for ever.
LARGEST_BACKLOG = 64 * 1024 * 1024


def frame(event: str, data: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event.encode(), encode(data))


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


@dataclass(eq=False, slots=True)
class Stream:
    transport: asyncio.Transport
    chunked: bool
    agent: Agent | None
    path: str
    space_ids: list[str]
    stalled: bool = False
    opened_at: float = field(default_factory=time.time)
    last_sent: float = field(default_factory=time.monotonic)
    nudged: asyncio.Event = field(default_factory=asyncio.Event)

    def send(self, data: bytes, chunk: bytes | None = None) -> None:
        if self.stalled or self.transport.is_closing():
            return
        self.transport.write((chunk or _chunk(data)) if self.chunked else data)
        self.last_sent = time.monotonic()
        if self.transport.get_write_buffer_size() > LARGEST_BACKLOG:
            self.transport.abort()


class Bus:
    def __init__(self) -> None:
        self.muted = False
        self.streams: dict[Stream, None] = {}
        self._by_space: dict[str, dict[Stream, None]] = {}

    def join(self, stream: Stream) -> None:
        self.streams[stream] = None
        for space_id in stream.space_ids:
            self._by_space.setdefault(space_id, {})[stream] = None

    def leave(self, stream: Stream) -> None:
        self.streams.pop(stream, None)
        for space_id in stream.space_ids:
            self._by_space[space_id].pop(stream, None)

    def publish(self, space_id: str, events: list[tuple[str, Json]], server_time: str) -> None:
        listeners = self._by_space.get(space_id)
        if self.muted or not listeners:
            return
        stamp = {"space_id": space_id, "server_time": server_time}
        data = b"".join(frame(event, body | stamp) for event, body in events)
        chunk = _chunk(data)
        for stream in listeners:
            stream.send(data, chunk)

    def cut(self, stream: Stream) -> None:
        self.leave(stream)
        stream.transport.abort()
