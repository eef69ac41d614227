"""One aX space: a single event stream for all of its agents, kept open with whichever token works."""

import asyncio
import os
import time

import structlog
from httpx_sse import ServerSentEvent

from axsupervisor.ax import wire
from axsupervisor.ax.client import Client
from axsupervisor.ax.errors import AxError
from axsupervisor.core import pacing
from axsupervisor.core.backoff import retry_delay
from axsupervisor.core.jsondata import loads
from axsupervisor.core.text import one_line
from axsupervisor.daemon.agent import Agent
from axsupervisor.daemon.intake import Intake
from axsupervisor.daemon.shared import Shared
from axsupervisor.daemon.threads import Threads

log = structlog.get_logger()
# Three of aX's keep-alives, which come every 15 s.
_SILENCE_S = float(os.environ.get("AXSUPERVISOR_STREAM_SILENCE", 45))
_LASTED_S = 3.0


class Space:
    def __init__(self, space_id: str, shared: Shared, threads: Threads) -> None:
        self.id = space_id
        self._shared = shared
        self.intake = Intake(space_id, shared, threads, self.pick_client, self.reconnect)
        self.agents = self.intake.agents
        self.is_live = False
        self.malformed_events = 0
        self._turn = 0
        self._token_ready = asyncio.Event()
        self._task = shared.tasks.spawn(self._keep_listening())

    def usable_agents(self) -> list[Agent]:
        """Those whose token aX should accept."""
        return [
            agent
            for agent in self.agents
            if agent.link.signed_in
            and agent.link.credentials.is_fresh
            and not agent.ledger.record.control.disabled
        ]

    def pick_agent(self) -> Agent:
        """A different one each time, which spreads the load and steps past a bad or throttled token."""
        usable = self.usable_agents()
        if not usable:
            raise AxError("no agent in the space has a token that aX accepts", code="no_token")
        self._turn += 1
        first = self._turn % len(usable)
        if usable[first].link.client.has_room(pacing.LISTING):
            return usable[first]
        return min(usable, key=lambda agent: agent.link.client.wait_s(pacing.LISTING))

    def pick_client(self) -> Client:
        return self.pick_agent().link.client

    def on_agent_change(self, agent: Agent) -> None:
        if agent.link.credentials.is_fresh:
            self._token_ready.set()
        if self.is_live:
            self._shared.incidents.clear(agent.name, "stream_down")

    def reconnect(self) -> None:
        self._task.cancel()
        self.is_live = False
        self._task = self._shared.tasks.spawn(self._keep_listening())

    def close(self) -> None:
        self._task.cancel()
        self.intake.close()

    async def _keep_listening(self) -> None:
        failures = 0
        while True:
            while not self.usable_agents():
                self._token_ready.clear()
                await self._token_ready.wait()
            began, asked_to_wait_s = time.monotonic(), 0.0
            try:
                await self.pick_client().listen(self.id, _SILENCE_S, self._on_event)
                trouble = "aX closed it"
            except AxError as error:
                trouble = str(error)
                self.malformed_events += error.code == "event_too_large"
                # After a 429 the pacer holds back that agent alone, and another may connect.
                asked_to_wait_s = 0.0 if error.status == 429 else error.retry_after_s
            except Exception as error:  # whatever one event does, the agents must not go deaf
                self._shared.tasks.on_error(error)
                trouble = f"the daemon hit an internal error ({type(error).__name__})"
            was_live, self.is_live = self.is_live, False
            failures = 0 if was_live and time.monotonic() - began >= _LASTED_S else failures + 1
            log.warning("stream_lost" if was_live else "stream_refused", space_id=self.id, reason=trouble)
            if not was_live:
                self._report_down(trouble)
            await asyncio.sleep(max(asked_to_wait_s, retry_delay(failures, 0.1, 15) if failures else 0))

    def _report_down(self, trouble: str) -> None:
        message = f"its event stream is down: {trouble}"
        for agent in self.agents:
            fix = "check the network and base_url; it reconnects and catches up by itself"
            self._shared.incidents.report(agent.name, "stream_down", message, fix)

    def _on_event(self, event: ServerSentEvent) -> None:
        if not self.is_live:
            self._on_connected()
        try:
            self._route(event.event, event.data)
        except (ValueError, KeyError, TypeError) as error:
            self.malformed_events += 1
            fix = "it is skipped, and a mention in it is found by listing"
            kind = one_line(event.event, 40)
            log.warning("malformed_event", kind=kind, problem=one_line(str(error)), fix=fix)
            self.intake.sweep_soon()

    def _on_connected(self) -> None:
        self.is_live = True
        log.info("stream_connected", space_id=self.id)
        for agent in self.agents:
            self._shared.incidents.clear(agent.name, "stream_down")
        self.intake.catch_up(self.agents)

    def _route(self, kind: str, data: str) -> None:
        # A `mention` event repeats its `message` event, less the parent.
        if kind == "message":
            self.intake.on_live(wire.parse_message_event(data, self.id))
        elif kind == "ping":
            self._shared.http.clock.observe(wire.parse_time(loads(data)["timestamp"]), None, time.time())
        elif kind == "agent_placement_changed" and (agent := self.intake.by_key.get(loads(data)["agent_id"])):
            agent.link.moved()
