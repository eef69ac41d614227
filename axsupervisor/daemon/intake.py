"""Hands a space's messages to its agents, in order, from the stream and from listings.

The stream is best-effort and has no replay. So an agent's cursor moves only past what a listing has
covered: after each connect, and once a minute regardless. While an agent is being caught up, its live
mentions wait, since older ones may be about to turn up.
"""

import asyncio
import time
from collections.abc import Callable, Iterable

import structlog

from axsupervisor.ax.client import Client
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
_MESSAGES_PER_BREATH = 50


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
            self._waiting.setdefault(agent, [])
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
        failures = 0
        while self.agents and (self._behind or time.monotonic() >= self._sweep_at):
            behind, self._behind = self._behind, set()
            try:
                await self._list(behind)
            except AxError as error:
                failures += 1
                self._behind.update(behind & self.agents.keys())
                if failures >= _TRIES_IN_ORDER:
                    self._give_up_on_order(error)
                await asyncio.sleep(retry_delay(failures, 0.5, 15 if error.code != "no_token" else 2))
            else:
                failures = 0

    def _give_up_on_order(self, error: AxError) -> None:
        for agent in self.agents:
            self._release(agent)
            if error.code != "no_token":
                message, fix = f"cannot look for missed mentions: {error}", "check aX; it is retried"
                self._shared.incidents.report(agent.name, "catch_up_failing", message, fix)

    async def _list(self, behind: set[Agent]) -> None:
        """Catch up the agents that are `behind`, or with none, sweep for all."""
        agents, http = behind or set(self.agents), self._shared.http
        began = time.time()
        found = await self._fetch(agents)
        newest = float("inf") if behind else began + http.clock.offset_s - _EVENT_DUE_S
        missed = 0
        for agent in agents & self.agents.keys():
            cursor, joined = self._cursor(agent), self.agents[agent]
            listed = [
                (message, False)
                for message in reversed(found.get(agent, ()))
                if cursor < message.sent_at <= newest and self._threads.heard_as(message.id) <= joined
            ]
            if not behind:
                missed += sum(not self._shared.mailbox.has_job(agent.name, each.id) for each, _ in listed)
            await self._hand_over(agent, listed, began + http.clock.offset_s)
            self._advance_cursor(agent, max(cursor, began + http.clock.offset_s - _OVERLAP_S))
        if not behind:
            self._sweep_at = time.monotonic() + SWEEP_S
            self._shared.mailbox.save_note("clock_offset", http.clock.offset_s)
        if missed:
            log.warning("stream_missed_messages", space_id=self._space_id, count=missed)
            self._sweep_at = time.monotonic() + SWEEP_S / 6
            self._on_missed_events()

    async def _fetch(self, agents: set[Agent]) -> dict[Agent, list[Message]]:
        """Each agent's mentions, newest first."""
        http = self._shared.http
        if not http.clock.is_precise and any(agent.ledger.record.cursor is None for agent in agents):
            await self._pick_client().page(self._space_id, None)  # for aX's time, which places a first start
        since = max(min(map(self._cursor, agents)), http.now() - HISTORY_DAYS * 86400)
        found: dict[Agent, list[Message]] = {}
        async for _, row in rows_since(self._pick_client, self._space_id, since):
            message = row.as_message(self._space_id)
            self._threads.remember(message)
            for agent in self._named(message.addressed) & agents:
                found.setdefault(agent, []).append(message)
        return found

    async def _hand_over(self, agent: Agent, listed: list[tuple[Message, bool]], listed_at: float) -> None:
        # After a second gap, live mentions from beyond it must wait for the next listing.
        limit = listed_at if agent in self._behind else float("inf")
        waiting = self._waiting.get(agent, [])
        due = [(message, True) for message in waiting if message.sent_at <= limit]
        waiting[:] = [message for message in waiting if message.sent_at > limit]
        for count, (message, live) in enumerate(sorted(listed + due, key=lambda pair: pair[0].sent_at), 1):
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
