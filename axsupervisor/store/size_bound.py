"""Holds the store to `store_max`, by deleting the oldest of what is finished."""

import contextlib
import os
import sqlite3

from axsupervisor.store.writer import Statement

_FULL = 0.9  # the rest is room for what arrives between two prunings
_MOST_BYTES_AT_ONCE = 2**27  # so that no turn waits long for the writer
_ROW_BYTES = 400  # about what a row and its index entries take, besides its texts
_CUT = "(SELECT value FROM notes WHERE key = 'size_cut')"
_FIND_CUT = f"""REPLACE INTO notes SELECT 'size_cut', coalesce(max(at), 0) FROM (
    SELECT at, sum(size) OVER (ORDER BY at ROWS UNBOUNDED PRECEDING) - size AS before FROM (
        SELECT * FROM (
            SELECT ended_at AS at, bytes + {_ROW_BYTES} AS size FROM turns WHERE ended_at NOT NULL
            ORDER BY number LIMIT ?1
        ) UNION ALL
        SELECT changed_at,
            coalesce(length(CAST(content || kept_reply AS BLOB)), 0) + length(steps) + {_ROW_BYTES}
        FROM mentions LEFT JOIN texts USING (position)
        WHERE position IN ({{prunable}} ORDER BY position LIMIT ?1)
    )
) WHERE before < ?2"""
_DELETE_TURNS = f"""DELETE FROM turns WHERE ended_at <= {_CUT} AND outcome NOT IN ('running', 'posting')
    AND number IN (SELECT number FROM turns WHERE ended_at NOT NULL ORDER BY number LIMIT ?)"""
_DELETE_MENTIONS = f"""DELETE FROM mentions WHERE changed_at <= {_CUT}
    AND position IN ({{prunable}} ORDER BY position LIMIT ?)"""
# Chat adds these with every message, and the loss of an old one costs only a little context.
_DELETE_LINKS = """DELETE FROM memos WHERE (agent, kind, key) IN (
    SELECT agent, kind, key FROM memos INDEXED BY memo_ages WHERE kind IN ('thread', 'handoff', 'seen') {})"""
_DELETE_LINKS_FOR_ROOM = _DELETE_LINKS.format(f"AND at <= {_CUT} ORDER BY at LIMIT ?")
DELETE_LINKS_BY_COUNT = _DELETE_LINKS.format("ORDER BY at DESC LIMIT ? OFFSET 50000")


def used_bytes(connection: sqlite3.Connection) -> int:
    """Pages that were freed are used again before the file grows."""
    sql = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return int(connection.execute(sql).fetchone()[0])


def make_room(used: int, max_bytes: int, prunable: str, limit: int) -> list[Statement]:
    """`prunable` selects the positions of mentions that may go. At most `limit` of each kind of row do."""
    if (excess := used - int(max_bytes * _FULL)) <= 0:
        return []
    return [
        (_FIND_CUT.format(prunable=prunable), (limit, min(excess, _MOST_BYTES_AT_ONCE))),
        (_DELETE_TURNS, (limit,)),
        (_DELETE_MENTIONS.format(prunable=prunable), (limit,)),
        (_DELETE_LINKS_FOR_ROOM, (4 * limit,)),
    ]


def shrink(connection: sqlite3.Connection, path: str, max_bytes: int) -> None:
    """After `store_max` was lowered. It needs room for a copy, and can wait if there is none."""
    with contextlib.suppress(sqlite3.OperationalError):
        if used_bytes(connection) <= max_bytes < os.path.getsize(path):
            connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
