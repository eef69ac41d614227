"""Lists a space's messages, to find what its stream did not bring.

The stream is best-effort and has no replay. So an agent's cursor moves only past what a listing has
covered: after each connect, and once a minute regardless. Rows are stored as they come, newest first,
and the agent's queue waits until the oldest is in.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping

import structlog

from axsupervisor.ax.client import Page
from axsupervisor.ax.errors import AxError
from axsupervisor.ax.listing import rows_since
from axsupervisor.ax.tasks import newest_tasks
from axsupervisor.ax.wire import Row
from axsupervisor.core.backoff import retry_delay
from axsupervisor.core.model import Message
from axsupervisor.core.tasks import first_wake
from axsupervisor.host.clock import Clock
from axsupervisor.host.tasks import Routine, Tasks
from axsupervisor.relay.directory import Directory
from axsupervisor.relay.intake import Intake
from axsupervisor.relay.threads import Threads
from axsupervisor.store.store import HISTORY_DAYS, Store

log = structlog.get_logger()
SWEEP_S = 60.0
_OVERLAP_S = 5.0  # aX stamps a message before it commits it
_EVENT_DUE_S = 2.0  # a sweep leaves younger rows to their live events, which overrule a listing
_TRIES_IN_ORDER = 4  # failed listings, after which live mentions stop waiting for older ones
_WAIT_IN_ORDER_S = 10.0  # nor do they wait out a longer Retry-After
_CONTROL_WAIT_S = 2.0
_TASKS_WAIT_S = 2.0
_AFTER_A_FAULT_S = 1.0


class CatchUp:
    def __init__(
        self,
        space_id: str,
        members: Mapping[str, Intake],
        *,
        tasks: Tasks,
        store: Store,
        clock: Clock,
        threads: Threads,
        directory: Directory,
        on_missed_events: Callable[[], None],
    ) -> None:
        """`members` are by handle and by id."""
        self._space_id = space_id
        self._members = members
        self._tasks = tasks
        self._store = store
        self._clock = clock
        self._threads = threads
        self._directory = directory
        self._on_missed_events = on_missed_events
        self._behind: set[Intake] = set()
        self._fell_behind = asyncio.Event()
        self._retry_after = 0.0
        self._sweep_at = clock.now().uptime + SWEEP_S
        self._listing = Routine(tasks, self._list_until_current)

    def begin(self, intakes: Iterable[Intake]) -> None:
        keeps_order = self._retry_after - self._clock.now().uptime <= _WAIT_IN_ORDER_S
        for intake in intakes:
            self._behind.add(intake)
            intake.fell_behind(keeps_order=keeps_order)
        self._fell_behind.set()
        self._listing.start()

    def sweep_soon(self) -> None:
        self._sweep_at = min(self._sweep_at, self._clock.now().uptime + _EVENT_DUE_S + 0.5)

    def tick(self) -> None:
        if self._clock.now().uptime >= self._sweep_at:
            self._listing.start()

    async def _list_until_current(self) -> None:
        while self._behind or self._clock.now().uptime >= self._sweep_at:
            behind, self._behind = self._behind, set()
            if not behind:
                self._sweep_at = self._clock.now().uptime + SWEEP_S
            try:
                await self._list(behind)
            except AxError as error:  # the cursors stay, so the next sweep covers it
                self._give_up_on_order(error)
            except Exception as error:
                self._tasks.on_error(error)
                await asyncio.sleep(_AFTER_A_FAULT_S)
                self.begin(behind)

    async def _read_page(self, before: str | None) -> Page:
        """Retried in place, or a long gap might never get through an unsteady connection."""
        failures = 0
        while self._store.is_backlogged:
            await self._store.committed()
        while True:
            try:
                return await self._directory.pick(self._space_id).client.page(self._space_id, before)
            except AxError as error:
                failures += 1
                # After a 429 the pacer holds back that agent alone, and another may ask.
                asked_to_wait_s = 0.0 if error.status == 429 else error.retry_after_s
                if failures >= _TRIES_IN_ORDER or asked_to_wait_s > _WAIT_IN_ORDER_S:
                    self._give_up_on_order(error)
            self._retry_after = self._clock.now().uptime + asked_to_wait_s
            self._fell_behind.clear()
            await asyncio.sleep(asked_to_wait_s)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(retry_delay(failures, 0.5, 15)):
                    await self._fell_behind.wait()
                failures = 0  # the stream is back, so the outage may be over

    def _give_up_on_order(self, error: AxError) -> None:
        for intake in set(self._members.values()):
            intake.listing_failed(None if error.code == "no_token" else str(error))

    async def _list(self, behind: set[Intake]) -> None:
        """Catch up those that are `behind`, or with none, sweep for all."""
        asked_at = self._clock.now().uptime
        self._clock.server.is_precise = False  # so that the answer's date shows if aX's clock was set
        pages = [await self._read_page(None)]
        now, intakes = self._clock.now(), set(self._members.values())
        listed_at = now.ax - (now.uptime - asked_at)
        cursors = {intake: intake.cursor(now) for intake in (behind & intakes if behind else intakes)}
        since = min((cursor.list_since(now) for cursor in cursors.values()), default=now.ax)
        answered: set[tuple[Intake, str | None]] = set()
        confirmed: set[Intake] = set()
        missed = 0

        async def read_page(before: str | None) -> Page:
            return pages.pop() if pages else await self._read_page(before)

        async for row in rows_since(read_page, max(since, now.ax - HISTORY_DAYS * 86400)):
            message = self._threads.routed(row.as_message(self._space_id))
            self._threads.remember(message)
            if (author := self._author_of(row)) in cursors and author and author.own_answer_listed(row):
                answered.add((author, row.parent_id))
            if not behind and message.sent_at > listed_at - _EVENT_DUE_S:
                continue
            for intake in {self._members.get(key) for key in message.addressed} & cursors.keys():
                if (
                    intake
                    and not cursors[intake].covers(message.sent_at, now)
                    and self._is_news(intake, message)
                ):
                    missed += not behind and not self._threads.heard_as(message.id)
                    await self._confirm_enabled(intake, confirmed)
                    intake.hear_listed(message, is_answered=(intake, message.id) in answered)
        for message in await self._new_tasks() if behind else ():
            intake = self._members.get(message.addressed[0])
            if intake in cursors and intake and message.sent_at > cursors[intake].list_since(now):
                await self._confirm_enabled(intake, confirmed)
                intake.hear_listed(message, is_answered=False)
        for intake in cursors.keys() & set(self._members.values()):
            # Never beyond the present: a clock that was once wrong must not hide later gaps.
            reached = min(max(cursors[intake].list_since(now), listed_at - _OVERLAP_S), now.ax)
            intake.listed(cursors[intake].moved_to(reached, now), is_current=intake not in self._behind)
        if missed:
            log.warning("stream_missed_messages", space_id=self._space_id, count=missed)
            self._sweep_at = self._clock.now().uptime + SWEEP_S / 6
            self._on_missed_events()

    async def _new_tasks(self) -> list[Message]:
        """One that was created with its assignee leaves no row. If this fails, its first reminder does."""
        tasks = []
        with contextlib.suppress(AxError, TimeoutError):
            async with asyncio.timeout(_TASKS_WAIT_S):
                tasks = await newest_tasks(self._directory.pick(self._space_id).client, self._space_id)
        return [
            first_wake(task, self._space_id, task.assigned_at)
            for task in tasks
            if (intake := self._members.get(task.assignee_id)) and not intake.task_desk.was_woken_for(task)
        ]

    def _author_of(self, row: Row) -> Intake | None:
        return self._members.get(row.agent_id or "") if row.sender_type == "agent" else None

    def _is_news(self, intake: Intake, message: Message) -> bool:
        return self._threads.heard_as(message.id) <= intake.heard_since and intake.is_news(message)

    async def _confirm_enabled(self, intake: Intake, confirmed: set[Intake]) -> None:
        """A listing also names an agent that aX has disabled since the last poll."""
        # Until a first read has been tried, the agent itself waits for one. But a stored break would drop
        # the mention first, even one that was sent after its end.
        has_break_ended = intake.session.record.control.is_over(self._clock.now().ax)
        if intake not in confirmed and (intake.control.was_tried or has_break_ended):
            await asyncio.wait([intake.control.read()], timeout=_CONTROL_WAIT_S)
        confirmed.add(intake)
