"""Hands a space's messages to its agents, in order, from the stream and from listings.

The stream is best-effort and has no replay. So an agent's cursor moves only past what a listing has
covered: after each connect, and once a minute regardless. While an agent is being caught up, its live
mentions wait, since older ones may be about to turn up.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable

import structlog

from axsupervisor.ax.client import Client, Page
from axsupervisor.ax.errors import AxError
from axsupervisor.ax.listing import rows_since
from axsupervisor.core.backoff import retry_delay
from axsupervisor.core.model import Message
from axsupervisor.core.routing import written_handles
from axsupervisor.core.switches import Gate
from axsupervisor.daemon.agent import Agent
from axsupervisor.daemon.shared import Shared
from axsupervisor.daemon.threads import Threads
from axsupervisor.store.mailbox import HISTORY_DAYS

log = structlog.get_logger()
SWEEP_S = 60.0
_OVERLAP_S = 5.0  # aX stamps a message before it commits it
_EVENT_DUE_S = 2.0  # a sweep leaves younger rows to their live events, which overrule a listing
_TRIES_IN_ORDER = 4  # failed listings, after which live mentions stop waiting for older ones
_WAIT_IN_ORDER_S = 10.0  # nor do they wait out a longer Retry-After
_MESSAGES_PER_BREATH = 50
_CONTROL_WAIT_S = 2.0


class Intake:
    def __init__(
        self,
        space_id: str,
        shared: Shared,
        threads: Threads,
        pick_client: Callable[[], Client],
        on_missed_events: Callable[[], None],
    ) -> None:
        self._space_id = space_id
        self._shared = shared
        self._threads = threads
        self._pick_client = pick_client
        self._on_missed_events = on_missed_events
        self.agents: dict[Agent, int] = {}  # each with the count of live events before it joined
        self.by_key: dict[str, Agent] = {}  # by handle and by id
        self._waiting: dict[Agent, list[Message]] = {}
        self._behind: set[Agent] = set()
        self._fell_behind = asyncio.Event()
        self._retry_after = 0.0
        self._task: asyncio.Task[None] | None = None
        self._sweep_at = time.monotonic() + SWEEP_S

    def add(self, agent: Agent, keys: Iterable[str]) -> None:
        self.agents[agent] = self._threads.heard_count
        self.by_key.update(dict.fromkeys(keys, agent))

    def remove(self, agent: Agent) -> None:
        del self.agents[agent]
        self._behind.discard(agent)
        self._release(agent)
        self.by_key = {key: other for key, other in self.by_key.items() if other is not agent}

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    def on_live(self, message: Message) -> None:
        self._threads.remember(message, live=True)
        for agent in self._named((*message.addressed, *written_handles(message.content))):
            if agent in self._waiting and agent.state.gate is not Gate.DISABLED:
                self._waiting[agent].append(message)
            else:
                agent.admission.hear(message, live=True)

    def _named(self, keys: Iterable[str]) -> set[Agent]:
        return {self.by_key[key] for key in keys if key in self.by_key}

    def catch_up(self, agents: Iterable[Agent]) -> None:
        for agent in agents:
            self._behind.add(agent)
            if self._retry_after - time.monotonic() <= _WAIT_IN_ORDER_S:
                self._waiting.setdefault(agent, [])
        self._fell_behind.set()
        self._start()

    def sweep_soon(self) -> None:
        self._sweep_at = min(self._sweep_at, time.monotonic() + _EVENT_DUE_S + 0.5)

    def tick(self, now: float) -> None:
        if now >= self._sweep_at:
            self._start()

    def _start(self) -> None:
        if self._task is None or self._task.done():
            self._task = self._shared.tasks.spawn(self._list_until_current())

    async def _list_until_current(self) -> None:
        while self.agents and (self._behind or time.monotonic() >= self._sweep_at):
            behind, self._behind = self._behind, set()
            if not behind:
                self._sweep_at = time.monotonic() + SWEEP_S
            try:
                await self._list(behind)
            except AxError as error:  # the cursors stay, so the next sweep covers it
                self._give_up_on_order(error)

    async def _read_page(self, before: str | None) -> Page:
        """Retried in place, or a long gap might never get through an unsteady connection."""
        failures = 0
        while True:
            try:
                return await self._pick_client().page(self._space_id, before)
            except AxError as error:
                failures += 1
                # After a 429 the pacer holds back that agent alone, and another may ask.
                asked_to_wait_s = 0.0 if error.status == 429 else error.retry_after_s
                if failures >= _TRIES_IN_ORDER or asked_to_wait_s > _WAIT_IN_ORDER_S:
                    self._give_up_on_order(error)
            self._retry_after = time.monotonic() + asked_to_wait_s
            self._fell_behind.clear()
            await asyncio.sleep(asked_to_wait_s)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(retry_delay(failures, 0.5, 15)):
                    await self._fell_behind.wait()
                failures = 0  # the stream is back, so the outage may be over

    def _give_up_on_order(self, error: AxError) -> None:
        for agent in self.agents:
            self._release(agent)
            if error.code != "no_token":
                message, fix = f"cannot look for missed mentions: {error}", "check aX; it is retried"
                self._shared.incidents.report(agent.name, "catch_up_failing", message, fix)

    async def _list(self, behind: set[Agent]) -> None:
        """Catch up the agents that are `behind`, or with none, sweep for all."""
        agents, http = behind or set(self.agents), self._shared.http
        began, offset_s = time.time(), http.clock.offset_s
        found = await self._fetch(agents)
        await self._confirm_enabled(found)
        # The earlier reading, in case either clock was set meanwhile.
        listed_at = began + min(offset_s, http.clock.offset_s)
        newest = float("inf") if behind else listed_at - _EVENT_DUE_S
        missed = 0
        for agent in agents:
            if agent not in self.agents:  # it may leave while another is handed its mentions
                continue
            cursor, joined = self._cursor(agent), self.agents[agent]
            listed = [
                message
                for message in reversed(found.get(agent, ()))
                if cursor < message.sent_at <= newest and self._threads.heard_as(message.id) <= joined
            ]
            if not behind:
                missed += sum(map(agent.admission.is_news, listed))
            await self._hand_over(agent, listed, listed_at)
            if agent.admission.is_settled:
                # Never beyond the present: a clock that was once wrong must not hide later gaps.
                self._advance_cursor(agent, min(max(cursor, listed_at - _OVERLAP_S), http.now()))
        if not behind:
            self._shared.mailbox.save_note("clock_offset", http.clock.offset_s)
        if missed:
            log.warning("stream_missed_messages", space_id=self._space_id, count=missed)
            self._sweep_at = time.monotonic() + SWEEP_S / 6
            self._on_missed_events()

    async def _fetch(self, agents: set[Agent]) -> dict[Agent, list[Message]]:
        """Each agent's mentions, newest first."""
        http = self._shared.http
        if not http.clock.is_precise and any(agent.ledger.record.cursor is None for agent in agents):
            await self._read_page(None)  # for aX's time, which places a first start
        since = max(min(map(self._cursor, agents)), http.now() - HISTORY_DAYS * 86400)
        found: dict[Agent, list[Message]] = {}
        async for row in rows_since(self._read_page, since):
            message = row.as_message(self._space_id)
            self._threads.remember(message)
            for agent in self._named(message.addressed) & agents:
                if agent.admission.is_news(message):  # a sweep lists mostly what is done with
                    found.setdefault(agent, []).append(message)
        return found

    async def _confirm_enabled(self, found: dict[Agent, list[Message]]) -> None:
        """A listing also names an agent that aX has disabled since the last poll."""
        reads = [
            agent.link.read_control()
            for agent, messages in found.items()
            # Until a first read has been tried, the agent itself waits for one.
            if agent.link.control_tried and not all(self._threads.heard_as(each.id) for each in messages)
        ]
        if reads:
            await asyncio.wait(reads, timeout=_CONTROL_WAIT_S)

    async def _hand_over(self, agent: Agent, listed: list[Message], listed_at: float) -> None:
        # After a second gap, whatever is newer than this listing must wait for the next.
        limit = listed_at if agent in self._behind else float("inf")
        waiting = self._waiting.get(agent, [])
        due = [(message, False) for message in listed if message.sent_at <= limit]
        due += [(message, True) for message in waiting if message.sent_at <= limit]
        waiting[:] = [message for message in waiting if message.sent_at > limit]
        for count, (message, live) in enumerate(sorted(due, key=lambda pair: pair[0].sent_at), 1):
            agent.admission.hear(message, live=live)
            if count % _MESSAGES_PER_BREATH == 0:
                await asyncio.sleep(0)  # a long gap must not keep a kill waiting
        if agent not in self._behind:
            self._release(agent)

    def _release(self, agent: Agent) -> None:
        for message in self._waiting.pop(agent, ()):
            agent.admission.hear(message, live=True)

    def _cursor(self, agent: Agent) -> float:
        record = agent.ledger.record
        return record.cursor or (record.first_seen or time.time()) + self._shared.http.clock.offset_s

    def _advance_cursor(self, agent: Agent, cursor: float) -> None:
        record = agent.ledger.record
        record.cursor = cursor
        record.off_windows = [
            window for window in record.off_windows if window.end is None or window.end > cursor
        ]
        agent.ledger.save_record()
        self._shared.incidents.clear(agent.name, "catch_up_failing")
