"""Writes to SQLite in order and in batches. Whatever waits for the disk happens on a thread of its own,
so that a slow disk never delays a kill.

Statements queued without an await between them commit together. A batch that fails is kept and
tried again, so a full disk stalls whoever waits for it and loses nothing.
"""

import asyncio
import contextlib
import queue
import sqlite3
import threading
from collections.abc import Callable, Sequence

Statement = tuple[str, Sequence[object]]
Batch = dict[object, Statement]  # in order
_LAZY_S = 0.05
_SYNC_AFTER_S = 0.005
_RETRY_S = 0.5
_MAX_INLINE_STATEMENTS = 16
# Often when no one waits, since syncing a log that is being reused is cheaper than syncing one that grows.
_ROWS_PER_IDLE_CHECKPOINT = 150
_ROWS_PER_BUSY_CHECKPOINT = 1500
# SQLite syncs only a commit that changes something.
_TOUCH: Statement = ("REPLACE INTO notes VALUES ('sync', random())", ())


class Writer:
    def __init__(
        self, connection: sqlite3.Connection, on_result: Callable[[sqlite3.Error | None], None]
    ) -> None:
        self._journal = _Journal(connection)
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
        if not is_quick or self._journal.commit(self._pending, sync=False):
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
            error = self._journal.commit(statements, sync=sync)
            if error is None:
                self._journal.checkpoint_after(checkpoint_rows)
            self._loop.call_soon_threadsafe(self._finished, error)
        self._journal.close()

    def close(self) -> None:
        self._submit_after(None)
        self._batches.put(None)
        self._thread.join(5)


class _Journal:
    """The one writing connection, used by one thread at a time."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._syncs: bool | None = None
        self._changes_at_sync = connection.total_changes
        self._changes_at_checkpoint = connection.total_changes
        connection.execute("PRAGMA wal_autocheckpoint=0")  # a checkpoint syncs, so not on just any commit

    def commit(self, statements: Batch, *, sync: bool) -> sqlite3.Error | None:
        connection = self._connection
        try:
            if sync is not self._syncs:
                connection.execute("PRAGMA synchronous=FULL" if sync else "PRAGMA synchronous=NORMAL")
                self._syncs = sync
            before = connection.total_changes
            connection.execute("BEGIN IMMEDIATE")
            for statement in statements.values():
                connection.execute(*statement)
            if sync and self._changes_at_sync != before == connection.total_changes:
                connection.execute(*_TOUCH)
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            with contextlib.suppress(sqlite3.Error):
                connection.rollback()
            return error
        if sync:
            self._changes_at_sync = connection.total_changes
        return None

    def checkpoint_after(self, rows: int) -> None:
        if self._connection.total_changes - self._changes_at_checkpoint >= rows:
            with contextlib.suppress(sqlite3.Error):  # the next commit reports a full or failing disk
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            # The first commit after a checkpoint syncs the log's header, so it is made on this thread.
            self.commit({0: _TOUCH}, sync=False)
            self._changes_at_checkpoint = self._connection.total_changes

    def close(self) -> None:
        self._connection.close()
