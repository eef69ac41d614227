"""The store's tables, and how a file becomes a current store.

A released migration is never edited: a change appends one. Rows hold JSON of the core's structs,
where a new field needs a default, and any other change needs a migration too.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Sequence
from urllib.parse import quote

from axsupervisor.core.errors import ConfigError, Problem

APPLICATION_ID = 0x61587376
MIGRATIONS: Sequence[str] = (
    """
    CREATE TABLE agents (name TEXT PRIMARY KEY, cursor REAL, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE mentions (
        position INTEGER PRIMARY KEY,
        message_id TEXT NOT NULL,
        agent TEXT NOT NULL,
        state TEXT NOT NULL,
        sent_at REAL NOT NULL,
        job BLOB NOT NULL,
        UNIQUE (message_id, agent)
    );
    CREATE INDEX unsettled ON mentions (agent, state) WHERE state NOT IN ('answered', 'skipped');
    CREATE TABLE outbox (
        position INTEGER PRIMARY KEY,
        marker TEXT NOT NULL,
        message_id TEXT NOT NULL,
        agent TEXT NOT NULL,
        kind TEXT NOT NULL,
        text TEXT NOT NULL
    );
    CREATE UNIQUE INDEX outbox_markers ON outbox (marker);
    CREATE TABLE conversations (
        agent TEXT NOT NULL,
        thread_id TEXT NOT NULL,
        conversation TEXT NOT NULL,
        used_at REAL NOT NULL,
        PRIMARY KEY (agent, thread_id)
    ) WITHOUT ROWID;
    CREATE INDEX conversation_ages ON conversations (used_at);
    CREATE TABLE switch_changes (position INTEGER PRIMARY KEY, agent TEXT NOT NULL, change BLOB NOT NULL);
    CREATE TABLE notes (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    """,
)


class Corrupt(Problem):
    pass


def is_corruption(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def damage(what: str) -> sqlite3.DatabaseError:
    """Corruption inside a value, which SQLite cannot see, in the form that SQLite gives its own."""
    error = sqlite3.DatabaseError(what)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def cannot_open(path: str, error: sqlite3.Error) -> Problem:
    return (Corrupt if is_corruption(error) else Problem)(f"cannot open the store {path}: {error}")


def open_writer(path: str, migrations: Sequence[str] = MIGRATIONS) -> sqlite3.Connection:
    """Create or migrate the store. Raises Corrupt, or Problem."""
    try:
        if not os.path.exists(path):
            _create(path, migrations)
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            _migrate(connection, migrations, _version(connection, path, len(migrations)))
            connection.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA fullfsync=ON; PRAGMA journal_size_limit=8388608"
            )
        except BaseException:
            connection.close()
            raise
    except sqlite3.Error as error:
        raise cannot_open(path, error) from None
    except OSError as error:
        raise Problem(f"cannot create the store {path}: {error.strerror}") from None
    return connection


def open_reader(path: str) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(f"file:{quote(path)}?mode=ro", uri=True, isolation_level=None)
        _version(connection, path, len(MIGRATIONS))
    except sqlite3.Error as error:
        raise Problem(f"cannot read the store {path}: {error}") from None
    return connection


def _create(path: str, migrations: Sequence[str]) -> None:
    """Built aside, so that an empty file in the store's place is always damage."""
    draft = f"{path}.new"
    for stale in (draft, f"{draft}-journal", f"{path}-wal", f"{path}-shm"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(stale)
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.execute(f"PRAGMA application_id={APPLICATION_ID}")
        _migrate(connection, migrations, 0)
    os.chmod(draft, 0o600)
    os.replace(draft, path)


def _version(connection: sqlite3.Connection, path: str, newest: int) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise Corrupt(f"{path} is empty, or is not an axsupervisor store")
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise ConfigError(
            f"the store {path} has format {version}, and this axsupervisor knows formats up to {newest}; "
            "upgrade axsupervisor"
        )
    return version


def _migrate(connection: sqlite3.Connection, migrations: Sequence[str], version: int) -> None:
    for number, script in enumerate(migrations[version:], version + 1):
        connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version={number}; COMMIT")


def set_aside(path: str) -> str:
    aside = f"{path}.corrupt-{time.strftime('%Y%m%dT%H%M%S')}"
    while os.path.exists(aside):
        aside += "-2"
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            os.replace(path + suffix, aside + suffix)
    return aside
