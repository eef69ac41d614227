import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.harness import JSONL, wait_for

CONTROL = "/auth/agents/*/control"
SLACK_S = 1.5  # for a loaded machine


def crowd(host, **settings):
    """Enough agents to share a presence list."""
    for name in ("scout", "second", "third", "fourth"):
        host.add_agent(name, **settings)


def seconds_until(host, name, **fields):
    began = time.monotonic()
    host.wait_agent(name, **fields)
    return time.monotonic() - began


def in_seconds(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("patch", "refused"),
    [({"disabled": True}, True), ({"disabled": True}, False), ({"no_reply": True}, True)],
    ids=["403", "is_disabled", "no_reply"],
)
def test_switch_ends_a_turn_within_two_seconds(host, ax, patch, refused):
    ax.configure(refuse_disabled=refused)
    host.add_agent("scout", JSONL)
    host.start()
    host.say("@scout !time.sleep(60)")
    host.wait_agent("scout", state="working")
    ax.control("scout", **patch)
    assert seconds_until(host, "scout", state="disabled") < 2 + SLACK_S
    assert "backend-disabled" in host.wait_event("mention_interrupted")["detail"]


@pytest.mark.parametrize("alone", [True, False])
def test_idle_agent_notices_both_ways_within_five_seconds(host, ax, seen, alone):
    host.add_agent("scout") if alone else crowd(host)
    host.start()
    host.ask("@scout first")
    ax.control("scout", disabled=True, reason="too chatty")
    assert seconds_until(host, "scout", state="disabled") < 5 + SLACK_S
    assert host.agent("scout")["disabled_by"][0]["reason"] == "too chatty"
    ax.control("scout", disabled=False)
    assert seconds_until(host, "scout", state="idle") < 5 + SLACK_S
    assert bool(seen.requests("/presence")) is not alone


def test_mention_right_after_enabling_does_not_wait_for_the_poll(host, ax, seen):
    host.add_agent("scout")
    host.start()
    ax.control("scout", disabled=True)
    host.wait_event("mention_dropped", message_id=host.say("@scout no"))
    host.wait_agent("scout", state="disabled")
    ax.control("scout", disabled=False)
    host.ask("@scout yes")
    assert seen.answers() == ["yes"]


def test_emergency_stop_ends_turns_and_outlasts_a_restart(host, ax):
    host.add_agent("scout", JSONL)
    host.start()
    host.say("@scout !time.sleep(60)")
    host.wait_agent("scout", state="working")
    ax.emergency_stop(True, "drill")
    assert seconds_until(host, "scout", state="disabled") < 10 + SLACK_S
    host.stop()
    ax.fault("status", path="/api/v1/fleet-control")
    host.start()
    host.wait_problem(None, "emergency_stop_unreadable")
    assert host.agent("scout")["disabled_by"][0]["reason"] == "drill"


def test_emergency_stop_forbidden_to_an_enabled_agent_is_shown_and_not_hammered(host, ax, seen):
    host.add_agent("scout")
    ax.fault("status", path="/api/v1/fleet-control", status=403, body={"detail": "Admins only"})
    host.start()
    assert "Admins only" in host.wait_problem(None, "emergency_stop_unreadable")["message"]
    assert host.ask("@scout hello") == "hello"


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "status", "status": 404},
        {"kind": "html"},
        {"kind": "html", "status": 403},
        {"kind": "status", "status": 403, "body": {"detail": {"error": "insufficient_scope"}}},
        {"kind": "hang"},
    ],
    ids=["404", "html", "html-403", "other-403", "timeout"],
)
def test_unreadable_switch_fails_open_and_says_so(host, ax, fault):
    host.add_agent("scout")
    ax.fault(path=CONTROL, **fault)
    host.start()
    assert host.ask("@scout hello") == "hello"
    assert host.wait_problem("scout", "control_unreadable")["severity"] == "warning"


def test_agent_known_to_be_disabled_stays_so_through_an_outage_and_a_crash(host, ax, seen):
    crowd(host)
    ax.control("scout", disabled=True)
    host.start()
    host.wait_agent("scout", state="disabled")
    host.cli("hold", "fourth", check=0)  # returns once the store is current
    host.kill()
    ax.fault("status", path=CONTROL)
    ax.control("scout", disabled=False)  # as a presence list also shows when aX's control store fails
    host.start()
    host.wait_event("mention_dropped", message_id=host.say("@scout no"))
    assert host.agent("scout")["state"] == "disabled"
    ax.clear_faults()
    assert host.ask("@scout yes") == "yes"


@pytest.mark.parametrize("is_off", [False, True])
@pytest.mark.parametrize("switch", ["control", "emergency"])
def test_a_store_that_missed_a_change_of_the_switch_does_not_undo_it(host, ax, switch, is_off):
    def settle(*, disabled):
        ax.control("scout", disabled=disabled) if switch == "control" else ax.emergency_stop(disabled)
        host.start()
        host.wait_agent("scout", state="disabled" if disabled else "idle")
        host.stop()

    host.add_agent("scout")
    settle(disabled=False)
    settle(disabled=not is_off)
    behind = (store := Path(host.paths.store)).read_bytes()
    settle(disabled=is_off)
    store.write_bytes(behind)  # as a full disk and a crash leave it
    if is_off:
        ax.fault("status")
        host.start(wait=False)
        assert host.agent("scout")["state"] == "disabled"
    else:
        asked = host.say("@scout hello")
        assert host.start().answer(asked, 10) == "hello"


def test_first_turn_after_a_start_waits_for_the_switch(host, ax, seen):
    host.add_agent("scout", JSONL)
    host.start().stop()
    asked = host.say("@scout no")
    ax.control("scout", no_reply=True)
    ax.fault("delay", path=CONTROL, seconds=0.5)
    host.start()
    host.wait_event("mention_dropped", message_id=asked)
    assert seen.turns() == []


def take_a_break(host, ax):
    crowd(host)
    host.start().stop()
    ax.control("scout", disabled=True, disabled_until=in_seconds(3600))
    host.start()
    wait_for(lambda: any(each["until"] for each in host.agent("scout")["disabled_by"]))


def test_break_ends_even_when_aX_cannot_be_asked(host, ax):
    take_a_break(host, ax)
    host.stop()
    ax.fault("status", path=CONTROL)
    ax.configure(clock_offset_s=3700)
    host.start()
    host.wait_agent("scout", state="idle")


def test_mention_sent_after_a_break_ended_is_caught_up(host, ax, seen):
    take_a_break(host, ax)
    host.stop()
    host.say("@scout during")
    ax.configure(clock_offset_s=3700)
    after = host.say("@scout after", age_s=10)
    ax.fault("delay", path=CONTROL, seconds=0.5)  # so that the listing comes first
    host.start()
    host.answer(after)
    assert seen.answers() == ["after"]


def test_switch_reaches_a_working_agent_whose_token_is_waiting_for_renewal(host, ax, seen):
    host.add_agent("scout", JSONL, auth="oauth")
    host.add_agent("other")
    host.start()
    host.say("@scout !time.sleep(60)")
    host.wait_agent("scout", state="working")
    ax.fault("hang", path="/oauth/token")
    ax.expire_tokens("scout")
    wait_for(lambda: seen.requests("/oauth/token", "POST"))
    ax.control("scout", disabled=True)
    assert seconds_until(host, "scout", state="disabled") < 5 + SLACK_S
    ax.clear_faults()
