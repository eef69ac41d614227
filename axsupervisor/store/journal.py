"""The store's one writing connection, used by one thread at a time.

A commit only fills the page cache. Syncing the write-ahead log afterwards is what `synchronous=FULL`
does, and as a step of its own it is one system call that can overlap other work.
"""

import contextlib
import fcntl
import os
import sqlite3
import sys
from collections.abc import Iterable, Sequence

Statement = tuple[str, Sequence[object]]
_LOCK_WAIT_MS = 2000
_TOUCH: Statement = ("REPLACE INTO notes VALUES ('sync', random())", ())


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        """`connection` has been read from, so its log exists."""
        self._connection = connection
        self._is_synced = True
        self._changes_at_checkpoint = connection.total_changes
        # A checkpoint syncs, so it must not come with just any commit.
        connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=0")
        connection.execute("PRAGMA busy_timeout=0")  # the loop must never wait for another program's lock
        _, _, path = connection.execute("PRAGMA database_list").fetchone()
        self._log = os.open(f"{path}-wal", os.O_RDWR)

    def commit(self, statements: Iterable[Statement]) -> sqlite3.Error | None:
        connection = self._connection
        try:
            connection.execute("BEGIN IMMEDIATE")
            for statement in statements:
                connection.execute(*statement)
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            with contextlib.suppress(sqlite3.Error):
                connection.rollback()
            return error
        self._is_synced = False
        return None

    def commit_patiently(self, statements: Iterable[Statement]) -> sqlite3.Error | None:
        """Waits for a lock, which even a reader takes for a moment."""
        self._connection.execute(f"PRAGMA busy_timeout={_LOCK_WAIT_MS}")
        error = self.commit(statements)
        self._connection.execute("PRAGMA busy_timeout=0")
        return error

    def sync(self) -> sqlite3.Error | None:
        if not self._is_synced:
            try:
                _sync_file(self._log)
            except OSError as error:
                return sqlite3.OperationalError(error.strerror)
            self._is_synced = True
        return None

    @property
    def rows_since_checkpoint(self) -> int:
        return self._connection.total_changes - self._changes_at_checkpoint

    def checkpoint(self) -> None:
        with contextlib.suppress(sqlite3.Error):  # the next commit reports a full or failing disk
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        # The first commit after a checkpoint syncs the log's header, so it is made on this thread.
        self.commit([_TOUCH])
        self._changes_at_checkpoint = self._connection.total_changes

    def close(self) -> None:
        self._connection.close()
        os.close(self._log)


def _sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)
