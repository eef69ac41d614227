"""Whatever aX sends is either refused with ValueError, or becomes something that can be stored."""

import contextlib
import copy
import json
import random
import sqlite3

import msgspec
import pytest

from axsupervisor.ax import wire
from axsupervisor.core.jsondata import loads
from axsupervisor.core.mention import Mention, Step
from axsupervisor.core.model import Control
from axsupervisor.core.routing import prompt_of, written_handles
from axsupervisor.core.server_clock import ServerClock
from axsupervisor.store import rows

AT = "2026-05-01T12:00:00.250000+00:00"
FILE = {"filename": "a.txt", "content_type": "text/plain", "size_bytes": 3, "url": "/a"}
COMMON = {"id": "m-1", "content": "@scout hi", "channel": "ops", "parent_id": "m-0", "agent_id": "a-1"}
EVENT = COMMON | {
    "timestamp": AT,
    "author": {"id": "a-1", "name": "peer", "type": "agent"},
    "mentions": ["Scout"],
    "attachments": [FILE],
}
ROW = COMMON | {
    "created_at": AT,
    "sender_type": "agent",
    "display_name": "peer",
    "metadata": {"mentions": [{"agent_id": "Scout"}], "attachments": [FILE], "axsupervisor": {"part": "p"}},
}
CONTROL = {"is_disabled": True, "disabled_reason": "why", "disabled_by": ["agent"], "disabled_until": AT}
ODD = [
    *(None, True, 0, -1, 10**30, 1.5, float("nan"), float("inf"), [], {}, [None], [[]], {"agent_id": 5}),
    *("", "\0", "\ud800", "\u2028", "../x", "a\n", "x" * 5000, "@" * 500, "`" * 501),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-13-01", "2026-05-01"),
]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mangled(rng, sample):
    value = copy.deepcopy(sample)
    for _ in range(rng.randrange(1, 3)):
        holder, key = rng.choice(list(places(value)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD))
    data = bytearray(json.dumps(value).encode())
    if rng.random() < 0.2:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def from_event(data):
    return wire.parse_message_event(data.decode(errors="replace"), "space")


def from_row(data):
    return wire.convert(loads(data), wire.Row).as_message("space")


def survivors(seed, decode, sample):
    rng, decoded = random.Random(seed), []
    for _ in range(1000):
        try:
            decoded.append(decode(mangled(rng, sample)))
        except ValueError:
            continue
    assert 50 < len(decoded) < 1000
    return decoded


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("decode", "sample"), [(from_event, EVENT), (from_row, ROW)], ids=["event", "row"])
def test_any_message_is_refused_or_survives_the_store(seed, decode, sample):
    for message in survivors(seed, decode, sample):
        mention = Mention("scout", message, steps=[Step(0, "queued", "")])
        values = *rows.mention_values(mention), *rows.text_values(mention)
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            stored = database.execute(f"SELECT {','.join('?' * len(values))}", values).fetchone()
        assert rows.read_mention(stored).message == msgspec.structs.replace(message, addressed=())
        assert not set(message.id + (message.parent_id or "")) & set("/.\0\n ")
        written_handles(prompt_of(message.content, "scout"))


@pytest.mark.parametrize("seed", range(3))
def test_any_control_state_is_refused_or_survives_the_store(seed):
    for control in survivors(seed, lambda data: wire.parse_control(loads(data)), CONTROL):
        assert msgspec.json.decode(msgspec.json.encode(control), type=Control) == control


def test_event_and_row_agree_and_unknown_fields_are_ignored():
    event, row = (json.dumps({**sample, "new": [{}]}).encode() for sample in (EVENT, ROW))
    assert from_event(event) == from_row(row)
    assert from_event(event).addressed == ("scout",)


def test_one_broken_character_does_not_cost_the_message():
    assert from_event(json.dumps({**EVENT, "content": "a\ud800b"}).encode()).content == "a?b"
    assert from_row(json.dumps(ROW).encode().replace(b" hi", b" \xff")).content == "@scout \ufffd"


def test_time_without_an_offset_is_utc():
    assert wire.parse_time(AT.removesuffix("+00:00")) == wire.parse_time(AT)


@pytest.mark.parametrize("true_offset_s", [0, -7200.4, 86400.7])
def test_clock_estimate_is_within_a_round_trip_and_stays_at_zero_when_right(true_offset_s):
    rng, clock = random.Random(1), ServerClock()
    for asked_at in range(1000, 1100):
        there_s, back_s = rng.uniform(0, 0.2), rng.uniform(0, 0.2)
        clock.observe(asked_at + there_s + true_offset_s, asked_at, asked_at + there_s + back_s)
        assert abs(clock.offset_s - true_offset_s) <= (0.2 if true_offset_s else 0)


@pytest.mark.parametrize("true_offset_s", [0, -7200.4, 86400.7])
def test_clock_knows_how_far_whole_seconds_may_have_put_it_ahead(true_offset_s):
    rng = random.Random(1)
    for _ in range(100):
        clock = ServerClock()
        for _ in range(3):
            asked_at = rng.uniform(1000, 1001)
            clock.observe_second((asked_at + 0.01 + true_offset_s) // 1, asked_at, asked_at + 0.02)
            early_s = true_offset_s - (clock.offset_s - clock.excess_s)
            assert 0 <= early_s <= (1.02 if true_offset_s else 0)
