import asyncio
import contextlib
import sqlite3

import pytest

from axsupervisor.core.cursor import Cursor
from axsupervisor.core.mention import TABLE, Mention, Post, PostKind, State, Step
from axsupervisor.core.model import Author, Message
from axsupervisor.core.record import AgentRecord
from axsupervisor.store import store as store_module
from axsupervisor.store.store import Store

DAY = 86400
NOW = 100 * DAY
STORED = [state for state in TABLE if state is not State.NEW]


def add(store, message_id, state=State.ANSWERED, sent_at=NOW - 60, rank=0.0):
    message = Message(message_id, "space", "main", "text " * 100, Author("u", "Ann", False), sent_at)
    mention = Mention("scout", message, state, rank=rank, steps=[Step(sent_at, state.value)])
    store.save_mention(mention, with_text=True)
    return mention


@pytest.fixture
def use(tmp_path):
    """Runs a function on a store whose cursor is a little behind, and returns the ids left in it."""

    async def run(work):
        with contextlib.closing(Store(path, lambda: None)) as store:
            store.save_agent(AgentRecord("scout", cursor=Cursor(NOW - 5, NOW - 5, 0)))
            if waiting := work(store):
                await waiting
            await asyncio.wait_for(store.durable(), 20)

    def ids_after(work):
        asyncio.run(run(work))
        with contextlib.closing(sqlite3.connect(path)) as connection:
            return [
                each for (each,) in connection.execute("SELECT message_id FROM mentions ORDER BY position")
            ]

    path = str(tmp_path / "store.db")
    return ids_after


def test_a_mention_is_known_before_and_after_it_is_written(use):
    async def work(store):
        for number in range(3):
            add(store, f"m{number}")
            assert all(store.has_mention("scout", f"m{each}") for each in range(number + 1))
            await store.durable()
        assert not store.has_mention("other", "m0")

    use(work)


def test_the_queues_head_counts_what_is_not_written_yet(use):
    async def work(store):
        stored = [add(store, f"m{rank}", State.QUEUED, rank=rank) for rank in range(1, 40)]
        await store.durable()
        for mention in stored[:30]:
            mention.state = State.DROPPED
            store.save_mention(mention)
        assert [each.message.id for each in store.first_queued("scout", {"m31"}, 2)] == ["m32", "m33"]
        add(store, "earlier", State.QUEUED, rank=0.5)
        assert store.first_queued("scout", (), 1)[0].message.id == "earlier"
        store.end_queue("scout", State.DROPPED, Step(NOW, "dropped"))
        assert store.first_queued("scout", (), 1) == []
        add(store, "later", State.QUEUED, rank=50)
        await store.durable()
        assert store.reader.ids_in("scout", State.QUEUED) == ["later"]

    use(work)


def test_pruning_by_count_spares_whatever_is_still_needed(use):
    def work(store):
        for state in STORED:
            add(store, state.value, state)
        store.add_post(Post(add(store, "notice owed", State.FAILED), PostKind.NOTICE, {"p:0": "sorry"}))
        add(store, "past the cursor", sent_at=NOW - 1)
        for number in range(5000):
            add(store, f"m{number}")
        store.prune(2, NOW)

    kept = ["queued", "running", "posting", "parked", "undelivered", "notice owed", "past the cursor"]
    assert use(work) == [*kept, "m4998", "m4999"]


def test_pruning_by_age_spares_only_open_mentions(use):
    async def work(store):
        for state in STORED:
            add(store, state.value, state, NOW - 31 * DAY)
        add(store, "younger", sent_at=NOW - 29 * DAY)
        for thread, age_days in (("old", 91), ("new", 89)):
            store.save_conversation("scout", thread, "id", NOW - age_days * DAY)
        for number in range(10_005):
            store.add_switch_change("scout", {"number": number})
        store.prune(1000, NOW)
        await store.durable()
        assert [store.reader.conversation("scout", each) for each in ("old", "new")] == [None, "id"]
        assert store.reader.switch_changes("scout", 20_000, dict)[0] == {"number": 5}

    assert use(work) == ["queued", "running", "posting", "younger"]


def kinds_of_memo(store):
    return dict(store.reader._rows("SELECT kind, count(*) FROM memos GROUP BY kind"))


def test_what_chat_adds_with_each_message_levels_off(use):
    async def work(store):
        store.save_memo("scout", "task", "oldest", "handled", NOW - DAY)
        for number in range(50_010):
            store.save_memo("scout", "thread", f"m{number}", "conversation", NOW - DAY + number)
        store.prune(1000, NOW)
        await store.durable()
        assert kinds_of_memo(store) == {"task": 1, "thread": 50_000}
        assert [store.reader.memo("scout", "thread", key, str) for key in ("m9", "m10")] == [
            None,
            "conversation",
        ]

    use(work)


def test_what_chat_adds_with_each_message_goes_with_the_mentions_that_make_room(use):
    async def work(store):
        for kind in ("thread", "handoff", "seen", "task", "stop"):
            store.save_memo("scout", kind, "old", "value", NOW - DAY)
        add(store, "finished")
        store.save_memo("scout", "thread", "new", "value", NOW)
        await store.durable()
        store.prune(1000, NOW, max_bytes=1)
        await store.durable()
        assert kinds_of_memo(store) == {"task": 1, "stop": 1, "thread": 1}

    assert use(work) == []


def test_no_read_scans_or_sorts_a_table_that_grows(use, monkeypatch):
    statements, open_reader = [], store_module.open_reader

    def open_traced(path):
        connection = open_reader(path)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(store_module, "open_reader", open_traced)

    async def work(store):
        reader = store.reader
        store.add_post(Post(add(store, "m1", State.POSTING), PostKind.REPLY, {"p:0": "a"}))
        await store.durable()
        reader.has_mention("scout", "m1")
        reader.mentions_of(reader.full_message_id("m"))
        reader.lineage("m1")
        reader.count("scout", State.QUEUED)
        reader.ids_in("scout", State.QUEUED, 4)
        reader.newest_in("scout", State.FAILED, 5)
        reader.outbox("scout")
        reader.conversation("scout", "t")
        on_big_tables = [sql for sql in statements if " mentions" in sql or " conversations" in sql]
        assert len(on_big_tables) >= 9
        for sql in on_big_tables:
            for *_, step in reader._rows(f"EXPLAIN QUERY PLAN {sql}"):
                assert "TEMP B-TREE" not in step and not step.startswith("SCAN"), sql

    use(work)
