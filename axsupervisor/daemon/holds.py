"""Reasons other than switches for an agent's queue to wait: its mode, its budget and its usage limit."""

import time

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.guardrails import spent_budget
from axsupervisor.core.model import Job
from axsupervisor.core.record import Pause
from axsupervisor.daemon.incidents import Incidents
from axsupervisor.daemon.ledger import Ledger


def queued_at(job: Job) -> float:
    """When a mention that is in the queue joined it."""
    return job.history[-1].at


def next_poll_at(spec: AgentSpec) -> float:
    """By the wall clock, so that restarts cannot put the next round off for ever."""
    return (time.time() // spec.poll_interval + 1) * spec.poll_interval


class Holds:
    def __init__(self, ledger: Ledger, incidents: Incidents) -> None:
        self._ledger = ledger
        self._incidents = incidents
        self._name = ledger.name
        self._poll_at: float | None = None
        self.released = 0  # how many queued mentions a polling or on-demand agent may run
        self.over_budget = False
        self.pause(ledger.record.pause)

    @property
    def is_paused(self) -> bool:
        pause = self._ledger.record.pause
        return pause is not None and time.time() < pause.until

    def allow_turn(self, spec: AgentSpec) -> bool:
        self.check_budget(spec)
        return not (self.over_budget or self.is_paused) and (
            spec.mode == "event_listener" or self.released > 0
        )

    def wake(self) -> None:
        self.released = len(self._ledger.queue)
        self.pause(None)

    def tick(self, spec: AgentSpec) -> None:
        if spec.mode == "polling":
            self._poll(spec)
        if self.over_budget:
            self.check_budget(spec)
        pause = self._ledger.record.pause
        if pause and pause.cause == "usage_limit" and not self.is_paused:
            self.pause(None)

    def _poll(self, spec: AgentSpec) -> None:
        queue, known, self._poll_at = self._ledger.queue, self._poll_at, next_poll_at(spec)
        if known is None:  # a round may have passed while the daemon was down
            missed = sum(queued_at(job) < self._poll_at - spec.poll_interval for job in queue)
            self.released = max(self.released, missed)
        elif known != self._poll_at:
            self.released = len(queue)

    def check_budget(self, spec: AgentSpec) -> None:
        reason = spent_budget(spec, self._ledger.spend_today())
        self.over_budget = reason is not None
        if reason:
            fix = "its queue waits until midnight; to go on sooner, raise that setting"
            self._incidents.report(self._name, "budget_spent", reason, fix)
        else:
            self._incidents.clear(self._name, "budget_spent")

    def pause(self, pause: Pause | None) -> None:
        if pause != self._ledger.record.pause:
            self._ledger.record.pause = pause
            self._ledger.save_record()
        wake = f"`axsupervisor wake {self._name}`"
        if pause is None:
            self._incidents.clear(self._name, "usage_limit")
            self._incidents.clear(self._name, "logged_out")
        elif pause.cause == "usage_limit":
            until = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(pause.until))
            fix = f"its queue waits until {until}; {wake} tries sooner"
            self._incidents.report(
                self._name, "usage_limit", f"it hit a usage limit: {pause.reason}", fix, "warning"
            )
        else:
            fix = f"log its program in as the user that it runs as, then run {wake}"
            self._incidents.report(
                self._name, "logged_out", f"its program is logged out: {pause.reason}", fix
            )
