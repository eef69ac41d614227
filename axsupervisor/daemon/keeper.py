"""Decides when an agent's process may be started again after it crashed or could not start."""

import asyncio
import time
from collections.abc import Callable

import structlog

from axsupervisor.core.backoff import CrashHistory
from axsupervisor.core.errors import Problem
from axsupervisor.daemon.incidents import Incidents
from axsupervisor.daemon.runner import Runner, describe_spawn_error

log = structlog.get_logger()
_RECHECK_S = 2.0


class Keeper:
    def __init__(self, name: str, incidents: Incidents, on_change: Callable[[], None]) -> None:
        self._name = name
        self._incidents = incidents
        self._on_change = on_change
        self._crashes = CrashHistory()
        self._delay: asyncio.TimerHandle | None = None
        self._recheck_at = 0.0
        self.cannot_start = False
        self.restarts = 0

    @property
    def crash_looping(self) -> bool:
        return self._crashes.looping

    @property
    def may_start(self) -> bool:
        return self._delay is None and not self.cannot_start

    def allows_turn(self, runner: Runner) -> bool:
        # A process that starts only for a turn has no other way to prove itself.
        return self.may_start and not (self.crash_looping and runner.starts_ahead)

    def crashed(self, reason: str, life_s: float) -> None:
        delay_s = self._crashes.crashed(life_s)
        self.restarts += 1
        log.warning("agent_crashed", agent=self._name, reason=reason, retry_in_s=round(delay_s, 1))
        if self.crash_looping:
            message = f"it crashed {self._crashes.streak} times in a row; last time {reason}"
            fix = f"see `axsupervisor logs {self._name}`; it keeps being restarted, and its queue waits"
            self._incidents.report(self._name, "crash_loop", message, fix)
        self._cancel_delay()
        self._delay = asyncio.get_running_loop().call_later(delay_s, self._delay_over)

    def failed_to_start(self, error: Problem | OSError) -> None:
        if isinstance(error, OSError):
            self.crashed(describe_spawn_error(error), 0.0)
            return
        self.cannot_start, self._recheck_at = True, time.monotonic() + _RECHECK_S
        cause, _, fix = str(error).rpartition("; ")
        self._incidents.report(
            self._name, "cannot_start", cause or fix, fix if cause else "correct its settings"
        )

    def check(self, runner: Runner) -> None:
        try:
            runner.check()
        except Problem as problem:
            self.failed_to_start(problem)
        else:
            self.cannot_start = False
            self._incidents.clear(self._name, "cannot_start")

    def recovered(self) -> None:
        self._crashes.recovered()
        self._cancel_delay()
        self._incidents.clear(self._name, "crash_loop")

    def tick(self, runner: Runner) -> None:
        if self.cannot_start and time.monotonic() >= self._recheck_at:
            self.check(runner)
            self._on_change()
        elif runner.pid and runner.uptime_s >= (self._crashes.proof_s if self.crash_looping else 60):
            was_looping = self.crash_looping
            self.recovered()
            if was_looping:
                self._on_change()

    def _cancel_delay(self) -> None:
        if self._delay:
            self._delay.cancel()
        self._delay = None

    def _delay_over(self) -> None:
        self._delay = None
        self._on_change()
