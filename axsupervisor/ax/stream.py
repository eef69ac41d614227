"""A space's event stream, through httpx-sse."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping

import httpx
from httpx_sse import ServerSentEvent, aconnect_sse

from axsupervisor.ax.errors import AxError
from axsupervisor.ax.http import Http, read_capped

MAX_EVENT_BYTES = 8 * 2**20  # the opening event holds 50 whole messages
# This route, unlike /api/sse/messages, does not show its token's agent as online while it is off.
STREAM_PATH = "/api/v1/sse/messages"


class _CappedEvents(httpx.AsyncByteStream):
    """httpx-sse buffers an event of any size."""

    def __init__(self, inner: httpx.AsyncByteStream) -> None:
        self._inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending = 0
        async for chunk in self._inner:
            pending = len(chunk) if b"\n\n" in chunk or b"\n\r\n" in chunk else pending + len(chunk)
            if pending > MAX_EVENT_BYTES:
                raise AxError(f"aX sent an event over {MAX_EVENT_BYTES >> 20} MiB", code="event_too_large")
            yield chunk

    async def aclose(self) -> None:
        await self._inner.aclose()


async def read_events(
    http: Http, space_id: str, headers: Mapping[str, str], silence_s: float
) -> AsyncGenerator[ServerSentEvent, None]:
    """Events until the server closes the stream. Any byte, even a comment, proves that it is alive."""
    with http.translating_errors():
        async with (
            http.new_client() as client,
            aconnect_sse(
                client,
                "GET",
                http.base_url + STREAM_PATH,
                params={"space_id": space_id},
                headers={**headers, "Accept-Encoding": "identity"},
                timeout=httpx.Timeout(10, read=silence_s),
            ) as source,
        ):
            response = source.response
            if response.status_code != 200 or "text/event-stream" not in response.headers.get(
                "content-type", ""
            ):
                raise http.refusal(response, await read_capped(response))
            assert isinstance(response.stream, httpx.AsyncByteStream)
            response.stream = _CappedEvents(response.stream)
            async for event in source.aiter_sse():
                if event.data:
                    yield event
