"""What is wrong right now, each with its fix. `status` shows these, and alerts come from them."""

import time
from collections.abc import Callable
from typing import Literal

import structlog
from msgspec import Struct

log = structlog.get_logger()

# How long each must last before it is alerted: at once, or `alert_delay` for what often mends itself.
_ALERT_AT_ONCE = {"crash_loop", "cannot_start", "logged_out", "loop_broken", "budget_spent"}
_ALERT_IF_LASTING = {"needs_login", "cannot_sign_in", "stream_down", "replies_stuck", "store_failing"}
# An outage befalls many agents at once, and is still one incident.
_ALERT_FOR_ALL = {"stream_down", "cannot_sign_in"}

Severity = Literal["error", "warning"]  # only an error makes the host unhealthy
Key = tuple[str, str]  # agent (empty for the host), code


class Incident(Struct):
    code: str
    severity: Severity
    message: str
    fix: str
    since: float


class Incidents:
    def __init__(
        self, alerted: set[Key], save: Callable[[set[Key]], None], alert: Callable[[dict[str, object]], None]
    ) -> None:
        self._open: dict[str, dict[str, Incident]] = {}
        self._to_alert: dict[Key, Incident] = {}
        self._alerted = alerted  # stored, so that a restart does not alert again
        self._save = save
        self._alert = alert

    def of(self, agent: str) -> list[Incident]:
        return list(self._open.get(agent, {}).values())

    def has(self, agent: str, code: str) -> bool:
        return code in self._open.get(agent, ())

    def report(self, agent: str, code: str, message: str, fix: str, severity: Severity = "error") -> None:
        incidents = self._open.setdefault(agent, {})
        if known := incidents.get(code):
            known.message, known.fix, known.severity = message, fix, severity
            return
        incidents[code] = incident = Incident(code, severity, message, fix, time.time())
        getattr(log, severity)(code, agent=agent or None, problem=message, fix=fix)
        if (code in _ALERT_AT_ONCE or code in _ALERT_IF_LASTING) and (agent, code) not in self._alerted:
            self._to_alert[agent, code] = incident
            if code in _ALERT_AT_ONCE:
                self._send_alert((agent, code))

    def clear(self, agent: str, code: str) -> None:
        """Call this on evidence of health: it also ends an incident that an earlier run alerted."""
        if self._open.get(agent, {}).pop(code, None):
            self._to_alert.pop((agent, code), None)
            log.info("recovered", agent=agent or None, code=code)
        if (agent, code) in self._alerted:
            self._alerted.remove((agent, code))
            self._save(self._alerted)
            self._announce("recovered", (agent, code), message=f"{code} is over", fix=None, since=None)

    def forget(self, agent: str) -> None:
        for code in {*self._open.get(agent, ()), *(code for name, code in self._alerted if name == agent)}:
            self.clear(agent, code)

    def alert_lasting(self, delay_s: float, is_off: Callable[[str], bool]) -> None:
        """An agent that someone turned off wakes no one up."""
        for (agent, code), incident in list(self._to_alert.items()):
            if code == "stream_down" and self.has(agent, "needs_login"):
                self.clear(agent, code)  # only a symptom, and reported anew if it outlasts its cause
            elif time.time() - incident.since >= delay_s and not is_off(agent):
                self._send_alert((agent, code))

    def _send_alert(self, key: Key) -> None:
        incident = self._to_alert.pop(key)
        self._alerted.add(key)
        self._save(self._alerted)
        self._announce("firing", key, message=incident.message, fix=incident.fix, since=incident.since)

    def _announce(self, status: str, key: Key, **facts: object) -> None:
        agent, code = key
        agents = [agent] if agent else []
        if code in _ALERT_FOR_ALL:  # the first agent to have it speaks for all, and so does the last
            if any(other[1] == code and other != key for other in self._alerted):
                return
            agent, agents = "", [name for name, incidents in self._open.items() if code in incidents]
        self._alert({"status": status, "code": code, "agent": agent or None, "agents": agents, **facts})
