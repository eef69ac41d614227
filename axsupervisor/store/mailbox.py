"""What the daemon stores: mentions, the posts that it owes, and what it knows of each agent."""

import sqlite3
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.json import encode
from msgspec.structs import replace

from axsupervisor.core.model import SETTLED_STATES, Job, Post
from axsupervisor.core.record import AgentRecord
from axsupervisor.store.history import History
from axsupervisor.store.schema import cannot_open, open_reader, open_writer
from axsupervisor.store.writer import Writer

HISTORY_DAYS = 30
_CONVERSATION_DAYS = 90
_MAX_SWITCH_CHANGES = 10_000
_PRUNE_BATCH = 2000
_IDLE_PRUNE_S = 120
# A row is what keeps catch-up from running its mention again, so it stays until the cursor passes it.
_PRUNE = """DELETE FROM mentions WHERE position IN (
    SELECT position FROM mentions WHERE position <= ({last}) AND sent_at < ?
        AND state NOT IN ('queued', 'running', 'posting' {also_kept})
        AND sent_at < (SELECT coalesce(cursor, 0) FROM agents WHERE name = agent)
        AND message_id NOT IN (SELECT message_id FROM outbox)
    ORDER BY position LIMIT {limit})"""


class Mailbox:
    def __init__(self, path: str, on_result: Callable[[sqlite3.Error | None], None]) -> None:
        """Raises Corrupt, or Problem."""
        connection = open_writer(path)
        try:
            History(connection).check_notes()
        except sqlite3.Error as error:
            connection.close()
            raise cannot_open(path, error) from None
        self._writer = Writer(connection, on_result)
        self.history = History(open_reader(path))
        self.durable = self._writer.durable
        self.committed = self._writer.committed
        # Jobs that the reader may not see yet, each with the statement that writes it.
        self._unwritten: set[tuple[str, str]] = set()
        self._unwritten_order: deque[tuple[int, tuple[str, str]]] = deque()
        self._added_since_prune = 0
        self._pruned_at = 0.0

    @property
    def error(self) -> sqlite3.Error | None:
        return self._writer.error

    def has_job(self, agent: str, message_id: str) -> bool:
        return (agent, message_id) in self._unwritten or self.history.has_job(agent, message_id)

    def add_job(self, job: Job) -> None:
        """Store it at the end of the line, in place of any earlier try."""
        message, order = job.message, self._unwritten_order
        self._writer.write(
            "REPLACE INTO mentions (message_id, agent, state, sent_at, job) VALUES (?, ?, ?, ?, ?)",
            *(message.id, job.agent, job.state.value, message.sent_at, _encode_job(job)),
        )
        while order and order[0][0] <= self._writer.committed_count:
            self._unwritten.discard(order.popleft()[1])
        self._unwritten.add((job.agent, message.id))
        order.append((self._writer.queued_count, (job.agent, message.id)))
        self._added_since_prune += 1

    def save_job(self, job: Job) -> None:
        self._writer.write(
            "UPDATE mentions SET state = ?, job = ? WHERE message_id = ? AND agent = ?",
            *(job.state.value, _encode_job(job), job.message.id, job.agent),
        )

    def add_post(self, post: Post) -> None:
        for marker, text in post.parts.items():
            self._writer.write(
                "REPLACE INTO outbox (marker, message_id, agent, kind, text) VALUES (?, ?, ?, ?, ?)",
                *(marker, post.job.message.id, post.job.agent, post.kind.value, text),
            )

    def remove_part(self, marker: str) -> None:
        self._writer.write("DELETE FROM outbox WHERE marker = ?", marker)

    def save_record(self, agent: str, record: AgentRecord) -> None:
        self._writer.write(
            "REPLACE INTO agents VALUES (?, ?, ?)",
            agent,
            record.cursor,
            encode(record),
            replacing=("agent", agent),
        )

    def save_conversation(self, agent: str, thread_id: str, conversation: str, now: float) -> None:
        self._writer.write(
            "REPLACE INTO conversations VALUES (?, ?, ?, ?)", agent, thread_id, conversation, now
        )

    def forget_conversation(self, agent: str, thread_id: str) -> None:
        self._writer.write("DELETE FROM conversations WHERE agent = ? AND thread_id = ?", agent, thread_id)

    def add_switch_change(self, agent: str, change: dict[str, object]) -> None:
        self._writer.write("INSERT INTO switch_changes (agent, change) VALUES (?, ?)", agent, encode(change))

    def save_note(self, key: str, value: object) -> None:
        self._writer.write("REPLACE INTO notes VALUES (?, ?)", key, encode(value), replacing=("note", key))

    def prune(self, keep: int, now: float) -> None:
        """Delete a bounded number of the oldest finished rows, always more than were added."""
        if self.error or (not self._added_since_prune and now - self._pruned_at < _IDLE_PRUNE_S):
            return
        self._pruned_at = now
        write, limit = partial(self._writer.write, slow=True), _PRUNE_BATCH + 2 * self._added_since_prune
        self._added_since_prune = 0
        over_count = "SELECT max(position) - ? FROM mentions"
        write(_PRUNE.format(last=over_count, also_kept=", 'parked', 'undelivered'", limit=limit), keep, 1e12)
        oldest = f"SELECT max(position) FROM (SELECT position FROM mentions ORDER BY position LIMIT {limit})"
        write(_PRUNE.format(last=oldest, also_kept="", limit=limit), now - HISTORY_DAYS * 86400)
        write("DELETE FROM conversations WHERE used_at < ?", now - _CONVERSATION_DAYS * 86400)
        write(
            "DELETE FROM switch_changes WHERE position <= (SELECT max(position) - ? FROM switch_changes)",
            _MAX_SWITCH_CHANGES,
        )

    def close(self) -> None:
        self.history.close()
        self._writer.close()


def _encode_job(job: Job) -> bytes:
    if job.state in SETTLED_STATES:  # never run again, so the start of its text is enough for `why`
        job = replace(job, message=replace(job.message, content=job.message.content[:120], attachments=()))
    return encode(job)
