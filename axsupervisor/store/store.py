"""What the daemon stores: mentions, the posts that it owes, and what it knows of each agent.

Writes are queued, and the methods that read mentions see them at once. Nothing else is kept in memory.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from itertools import islice
from typing import Any

from axsupervisor.core.mention import SETTLED, Mention, Post, State, Step
from axsupervisor.core.record import AgentRecord
from axsupervisor.store import backup, rows, size_bound
from axsupervisor.store.file import cannot_open, close_and_restore, open_reader, open_writer
from axsupervisor.store.history_writer import HistoryWriter, as_left
from axsupervisor.store.reader import IN_STATE, Reader
from axsupervisor.store.writer import Write, Writer

HISTORY_DAYS = 30
_CONVERSATION_DAYS = 90
_MAX_SWITCH_CHANGES = 10_000
_ANSWER_S = 86400
_CACHED_MEMOS = 1000
_PRUNE_BATCH = 2000
_IDLE_PRUNE_S = 120
_KEYED_BY_AGENT = ("mentions", "outbox", "conversations", "memos", "switch_changes", "turns")


def _upsert(table: str, columns: tuple[str, ...], fixed: int) -> str:
    """The first `fixed` columns never change, which spares their indexes."""
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns[fixed:])
    return (
        f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(columns))}) "
        f"ON CONFLICT ({columns[0]}) DO UPDATE SET {changes}"
    )


_SAVE_MENTION = _upsert("mentions", rows.columns(rows.MentionRow), 3)
_SAVE_TEXT = _upsert("texts", rows.columns(rows.TextRow), 1)
_SAVE_AGENT = _upsert("agents", rows.columns(rows.AgentRow), 1)
_SAVE_CONVERSATION = "REPLACE INTO conversations VALUES (?, ?, ?, ?)"
_END_QUEUE = f"""UPDATE mentions SET state = ?, changed_at = ?,
    steps = CASE WHEN json_valid(steps) THEN json_insert(steps, '$[#]', json(?)) ELSE steps END
    WHERE {IN_STATE}"""
# A row is what keeps catch-up from running its mention again, so it stays until the cursor passes it.
_PRUNABLE = """SELECT position FROM mentions WHERE state NOT IN ('queued', 'running', 'posting' {also_kept})
    AND sent_at < (SELECT coalesce(cursor, 0) FROM agents WHERE name = agent)
    AND message_id NOT IN (SELECT message_id FROM outbox)"""
_FINISHED = _PRUNABLE.format(also_kept=", 'parked', 'undelivered'")
_PRUNE_BY_COUNT = f"""DELETE FROM mentions WHERE position IN ({_FINISHED}
    AND position <= (SELECT max(position) - ? FROM mentions) ORDER BY position LIMIT ?)"""
_PRUNE_MEMOS = """DELETE FROM memos WHERE (agent, kind, key) IN (
    SELECT agent, kind, key FROM memos WHERE at < ? LIMIT ?)"""
_PRUNE_BY_AGE = f"""DELETE FROM mentions WHERE sent_at < ? AND position IN (
    {_PRUNABLE.format(also_kept="")} ORDER BY position LIMIT ?)"""


def _memo_values(memo: rows.Values) -> rows.Values:
    return *memo[:3], rows.to_json(memo[3]), memo[4]


class Store:
    def __init__(self, path: str, on_change: Callable[[], None], max_bytes: int = sys.maxsize) -> None:
        """Raises Corrupt, or Problem. `on_change` says that `error` has changed."""
        self.path = path
        self._unreadable: set[str] = set()
        self._memos: dict[tuple[str, str, str], Any] = {}  # since each turn reads several
        connection = open_writer(path)
        try:
            size_bound.shrink(connection, path, max_bytes)
            reading = open_reader(path)
            self.reader = Reader(reading, self._set_aside)
            self._used_bytes = partial(size_bound.used_bytes, reading)
            turns = as_left(reading)
            self.last_position = self.reader.last_position()
            self.last_set_aside = self.reader.last_set_aside()
            self.restored_at = self.reader.note("restored_at", float)
            is_backup = self.reader.note(backup.MARK, float) is not None
        except sqlite3.Error as error:
            connection.close()
            raise cannot_open(path, error) from None
        self._writer = Writer(connection, partial(close_and_restore, connection, path), on_change)
        self.history = HistoryWriter(self._writer, *turns)
        self.durable = self._writer.durable
        self.committed = self._writer.committed
        self._files = self._find_files()
        self.is_gone = False
        self.bytes_at_last_pruning = 0
        self._pruned_at, self._pruned_position = 0.0, self.last_position
        if is_backup:
            self.restored_at = time.time()
            self.save_note("restored_at", self.restored_at)
            self.save_note(backup.MARK, None)

    @property
    def error(self) -> Exception | None:
        return self._writer.error

    @property
    def is_failing(self) -> bool:
        return self.is_gone or self._writer.error is not None

    @property
    def is_backlogged(self) -> bool:
        return self._writer.is_backlogged

    @property
    def has_committed(self) -> bool:
        return self._writer.has_committed

    def check_files(self) -> None:
        """SQLite goes on writing to a file that was deleted, where the next start would not look."""
        self.is_gone |= self._find_files() != self._files

    def _find_files(self) -> list[int] | None:
        try:
            return [os.stat(os.path.realpath(self.path) + suffix).st_ino for suffix in ("", "-wal")]
        except FileNotFoundError:
            return None

    def _execute(self, sql: str, *values: object, key: object = None) -> None:
        self._writer.write(key or object(), Write(sql, values))

    # Mentions

    def has_mention(self, agent: str, message_id: str) -> bool:
        is_unwritten = self._writer.unwritten(("mention", agent, message_id)) is not None
        return is_unwritten or self.reader.has_mention(agent, message_id)

    def mention(self, agent: str, message_id: str) -> Mention | None:
        if write := self._writer.unwritten(("mention", agent, message_id)):
            unwritten: Mention = write.subject
            return unwritten
        mention = self.reader.mention(agent, message_id)
        if mention and mention.state is State.QUEUED and (ending := self._writer.unwritten(("queue", agent))):
            mention.state = State(ending.subject[0])
        return mention

    def _unwritten_queue(self, agent: str) -> list[Mention]:
        mentions = (write.subject for write in self._writer.all_unwritten() if write.sql is _SAVE_MENTION)
        return [each for each in mentions if each.state is State.QUEUED and each.agent == agent]

    def first_queued(self, agent: str, besides: Collection[str], count: int) -> list[Mention]:
        found = {
            each.message.id: each for each in self._unwritten_queue(agent) if each.message.id not in besides
        }
        limit = 0 if self._writer.unwritten(("queue", agent)) else len(besides) + count + 3
        while limit:
            # Rows that have moved on, but are not written yet, stand at the head.
            ids = self.reader.ids_in(agent, State.QUEUED, limit)
            mentions = (self.mention(agent, each) for each in ids if each not in besides)
            stored = list(islice((each for each in mentions if each and each.state is State.QUEUED), count))
            found |= {each.message.id: each for each in stored}
            limit = limit * 8 if len(ids) == limit and len(stored) < count else 0
        return sorted(found.values(), key=lambda each: (each.rank, each.position))[:count]

    def save_mention(self, mention: Mention, *, with_text: bool = False) -> None:
        if not mention.position:
            mention.position = self.last_position = self.last_position + 1
        key = "mention", mention.agent, mention.message.id
        self._writer.write(key, Write(_SAVE_MENTION, mention, rows.mention_values))
        if mention.state in SETTLED:
            self._execute(
                "DELETE FROM texts WHERE position = ?", mention.position, key=("text", mention.position)
            )
        elif with_text:
            kib = 1 + len(mention.message.content) // 1024
            self._writer.write(("text", mention.position), Write(_SAVE_TEXT, mention, rows.text_values, kib))

    def end_queue(self, agent: str, state: State, step: Step) -> None:
        """Every queued mention of the agent, in one statement however many there are."""
        for mention in self._unwritten_queue(agent):
            if mention.state is State.QUEUED:  # it is listed twice while an earlier write is being sent
                mention.state = state
                mention.steps.append(step)
                self.save_mention(mention)
        if not self._writer.unwritten(("queue", agent)):  # else all that is written is covered already
            values = state.value, step.at, rows.to_json((step.at, step.what, step.detail))
            self._execute(_END_QUEUE, *values, agent, State.QUEUED.value, key=("queue", agent))

    def _set_aside(self, what: str, data: object, stand_in: Mention | None) -> None:
        if what not in self._unreadable:
            self._unreadable.add(what)
            self.last_set_aside = time.time(), what
            self._execute("INSERT INTO set_aside VALUES (?, ?, ?)", *self.last_set_aside, ascii(data))
        if stand_in:
            self.save_mention(stand_in, with_text=True)
        elif what.startswith("post "):
            self.remove_part(what.removeprefix("post "))

    def answer(self, message_id: str) -> str | None:
        """To an `ask`, whose caller may have to wait out a restart to read it."""
        write = self._writer.unwritten(("answer", message_id))
        return write.subject[2] if write else self.reader.answer(message_id)

    def save_answer(self, message_id: str, text: str, now: float) -> None:
        self._execute(
            "REPLACE INTO answers VALUES (?, ?, ?)", message_id, now, text, key=("answer", message_id)
        )

    # Posts

    def add_post(self, post: Post) -> None:
        for key, text in post.parts.items():
            self._execute(
                "REPLACE INTO outbox (part_key, message_id, agent, kind, text) VALUES (?, ?, ?, ?, ?)",
                *(key, post.mention.message.id, post.mention.agent, post.kind.value, text),
                key=("part", key),
            )

    def remove_part(self, key: str) -> None:
        self._execute("DELETE FROM outbox WHERE part_key = ?", key, key=("part", key))

    # Agents

    def save_agent(self, record: AgentRecord) -> None:
        self._writer.write(("agent", record.name), Write(_SAVE_AGENT, record, rows.agent_values))

    def has_unwritten(self, agent: str) -> bool:
        return self._writer.unwritten(("agent", agent)) is not None

    def rename_agent(self, old: str, new: str) -> None:
        """All that is stored under one name takes the place of what is under the other."""
        self._memos.clear()
        for table in _KEYED_BY_AGENT:
            self._execute(f"UPDATE OR REPLACE {table} SET agent = ? WHERE agent = ?", new, old)
        self._execute("UPDATE OR IGNORE totals SET key = ? WHERE kind GLOB 'agent*' AND key = ?", new, old)
        self._execute("UPDATE OR REPLACE agents SET name = ? WHERE name = ?", new, old)

    def conversation(self, agent: str, conversation_id: str) -> str | None:
        """What the agent's program resumes it by. Empty for one that could not go on."""
        if write := self._writer.unwritten(("conversation", agent, conversation_id)):
            return write.subject[2] if write.sql is _SAVE_CONVERSATION else None
        return self.reader.conversation(agent, conversation_id)

    def save_conversation(self, agent: str, conversation_id: str, conversation: str, now: float) -> None:
        key = "conversation", agent, conversation_id
        self._execute(_SAVE_CONVERSATION, agent, conversation_id, conversation, now, key=key)

    def forget_conversation(self, agent: str, conversation_id: str) -> None:
        sql = "DELETE FROM conversations WHERE agent = ? AND conversation_id = ?"
        self._execute(sql, agent, conversation_id, key=("conversation", agent, conversation_id))

    def memo[T](self, agent: str, kind: str, key: str, value_type: type[T]) -> T | None:
        """A small fact about a conversation, a thread or a person."""
        if write := self._writer.unwritten(("memo", agent, kind, key)):
            value: T | None = write.subject[3]
            return value
        if (agent, kind, key) not in self._memos:
            self._cache_memo(agent, kind, key, self.reader.memo(agent, kind, key, value_type))
        cached: T | None = self._memos[agent, kind, key]
        return cached

    def _cache_memo(self, agent: str, kind: str, key: str, value: object) -> None:
        if len(self._memos) >= _CACHED_MEMOS:
            self._memos.clear()
        self._memos[agent, kind, key] = value

    def save_memo(self, agent: str, kind: str, key: str, value: object, now: float) -> None:
        write = Write(
            "REPLACE INTO memos VALUES (?, ?, ?, ?, ?)", (agent, kind, key, value, now), _memo_values
        )
        self._writer.write(("memo", agent, kind, key), write)
        self._cache_memo(agent, kind, key, value)

    def add_switch_change(self, agent: str, change: object) -> None:
        self._execute("INSERT INTO switch_changes (agent, change) VALUES (?, ?)", agent, rows.to_json(change))

    def save_note(self, key: str, value: object) -> None:
        self._execute("REPLACE INTO notes VALUES (?, ?)", key, rows.to_json(value), key=("note", key))

    def prune(self, keep: int, now: float, max_bytes: int = sys.maxsize) -> None:
        """Delete a bounded number of the oldest finished rows, always more than were added."""
        added = self.last_position - self._pruned_position
        limit = _PRUNE_BATCH + 2 * added
        self.bytes_at_last_pruning = self._used_bytes()
        for_room = size_bound.make_room(self.bytes_at_last_pruning, max_bytes, _FINISHED, limit)
        if self.is_failing or not (added or for_room or abs(now - self._pruned_at) >= _IDLE_PRUNE_S):
            return
        self._pruned_at, self._pruned_position = now, self.last_position
        for sql, values in for_room:
            self._execute(sql, *values, key=sql)
        self._execute(_PRUNE_BY_COUNT, keep, limit)
        self._execute(_PRUNE_BY_AGE, now - HISTORY_DAYS * 86400, limit)
        self._execute("DELETE FROM conversations WHERE used_at < ?", now - _CONVERSATION_DAYS * 86400)
        self._execute(_PRUNE_MEMOS, now - _CONVERSATION_DAYS * 86400, 4 * limit)
        self._execute(size_bound.DELETE_LINKS_BY_COUNT, 4 * limit)
        self._execute("DELETE FROM answers WHERE at < ?", now - _ANSWER_S)
        self._execute("DELETE FROM set_aside WHERE at < ?", now - HISTORY_DAYS * 86400)
        self._execute(
            "DELETE FROM switch_changes WHERE position <= (SELECT max(position) - ? FROM switch_changes)",
            _MAX_SWITCH_CHANGES,
        )

    def close(self) -> None:
        self.reader.close()
        self._writer.close()
