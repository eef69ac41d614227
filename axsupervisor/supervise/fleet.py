"""All of a host's agents: adds, changes and removes them, and seats each as who aX says it is."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog
from msgspec.structs import replace

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import UsageError
from axsupervisor.core.facts import AgentFacts
from axsupervisor.core.mention import State
from axsupervisor.core.model import Identity
from axsupervisor.core.names import fold_name, suggestion
from axsupervisor.core.text import one_line
from axsupervisor.host.markers import LocalSwitches, Scan
from axsupervisor.host.process import Processes
from axsupervisor.host.tasks import Changes, Tasks
from axsupervisor.relay.control import EmergencyStop
from axsupervisor.relay.directory import Directory
from axsupervisor.relay.space import Space
from axsupervisor.store.store import Store
from axsupervisor.store.switch_log import SwitchLog
from axsupervisor.supervise.agent import Agent
from axsupervisor.supervise.health import Health

log = structlog.get_logger()
_LAST_POSTS_S = 10.0


class Fleet:
    def __init__(
        self,
        agents: dict[str, Agent],
        new_agent: Callable[[AgentSpec, Tasks, Callable[[Agent, AgentFacts], None]], Agent],
        new_space: Callable[[str, Tasks, Callable[[], None]], Space],
        *,
        tasks: Tasks,
        store: Store,
        processes: Processes,
        switch_log: SwitchLog,
        directory: Directory,
        emergency: EmergencyStop,
        local_switches: LocalSwitches,
        health: Health,
    ) -> None:
        """It fills `agents`, which others only read."""
        self.agents = agents
        self._new_agent = new_agent
        self._new_space = new_space
        self._tasks = tasks
        self._store = store
        self._processes = processes
        self._switch_log = switch_log
        self._directory = directory
        self._emergency = emergency
        self._local_switches = local_switches
        self._health = health
        self.spaces: dict[str, Space] = {}
        self.changes = Changes()
        self.stray_switches: tuple[str, ...] = ()
        self.orphaned_queues: tuple[tuple[str, int], ...] = ()
        self.marker_paths: set[str] = set()
        self.pause_dirs: set[str] = set()
        self._busy: set[Agent] = set()
        self._specs: dict[str, AgentSpec] = {}
        self.is_stopping = False

    def find(self, written: str) -> Agent:
        if agent := self.agents.get(fold_name(written)):
            return agent
        advice = suggestion(written, list(self.agents)) or "; `axsupervisor status` lists them"
        raise UsageError(f'there is no agent "{one_line(written, 60)}"{advice}')

    def each(self, act: Callable[[Agent], object], agents: list[Agent] | None = None) -> None:
        """A fault in one agent must not keep the rest waiting."""
        for agent in list(self.agents.values()) if agents is None else agents:
            with self._tasks.carrying_on():
                act(agent)

    def configure(
        self, specs: dict[str, AgentSpec], *, now: bool = False
    ) -> tuple[list[str], list[str], list[str]]:
        """Touch only the agents whose settings changed. Returns those added, changed and removed."""
        before, self._specs, scan = self._specs, specs, self._local_switches.scan()
        for name, agent in list(self.agents.items()):
            if name in specs:
                agent.configure(specs[name])
            else:
                self._retire(agent, "it was removed from the config")
            if now and (agent.leaving or agent.crew.is_outdated):
                agent.interrupt(agent.leaving or "it was restarted")
        for name in [name for name in specs if name not in self.agents]:
            self._add(specs[name]).start(scan)
        self._take_stock()
        return (
            [name for name in specs if name not in before],
            [name for name in specs if name in before and specs[name] != before[name]],
            [name for name in before if name not in specs],
        )

    def read_switches(self) -> None:
        scan = self._local_switches.scan()
        is_blank = scan.is_blank(self.pause_dirs, self.marker_paths)
        self._obey(
            [agent for agent in self.agents.values() if agent.switchboard.differs(scan, is_blank)], scan
        )
        self.stray_switches = tuple(scan.without_effect(self.agents))

    def on_emergency_change(self) -> None:
        self._obey(list(self.agents.values()), None)
        self.each(Agent.wake)

    def _obey(self, agents: list[Agent], scan: Scan | None) -> None:
        with self._processes.ending_together():
            self.each(lambda agent: agent.kill_if_off(scan), agents)
        self.each(lambda agent: agent.obey(None), agents)

    def tick(self, *, is_round: bool) -> bool:
        """An agent at rest only keeps its session. Returns whether any was not at rest."""
        due = list(self._busy)
        if is_round:
            others = [agent for agent in self.agents.values() if agent not in self._busy]
            due += (agent for agent in others if agent.has_upkeep or self._health.has_any(agent.name))
            self.each(lambda agent: agent.session.tick(), others)
        if due:
            self.read_switches()
            self.each(Agent.tick, due)
        for space in list(self.spaces.values()):
            with self._tasks.carrying_on():
                space.tick(is_round=is_round)
        if is_round or not self._emergency.was_tried:
            self._emergency.poll()
        return bool(due)

    def resume(self) -> None:
        """After a sleep, what is known of aX is stale."""
        self._emergency.was_tried = False
        for agent in self.agents.values():
            agent.control.was_tried = False
            agent.session.resume()
            agent.wake()
        for space in self.spaces.values():
            space.reconnect()

    async def stop(self, drain_s: float, is_urgent: Callable[[], bool]) -> None:
        """Let running turns finish, end what is left, and post the last replies."""
        agents, why = self.agents.values(), "the daemon is stopping"
        self.is_stopping = True
        self.each(lambda agent: agent.leave(why))
        await self.changes.until(lambda: is_urgent() or not any(agent.attempts for agent in agents), drain_s)
        self.each(lambda agent: agent.interrupt("the daemon was stopped"))
        grace_s = max((agent.spec.kill_grace for agent in agents), default=0)
        await self.changes.until(lambda: all(map(_has_ended, agents)), grace_s + 8)
        if not self._store.is_failing:
            await self.changes.until(lambda: not any(map(_is_posting, agents)), 3)
        for space in self.spaces.values():
            space.close()
        self.each(Agent.close)
        # Leaving in the middle of a refresh would lose the login.
        await asyncio.gather(*(agent.session.credentials.settle() for agent in agents))

    # Coming and going

    def _add(self, spec: AgentSpec) -> Agent:
        agent = self.agents[spec.name] = self._new_agent(spec, self._tasks.child(), self._on_agent_change)
        return agent

    def _retire(self, agent: Agent, why: str, rename: tuple[str, str] | None = None) -> None:
        """If the config has its name by the time that it is gone, it is built anew from the store."""
        if not agent.leaving:
            agent.leave(why)
            self._tasks.start(partial(self._see_off, agent, rename))

    async def _see_off(self, agent: Agent, rename: tuple[str, str] | None) -> None:
        await self.changes.until(partial(_has_ended, agent))
        await self.changes.until(lambda: not _is_posting(agent), _LAST_POSTS_S)
        self._unseat(agent)
        agent.close()
        self._busy.discard(agent)
        self.changes.notify()
        await agent.session.credentials.settle()
        await self._store.committed()
        if rename:
            self._store.rename_agent(*rename)
            self._switch_log.forget(agent.name)
            self._switch_log.forget(rename[0])
            await self._switch_log.save()
        await self._store.durable()
        if self.is_stopping:
            return
        del self.agents[agent.name]
        if agent.name in self._specs:
            self._add(self._specs[agent.name]).start(self._local_switches.scan())
        else:
            log.info("agent_removed", agent=agent.name, queue_kept=agent.inbox.queued)
        self._take_stock()
        self.each(Agent.wake)  # another may have waited for its identity

    def _take_stock(self) -> None:
        places = [agent.switchboard.places for agent in self.agents.values()]
        self.marker_paths = {path for each in places for path in each.markers}
        self.pause_dirs = {each.pause_dir for each in places if each.pause_dir}
        reader = self._store.reader
        absent = (name for name in reader.agent_names() if name not in self.agents)
        self.orphaned_queues = tuple(
            (name, count) for name in absent if (count := reader.count(name, State.QUEUED))
        )
        self._health.keep_only(self.agents)

    # Identities

    def _on_agent_change(self, agent: Agent, facts: AgentFacts) -> None:
        if not agent.leaving:
            self._place(agent)
        if agent.space and agent.session.is_usable:
            agent.space.tokens.notify()
            if not self._emergency.was_tried:
                self._emergency.poll()
        if agent.space and agent.control.awaits_first_read and agent.session.credentials.is_fresh:
            agent.space.polling.first_look.start()
        (self._busy.add if agent.is_busy else self._busy.discard)(agent)
        self._health.review_agent(facts)
        self.changes.notify()

    def _place(self, agent: Agent) -> None:
        """What is stored belongs to the aX agent, whatever the config calls it."""
        session, name, stored = agent.session, agent.name, agent.record.identity
        if (identity := session.found or stored) is None or identity == session.identity:
            return
        if session.identity and replace(identity, owner_name=session.identity.owner_name) == session.identity:
            session.serve_as(identity)
            return
        self._unseat(agent)
        holder = self._holder_of(identity.agent_id, agent)
        if stored and stored.agent_id != identity.agent_id:
            session.serve_as(None)
            self._retire(agent, "its token is for another agent now", (name, f"{name}~{stored.agent_id[:8]}"))
            agent.interrupt("its token is for another agent now")
        elif holder:
            session.serve_as(None, twin=None if holder.leaving else holder.name)
        elif not stored and (earlier := self._earlier_name(identity.agent_id)):
            self._retire(agent, f"it takes over what is stored for {earlier}", (earlier, name))
        else:
            self._seat(agent, identity)

    def _holder_of(self, agent_id: str, besides: Agent) -> Agent | None:
        for other in self.agents.values():
            stored = other.record.identity
            if (
                other is not besides
                and stored
                and stored.agent_id == agent_id
                and (other.space or other.leaving)
            ):
                return other
        return None

    def _earlier_name(self, agent_id: str) -> str | None:
        return next((name for name in self._store.reader.names_of(agent_id) if name not in self.agents), None)

    def _seat(self, agent: Agent, identity: Identity) -> None:
        agent.session.serve_as(identity)
        self._directory.sessions[identity.agent_id] = agent.session
        if (space_id := identity.space_id) not in self.spaces:
            self.spaces[space_id] = self._new_space(
                space_id, self._tasks.child(), partial(self.each, Agent.wake)
            )
        agent.space = self.spaces[space_id]
        agent.space.join(agent.intake, identity)

    def _unseat(self, agent: Agent) -> None:
        if space := agent.space:
            del self._directory.sessions[space.members[agent.intake].agent_id]
            space.leave(agent.intake)
            agent.space = None
            if not space.members:
                self.spaces.pop(space.id).close()


def _has_ended(agent: Agent) -> bool:
    return not agent.attempts and agent.crew.is_vacant and agent.has_settled


def _is_posting(agent: Agent) -> bool:
    return bool(agent.outbox.posts) and agent.outbox.is_at_work
