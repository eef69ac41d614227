"""The live daemon's state, as `status --json` gives it."""

import os
import time
from typing import Any

from msgspec.structs import asdict

from axsupervisor import __version__
from axsupervisor.core.guardrails import owner_names
from axsupervisor.core.lifecycle import Phase
from axsupervisor.core.model import JobState
from axsupervisor.core.names import fold_name
from axsupervisor.core.roster import PREFERRED_CONTACT
from axsupervisor.core.switches import Gate, Switch
from axsupervisor.core.text import one_line, plural, span
from axsupervisor.daemon.agent import Agent
from axsupervisor.daemon.fleet import Fleet
from axsupervisor.daemon.holds import next_poll_at, queued_at
from axsupervisor.host.containment import can_signal

STATUS_VERSION = 1
# In the order of causes: the first that an agent has names its state.
_STATE_OF_PROBLEM = {
    "needs_login": "needs_login",
    "same_identity": "needs_login",
    "cannot_start": "cannot_start",
    "crash_loop": "crash_loop",
    "logged_out": "logged_out",
    "budget_spent": "budget_spent",
    "usage_limit": "usage_limit",
}
STATES = (
    *("idle", "working", "held", "disabled", "stopping", "connecting"),
    *dict.fromkeys(_STATE_OF_PROBLEM.values()),
)
_HOLDS_WHILE_OFF = ("switch_unclear", "survivors")


def snapshot(fleet: Fleet, started_at: float) -> dict[str, Any]:
    shared, paths = fleet.shared, fleet.shared.paths
    shared.check_for_lost_stores()
    agents = [agent_snapshot(fleet, agent) for agent in fleet.agents.values()]
    problems = host_problems(fleet)
    return {
        "version": STATUS_VERSION,
        "healthy": all(agent["healthy"] for agent in agents) and not _has_error(problems),
        "daemon": {
            "version": __version__,
            "pid": os.getpid(),
            "started_at": started_at,
            "stopping": shared.draining,
            "base_url": shared.http.base_url,
            "containment": shared.processes.containment.kind,
            "malformed_events": sum(space.malformed_events for space in fleet.spaces.values()),
        },
        "paths": {
            "config": paths.config_file,
            "markers": paths.config_dir,
            "env_file": paths.env_file,
            "state": paths.state_dir,
            "logs": paths.logs_dir,
            "socket": paths.socket,
        },
        "problems": problems,
        "agents": agents,
    }


def host_problems(fleet: Fleet) -> list[dict[str, Any]]:
    return [asdict(incident) for incident in fleet.shared.incidents.of("")]


def agent_snapshot(fleet: Fleet, agent: Agent) -> dict[str, Any]:
    record, identity, turn = agent.ledger.record, agent.link.identity, agent.turn
    space, places = fleet.space_of(agent), agent.switchboard.places
    is_connected = bool(space and space.is_live and agent.can_take_work)
    problems = _problems(fleet, agent)
    state, why = _state(fleet, agent, problems, is_connected)
    switches = agent.switchboard.switches
    return {
        "name": agent.name,
        "state": state,
        "why": why,
        "healthy": not _has_error(problems),
        "disabled_by": [switch_fields(switch) for switch in switches if switch.gate > Gate.HELD],
        "held_by": [switch_fields(switch) for switch in switches if switch.gate is Gate.HELD],
        "pid": agent.runner.pid,
        "queued": len(agent.ledger.queue),
        "queued_since": queued_at(agent.ledger.queue[0]) if agent.ledger.queue else None,
        "unposted": len(agent.delivery.posts),
        "turn": turn
        and {
            "message_id": turn.job.message.id,
            "author": one_line(turn.job.message.author.name, 60),
            "text": one_line(fleet.shared.secrets.redact(turn.job.message.content), 120),
            "started_at": turn.started_at,
            "activity": one_line(
                fleet.shared.secrets.redact(
                    agent.progress.latest.activity or agent.progress.latest.tool_name
                ),
                120,
            ),
        },
        "last_reply_at": record.last_reply_at,
        "today": asdict(agent.ledger.spend_today()),
        "budget": {"turns": agent.spec.daily_turns, "usd": agent.spec.daily_usd},
        "outcomes": record.outcomes,
        "recent": [
            {
                "message_id": job.message.id,
                "author": one_line(job.message.author.name, 60),
                "state": job.state.value,
                "at": step.at,
                "detail": step.detail,
            }
            for job in agent.ledger.recent
            for step in job.history[-1:]
        ],
        "restarts": agent.keeper.restarts,
        "restart_pending": agent.next_spec is not None,
        "problems": problems,
        "protocol": agent.spec.protocol,
        "handle": identity.handle if identity else None,
        "agent_id": identity.agent_id if identity else None,
        "space_id": identity.space_id if identity else None,
        "markers": [
            fleet.shared.paths.marker("disabled", agent.name),
            *places.markers,
            *([f"{places.pause_dir}/sentinel_pause_{agent.name}"] if places.pause_dir else ()),
        ],
        "contact_mode": agent.spec.mode,
        "listener_status": "connected" if is_connected else "disconnected",
        "last_seen_at": max(record.last_heartbeat_at or 0, record.last_reply_at or 0) or None,
        "preferred_contact": PREFERRED_CONTACT[agent.spec.mode],
        "supports_replies": agent.can_take_work and not record.control.routing_only,
        # A task reaches the agent as a handoff mention, so whoever can take work can take one.
        "supports_tasks": agent.can_take_work,
    }


def summary_line(fleet: Fleet) -> str:
    """For `systemctl status`."""
    agents, incidents = fleet.agents.values(), fleet.shared.incidents
    off = sum(agent.state.gate > Gate.HELD for agent in agents)
    working = sum(agent.turn is not None for agent in agents)
    line = f"{working} working, {len(agents) - working - off} idle, {off} off"
    names = ["", *(agent.name for agent in agents if agent.state.gate is not Gate.DISABLED)]
    errors = sum(each.severity == "error" for name in names for each in incidents.of(name))
    return f"{line}; {plural(errors, 'problem')}: see axsupervisor status" if errors else line


def survivors(agent: Agent) -> list[int]:
    return [pid for pid in agent.runner.tree.survivors if not can_signal(pid)]


def _has_error(problems: list[dict[str, Any]]) -> bool:
    return any(problem["severity"] == "error" for problem in problems)


def switch_fields(switch: Switch) -> dict[str, object]:
    return {
        "switch": switch.kind,
        "source": switch.source,
        "path": switch.source if switch.source.startswith("/") else None,
        "reason": switch.reason,
        "until": switch.until,
        "by": switch.by or None,
        "keeps_queue": switch.gate is not Gate.DISABLED,
    }


def _problems(fleet: Fleet, agent: Agent) -> list[dict[str, Any]]:
    problems = [asdict(incident) for incident in fleet.shared.incidents.of(agent.name)]

    def add(code: str, severity: str, message: str, fix: str) -> None:
        problems.append({"code": code, "severity": severity, "message": message, "fix": fix, "since": None})

    if pids := survivors(agent):
        listed = " ".join(map(str, pids))
        add(
            "survivors",
            "error",
            f"it started processes as another user: {listed}",
            f"run: sudo kill -9 {listed}",
        )
    if agent.ledger.record.outcomes.get(JobState.UNDELIVERED):
        for job in fleet.shared.mailbox.history.jobs_in(agent.name, JobState.UNDELIVERED, newest=1):
            if time.time() - job.history[-1].at < 86400:
                message = f"aX refused its reply to {job.message.id}: {job.history[-1].detail}"
                add(
                    "reply_refused",
                    "warning",
                    message,
                    f"`axsupervisor why {job.message.id}` shows the reply",
                )
    if unmatched := _unmatched_senders(fleet, agent):
        fix = "write a person's id (`why MESSAGE_ID` shows it), or agent:NAME for an agent on another host"
        add("allow_from_unmatched", "warning", f"allow_from: {', '.join(unmatched)} matches no one", fix)
    if agent.state.gate is Gate.DISABLED:  # an agent that someone turned off is not unhealthy
        return [problem for problem in problems if problem["code"] in _HOLDS_WHILE_OFF]
    return problems


def _unmatched_senders(fleet: Fleet, agent: Agent) -> list[str]:
    if not agent.spec.allow_from or not (identity := agent.link.identity):
        return []
    names = (fold_name(entry) for entry in agent.spec.allow_from)
    bare = (name for name in names if not name.startswith("agent:") and name.count("-") < 4)
    return [name for name in bare if name not in owner_names(identity) and name not in fleet.agents]


def _state(fleet: Fleet, agent: Agent, problems: list[dict[str, Any]], is_connected: bool) -> tuple[str, str]:
    gate, phase = agent.state
    reasons = "; ".join(switch.describe() for switch in agent.switchboard.switches if switch.gate is gate)
    if phase is Phase.STOPPING or (gate > Gate.HELD and survivors(agent)):
        return "stopping", reasons or "its processes are being ended"
    if gate > Gate.HELD and reasons:
        return "disabled", reasons
    if agent.turn:
        return "working", f"{reasons}, once this turn ends" if reasons else ""
    messages = {problem["code"]: problem["message"] for problem in problems}
    for code, state in _STATE_OF_PROBLEM.items():
        if code in messages:
            return state, messages[code]
    if gate is Gate.HELD:
        return "held", reasons
    if agent.is_removed or agent.shared.draining:
        return "stopping", "it was removed from the config" if agent.is_removed else "the daemon is stopping"
    if not is_connected:
        return "connecting", messages.get("cannot_sign_in") or messages.get("stream_down", "")
    return "idle", _why_waiting(fleet, agent) if agent.ledger.queue else ""


def _why_waiting(fleet: Fleet, agent: Agent) -> str:
    is_released = agent.holds.released > 0  # and so waits for what any agent waits for
    if agent.spec.mode == "on_demand" and not is_released:
        return f"Queued for pickup by `axsupervisor wake {agent.name}`"
    if agent.spec.mode == "polling" and not is_released:
        return (
            f"Queued for pickup at the next poll, in {span(int(next_poll_at(agent.spec) - time.time()) + 1)}"
        )
    if agent.delivery.posts:
        return "Queued for pickup, behind replies that are still to be posted"
    limit = agent.shared.config.max_concurrent_turns
    if sum(other.turn is not None for other in fleet.agents.values()) >= limit:
        return f"Queued for pickup when another agent's turn ends (max_concurrent_turns = {limit})"
    return "Queued for pickup"
