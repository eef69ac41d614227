import contextlib
import sqlite3
import sys

import pytest

from tests.harness import JSONL, SHELL, wait_for

POSTS = {"path": "/api/v1/messages", "method": "POST"}
LONG = "@scout !send('reply', text='\\n'.join(f'line {n:05}' for n in range(2500)))"
LONG_TEXT = "\n".join(f"line {number:05}" for number in range(2500))
HASTY = """
import sys
from axsupervisor.cli.main import main
from axsupervisor.relay import outbox
outbox.retry_delay, outbox._SETTLE_S = lambda *_: 0, 0
del sys.argv[0]
sys.exit(main())
"""


@pytest.fixture
def scout(host):
    host.add_agent("scout", JSONL)
    return host.start()


def test_reply_outlasts_an_outage_and_a_crash_without_a_second_turn(scout, ax, seen):
    ax.fault("status", **POSTS)
    asked = [scout.say("@scout 1"), scout.say("@scout 2")]
    assert "HTTP 503" in scout.wait_problem("scout", "replies_stuck")["message"]
    scout.wait_agent("scout", unposted=2)
    scout.wait_stored()
    scout.kill()
    ax.clear_faults()
    scout.start()
    scout.wait_agent("scout", unposted=0, healthy=True)
    assert (seen.answers(), seen.turns()) == (["1", "2"], asked)


@pytest.mark.parametrize("text", ["an answer", "Noted.", "\N{THUMBS UP SIGN}"])
def test_reply_is_posted_once_whether_or_not_the_failed_post_arrived(scout, ax, seen, text):
    for kind in ("lose_response", "reset"):
        ax.fault(kind, times=1, **POSTS)
        asked = scout.say(f"@scout {text}")
        scout.wait_event("mention_answered", message_id=asked)
        assert [each.lstrip("\N{WORD JOINER}") for each in seen.replies(asked)] == [text]


def test_reply_of_figures_is_not_taken_for_a_hidden_one_in_a_busy_space(scout, ax):
    ax.fault("status", times=1, **POSTS)
    asked, *_ = ax.say_many(["@scout 42 \N{EURO SIGN}", *["chat"] * 60])
    assert scout.answer(asked["id"]) == "42 \N{EURO SIGN}"


def test_hidden_reply_is_sent_again_though_the_space_was_busy_before_it(scout, ax):
    scout.ask("@scout first")
    (scout.home / "hold").touch()
    asked, *_ = ax.say_many(["@scout Noted.", *["chat"] * 60], age_s=60)
    ax.fault("status", times=1, **POSTS)
    (scout.home / "hold").unlink()
    assert scout.answer(asked["id"]) == "\N{WORD JOINER}Noted."


def test_reply_that_arrived_just_before_a_crash_is_not_sent_again(scout, ax, seen):
    ax.fault("delay", after=True, seconds=60, times=1, **POSTS)
    scout.ask("@scout once")
    scout.kill()
    scout.start()
    scout.ask("@scout next")
    assert seen.answers() == ["once", "next"]


def test_lost_response_is_resolved_under_a_mention_with_over_100_replies(scout, ax, seen):
    (scout.home / "hold").touch()
    asked = scout.say("@scout popular")
    ax.say_many(["me too"] * 120, parent_id=asked, author=ax.add_person("ann")["username"])
    ax.fault("lose_response", times=1, **POSTS)
    (scout.home / "hold").unlink()
    scout.wait_event("mention_answered")
    assert seen.answers() == ["popular"]


def test_each_part_of_a_long_reply_is_posted_once_through_lost_responses_and_a_crash(scout, ax, seen):
    ax.fault("lose_response", times=1, **POSTS)
    ax.fault("delay", after=True, seconds=60, times=1, **POSTS)
    asked = scout.say(LONG)
    ax.wait_replies(asked, 2, 20)
    scout.kill()
    scout.start()
    scout.wait_event("mention_answered")
    assert len(seen.replies(asked)) == 3 and "\n".join(seen.replies(asked)) == LONG_TEXT


def test_post_under_way_when_a_switch_blinks_is_given_time_to_land(scout, ax, seen):
    ax.fault("delay", seconds=0.9, times=1, **POSTS)
    scout.say("@scout once")
    wait_for(seen.posts)
    env_file = scout.home / "axsupervisor.env"
    env_file.write_text("AXSUPERVISOR_DISABLED=perhaps\n")
    scout.status()
    env_file.unlink()
    wait_for(lambda: seen.posts(fault="delay", status=200))
    scout.ask("@scout next")
    assert seen.answers() == ["once", "next"]


def test_refused_reply_is_kept_blocks_nothing_and_is_posted_by_retry(scout, ax, seen):
    ax.fault("status", status=400, body={"detail": "Not today"}, times=1, **POSTS)
    refused = scout.say("@scout kept")
    assert scout.ask("@scout next") == "next"
    assert "Not today" in scout.wait_problem("scout", "reply_refused")["message"]
    scout.stop()
    scout.start()
    scout.cli("retry", refused, check=0)
    assert scout.answer(refused) == "kept"
    assert seen.turns().count(refused) == 1


@pytest.mark.parametrize(("pages", "is_posted"), [(5, True), (6, False)])
def test_a_few_pages_from_a_proxy_are_not_yet_a_refusal(host, ax, pages, is_posted):
    host.add_agent("scout", JSONL)
    host.start(wrapper=[sys.executable, "-c", HASTY])
    ax.fault("html", times=pages, **POSTS)
    host.wait_event(
        "mention_answered" if is_posted else "mention_undelivered", message_id=host.say("@scout hi")
    )


def test_500s_are_blamed_on_the_text_only_while_the_thread_can_be_read(host, ax, seen):
    host.add_agent("scout", JSONL)
    host.start(wrapper=[sys.executable, "-c", HASTY])
    host.ask("@scout first")
    ax.fault("status", status=500, times=3, **POSTS)
    ax.fault("status", status=500, path="/api/messages", times=20)
    assert host.ask("@scout outage") == "outage"
    ax.fault("status", status=500, times=15, **POSTS)
    poison = host.say("@scout poison")
    assert host.ask("@scout next") == "next"
    host.wait_event("mention_undelivered", message_id=poison)


def test_reply_to_a_deleted_mention_is_given_up(scout, ax):
    ax.fault("status", status=503, **POSTS)
    asked = scout.say("@scout gone")
    scout.wait_event("reply_deferred")
    ax.delete(asked)
    ax.clear_faults()
    assert "Parent message not found" in scout.wait_event("mention_undelivered")["detail"]


def test_sign_in_trouble_is_not_taken_for_a_refusal_of_the_reply(host, ax, seen):
    host.add_agent("scout", JSONL, auth="oauth")
    host.start()
    host.ask("@scout first")
    ax.fault("status", path="/oauth/token", status=404)
    ax.expire_tokens()
    asked = host.say("@scout second")
    host.wait_event("reply_deferred")
    ax.clear_faults()
    assert host.answer(asked) == "second"


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(scout, ax, seen, status):
    ax.fault("status", status=status, headers={"Retry-After": 2}, times=1, **POSTS)
    scout.ask("@scout later")
    refused, accepted = seen.posts()
    assert accepted["time"] - refused["time"] >= 2


def test_disabling_drops_the_outbox_for_good(scout, ax, seen):
    ax.fault("status", **POSTS)
    scout.say("@scout never")
    scout.wait_event("reply_deferred")
    scout.cli("disable", check=0)
    scout.kill()
    ax.clear_faults()
    (scout.home / "disabled").unlink()
    scout.start()
    scout.ask("@scout next")
    assert seen.answers() == ["next"]


def test_turns_stop_while_too_many_replies_wait(scout, ax, seen):
    ax.fault("hang", **POSTS)
    asked = ax.say_many([f"@scout {number}" for number in range(205)])
    assert "behind replies" in scout.wait_agent("scout", unposted=200, queued=5, state="idle")["why"]
    ax.clear_faults()
    scout.answer(asked[-1]["id"], 60)
    assert seen.answers() == [str(number) for number in range(205)]


def test_under_routing_only_just_replies_that_address_an_agent_are_posted(host, ax, seen):
    host.add_agent("scout", JSONL)
    ax.add_agent("peer")
    ax.control("scout", routing_only=True)
    host.start()
    host.wait_agent("scout", supports_replies=False)
    ax.say_many(["@scout plain", "@scout for @owner", "@scout in code `@peer`", "@scout me, @scout"])
    assert host.ask("@scout over to @peer") == "over to @peer"
    assert len(seen.answers()) == 1
    assert ["routing-only" in each["summary"] for each in host.events("mention_dropped")] == [True] * 4


def test_turn_whose_end_a_power_cut_forgot_gets_no_notice_on_top_of_its_reply(host, ax):
    host.add_agent("scout", SHELL)
    host.start()
    asked = host.say("@scout touch began; until [ -e go ]; do sleep 0.02; done; echo once")
    wait_for((host.workdir("scout") / "began").exists)
    synced = sqlite3.connect(":memory:")
    with contextlib.closing(sqlite3.connect(host.paths.store)) as store:
        store.backup(synced)
    (host.workdir("scout") / "go").touch()
    host.answer(asked)
    host.kill()
    with contextlib.closing(synced), contextlib.closing(sqlite3.connect(host.paths.store)) as store:
        synced.backup(store)
    host.start()
    assert host.ask("@scout echo next") == "next"
    assert host.events("mention_interrupted") and [row["content"] for row in ax.replies(asked)] == ["once"]
