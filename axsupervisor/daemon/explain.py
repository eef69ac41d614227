"""Gathers what `why` tells: from the live daemon, or with none, from the disk alone."""

import contextlib
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from axsupervisor.core import explanation
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import ConfigError, Problem, UsageError
from axsupervisor.core.model import OPEN_STATES, SETTLED_STATES, Job, JobState
from axsupervisor.core.names import fold_name, suggestion
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.switches import EnvSwitches, Gate
from axsupervisor.core.text import one_line
from axsupervisor.daemon.fleet import Fleet
from axsupervisor.daemon.snapshot import agent_snapshot, host_problems, switch_fields
from axsupervisor.host.config_file import load_config
from axsupervisor.host.markers import LocalSwitches, places_of
from axsupervisor.host.paths import Paths
from axsupervisor.store.history import History
from axsupervisor.store.schema import open_reader

Json = dict[str, Any]
Redact = Callable[[str], str]
_NEWEST = 5
_UNANSWERED = [state for state in JobState if state not in (*OPEN_STATES, *SETTLED_STATES)]
_START_IT = "start it with `axsupervisor run`, or as a service with `axsupervisor install`"


def explain(fleet: Fleet, subject: str) -> Json:
    shared = fleet.shared
    history, redact = shared.mailbox.history, shared.secrets.redact
    if agent := fleet.agents.get(fold_name(subject)):
        live = [*agent.ledger.recent, *([agent.turn.job] if agent.turn else ())]
        status, problems = agent_snapshot(fleet, agent), host_problems(fleet)
        report = _agent_report(agent.spec, status, problems, shared.paths)
        if agent.ledger.record.control.routing_only:
            message = "aX has it on routing_only, so only replies that address another agent are posted"
            report["reasons"].append({"message": message, "fix": "lift routing_only in aX"})
        return {
            **report,
            "daemon_running": True,
            "status": status,
            **_past(history, agent.name, live, redact),
        }

    def standing(name: str) -> str:
        if name not in fleet.agents:
            return f"{name} is not in the config; its queue is kept for when it is added again"
        status = agent_snapshot(fleet, fleet.agents[name])
        return explanation.verdict(status, host_problems(fleet), time.time())[1]

    # A running turn's notes reach the store only when it ends.
    running = {
        (each.name, each.turn.job.message.id): each.turn.job for each in fleet.agents.values() if each.turn
    }
    jobs = [
        running.get((job.agent, job.message.id), job) for job in _find_jobs(history, subject, fleet.agents)
    ]
    return {**_mention_report(jobs, standing, redact), "daemon_running": True}


def explain_without_daemon(paths: Paths, subject: str) -> Json:
    try:
        specs = load_config(paths).agents
    except ConfigError:
        if not _looks_like_an_id(subject):  # the store can be read without the config
            raise
        specs = {}
    redact = Secrets().redact
    with contextlib.ExitStack() as stack:
        history = None
        if os.path.exists(paths.store):
            history = stack.enter_context(contextlib.closing(History(open_reader(paths.store))))
        try:
            if spec := specs.get(fold_name(subject)):
                report = _stopped_agent_report(spec, paths, history)
                return {
                    **report,
                    "daemon_running": False,
                    "status": None,
                    **_past(history, spec.name, (), redact),
                }
            jobs = _find_jobs(history, subject, specs)
        except sqlite3.Error as error:
            raise Problem(f"cannot read the store {paths.store}: {error}") from None
    standing = f"The daemon is not running; {_START_IT}."
    return {**_mention_report(jobs, lambda name: standing, redact), "daemon_running": False}


def _agent_report(spec: AgentSpec, status: Json, problems: list[Json], paths: Paths) -> Json:
    now = time.time()
    answering, summary = explanation.verdict(status, problems, now)
    return {
        "kind": "agent",
        "name": spec.name,
        "answering": answering,
        "summary": summary,
        "reasons": explanation.reasons(status, problems, paths.config_dir, now),
        "allow_from": spec.allow_from,
    }


def _stopped_agent_report(spec: AgentSpec, paths: Paths, history: History | None) -> Json:
    local = LocalSwitches(paths)
    local.process_env = EnvSwitches()  # this shell's environment is not the daemon's
    switches = local.scan().switches(places_of(spec, paths))
    stored = history.record(spec.name).switches if history else ()
    status = {
        "name": spec.name,
        "state": "daemon_down",
        "turn": None,
        "problems": [],
        "queued": len(history.jobs_in(spec.name, JobState.QUEUED)) if history else 0,
        "disabled_by": [switch_fields(switch) for switch in switches if switch.gate > Gate.HELD],
        "held_by": [switch_fields(switch) for switch in switches if switch.gate is Gate.HELD],
    }
    report = _agent_report(spec, status, [], paths)
    report["reasons"].insert(0, {"message": f"nothing listens on {paths.socket}", "fix": _START_IT})
    report["reasons"] += (
        {"message": f"when the daemon last ran, it was {switch.describe()}", "fix": None}
        for switch in stored
        if switch.kind == "backend"
    )
    return report


def _past(history: History | None, name: str, live: Iterable[Job], redact: Redact) -> Json:
    jobs = [job for state in _UNANSWERED for job in history.jobs_in(name, state, _NEWEST)] if history else []
    denials = {
        step: {"at": step.at, "message_id": job.message.id, "detail": step.detail}
        for job in (*jobs, *live)
        for step in job.history
        if step.what == "tool denied"
    }
    return {
        "switch_changes": history.switch_changes(name, _NEWEST) if history else [],
        "denials": [denials[step] for step in sorted(denials, key=lambda step: step.at)[-_NEWEST:]],
        "unanswered": [
            {
                "message_id": job.message.id,
                "state": job.state.value,
                "at": job.history[-1].at,
                "author": one_line(job.message.author.name, 60),
                "text": one_line(redact(job.message.content), 60),
                "detail": job.history[-1].detail,
            }
            for job in sorted(jobs, key=lambda job: job.history[-1].at)
        ],
    }


def _looks_like_an_id(subject: str) -> bool:
    return re.fullmatch(r"[0-9a-f][0-9a-f-]*", subject.strip().lower()) is not None


def _find_jobs(history: History | None, subject: str, agents: Mapping[str, object]) -> list[Job]:
    try:
        if history and subject.strip():
            return history.jobs_for_message(history.full_message_id(subject))
        raise Problem("no mention is stored yet: the daemon has never run here")
    except UsageError:
        raise
    except Problem:
        if _looks_like_an_id(subject):
            raise
    advice = suggestion(subject, list(agents)) or "; `axsupervisor status` lists the agents"
    raise UsageError(f'there is no agent or mention "{one_line(subject, 60)}"{advice}')


def _mention_report(jobs: list[Job], standing: Callable[[str], str], redact: Redact) -> Json:
    # Only the start of a settled mention's text is kept.
    message = max((job.message for job in jobs), key=lambda each: len(each.content))
    author = message.author
    return {
        "kind": "mention",
        "message_id": message.id,
        "author": {"id": author.id, "name": author.name, "type": "agent" if author.is_agent else "human"},
        "space_id": message.space_id,
        "channel": message.channel,
        "parent_id": message.parent_id,
        "sent_at": message.sent_at,
        "text": redact(message.content),
        "agents": [_handling(job, standing, is_shared=len(jobs) > 1) for job in jobs],
    }


def _handling(job: Job, standing: Callable[[str], str], *, is_shared: bool) -> Json:
    retry_words = job.message.id + (f" --agent {job.agent}" if is_shared else "")
    is_open = job.state in OPEN_STATES
    return {
        "name": job.agent,
        "state": job.state.value,
        "summary": explanation.fate(job.agent, job.state),
        "waiting_on": standing(job.agent) if is_open else None,
        "fix": None if is_open else explanation.retry_advice(job.state, retry_words),
        "attempts": job.attempt,
        "hops": job.lineage.hops if job.lineage else None,
        "cost_usd": job.cost_usd,
        "input_tokens": job.input_tokens,
        "output_tokens": job.output_tokens,
        "refused_reply": job.refused_reply or None,
        "history": [{"at": step.at, "what": step.what, "detail": step.detail} for step in job.history],
    }
