"""aX's switches: one agent's control state, and the platform's emergency stop. No event announces them."""

import asyncio
import contextlib
from collections.abc import Callable

from axsupervisor.ax.errors import AxError, NeedsLogin
from axsupervisor.core.model import Control, Identity
from axsupervisor.host.clock import Clock
from axsupervisor.host.tasks import Routine, Tasks
from axsupervisor.relay.directory import Directory
from axsupervisor.relay.session import Session
from axsupervisor.store.store import Store

_SIBLING_S = 1.0  # how long a kill may wait to learn whether the queue is dropped or parked
_EMERGENCY_S = 7.5  # so with every second round of the tick


class ControlState:
    def __init__(
        self,
        session: Session,
        directory: Directory,
        *,
        tasks: Tasks,
        store: Store,
        clock: Clock,
        on_change: Callable[[], None],
    ) -> None:
        self._session = session
        self._record = session.record
        self._directory = directory
        self._store = store
        self._clock = clock
        self._on_change = on_change
        self._reading = Routine(tasks, self._read_while_asked)
        self._waiters: list[asyncio.Future[bool]] = []
        self._hint: Control | None = None
        self._enabled_at = 0.0  # uptime at which a read began that showed it on
        self.asked_at = float("-inf")
        self.was_tried = False  # since the daemon started or the host woke
        self.trouble: str | None = None

    @property
    def is_blind(self) -> bool:
        """Whether no token is left that could read this agent's switch."""
        return self._session.credentials.is_rejected and not self._directory.has_sibling(self._session)

    @property
    def awaits_first_read(self) -> bool:
        return not (self.was_tried or self._reading.is_running)

    def poll(self) -> None:
        if self._session.identity:
            self._reading.start()

    def read(self) -> asyncio.Future[bool]:
        """Whether a read that starts from now on succeeds."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._reading.start()
        return waiter

    def hear(self, hint: Control, asked_at: float) -> None:
        """From a presence list, where only "off" is sure."""
        if hint.is_off and asked_at > self._enabled_at:
            self._apply(hint, asked_at)
        elif hint != self._record.control:
            self._hint = hint
            self.poll()
        elif not self._reading.is_running:
            self._apply(hint, asked_at)

    async def _read_while_asked(self) -> None:
        while True:
            waiters, self._waiters, succeeded = self._waiters, [], False
            try:
                succeeded = await self._read_once()
            finally:
                for waiter in waiters:
                    if not waiter.done():
                        waiter.set_result(succeeded)
            if not self._waiters:
                return

    async def _read_once(self) -> bool:
        if not (identity := self._session.identity):
            return False
        hint, self._hint, now = self._hint, None, self._clock.now()
        self.asked_at = now.uptime
        try:
            control = await self._ask(identity)
        except AxError as error:
            if hint and hint.is_off:
                self._record.control = hint
            elif self._record.control.is_over(self._clock.now().ax):
                self._record.control = Control()
            self.trouble = None if isinstance(error, NeedsLogin) else str(error)
            self.was_tried = True
            self._on_change()
            return False
        self._apply(control.with_details(hint, self._record.control, now.ax), now.uptime)
        return True

    async def _ask(self, identity: Identity) -> Control:
        session = self._session
        if not session.credentials.is_fresh:  # a renewal can be refused, or queue for minutes
            session.credentials.maintain()
            with contextlib.suppress(AxError):
                return await self._directory.control_by_sibling(session, identity)
        try:
            control = await session.client.control(identity.agent_id)
        except AxError as error:
            if error.is_masked and self._record.control_gave_json and await session.client.is_locked_out():
                return await self._behind_the_mask(identity)
            raise
        if not self._record.control_gave_json:
            self._record.control_gave_json = True
            self._store.save_agent(self._record)
        return control

    async def _behind_the_mask(self, identity: Identity) -> Control:
        with contextlib.suppress(AxError, TimeoutError):
            async with asyncio.timeout(_SIBLING_S):
                if (seen := await self._directory.control_by_sibling(self._session, identity)).disabled:
                    return seen
        return self._record.control if self._record.control.disabled else Control(locked_out=True)

    def _apply(self, control: Control, asked_at: float) -> None:
        if not control.is_off:
            self._enabled_at = asked_at
        if control != self._record.control or self.trouble or not self.was_tried:
            self._record.control, self.trouble, self.was_tried = control, None, True
            self._store.save_agent(self._record)
            self._on_change()


class EmergencyStop:
    """The whole host shares one read of it."""

    def __init__(
        self, directory: Directory, tasks: Tasks, store: Store, clock: Clock, on_change: Callable[[], None]
    ) -> None:
        self._directory = directory
        self._store = store
        self._clock = clock
        self._on_change = on_change
        self._reading = Routine(tasks, self._read)
        self._due = 0.0
        self.reason = store.reader.note("emergency_stop", str)  # while it is on
        self.was_tried = False  # since the daemon started or the host woke
        self.trouble: str | None = None

    def poll(self) -> None:
        """If that is due."""
        if not self.was_tried or self._clock.now().uptime >= self._due:
            self._reading.start()

    async def _read(self) -> None:
        if not self._directory.usable():
            return
        asker, before = self._directory.pick(), (self.reason, self.was_tried)
        self._due = self._clock.now().uptime + _EMERGENCY_S
        try:
            self.reason, self.trouble = await asker.client.emergency_stop(), None
        except AxError as error:
            if error.may_mean_disabled and await _is_shut_out(asker):
                self._due = 0.0  # another can ask
                return
            self.trouble = str(error)
        self.was_tried = True
        if before != (self.reason, True):
            self._store.save_note("emergency_stop", self.reason)
            self._on_change()


async def _is_shut_out(session: Session) -> bool:
    try:
        return bool(session.identity and (await session.client.control(session.identity.agent_id)).disabled)
    except AxError as error:
        return error.is_masked and session.record.control_gave_json
