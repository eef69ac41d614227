"""Reads the control state of a space's idle agents, with one presence list where that is cheaper.

A working agent reads its own, every second.
"""

import asyncio
import contextlib
from collections.abc import Collection
from functools import partial

from axsupervisor.ax.errors import AxError
from axsupervisor.core.model import Control
from axsupervisor.host.clock import Clock
from axsupervisor.host.tasks import Routine, Tasks
from axsupervisor.relay.directory import Directory, listed_controls
from axsupervisor.relay.intake import Intake

_AGENTS_WORTH_A_LIST = 3
_READ_LATELY_S = 1.1
_GATHER_S = 0.02


class Polling:
    def __init__(
        self, space_id: str, members: Collection[Intake], tasks: Tasks, clock: Clock, directory: Directory
    ) -> None:
        self._space_id = space_id
        self._members = members
        self._tasks = tasks
        self._clock = clock
        self._directory = directory
        self.first_look = Routine(tasks, self._take_first_look)

    def poll_idle(self) -> None:
        now = self._clock.now().uptime
        self._poll([each for each in self._members if now - each.control.asked_at > _READ_LATELY_S])

    async def _take_first_look(self) -> None:
        """At what has not been read since the start or a sleep. Agents that sign in together share it."""
        await asyncio.sleep(_GATHER_S)
        unread = (each for each in self._members if each.control.awaits_first_read)
        self._poll([each for each in unread if each.session.credentials.is_fresh])

    def _poll(self, members: list[Intake]) -> None:
        # With few tokens to spread them over, the lists would eat the budget for replies.
        usable = len(self._directory.usable(self._space_id))
        lack_tokens = any(not each.session.credentials.is_fresh for each in members)
        if min(len(members), usable) >= _AGENTS_WORTH_A_LIST or (usable and lack_tokens):
            self._tasks.start(partial(self._read_list, members))
        else:
            for each in members:
                each.control.poll()

    async def _read_list(self, members: list[Intake]) -> None:
        asked_at = self._clock.now().uptime
        controls: dict[str, Control] = {}
        with contextlib.suppress(AxError, TimeoutError):
            async with asyncio.timeout(1):
                controls = await listed_controls(self._directory.pick(self._space_id).client, self._space_id)
        for each in members:
            with self._tasks.carrying_on():
                if each.session.identity and (hint := controls.get(each.session.identity.agent_id)):
                    each.control.hear(hint, asked_at)
                else:
                    each.control.poll()
