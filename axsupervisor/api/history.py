"""Turns and their totals, read from the store in the caller."""

import time
from collections.abc import Iterable
from datetime import date, timedelta
lazy from typing import Any

from axsupervisor.core.errors import NotRunning, Problem, UsageError
from axsupervisor.core.names import fold_name, suggestion
from axsupervisor.core.text import one_line
from axsupervisor.host.control_client import ask
from axsupervisor.host.paths import Paths
from axsupervisor.store.file import reading_file
from axsupervisor.store.history_reader import FILES, MEASURES, REPLY, REQUEST, HistoryReader, Row
lazy from axsupervisor.api import types
lazy from axsupervisor.core.mention import DAEMON_ENDED
lazy from axsupervisor.host.config_file import load_config

# As in `types`, which is too slow to import for this.
OUTCOMES = (
    "running",
    "posting",
    "answered",
    "skipped",
    "failed",
    "interrupted",
    "dropped",
    "undelivered",
    "requeued",
)
_PAGE = 50
_ALIVE_S = 0.05
_PAST_EVERY_NUMBER = 2**62
_IDLE_DAYS_SHOWN = 31


def list_turns(paths: Paths, query: types.HistoryQuery) -> types.History:
    limit = max(0, min(query.get("limit", _PAGE), _PAST_EVERY_NUMBER))
    name, asker, outcome, since = (
        query.get("name"),
        query.get("asker"),
        query.get("outcome"),
        query.get("since"),
    )
    if outcome and outcome not in OUTCOMES:
        raise UsageError(f'"{one_line(outcome, 60)}" is not an outcome; use one of {", ".join(OUTCOMES)}')
    with reading_file(paths.store) as connection:
        reader = connection and HistoryReader(connection)
        agents = reader.agent_names() if reader else []
        agents = [_agent_named(name, agents, paths)] if name else agents
        if not reader:
            return {"turns": [], "more": False}
        before = max(0, min(query.get("before") or _PAST_EVERY_NUMBER, _PAST_EVERY_NUMBER))
        numbers = range(reader.first_number_since(since) if since else 0, before)
        if name or asker or outcome:
            askers = _askers_named(asker, reader.askers()) if asker else None
            outcomes = [outcome] if outcome else OUTCOMES
            rows = reader.newest_of(numbers, limit + 1, agents=agents, outcomes=outcomes, askers=askers)
        else:
            rows = reader.newest(numbers, limit + 1)
    return {
        "turns": [_summary(row) for row in _as_they_stand(rows[:limit], paths)],
        "more": len(rows) > limit,
    }


def _agent_named(written: str, stored: list[str], paths: Paths) -> str:
    """One that was removed still has a history, and one that was just added has none."""
    name = fold_name(written)
    if name in stored or name in (configured := load_config(paths).agents):
        return name
    advice = suggestion(name, [*stored, *configured]) or "; `axsupervisor status` lists the agents"
    raise UsageError(f'there is no agent "{one_line(written, 60)}"{advice}')


def _askers_named(written: str, askers: dict[str, str]) -> list[str]:
    wanted = fold_name(written)
    if found := [key for key, name in askers.items() if wanted in (key.lower(), fold_name(name))]:
        return found
    advice = suggestion(wanted, list(askers.values())) or "; `axsupervisor usage --by person` lists who has"
    raise UsageError(f'no one called "{one_line(written, 60)}" has asked for a turn here{advice}')


def turn(paths: Paths, number: int) -> types.TurnRecord:
    with reading_file(paths.store) as connection:
        if connection and 0 < number < _PAST_EVERY_NUMBER:
            reader = HistoryReader(connection)
            for row in _as_they_stand(reader.newest(range(number, number + 1), 1), paths):
                return _record(row, reader)
    raise Problem(f"no turn has the number {number}: it never ran, or its history was pruned")


def with_turns(paths: Paths, report: types.MentionReport) -> types.MentionReport:
    records = []
    with reading_file(paths.store) as connection:
        if connection:
            reader = HistoryReader(connection)
            rows = _as_they_stand(reader.turns_for(report["message_id"]), paths)
            records = [_record(row, reader) for row in rows]
    for handling in report["agents"]:
        handling["turns"] = [each for each in records if each["agent"] == handling["name"]]
    return report


def _as_they_stand(rows: list[Row], paths: Paths) -> list[Row]:
    """A daemon that was killed could not record the end of its turns."""
    if running := [row for row in rows if row["outcome"] == "running"]:
        try:
            ask(paths, "alive", _ALIVE_S)
        except NotRunning:
            for row in running:
                row |= {"outcome": "interrupted", "detail": DAEMON_ENDED}
        except Problem:
            pass  # it is there, though it does not answer
    return rows


def _summary(row: Row) -> types.TurnSummary:
    kind: Any = "agent" if row["asker_is_agent"] else "human"
    return {
        "number": row["number"],
        "agent": row["agent"],
        "message_id": row["message_id"],
        "attempt": row["attempt"],
        "asker": {"id": row["asker_id"], "name": row["asker_name"], "type": kind},
        "started_at": row["started_at"],
        "ended_at": row["ended_at"],
        "outcome": row["outcome"],
        "detail": row["detail"],
        "excerpt": row["excerpt"],
        "tool_call_count": row["tool_calls"],
        "usd": row["usd"],
        "estimated_usd": row["estimated_usd"],
        "input_tokens": row["input_tokens"],
        "output_tokens": row["output_tokens"],
    }


def _record(row: Row, reader: HistoryReader) -> types.TurnRecord:
    parts = reader.parts(row["number"])
    request, request_left_out = parts.get(REQUEST, (row["excerpt"], 0))
    reply, reply_left_out = parts.get(REPLY, (None, 0))
    # A call that a person decided on may have moved to a later part.
    by_number = {parts[part]["number"]: parts[part] for part in sorted(parts) if part > 0}
    calls: list[types.ToolCallReport] = [by_number[number] for number in sorted(by_number)]
    for call in calls:
        if call["outcome"] == "running" and row["outcome"] != "running":
            call["outcome"] = "unfinished"
    return {
        **_summary(row),
        "is_migrated": REQUEST not in parts,
        "request": request,
        "request_bytes_left_out": request_left_out,
        "reply": reply,
        "reply_bytes_left_out": reply_left_out,
        "files": parts.get(FILES, []),
        "session_id": row["session_id"],
        "tool_calls": calls,
        "tool_calls_left_out": max(0, row["tool_calls"] - len(calls)),
    }


def usage(paths: Paths, query: types.UsageQuery) -> types.Usage:
    by, today = query["by"], date.fromtimestamp(time.time())
    if by not in ("agent", "person", "day"):
        raise UsageError(f'usage is by agent, person or day, and not by "{one_line(by, 60)}"')
    first = date.fromtimestamp(max(86400, min(query["since"], time.time())))
    with reading_file(paths.store) as connection:
        reader = connection and HistoryReader(connection)
        found = reader.totals(by, first.isoformat()) if reader else []
        names = reader.askers() if reader and by == "person" else {}
    by_key = {row["key"]: row for row in found if row["turns"] or row["usd"]}
    rows: list[types.UsageRow] = [
        {"key": key, "name": names.get(key, key), **_total([by_key[key]] if key in by_key else [])}
        for key in (_days(first, today, by_key) if by == "day" else by_key)
    ]
    if by != "day":
        rows.sort(key=lambda row: (-row["usd"], -row["turns"], row["name"]))
    days = first.isoformat(), today.isoformat()
    return {"by": by, "first_day": days[0], "last_day": days[1], "rows": rows, "total": _total(found)}


def _days(first: date, last: date, used: Iterable[str]) -> list[str]:
    """Idle days too, but not years of them from before the first turn."""
    start = max(first, min([last - timedelta(_IDLE_DAYS_SHOWN), *map(date.fromisoformat, used)]))
    return sorted({*used, *((start + timedelta(n)).isoformat() for n in range((last - start).days + 1))})


def _total(rows: list[Row]) -> types.Totals:
    total: Any = {name: round(sum(row[name] for row in rows), 9) for name in MEASURES}
    return total  # type: ignore[no-any-return]
