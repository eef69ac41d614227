"""The roster of every space that this host has an agent in. What the host knows overrules what aX lists."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from axsupervisor.ax.errors import AxError
from axsupervisor.ax.roster import PingRound, Sender, list_members
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import Problem
from axsupervisor.core.guardrails import may_wake
from axsupervisor.core.model import Author, Identity
from axsupervisor.core.roster import SIGNS, Member, Probe, reason_not_to_probe, signs_of
from axsupervisor.core.switches import Gate
from axsupervisor.daemon.fleet import Fleet
from axsupervisor.daemon.snapshot import agent_snapshot

_LISTING_LIMIT_S = 20.0


class Local(NamedTuple):
    """One of this host's agents."""

    spec: AgentSpec
    identity: Identity
    sender: Sender
    status: dict[str, Any]  # its state and its signs
    is_off: bool


async def fleet_roster(fleet: Fleet, *, ping: bool, timeout_s: float) -> dict[str, Any]:
    fleet.read_switches()
    local, unplaced = [], []
    for agent in fleet.agents.values():
        if identity := agent.link.identity:
            sender = Sender(agent.link.client, agent.link.check_gate)
            is_off = agent.state.gate > Gate.HELD or not agent.link.signed_in
            local.append(Local(agent.spec, identity, sender, agent_snapshot(fleet, agent), is_off))
        else:
            unplaced.append(f"{agent.name} is not signed in; see `axsupervisor why {agent.name}`")
    return await build_roster(local, unplaced, timeout_s if ping else None, daemon_running=True)


async def build_roster(
    local: Sequence[Local], problems: list[str], ping_s: float | None, *, daemon_running: bool
) -> dict[str, Any]:
    """`problems` tells of the agents whose space is not known. `ping_s` is None for no probes."""
    if not local:
        advice = "; ".join(problems[:3]) or "add one with `axsupervisor add NAME -- COMMAND`"
        raise Problem(f"the roster is read with an agent's token, and there is none that works: {advice}")
    spaces: dict[str, list[Local]] = {}
    for each in local:
        spaces.setdefault(each.identity.space_id, []).append(each)
    rosters = await asyncio.gather(
        *(_space_roster(space_id, own, ping_s, daemon_running, problems) for space_id, own in spaces.items())
    )
    agents = [agent for roster in rosters for agent in roster]
    return {"daemon_running": daemon_running, "agents": agents, "problems": problems}


async def _space_roster(
    space_id: str, own: list[Local], ping_s: float | None, daemon_running: bool, problems: list[str]
) -> list[dict[str, Any]]:
    by_id = {each.identity.agent_id: each for each in own}
    members = {agent_id: Member(agent_id, each.identity.handle) for agent_id, each in by_id.items()}
    probes: dict[str, Probe] = {}
    try:
        members |= {member.agent_id: member for member in await _list_with_any_token(space_id, own)}
        if ping_s:
            probes = await _probe(space_id, members, by_id, ping_s, daemon_running)
    except AxError as error:
        problems.append(f"the roster of space {space_id} is incomplete: {error}")
    rows = [_row(space_id, member, by_id.get(key), probes.get(key)) for key, member in members.items()]
    return sorted(rows, key=lambda row: (not row["local"], row["name"].lower()))


async def _list_with_any_token(space_id: str, own: list[Local]) -> list[Member]:
    """Raises AxError. aX refuses the token of an agent that it has disabled, so another is tried."""
    failure = AxError("aX did not answer in time")
    try:
        async with asyncio.timeout(_LISTING_LIMIT_S):
            for each in sorted(own, key=lambda each: each.is_off):
                try:
                    return await list_members(each.sender.client, space_id)
                except AxError as error:
                    failure = error
    except TimeoutError:
        raise failure from None
    raise failure


async def _probe(
    space_id: str, members: dict[str, Member], own: dict[str, Local], timeout_s: float, daemon_running: bool
) -> dict[str, Probe]:
    able = [each for agent_id, each in own.items() if not (each.is_off or members[agent_id].why_off)]
    probes, targets = {}, {}
    for agent_id, member in members.items():
        local, reason = own.get(agent_id), reason_not_to_probe(member)
        senders = [each.sender for each in able if not local or _may_ping(each, local, own)]
        if local and not daemon_running:
            reason = "the daemon is not running"
        elif local and local.is_off:
            reason = "it cannot take work"
        elif not (senders or reason):
            reason = "no other agent here may wake it" if local else "no agent here may post"
        if reason:
            probes[agent_id] = Probe("not_probed", reason)
        else:
            targets[member] = senders
    if targets:
        probes |= await PingRound(space_id, [each.sender.client for each in able], timeout_s).run(targets)
    return probes


def _may_ping(sender: Local, target: Local, own: dict[str, Local]) -> bool:
    """An agent never hears itself, and a ping that allow_from drops would say nothing."""
    author = Author(sender.identity.agent_id, sender.identity.handle, is_agent=True)
    return sender is not target and may_wake(author, target.spec.allow_from, target.identity, own)


def _row(space_id: str, member: Member, local: Local | None, probe: Probe | None) -> dict[str, Any]:
    signs = signs_of(member, probe)
    if local:
        signs |= {sign: local.status[sign] for sign in SIGNS if sign in local.status}
    return {
        "name": member.name,
        "agent_id": member.agent_id,
        "space_id": space_id,
        "local": local is not None,
        "state": local.status["state"] if local else None,
        "online": member.is_online,
        "off": member.why_off,
        **signs,
        "probe": asdict(probe) if probe else None,
    }
