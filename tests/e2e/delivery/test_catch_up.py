import time

import pytest

from tests.e2e.structure.helpers import HostClock
from tests.harness import JSONL, wait_for

LISTING = {"path": "*/v1/messages", "method": "GET"}


def test_mentions_queued_at_a_stop_and_sent_during_it_are_answered_in_order(host, seen):
    host.add_agent("scout")
    (host.home / "hold").touch()
    host.start()
    host.ax.say_many(["@scout 1", "@scout 2"])
    host.wait_agent("scout", queued=2)
    host.stop()
    host.ax.say_many(["@scout 3", "@scout 4", "@scout 5"])
    (host.home / "hold").unlink()
    host.start(wait=False)
    host.ask("@scout 6")
    assert seen.answers() == list("123456")


def test_gap_of_many_pages_in_a_space_that_was_empty_survives_failing_pages(host, ax, seen):
    host.add_agent("scout", JSONL)
    host.start().wait_stored()
    host.kill()
    ax.say_many([f"@scout n{number}" if number % 10 == 0 else "chat" for number in range(2500)])
    ax.fault("status", probability=0.2, **LISTING)
    host.start(wait=False)
    wait_for(lambda: len(seen.answers()) >= 250, 40)
    assert seen.answers() == [f"n{number}" for number in range(0, 2500, 10)]


def test_gap_is_closed_when_the_last_message_seen_was_deleted(host, ax, seen):
    host.add_agent("scout")
    host.start()
    host.ask("@scout before")
    seen.break_stream()
    for row in ax.messages():
        ax.delete(row["id"])
    host.say("@scout during")
    ax.clear_faults()
    host.ask("@scout after")
    assert seen.answers() == ["before", "during", "after"]


def test_message_committed_late_is_still_found(host, ax, seen):
    host.add_agent("scout")
    host.start()
    first = ax.say("@scout first")
    host.answer(first["id"])
    ax.cut_streams()
    seen.listed(2)
    late = host.say("@scout late", publish=False, age_s=time.time() - first["time"])
    ax.cut_streams()
    assert host.answer(late) == "late"


def test_second_gap_during_a_slow_listing_keeps_the_order(host, ax, seen):
    host.add_agent("scout")
    host.start()
    host.ask("@scout 0")
    ax.fault("delay", seconds=2, times=1, **LISTING)
    ax.cut_streams()
    wait_for(lambda: seen.requests("/api/v1/messages", fault="delay"))
    host.say("@scout 1")
    host.say("@scout 2", publish=False)
    ax.send_raw("event: message\ndata: {\n\n")
    host.wait_event("malformed_event")  # so the first has been heard
    ax.cut_streams()
    wait_for(lambda: len(seen.answers()) == 3)
    assert seen.answers() == list("012")


def test_mention_offered_live_and_in_history_again_and_again_runs_once(host, ax, seen):
    host.add_agent("scout", JSONL)
    host.start()
    silent = host.say("@scout NO_REPLY")
    for count in range(1, 5):
        wait_for(lambda count=count: len(host.events("stream_connected")) == count)
        ax.cut_streams()
    last = host.say("@scout last")
    host.answer(last)
    host.kill()
    host.start()
    after = host.say("@scout after")
    host.answer(after)
    assert seen.turns() == [silent, last, after]


@pytest.mark.parametrize("skew_s", [-3 * 86400, 0, 3 * 86400])
def test_first_start_answers_no_history_and_a_restart_misses_nothing(host, ax, seen, skew_s):
    ax.configure(clock_offset_s=skew_s)
    ax.fault("status", path="*/heartbeat", status=503)  # which leaves only whole seconds to tell aX's time by
    host.add_agent("scout")
    host.say("@scout history", age_s=2)
    host.start()
    host.ask("@scout live")
    host.stop()
    host.say("@scout missed")
    host.start()
    host.ask("@scout last")
    assert seen.answers() == ["live", "missed", "last"]


def test_mention_past_the_age_limit_expires_but_a_stored_one_never_does(host, ax, seen):
    host.add_agent("scout")
    (host.home / "hold").touch()
    host.start()
    host.say("@scout stored")
    host.wait_agent("scout", queued=1)
    host.stop()
    old = host.say("@scout old")
    ax.configure(clock_offset_s=2 * 3600)
    host.say("@scout 23 hours")
    ax.configure(clock_offset_s=25 * 3600)
    (host.home / "hold").unlink()
    (clock := HostClock(host)).set(25 * 3600)
    host.start(wrapper=clock.wrapper)
    host.ask("@scout new")
    assert seen.answers() == ["stored", "23 hours", "new"]
    assert [each["message_id"] for each in host.events("mention_expired")] == [old]
    host.cli("retry", old, check=0)
    assert host.answer(old) == "old"


@pytest.mark.parametrize("switch", ["marker", "environment", "backend"])
def test_what_was_sent_while_disabled_is_not_revived_by_a_restart(host, ax, seen, switch):
    host.add_agent("scout", JSONL)
    if switch == "backend":
        ax.control("scout", disabled=True)
    elif switch == "marker":
        (host.home / "disabled").touch()
    host.start(AXSUPERVISOR_DISABLED=str(int(switch == "environment")))
    host.wait_agent("scout", state="disabled")
    wait_for(lambda: host.agent("scout")["agent_id"])
    host.say("@scout while running")
    host.stop()
    unheard = host.say("@scout while stopped")
    time.sleep(0.05)  # a file's times are coarser than a message's
    ax.control("scout", disabled=False)
    (host.home / "disabled").unlink(missing_ok=True)
    host.start()
    host.wait_agent("scout", state="idle")
    last = host.say("@scout last")
    host.answer(last)
    assert seen.turns() == [last]
    host.wait_event("mention_dropped", message_id=unheard)


def test_catch_up_does_not_run_what_aX_disabled_since_the_last_poll(host, ax, seen):
    for name in ("scout", "other"):
        host.add_agent(name, JSONL)
    host.start()
    host.ask("@scout first")
    ax.fault("hang", path="/api/v1/sse", times=1)
    ax.cut_streams()
    wait_for(lambda: seen.requests("/sse/messages", fault="hang"))
    ax.configure(refuse_disabled=False)
    ax.control("scout", disabled=True)
    unheard = host.say("@scout no")
    ax.clear_faults()
    host.wait_event("mention_dropped", message_id=unheard)
    assert unheard not in seen.turns()


def test_live_mentions_stop_waiting_for_a_listing_that_keeps_failing(host, ax, seen):
    host.add_agent("scout")
    host.start()
    host.ask("@scout first")
    ax.fault("status", **LISTING)
    missed = host.say("@scout missed", publish=False)
    ax.cut_streams()
    wait_for(lambda: seen.requests("/api/v1/messages", status=503))
    assert host.ask("@scout live") == "live"
    host.wait_problem("scout", "catch_up_failing")
    ax.clear_faults()
    assert host.answer(missed) == "missed"
    host.wait_agent("scout", healthy=True)


def test_live_mentions_do_not_wait_out_a_listings_long_retry_after(host, ax, seen):
    host.add_agent("scout")
    host.start()
    host.ask("@scout first")
    ax.fault("status", headers={"Retry-After": 600}, **LISTING)
    for connects in (2, 3):
        ax.cut_streams()
        wait_for(lambda connects=connects: len(host.events("stream_connected")) == connects)
        assert host.ask("@scout live") == "live"
    assert len(seen.requests("/api/v1/messages", status=503)) == 1


def test_sweep_finds_what_a_live_stream_left_out_and_reconnects(host, ax):
    host.add_agent("scout")
    host.start()
    host.ask("@scout first")
    ax.mute_events(True)
    muted = host.say("@scout muted")
    ax.mute_events(False)
    ax.send_raw("event: message\ndata: {\n\n")  # brings the minute's sweep forward
    assert host.answer(muted) == "muted"
    assert host.wait_event("stream_missed_messages")["count"] == 1
    wait_for(lambda: len(host.events("stream_connected")) == 2)


def test_sweep_leaves_the_stream_alone_over_a_message_that_wakes_no_one(host, ax, seen):
    host.add_agent("scout")
    host.start()
    host.ask("@scout first")
    host.say("@scout is my own name", author="scout", publish=False)
    listings = len(seen.requests("/api/v1/messages"))
    ax.send_raw("event: message\ndata: {\n\n")
    seen.listed(listings + 1)
    host.ask("@scout last")
    assert not host.events("stream_missed_messages")


def test_full_queue_drops_visibly_and_retry_runs_the_dropped(host, ax, seen):
    host.add_agent("scout", max_queue=2)
    (host.home / "hold").touch()
    host.start().wait_agent("scout", listener_status="connected")
    wait_for(lambda: any(each["path"] == "/api/v1/messages" for each in ax.requests()))
    *_, over = ax.say_many(["@scout 1", "@scout 2", "@scout 3"])
    assert "max_queue = 2" in host.wait_problem("scout", "queue_full")["message"]
    assert host.agent("scout")["outcomes"] == {"dropped": 1}
    assert "queue-full" in host.wait_event("mention_dropped", message_id=over["id"])["summary"]
    (host.home / "hold").unlink()
    host.wait_agent("scout", queued=0, healthy=True)
    host.cli("retry", over["id"][:8], check=0)
    host.answer(over["id"])
    assert seen.answers() == list("123")


def test_clock_that_was_once_ahead_hides_no_later_gap(host, ax, seen):
    host.add_agent("scout")
    ax.configure(clock_offset_s=3600)
    host.start()
    host.ask("@scout in the future")
    host.stop()
    ax.configure(clock_offset_s=0)
    host.start()
    wait_for(lambda: len(ax.heartbeats()["scout"]) == 2)
    host.ask("@scout back")
    ax.cut_streams()
    wait_for(lambda: len(host.events("stream_connected")) == 3)
    host.ask("@scout after the listing")
    host.stop()
    missed = host.say("@scout missed")
    host.start()
    assert host.answer(missed) == "missed"
