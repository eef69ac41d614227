"""Tells aX that a mention is waiting or being worked on. Quick turns cost no request here."""

import asyncio
import contextlib
import time
from collections import deque

from axsupervisor.ax.errors import AxError, Withheld
from axsupervisor.core.model import Job
from axsupervisor.core.text import one_line
from axsupervisor.daemon.link import Link
from axsupervisor.daemon.shared import Shared
from axsupervisor.protocols.base import Progress

_QUEUED_AFTER_S = 2.0
_WORKING_AFTER_S = 1.0
_BETWEEN_REPORTS_S = 2.0
_REMINDER_S = 25.0
_MAX_UNREPORTED = 100  # more than a minute's request budget


class ProgressReporter:
    def __init__(self, shared: Shared, link: Link) -> None:
        self._shared = shared
        self._link = link
        self._arrivals: deque[tuple[float, Job, int]] = deque(maxlen=_MAX_UNREPORTED)
        self._unsent: deque[tuple[Job, dict[str, object]]] = deque(maxlen=_MAX_UNREPORTED)
        self._task: asyncio.Task[None] | None = None
        self._working: Job | None = None
        self._reported: Progress | None = None
        self._reported_at = 0.0
        self.latest = Progress()

    def queued(self, job: Job) -> None:
        self._arrivals.append((time.monotonic(), job, job.attempt))

    def began(self, job: Job) -> None:
        self._working, self.latest, self._reported = job, Progress(), None
        self._reported_at = time.monotonic()

    def ended(self, status: str | None) -> None:
        """Close what was reported. None says nothing, as when the asker is told in another way."""
        if self._working and self._reported and status:
            self._send(self._working, Progress(status))
        self._working = None

    def tick(self, now: float) -> None:
        while self._arrivals and now - self._arrivals[0][0] >= _QUEUED_AFTER_S:
            _, job, attempt = self._arrivals.popleft()
            if job.state == "queued" and job.attempt == attempt:
                self._send(job, Progress("queued", "Queued for pickup"))
        if self._working:
            pause_s = _REMINDER_S if self.latest == self._reported else _BETWEEN_REPORTS_S
            if now - self._reported_at >= (pause_s if self._reported else _WORKING_AFTER_S):
                self._reported, self._reported_at = self.latest, now
                self._send(self._working, self.latest)

    def _send(self, job: Job, progress: Progress) -> None:
        fields = self._link.status_fields(job.message.id, one_line(progress.status, 40))
        for name, text in (("activity", progress.activity), ("tool_name", progress.tool_name)):
            if text:
                fields[name] = one_line(self._shared.secrets.redact(text), 200)
        if progress.status == "skipped":
            fields["detail"] = {"reason_code": "no_reply"}
        self._unsent.append((job, fields))
        if self._task is None or self._task.done():
            self._task = self._shared.tasks.spawn(self._send_all())

    async def _send_all(self) -> None:
        while self._unsent:
            job, fields = self._unsent.popleft()
            if fields["status"] == "queued" and job.state != "queued":  # overtaken while others were sent
                continue
            with contextlib.suppress(AxError, Withheld):  # a status is a courtesy, and is not retried
                await self._link.client.report(fields, self._link.check_gate)
