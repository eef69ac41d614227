"""Writes to SQLite from one thread, in order and in batches, so that a slow disk never delays a kill.

Statements queued without an await between them commit together. A batch that fails is kept and
tried again, so a full disk stalls whoever waits on `durable` and loses nothing.
"""

import asyncio
import contextlib
import queue
import sqlite3
import threading
from collections.abc import Callable, Sequence

Statement = tuple[str, Sequence[object]]
_LAZY_S = 0.05
_RETRY_S = 0.5


class Writer:
    def __init__(
        self, connection: sqlite3.Connection, on_result: Callable[[sqlite3.Error | None], None]
    ) -> None:
        self._connection = connection
        self._on_result = on_result
        self._loop = asyncio.get_running_loop()
        self._pending: list[Statement] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._writing: tuple[list[Statement], list[asyncio.Future[None]]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._batches: queue.SimpleQueue[tuple[list[Statement], bool] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_batches, name="store", daemon=True)
        self._thread.start()
        self.error: sqlite3.Error | None = None
        self.queued_count = 0
        self.committed_count = 0

    def write(self, sql: str, *values: object) -> None:
        self._pending.append((sql, values))
        self.queued_count += 1
        if self._timer is None and self._writing is None:
            self._timer = self._loop.call_later(_LAZY_S, self._submit)

    def durable(self) -> asyncio.Future[None]:
        """Done once everything written so far would survive a power cut."""
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        if self._writing is None and self.error is None:
            self._submit()
        return waiter

    def _submit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._writing = self._pending, self._waiters
        self._batches.put((self._pending, bool(self._waiters)))
        self._pending, self._waiters = [], []

    def _finished(self, error: sqlite3.Error | None) -> None:
        assert self._writing
        (statements, waiters), self._writing = self._writing, None
        if error or self.error:
            self.error = error
            self._on_result(error)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if error:
            self._pending[:0] = statements
            self._waiters[:0] = [waiter for waiter in waiters if not waiter.done()]
            self._timer = self._loop.call_later(_RETRY_S, self._submit)
            return
        self.committed_count += len(statements)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        if self._writing is None and self._waiters:
            self._submit()
        elif self._writing is None and self._pending:
            self._timer = self._loop.call_later(_LAZY_S, self._submit)

    def _write_batches(self) -> None:
        connection, syncing = self._connection, None
        while batch := self._batches.get():
            statements, sync = batch
            failure = None
            try:
                if sync is not syncing:
                    connection.execute(f"PRAGMA synchronous={'FULL' if sync else 'NORMAL'}")
                    syncing = sync
                connection.execute("BEGIN IMMEDIATE")
                # SQLite syncs only a commit that changes something, and earlier lazy ones need the sync.
                for sql, values in statements or [("REPLACE INTO notes VALUES ('sync', random())", ())]:
                    connection.execute(sql, values)
                connection.execute("COMMIT")
            except sqlite3.Error as error:
                failure = error
                with contextlib.suppress(sqlite3.Error):
                    connection.rollback()
            self._loop.call_soon_threadsafe(self._finished, failure)
        connection.close()

    def close(self) -> None:
        self._batches.put(None)
        self._thread.join(5)
