"""One agent's queue and record. Every change of a mention's state passes through here, and is logged."""

import time
from collections import deque

import structlog

from axsupervisor.core.model import OPEN_STATES, Job, JobState, Step
from axsupervisor.core.record import Spend
from axsupervisor.core.text import one_line
from axsupervisor.store.mailbox import Mailbox

_MAX_STEPS = 60
_WARNINGS = (JobState.FAILED, JobState.INTERRUPTED, JobState.PARKED, JobState.UNDELIVERED, JobState.EXPIRED)


class Ledger:
    def __init__(self, name: str, mailbox: Mailbox) -> None:
        self.name = name
        self._mailbox = mailbox
        self._log = structlog.get_logger().bind(agent=name)
        self.record = mailbox.history.record(name)
        self.queue = deque(mailbox.history.jobs_in(name, JobState.QUEUED))
        self.recent: deque[Job] = deque(maxlen=5)

    def spend_today(self) -> Spend:
        return self.record.spend_on(time.strftime("%Y-%m-%d"))

    def save_record(self) -> None:
        self._mailbox.save_record(self.name, self.record)

    def add(self, job: Job, state: JobState, detail: str = "") -> None:
        """Store a mention that has just arrived, or is being retried."""
        self._enter(job, state, detail)
        self._mailbox.add_job(job)
        if state is JobState.QUEUED:
            self.queue.append(job)

    def move(self, job: Job, state: JobState, detail: str = "") -> None:
        self._enter(job, state, detail)
        self._mailbox.save_job(job)

    def put_back(self, job: Job, detail: str) -> None:
        self.move(job, JobState.QUEUED, detail)
        self.queue.appendleft(job)

    def note(self, job: Job, what: str, detail: str = "") -> None:
        """Add to the mention's history. It is stored with the next move."""
        job.history.append(Step(time.time(), what, one_line(detail, 500) if detail else ""))
        if len(job.history) > _MAX_STEPS:
            del job.history[1]

    def _enter(self, job: Job, state: JobState, detail: str) -> None:
        job.state = state
        self.note(job, state.value, detail)
        if state in OPEN_STATES:
            self._log.debug(f"mention_{state.value}", message_id=job.message.id)
            return
        outcomes = self.record.outcomes
        outcomes[state.value] = outcomes.get(state.value, 0) + 1
        self.save_record()
        self.recent.append(job)
        if state is JobState.DROPPED:
            summary = f"DROPPED — @{self.name} {job.history[-1].detail}"
            self._log.warning("mention_dropped", summary=summary, message_id=job.message.id)
        else:
            write = self._log.warning if state in _WARNINGS else self._log.info
            write(f"mention_{state.value}", message_id=job.message.id, detail=job.history[-1].detail or None)
