"""What the CLI can ask of the daemon. Each method is one command, and its result goes back as JSON."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from axsupervisor.core.errors import Problem, UsageError
from axsupervisor.core.lifecycle import Phase
from axsupervisor.core.model import OPEN_STATES, SETTLED_STATES, Job, JobState
from axsupervisor.core.switches import Gate
from axsupervisor.daemon import snapshot
from axsupervisor.daemon.agent import Agent
from axsupervisor.daemon.fleet import Fleet
from axsupervisor.daemon.reloader import Reloader

_POLL_S = 0.002


class Commands:
    def __init__(self, fleet: Fleet, reloader: Reloader) -> None:
        self._fleet = fleet
        self._reloader = reloader
        self._started_at = time.time()
        self._one_retry_at_a_time = asyncio.Lock()

    def _chosen(self, name: str | None) -> list[Agent]:
        return [self._fleet.find(name)] if name else list(self._fleet.agents.values())

    async def alive(self) -> bool:
        return True

    async def status(self) -> dict[str, Any]:
        self._fleet.read_switches()
        return snapshot.snapshot(self._fleet, self._started_at)

    async def settle(self, name: str | None, since: float) -> list[dict[str, Any]]:
        """Reread the switches, and answer once nothing is left of the agents that are off."""
        agents = self._chosen(name)
        self._fleet.read_switches()
        # A full disk must not keep the confirmation back.
        await asyncio.wait(
            [self._fleet.shared.mailbox.durable()], timeout=0 if self._fleet.shared.mailbox.error else 1
        )
        await _until(lambda: all(map(_has_settled, agents)))
        return [
            {
                **snapshot.agent_snapshot(self._fleet, agent),
                "ended": asdict(agent.last_stop) if agent.last_stop.at >= since else None,
            }
            for agent in agents
        ]

    async def reload(self, now: bool = False) -> dict[str, list[str]]:
        return self._reloader.reload(now=now)

    async def restart(self, name: str, now: bool = False) -> dict[str, Any]:
        agent = self._fleet.find(name)
        agent.holds.pause(None)
        agent.link.credentials.retry_now()
        agent.restart(agent.next_spec or agent.spec, now=now)
        await _until(lambda: _has_settled(agent))
        return snapshot.agent_snapshot(self._fleet, agent)

    async def wake(self, name: str) -> dict[str, Any]:
        agent = self._enabled(name)
        waiting = len(agent.ledger.queue)
        agent.holds.wake()
        agent.advance()
        return {**snapshot.agent_snapshot(self._fleet, agent), "woken": waiting}

    async def retry(
        self, ids: list[str], name: str | None = None, parked: bool = False
    ) -> list[dict[str, Any]]:
        async with self._one_retry_at_a_time:  # or two could both find the mention still failed
            return await self._retry(ids, name, parked)

    async def _retry(self, ids: list[str], name: str | None, parked: bool) -> list[dict[str, Any]]:
        mailbox = self._fleet.shared.mailbox
        await self._stored()
        agents = self._chosen(name)
        if parked:
            jobs = [job for agent in agents for job in mailbox.history.jobs_in(agent.name, JobState.PARKED)]
        else:
            jobs = list(
                {
                    (job.agent, job.message.id): job for each in ids for job in self._retryable(each, agents)
                }.values()
            )
        chosen = [(self._enabled(job.agent), job) for job in jobs]
        for agent, job in chosen:
            _run_again(agent, job)
        await self._stored()
        return [
            {**snapshot.agent_snapshot(self._fleet, agent), "message_id": job.message.id}
            for agent, job in chosen
        ]

    async def why(self, subject: str) -> dict[str, Any]:
        from axsupervisor.daemon.explain import explain

        self._fleet.read_switches()
        await asyncio.wait([self._fleet.shared.mailbox.durable()], timeout=1)
        return explain(self._fleet, subject)

    async def roster(self, ping: bool = False, wait_s: float = 10.0) -> dict[str, Any]:
        from axsupervisor.daemon.roster import fleet_roster

        return await fleet_roster(self._fleet, ping=ping, timeout_s=wait_s)

    async def checkup(self) -> dict[str, Any]:
        from axsupervisor.daemon.checkup import checkup

        return await checkup(self._fleet)

    async def _stored(self) -> None:
        """Wait until the store, which is what gets read, has caught up with every change."""
        mailbox = self._fleet.shared.mailbox
        _, pending = await asyncio.wait([mailbox.durable()], timeout=3)
        if pending:
            cause = mailbox.error or "the disk is slow"
            raise Problem(f"the store cannot be written ({cause}); see `axsupervisor status`")

    def _enabled(self, name: str) -> Agent:
        agent = self._fleet.find(name)
        agent.read_switches()
        if agent.state.gate is Gate.DISABLED:
            raise Problem(f"{agent.name} is {agent.switchboard.reason()}; lift that first")
        return agent

    def _retryable(self, prefix: str, agents: list[Agent]) -> list[Job]:
        history, names = self._fleet.shared.mailbox.history, {agent.name for agent in agents}
        message_id = history.full_message_id(prefix)
        jobs = [job for job in history.jobs_for_message(message_id) if job.agent in names]
        retryable = [job for job in jobs if job.state not in (*OPEN_STATES, *SETTLED_STATES)]
        if not jobs:
            raise UsageError(f"{message_id} is a mention of another agent, or of one that was removed")
        if not retryable:
            raise Problem(f"{message_id} is {jobs[0].state}, so there is nothing to retry")
        if len(retryable) > 1:
            raise UsageError(
                f"{message_id} is for {' and '.join(job.agent for job in retryable)}; add --agent NAME"
            )
        return retryable


def _run_again(agent: Agent, job: Job) -> None:
    if job.state is JobState.UNDELIVERED:
        agent.ledger.move(job, JobState.POSTING, "retried by the operator; the kept reply is posted again")
        agent.delivery.reply(job, job.refused_reply)
        return
    if job.state is JobState.PARKED:
        agent.ledger.record.turns_for_agents = 0
        agent.review_parked(parked=False)
    job.by_operator = True  # which counts as a person speaking
    job.lineage = job.lineage and replace(job.lineage, hops=0)
    agent.enqueue(job, "retried by the operator")


def _has_settled(agent: Agent) -> bool:
    return agent.state.phase is not Phase.STOPPING or agent.runner.pid in snapshot.survivors(agent)


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(_POLL_S)
