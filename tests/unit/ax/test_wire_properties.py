"""What holds for any event or row that aX sends."""

import base64
import json
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from axsupervisor.ax import wire
from tests.unit.properties import json_values, seeded

AT = "2026-05-01T12:00:00+00:00"
EVENT = {
    "id": "m-1",
    "content": "hi",
    "timestamp": AT,
    "author": {"id": "u-1", "name": "ann", "type": "user"},
}
ROW = {"id": "m-1", "content": "hi", "created_at": AT, "sender_id": "u-1", "sender_type": "human"}
FILE_KEYS = ["filename", "content_type", "size", "size_bytes", "url", "agent_id"]


def objects(keys, values=json_values):
    return st.dictionaries(st.sampled_from(keys), values, max_size=2)


entries = st.lists(objects(FILE_KEYS) | json_values, max_size=3)
metadata = objects(["mentions", "attachments", "accepted_attachments", "axsupervisor"], entries | json_values)
changes = objects(
    [*EVENT, *ROW, "parent_id", "agent_id", "channel", "mentions", "attachments", "metadata"],
    json_values | entries | metadata,
)


@seeded
@given(changes)
def test_a_message_is_refused_or_is_sound(changed):
    for parse in (
        lambda: wire.parse_message_event(json.dumps(EVENT | changed), "space"),
        lambda: wire.convert(ROW | changed, wire.Row).as_message("space"),
    ):
        try:
            message = parse()
        except ValueError:
            continue
        assert msgspec.json.decode(msgspec.json.encode(message), type=type(message)) == message
        assert message.id and not set(message.id + (message.parent_id or "")) & set("/.?#\0\n ")


@seeded
@given(entries, entries, st.text())
def test_odd_mentions_and_attachments_never_cost_the_message(mentions, attachments, content):
    lists = {"mentions": [*mentions, "Scout"], "attachments": attachments}
    event = wire.parse_message_event(json.dumps(EVENT | lists | {"content": content}), "space")
    row = wire.convert(ROW | {"content": content, "metadata": lists}, wire.Row).as_message("space")
    assert event.content == row.content == content
    assert event.addressed == row.addressed and "scout" in row.addressed


@seeded
@given(st.integers(0, 2**32), st.integers(-23 * 60, 23 * 60))
def test_a_time_is_the_same_in_any_zone_and_utc_in_none(seconds, offset_minutes):
    moment = datetime.fromtimestamp(seconds, UTC)
    spellings = (moment.astimezone(timezone(timedelta(minutes=offset_minutes))), moment.replace(tzinfo=None))
    assert [wire.parse_time(each.isoformat()) for each in spellings] == [seconds, seconds]


@seeded
@given(objects(["disabled_reason", "disabled_by", "disabled_until", "no_reply", "routing_only", "new"]))
def test_a_disabled_agent_never_reads_as_enabled(others):
    try:
        control = wire.parse_control({"is_disabled": True, **others})
    except ValueError:
        return
    assert control.disabled and "\n" not in control.reason


@seeded
@pytest.mark.filterwarnings("error::FutureWarning")
@given(json_values, st.text())
def test_any_token_gives_its_text_claims_or_none(claims, noise):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    fields = claims if isinstance(claims, dict) else {}
    assert wire.token_claims(f"h.{payload}.s") == {k: v for k, v in fields.items() if isinstance(v, str)}
    assert all(isinstance(value, str) for value in wire.token_claims(f"h.{noise}").values())
