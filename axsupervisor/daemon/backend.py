"""Polls aX's switches, since no event announces them.

A working agent's own control state is read every second. Idle agents share one presence list per
space, and the whole host shares one read of the emergency stop.
"""

import asyncio
import contextlib
from collections.abc import Collection

from axsupervisor.ax import wire
from axsupervisor.ax.errors import AxError
from axsupervisor.daemon.agent import Agent
from axsupervisor.daemon.shared import ROUND_S, Shared
from axsupervisor.daemon.space import Space

_BUSY_S = 0.9
_EMERGENCY_S = ROUND_S + 0.5  # so with every second round
_AGENTS_WORTH_A_LIST = 3


class BackendPoller:
    def __init__(self, shared: Shared, spaces: dict[str, Space], agents: Collection[Agent]) -> None:
        self._shared = shared
        self._spaces = spaces
        self._agents = agents
        self._emergency_at = 0.0
        self._emergency_read: asyncio.Task[None] | None = None
        self._first_look_due = False

    def tick(self, now: float, *, is_idle_round: bool) -> None:
        for space in self._spaces.values():
            idle = []
            for agent in space.agents:
                if now - agent.last_busy_at > 1.1 or _awaits_token(agent):
                    idle.append(agent)
                elif now - agent.link.control_asked_at >= _BUSY_S:
                    agent.link.poll_control()
            if is_idle_round:
                self._poll(space, idle)
        is_due = now >= self._emergency_at if is_idle_round else not self._emergency_at
        if is_due and self._poll_emergency():
            self._emergency_at = now + _EMERGENCY_S

    def first_look(self) -> None:
        """Read what has not been read since the start or a sleep. Calls close together share requests."""
        if not self._first_look_due:
            self._first_look_due = True
            asyncio.get_running_loop().call_later(0.02, self._take_first_look)

    def _take_first_look(self) -> None:
        self._first_look_due = False
        for space in self._spaces.values():
            unread = [
                each
                for each in space.agents
                if not each.link.control_tried and each.link.credentials.is_fresh
            ]
            self._poll(space, unread)
        if not self._shared.emergency_tried:
            self._poll_emergency()

    def _poll(self, space: Space, agents: list[Agent]) -> None:
        # With few tokens to spread them over, the lists would eat the budget for replies.
        usable = len(space.usable_agents())
        if min(len(agents), usable) >= _AGENTS_WORTH_A_LIST or (usable and any(map(_awaits_token, agents))):
            self._shared.tasks.spawn(self._read_presence(space, agents))
        else:
            for agent in agents:
                agent.link.poll_control()

    async def _read_presence(self, space: Space, agents: list[Agent]) -> None:
        asked_at, rows = self._shared.http.now(), []
        with contextlib.suppress(AxError, TimeoutError):
            async with asyncio.timeout(1):
                rows = await space.pick_client().presence(space.id)
        controls = {str(row.get("agent_id")): row.get("control") for row in rows}
        for agent in agents:
            try:
                hint = wire.parse_control(
                    controls.get(agent.link.identity.agent_id if agent.link.identity else "")
                )
            except ValueError:
                agent.link.poll_control()
            else:
                agent.link.hear_of_control(hint, asked_at)

    def _poll_emergency(self) -> bool:
        space = next((space for space in self._spaces.values() if space.usable_agents()), None)
        if space is None or (self._emergency_read and not self._emergency_read.done()):
            return False
        self._emergency_read = self._shared.tasks.spawn(self._read_emergency(space.pick_agent()))
        return True

    async def _read_emergency(self, asker: Agent) -> None:
        shared = self._shared
        before = shared.emergency_reason, shared.emergency_tried
        try:
            shared.emergency_reason = await asker.link.client.emergency_stop()
        except AxError as error:
            if error.may_mean_disabled:
                await asker.link.read_control()
            if asker.ledger.record.control.disabled:  # another can ask
                self._emergency_at = 0.0
                return
            message = f"aX's emergency stop cannot be read, so its last known state holds: {error}"
            shared.incidents.report("", "emergency_stop_unreadable", message, "check aX", "warning")
        else:
            shared.incidents.clear("", "emergency_stop_unreadable")
        shared.emergency_tried = True
        if before != (shared.emergency_reason, True):
            shared.mailbox.save_note("emergency_stop", shared.emergency_reason)
            for agent in list(self._agents):
                agent.on_control_change()


def _awaits_token(agent: Agent) -> bool:
    """Among hundreds of agents a renewal can queue for minutes, while only others can ask for it."""
    return agent.link.signed_in and not agent.link.credentials.is_fresh
