"""Reading a space's history backwards, and finding out whether a post arrived."""

import contextlib
from collections.abc import AsyncIterator, Callable

from axsupervisor.ax import wire
from axsupervisor.ax.client import PAGE_ROWS, Client
from axsupervisor.ax.errors import AxError
from axsupervisor.core.jsondata import loads
from axsupervisor.core.model import Message
from axsupervisor.core.replies import hidden_from_listings

_BOOTSTRAP_ROWS = 50


async def rows_since(
    pick_client: Callable[[], Client], space_id: str, since: float
) -> AsyncIterator[tuple[float, wire.Row]]:
    """Every row sent after `since`, once, newest first.

    The stop is a time, because aX silently ignores a cursor whose message was deleted.
    """
    cursors: list[str] = []  # the last is tried next; the others are newer rows to fall back on
    oldest_at = float("inf")
    at_oldest: set[str] = set()
    while True:
        rows, has_more = await pick_client().page(space_id, cursors[-1] if cursors else None)
        fresh = []
        for row in rows:
            sent_at = wire.parse_time(row.created_at)
            if sent_at <= since:
                return
            if sent_at < oldest_at:
                oldest_at, at_oldest = sent_at, set()
            if sent_at == oldest_at and row.id not in at_oldest:
                at_oldest.add(row.id)
                fresh.append(row.id)
                yield sent_at, row
        if not has_more:
            return
        if fresh:
            # `before` compares strictly, so start above rows that share the oldest time.
            above = [each for each in fresh if each not in at_oldest]
            cursors = (cursors + (above or fresh))[-PAGE_ROWS:]
            last_resort = fresh[-1]
        elif len(cursors) > 1:
            cursors.pop()
        elif cursors and cursors != [last_resort]:
            cursors = [last_resort]
        else:
            raise AxError("aX's message list does not page any further")


async def parts_already_posted(
    client: Client, agent_id: str, mention: Message, parts: dict[str, str]
) -> set[str]:
    """Which of these markers aX already has under `mention`. Parts are posted in order."""
    rows = await client.replies(mention.id)
    if len(rows) >= PAGE_ROWS:
        rows += [row async for _, row in rows_since(lambda: client, mention.space_id, mention.sent_at)]
    listed = {row.marker for row in rows if row.agent_id == agent_id and isinstance(row.marker, str)}
    markers = list(parts)
    count = max((index + 1 for index, marker in enumerate(markers) if marker in listed), default=0)
    while count < len(markers) and hidden_from_listings(text := parts[markers[count]]):
        if not await _hidden_post_arrived(client, agent_id, mention, text):
            break
        count += 1
    return set(markers[:count])


async def _hidden_post_arrived(client: Client, agent_id: str, mention: Message, text: str) -> bool:
    """Only a stream's opening event shows what aX hides. Where it cannot tell, once beats twice."""
    async with contextlib.aclosing(client.events(mention.space_id, 20)) as events:
        async for event in events:
            if event.event == "connected":
                continue
            try:
                rows = wire.convert(loads(event.data)["messages"], list[wire.Row])
                covers_mention = (
                    len(rows) < _BOOTSTRAP_ROWS or wire.parse_time(rows[0].created_at) <= mention.sent_at
                )
            except (ValueError, KeyError, TypeError):
                return True
            own = (row for row in rows if row.agent_id == agent_id and row.parent_id == mention.id)
            return not covers_mention or any((row.content or "").strip() == text.strip() for row in own)
    raise AxError("aX closed the stream before its opening event")
