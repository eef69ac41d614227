"""All of a host's agents: adds, changes and removes them, and keeps each in its space."""

import asyncio
import os
import time
from functools import partial

import structlog

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import UsageError
from axsupervisor.core.lifecycle import Event, Phase
from axsupervisor.core.model import Identity
from axsupervisor.core.names import fold_name, suggestion
from axsupervisor.core.switches import Gate
from axsupervisor.core.text import one_line
from axsupervisor.daemon.agent import Agent
from axsupervisor.daemon.backend import BackendPoller
from axsupervisor.daemon.shared import Shared
from axsupervisor.daemon.space import Space
from axsupervisor.daemon.threads import Threads
from axsupervisor.host.markers import places_of

log = structlog.get_logger()
_LAST_POSTS_S = 10.0


class Fleet:
    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.agents: dict[str, Agent] = {}
        self.spaces: dict[str, Space] = {}
        self._seats: dict[Agent, Identity] = {}
        self._leaving: dict[Agent, asyncio.Future[None]] = {}
        self._threads = Threads(shared.mailbox.history)
        self._backend = BackendPoller(shared, self.spaces, self.agents.values())
        self._marker_paths: set[str] = set()
        self._pause_dirs: set[str] = set()

    def find(self, written: str) -> Agent:
        if agent := self.agents.get(fold_name(written)):
            return agent
        advice = suggestion(written, list(self.agents)) or "; `axsupervisor status` lists them"
        raise UsageError(f'there is no agent "{one_line(written, 60)}"{advice}')

    @property
    def is_at_rest(self) -> bool:
        return all(agent.is_at_rest for agent in self.agents.values()) and not self.shared.processes.count

    def is_off(self, name: str) -> bool:
        return name in self.agents and self.agents[name].state.gate is Gate.DISABLED

    def space_of(self, agent: Agent) -> Space | None:
        seat = self._seats.get(agent)
        return self.spaces[seat.space_id] if seat else None

    def configure(self, specs: dict[str, AgentSpec], *, now: bool = False) -> dict[str, list[str]]:
        """Touch only the agents whose settings changed, and say which those were."""
        changes: dict[str, list[str]] = {"added": [], "changed": [], "removed": []}
        for name, agent in self.agents.items():
            if name not in specs and not agent.is_removed:
                agent.is_removed = True
                changes["removed"].append(name)
            if agent.is_removed and now and name not in specs:
                agent.step(Event.STOP, "it was removed from the config")
        scan = self.shared.local_switches.scan()
        for name, spec in specs.items():
            if name not in self.agents:
                agent = self.agents[name] = Agent(spec, self.shared, self._threads, self._on_link_change)
                agent.start(scan)
                changes["added"].append(name)
                continue
            agent = self.agents[name]
            if agent.is_removed or spec != (agent.next_spec or agent.spec) or (now and agent.next_spec):
                agent.is_removed = False
                self._leaving.pop(agent, None)
                agent.switchboard.places = places_of(spec, self.shared.paths)
                agent.restart(spec, now=now)
                changes["changed"].append(name)
            agent.link.credentials.notice_new_file()
        self._retire_removed(time.monotonic())
        places = [agent.switchboard.places for agent in self.agents.values()]
        self._marker_paths = {path for each in places for path in each.markers}
        self._pause_dirs = {each.pause_dir for each in places if each.pause_dir}
        return changes

    def directories_to_watch(self) -> set[str]:
        paths = self.shared.paths
        files = (paths.config_file, paths.env_file, *self._marker_paths)
        # A link's target changes in its own directory, and the link in this one.
        targets = (os.path.realpath(path) for path in files if os.path.islink(path))
        return {*self._pause_dirs, *map(os.path.dirname, (*files, *targets))}

    def read_switches(self) -> None:
        scan = self.shared.local_switches.scan()
        is_blank = scan.is_blank(self._pause_dirs, self._marker_paths)
        changed = [agent for agent in self.agents.values() if agent.switchboard.differs(scan, is_blank)]
        for agent in changed:
            agent.kill_if_off(scan)
        for agent in changed:
            agent.apply_switches(scan)
        if strays := scan.without_effect(self.agents):
            message = "; ".join(strays[:5]) + (f"; and {len(strays) - 5} more" if len(strays) > 5 else "")
            fix = "it stops nothing: correct it or remove it"
            self.shared.incidents.report("", "stray_switch", message, fix, "warning")
        else:
            self.shared.incidents.clear("", "stray_switch")

    def tick(self, now: float, *, is_thorough: bool) -> None:
        for agent in self.agents.values():
            if is_thorough or not agent.is_at_rest:
                agent.tick(now)
        for space in self.spaces.values():
            space.intake.tick(now)
        self._backend.tick(now, is_idle_round=is_thorough)
        self._retire_removed(now)

    def resume(self) -> None:
        """After a sleep, connections are dead and what is known of aX is stale."""
        self.shared.http.close()
        self.shared.emergency_tried = self.shared.http.clock.is_precise = False
        for agent in self.agents.values():
            agent.link.control_tried = False
            agent.link.credentials.retry_now()
            agent.link.credentials.maintain()
            agent.link.beat(at_once=True)
        for space in self.spaces.values():
            space.reconnect()
        self._backend.first_look()

    def _on_link_change(self, agent: Agent) -> None:
        if self.agents.get(agent.name) is not agent or agent in self._leaving:
            return
        identity, seat = agent.ledger.record.identity, self._seats.get(agent)
        if identity != seat:
            self._unseat(agent)
            if identity:
                self._seat(agent, identity)
        if space := self.space_of(agent):
            space.on_agent_change(agent)
            if not (agent.link.control_tried and self.shared.emergency_tried):
                self._backend.first_look()

    def _seat(self, agent: Agent, identity: Identity) -> None:
        holder = self.shared.local_agent_ids.setdefault(identity.agent_id, agent.name)
        agent.link.twin = None if holder == agent.name else holder
        if agent.link.twin:
            message = (
                f"its token is for @{identity.handle}, as {holder}'s is, and both would answer every mention"
            )
            self.shared.incidents.report(
                agent.name, "same_identity", message, f"run `axsupervisor login {agent.name}`"
            )
            return
        self.shared.incidents.clear(agent.name, "same_identity")
        self._seats[agent] = identity
        if identity.space_id not in self.spaces:
            self.spaces[identity.space_id] = Space(identity.space_id, self.shared, self._threads)
        space = self.spaces[identity.space_id]
        space.intake.add(agent, (identity.handle, identity.agent_id))
        if space.is_live:
            space.intake.catch_up([agent])

    def _unseat(self, agent: Agent) -> None:
        if seat := self._seats.pop(agent, None):
            del self.shared.local_agent_ids[seat.agent_id]
            space = self.spaces[seat.space_id]
            space.intake.remove(agent)
            if not space.agents:
                self.spaces.pop(seat.space_id).close()
            for twin in [other for other in self.agents.values() if other.link.twin == agent.name]:
                twin.on_link_change()

    def _retire_removed(self, now: float) -> None:
        for agent in [
            agent for agent in self.agents.values() if agent.is_removed and agent not in self._leaving
        ]:
            if agent.state.phase is Phase.IDLE and not agent.runner.is_vacant:
                agent.step(Event.STOP)
            elif agent.state.phase is Phase.IDLE and (
                not agent.delivery.posts or now - agent.last_busy_at > _LAST_POSTS_S
            ):
                self._unseat(agent)
                agent.delivery.pause()
                # It stays until the store has caught up, or adding it back would load a stale queue.
                self._leaving[agent] = stored = self.shared.mailbox.durable()
                stored.add_done_callback(partial(self._forget, agent))

    def _forget(self, agent: Agent, stored: asyncio.Future[None]) -> None:
        if self._leaving.get(agent) is stored:
            del self._leaving[agent], self.agents[agent.name]
            agent.delivery.pause()
            agent.log_file.close()
            self.shared.processes.containment.release(agent.runner.tree)
            self.shared.incidents.forget(agent.name)
            log.info("agent_removed", agent=agent.name, queue_kept=len(agent.ledger.queue))
