"""Writing turns. None of these writes asks for a sync: each rides on one that delivery needs anyway."""

import sqlite3
from datetime import date

import msgspec

from axsupervisor.core.mention import Charge, Mention, State
from axsupervisor.core.turn_record import NOT_UPLOADED, TurnRecord
from axsupervisor.store.history_reader import FILES
from axsupervisor.store.writer import Write, Writer

_BEGIN = """INSERT OR IGNORE INTO turns (
    number, agent, message_id, attempt, asker_id, asker_name, asker_is_agent, excerpt, day, started_at
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_SAVE = """UPDATE turns SET counts = ?, tool_calls = ?, session_id = ?, bytes = ?,
    usd = ?, estimated_usd = ?, input_tokens = ?, output_tokens = ? WHERE number = ?"""
_SAVE_PART = "REPLACE INTO turn_parts SELECT number, ?, ? FROM turns WHERE number = ?"
_FOLLOW = """UPDATE turns INDEXED BY turns_by_mention
    SET outcome = ?, detail = ?, ended_at = coalesce(ended_at, ?)
    WHERE message_id = ? AND agent = ? AND outcome IN ('running', 'posting', 'undelivered')"""
_SETTLE_UPLOAD = """UPDATE turn_parts SET data = coalesce((
    SELECT json_set(data, fullkey || '.error', ?) FROM json_each(data)
    WHERE json_extract(value, '$.error') = ? ORDER BY key LIMIT 1
), data) WHERE part = ? AND json_valid(data)
    AND turn = (SELECT max(number) FROM turns WHERE message_id = ? AND agent = ?)"""
_LAST_SIGN_OF_LIFE = """UPDATE turns INDEXED BY turns_by_outcome SET ended_at = max(started_at, coalesce((
    SELECT max(json_extract(data, '$.at')) FROM turn_parts WHERE turn = number AND json_valid(data)
), 0)) WHERE outcome = 'running'"""
_TURNS_STATES = (State.RUNNING, State.POSTING, State.UNDELIVERED)
_OUTCOMES = {State.QUEUED: "requeued", State.PARKED: "requeued"}


def as_left(connection: sqlite3.Connection) -> tuple[int, bool]:
    """The last turn's number, and whether any turn died with the last daemon."""
    sql = """SELECT (SELECT coalesce(max(number), 0) FROM turns),
        EXISTS (SELECT 1 FROM turns WHERE outcome = 'running')"""
    last_number, has_dead = connection.execute(sql).fetchone()
    return last_number, bool(has_dead)


class HistoryWriter:
    def __init__(self, writer: Writer, last_number: int, has_dead: bool) -> None:
        self._writer = writer
        self._last_number = last_number
        if has_dead:  # they have not been running for all the time since
            self._execute(_LAST_SIGN_OF_LIFE)

    def _execute(self, sql: str, *values: object, key: object = None, kib: int = 1) -> None:
        self._writer.write(key or object(), Write(sql, values, kib=kib, needs_sync=False))

    def begin(self, mention: Mention, asker_name: str, now: float) -> TurnRecord:
        self._last_number += 1
        author = mention.message.author
        self._execute(
            _BEGIN,
            *(self._last_number, mention.agent, mention.message.id, mention.attempt),
            *(author.id or asker_name, asker_name, author.is_agent, mention.excerpt),
            *(date.fromtimestamp(now).isoformat(), now),
        )
        return TurnRecord(self._last_number)

    def save(self, turn: TurnRecord, charge: Charge) -> None:
        self._execute(
            _SAVE,
            *(turn.counts, turn.tool_calls, turn.session_id, turn.size_bytes),
            *(charge.usd, charge.estimated_usd, charge.input_tokens, charge.output_tokens, turn.number),
            key=("turn", turn.number),
        )

    def save_part(self, turn: TurnRecord, part: int, value: object) -> int:
        """Returns its size in bytes."""
        data = msgspec.json.encode(value)
        key = "turn part", turn.number, part
        self._execute(_SAVE_PART, part, data.decode(), turn.number, key=key, kib=1 + len(data) // 1024)
        return len(data)

    def settle_upload(self, mention: Mention, refusal: str) -> None:
        """Of the first file that waits: they are uploaded in order, after their turn has ended."""
        self._execute(_SETTLE_UPLOAD, refusal or None, NOT_UPLOADED, FILES, mention.message.id, mention.agent)

    def pass_on(self, turn: TurnRecord, earlier: Mention, later: Mention) -> None:
        self._execute("REPLACE INTO earlier_mentions VALUES (?, ?)", turn.number, earlier.message.id)
        self._execute("UPDATE turns SET message_id = ? WHERE number = ?", later.message.id, turn.number)

    def discard(self, turn: TurnRecord) -> None:
        self._execute("DELETE FROM turns WHERE number = ?", turn.number)

    def follow(self, mention: Mention, before: State) -> None:
        """A turn's outcome is its mention's state, from the turn's start until its reply is accounted for."""
        if before in _TURNS_STATES:
            step, outcome = mention.steps[-1], _OUTCOMES.get(mention.state, mention.state.value)
            self._execute(_FOLLOW, outcome, step.detail, step.at, mention.message.id, mention.agent)
