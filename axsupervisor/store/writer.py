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

from axsupervisor.store.journal import Journal, Statement

Batch = dict[object, Statement]  # in order
_LAZY_S = 0.05
_SYNC_AFTER_S = 0.005
_RETRY_S = 0.5
_MAX_INLINE_STATEMENTS = 16
# Often when no one waits, since syncing a log that is being reused is cheaper than syncing one that grows.
_ROWS_PER_IDLE_CHECKPOINT = 150
_ROWS_PER_BUSY_CHECKPOINT = 1500


class Writer:
    def __init__(
        self, connection: sqlite3.Connection, on_result: Callable[[sqlite3.Error | None], None]
    ) -> None:
        self._journal = Journal(connection)
        self._on_result = on_result
        self._loop = asyncio.get_running_loop()
        self._pending: Batch = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._sync_wanted = False
        self._writing: tuple[Batch, list[asyncio.Future[None]], int] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._batches: queue.SimpleQueue[tuple[Batch, bool, int] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_batches, name="store", daemon=True)
        self._thread.start()
        self.error: sqlite3.Error | None = None
        self.queued_count = 0
        self.committed_count = 0

    def write(self, sql: str, *values: object, replacing: object = None) -> None:
        """A waiting statement with the same `replacing` is left out, so that a stalled disk costs little."""
        self.queued_count += 1
        self._pending[replacing or self.queued_count] = sql, values
        if self._timer is None and self._writing is None:
            self._submit_after(_LAZY_S)

    def durable(self) -> asyncio.Future[None]:
        """Done once everything written so far would survive a power cut."""
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        self._sync_wanted = True
        if self._writing is None and self.error is None:
            self._submit()
        return waiter

    def committed(self) -> asyncio.Future[None]:
        """Done once everything written so far would survive the daemon's death. The sync follows at once.

        A small commit without a sync only fills the page cache, so it is made here and now.
        """
        is_quick = (
            self._writing is None and self.error is None and len(self._pending) <= _MAX_INLINE_STATEMENTS
        )
        if not is_quick or self._journal.commit(self._pending.values()):
            return self.durable()
        self.committed_count = self.queued_count
        self._pending, self._sync_wanted = {}, True
        self._submit_after(_SYNC_AFTER_S)
        done = self._loop.create_future()
        done.set_result(None)
        return done

    def _submit_after(self, delay_s: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if delay_s is None else self._loop.call_later(delay_s, self._submit)

    def _submit(self) -> None:
        self._submit_after(None)
        self._writing = self._pending, self._waiters, self.queued_count
        rows = _ROWS_PER_BUSY_CHECKPOINT if self._waiters else _ROWS_PER_IDLE_CHECKPOINT
        self._batches.put((self._pending, self._sync_wanted, rows))
        self._pending, self._waiters, self._sync_wanted = {}, [], False

    def _finished(self, error: sqlite3.Error | None) -> None:
        assert self._writing
        (statements, waiters, count), self._writing = self._writing, None
        has_changed, self.error = error or self.error, error
        if error:
            self._pending = statements | self._pending
            self._waiters[:0] = [waiter for waiter in waiters if not waiter.done()]
            self._sync_wanted = True
            self._submit_after(_RETRY_S)
        else:
            self.committed_count = count
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
            if self._sync_wanted:
                self._submit()
            elif self._pending:
                self._submit_after(_LAZY_S)
        if has_changed:
            self._on_result(error)

    def _write_batches(self) -> None:
        while batch := self._batches.get():
            statements, sync, checkpoint_rows = batch
            error = self._journal.commit(statements.values()) if statements else None
            if error is None:
                statements.clear()  # so that a failed sync does not have them made twice
                error = self._journal.sync() if sync else None
            if error is None:
                self._journal.checkpoint_after(checkpoint_rows)
            self._loop.call_soon_threadsafe(self._finished, error)
        self._journal.close()

    def close(self) -> None:
        self._submit_after(None)
        self._batches.put(None)
        self._thread.join(5)
