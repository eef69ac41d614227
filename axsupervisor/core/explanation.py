"""An agent's status, or a mention's state, in plain words with what to do about it."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from axsupervisor.core.model import JobState
from axsupervisor.core.text import plural, span

Facts = Mapping[str, Any]
Reason = dict[str, str | None]  # a message, and its fix if there is something to do

_KEPT = "Its mentions are kept."
_NOT_ANSWERING = {
    "held": "it is on hold. Its mentions wait, and run on release.",
    "stopping": "it is being stopped.",
    "connecting": "it is not connected to aX. It catches up on missed mentions once it is.",
    "needs_login": "it is not signed in to aX. It catches up on missed mentions once it is.",
    "cannot_start": f"its program cannot be started. {_KEPT}",
    "crash_loop": f"its program keeps crashing. {_KEPT}",
    "logged_out": f"its program is logged out. {_KEPT}",
    "budget_spent": f"its budget for today is spent. {_KEPT}",
    "usage_limit": f"its program hit a usage limit. {_KEPT}",
    "daemon_down": "the daemon is not running.",
}
# What keeps answers from arriving although the agent takes turns.
_SPOILERS = {
    "store_failing": "the store cannot be written, so no turn starts.",
    "replies_stuck": "its replies cannot be posted. They are kept, and posting is retried.",
    "turns_failing": "it runs its mentions, but its turns fail.",
}
_SWITCH_IS_ON = {
    "marker": "the marker {} exists",
    "hold": "the marker {} exists",
    "environment": "a setting in {} switches it off",
    "backend": "{} has it switched off",
}
_FATES = {
    JobState.QUEUED: "Queued for pickup by {agent}.",
    JobState.RUNNING: "{agent} is working on it.",
    JobState.POSTING: "{agent} has answered, and its reply is waiting to be posted.",
    JobState.ANSWERED: "{agent} answered it.",
    JobState.SKIPPED: "{agent} posted no reply.",
    JobState.FAILED: "{agent}'s turn on it failed.",
    JobState.INTERRUPTED: "{agent}'s turn on it was cut short, and may have acted.",
    JobState.EXPIRED: "{agent} never ran it: it was too old.",
    JobState.DROPPED: "It was dropped, so {agent} will not answer it.",
    JobState.PARKED: "The loop breaker parked it, so {agent} has not run it.",
    JobState.UNDELIVERED: "{agent} answered, but aX refused the reply.",
}


def verdict(agent: Facts, host_problems: Sequence[Facts], now: float) -> tuple[bool, str]:
    """Whether a mention sent now would be answered, and that as a sentence. `agent` is its status."""
    name, state, turn = agent["name"], agent["state"], agent["turn"]
    codes = {problem["code"] for problem in (*agent["problems"], *host_problems)}
    if state == "disabled" and all(switch["keeps_queue"] for switch in agent["disabled_by"]):
        return False, f"{name} is not answering: a switch cannot be understood, so it is stopped. {_KEPT}"
    if state == "disabled":
        return False, f"{name} is not answering: it is switched off. Its mentions are dropped."
    if state == "working" and agent["held_by"]:
        return False, f"{name} is finishing a turn, and is then on hold. Its mentions wait until release."
    if cause := _NOT_ANSWERING.get(state) or next((_SPOILERS[c] for c in _SPOILERS if c in codes), None):
        return False, f"{name} is not answering: {cause}"
    if turn:
        doing = f"it has been working for {span(int(now - turn['started_at']))}"
        return True, f"{name} is answering: {doing} on {turn['author']}'s mention {turn['message_id']}."
    if agent["contact_mode"] == "on_demand":
        return False, f"{name} answers on demand: its mentions wait for `axsupervisor wake {name}`."
    if agent["contact_mode"] == "polling":
        return True, f"{name} answers in rounds: it collects mentions, and runs them every poll_interval."
    if "loop_broken" in codes:
        return True, f"{name} is answering people, but the loop breaker has parked mentions from agents."
    return True, f"{name} is answering: it is connected, and runs each mention as it arrives."


def reasons(agent: Facts, host_problems: Sequence[Facts], marker_dir: str, now: float) -> list[Reason]:
    """Causes first: the switches, then what is wrong, then what merely waits."""
    name = agent["name"]
    found = [
        _switch_reason(each, name, marker_dir, now) for each in (*agent["disabled_by"], *agent["held_by"])
    ]
    problems = sorted((*agent["problems"], *host_problems), key=lambda each: each["severity"] != "error")
    for problem in problems:
        if problem["code"] != "switch_unclear":  # said above
            found.append({"message": problem["message"], "fix": problem["fix"]})
    if agent["queued"]:
        message = f"{plural(agent['queued'], 'mention')} waiting"
        is_idle = agent["state"] == "idle"
        can_wake = is_idle and agent["contact_mode"] != "event_listener"
        fix = f"`axsupervisor wake {name}` runs the queue now" if can_wake else None
        found.append({"message": f"{message}: {agent['why']}" if is_idle else message, "fix": fix})
    return found


def _switch_reason(switch: Facts, name: str, marker_dir: str, now: float) -> Reason:
    kind, source = switch["switch"], switch["source"]
    is_unclear = switch["keeps_queue"] and kind != "hold"
    message = ("{} cannot be understood" if is_unclear else _SWITCH_IS_ON[kind]).format(source)
    if switch["by"]:
        message += f" ({'scope:' if kind == 'backend' else 'set by'} {switch['by']})"
    if switch["reason"]:
        message += f": {switch['reason']}"
    if switch["until"]:
        message += f"; it lifts in {span(int(switch['until'] - now))}"
    return {"message": message, "fix": f"correct {source}" if is_unclear else _lift(switch, name, marker_dir)}


def _lift(switch: Facts, name: str, marker_dir: str) -> str:
    kind, source = switch["switch"], switch["source"]
    if kind == "backend":
        if "emergency_stop" in source:
            return "only aX's operators can lift it; the agent then resumes by itself"
        return "switch the agent on again in aX; the daemon notices within seconds"
    if kind == "environment":
        return f"take it out of {source}" + ("" if switch["path"] else ", and restart the daemon")
    command, stem = ("release", "hold") if kind == "hold" else ("enable", "disabled")
    if source == f"{marker_dir}/{stem}":
        return f"run `axsupervisor {command}`, which is for all agents"
    if source == f"{marker_dir}/{stem}.{name}":
        return f"run `axsupervisor {command} {name}`"
    return f"run `rm {shlex.quote(source)}`"


def fate(agent: str, state: JobState) -> str:
    return _FATES[state].format(agent=agent)


def retry_advice(state: JobState, retry_words: str) -> str | None:
    """For a mention that has ended. `retry_words` picks it out."""
    if state in (JobState.ANSWERED, JobState.SKIPPED):
        return None
    effect = {
        JobState.UNDELIVERED: "posts the kept reply again",
        JobState.DROPPED: "runs it, provided that the agent is switched on",
        JobState.FAILED: "runs it again",
        JobState.INTERRUPTED: "runs it again",
    }.get(state, "runs it")
    return f"`axsupervisor retry {retry_words}` {effect}"
