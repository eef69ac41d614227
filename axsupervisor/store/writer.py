"""Writes to SQLite in order and in batches. Whatever waits for the disk happens on a thread of its own,
so that a slow disk never delays a kill.

Statements queued without an await between them commit together. A batch that fails is kept and
tried again, so a full disk stalls whoever waits for it and loses nothing.
"""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from typing import NamedTuple

from axsupervisor.store.journal import Journal, Statement

Batch = dict[object, Statement]  # in order
_LAZY_S = 0.05
_SYNC_AFTER_S = 0.005
_RETRY_S = 0.5
_MAX_INLINE_STATEMENTS = 48
# Often when no one waits, since syncing a log that is being reused is cheaper than syncing one that grows.
_ROWS_PER_IDLE_CHECKPOINT = 150
_ROWS_PER_BUSY_CHECKPOINT = 1500


class _Errand(NamedTuple):
    """One trip of the writer's thread."""

    statements: Batch
    sync: bool
    checkpoint: bool
    waiters: list[asyncio.Future[None]]
    queued_count: int


class Writer:
    def __init__(
        self, connection: sqlite3.Connection, on_result: Callable[[sqlite3.Error | None], None]
    ) -> None:
        self._journal = Journal(connection)
        self._on_result = on_result
        self._loop = asyncio.get_running_loop()
        self._pending: Batch = {}
        self._pending_is_slow = False
        self._waiters: list[asyncio.Future[None]] = []
        self._commit_waiters: list[asyncio.Future[None]] = []
        self._sync_wanted = False
        self._errand: _Errand | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._errands: queue.SimpleQueue[_Errand | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run_errands, name="store", daemon=True)
        self._thread.start()
        self.error: sqlite3.Error | None = None
        self.queued_count = 0
        self.committed_count = 0

    def write(self, sql: str, *values: object, replacing: object = None, slow: bool = False) -> None:
        """A waiting statement with the same `replacing` is left out, so that a stalled disk costs little."""
        self.queued_count += 1
        self._pending[replacing or self.queued_count] = sql, values
        self._pending_is_slow |= slow
        if self._timer is None and self._errand is None:
            self._submit_after(_LAZY_S)

    def durable(self) -> asyncio.Future[None]:
        """Done once everything written so far would survive a power cut."""
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        self._sync_wanted = True
        if self._errand is None and self.error is None:
            self._submit()
        return waiter

    def committed(self) -> asyncio.Future[None]:
        """Done once everything written so far would survive the daemon's death. The sync follows at once.

        Those who ask while the thread is busy share one commit when it returns.
        """
        waiter = self._loop.create_future()
        self._commit_waiters.append(waiter)
        self._sync_wanted = True
        if self._errand is None and self.error is None:
            self._serve_waiters()
        return waiter

    def _serve_waiters(self) -> None:
        waiters, self._commit_waiters = self._commit_waiters, []
        if self._commit_here():
            _release(waiters)
        else:
            self._waiters += waiters
        if self._waiters:
            self._submit()
        else:
            self._submit_after(_SYNC_AFTER_S)

    def _commit_here(self) -> bool:
        """A small commit only fills the page cache, so it needs no thread."""
        if self._pending_is_slow or len(self._pending) > _MAX_INLINE_STATEMENTS:
            return False
        if self._pending and self._journal.commit(self._pending.values()):
            return False
        self._pending, self.committed_count = {}, self.queued_count
        return True

    def _submit_after(self, delay_s: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if delay_s is None else self._loop.call_later(delay_s, self._submit)

    def _submit(self) -> None:
        self._submit_after(None)
        rows = _ROWS_PER_BUSY_CHECKPOINT if self._waiters else _ROWS_PER_IDLE_CHECKPOINT
        checkpoint = self._journal.rows_since_checkpoint >= rows
        self._errand = _Errand(self._pending, self._sync_wanted, checkpoint, self._waiters, self.queued_count)
        self._errands.put(self._errand)
        self._pending, self._waiters, self._sync_wanted, self._pending_is_slow = {}, [], False, False

    def _finished(self, errand: _Errand, is_committed: bool, error: sqlite3.Error | None) -> None:
        has_changed, self.error, self._errand = error or self.error, error, None
        if is_committed:
            self.committed_count = errand.queued_count
        else:
            self._pending, self._pending_is_slow = errand.statements | self._pending, True
        if error:
            self._waiters[:0] = [waiter for waiter in errand.waiters if not waiter.done()]
            self._sync_wanted = True
            self._submit_after(_RETRY_S)
        else:
            _release(errand.waiters)
            if self._waiters or self._commit_waiters:
                self._serve_waiters()
            elif self._sync_wanted or self._pending:
                self._submit_after(_SYNC_AFTER_S if self._sync_wanted else _LAZY_S)
        if has_changed:
            self._on_result(error)

    def _run_errands(self) -> None:
        journal = self._journal
        while errand := self._errands.get():
            error = journal.commit_patiently(errand.statements.values()) if errand.statements else None
            is_committed = error is None
            if error is None and errand.sync:
                error = journal.sync()
            if error is None and errand.checkpoint:
                journal.checkpoint()
            self._loop.call_soon_threadsafe(self._finished, errand, is_committed, error)
        journal.close()

    def close(self) -> None:
        self._submit_after(None)
        self._errands.put(None)
        self._thread.join(5)


def _release(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
