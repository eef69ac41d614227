"""One conversation's trouble stays its own, and the account's trouble holds the queue."""

import time

import pytest

from tests.agents.steps import Limit, Reject, Run, Say
from tests.agents.teammate import SLOW_S, Teammate

SPEND_CAP = "You have reached your specified API usage limits. You will regain access on 2030-02-01."
LAPSED_PLAN = "OAuth authentication is currently not allowed for this organization."
ACCOUNT_TROUBLES = {
    "claude": [
        (Reject(400, SPEND_CAP, "invalid_request_error"), "usage_limit"),
        (Reject(403, LAPSED_PLAN, "permission_error"), "logged_out"),
        (Reject(529, "Overloaded", "overloaded_error"), "model_unavailable"),
        (Reject(400, "This organization has been disabled.", "invalid_request_error"), "logged_out"),
    ],
    "codex": [
        (Reject(503, kind="server_is_overloaded"), "model_unavailable"),
        (Reject(429, kind="project_spend_limit_exceeded"), "usage_limit"),
        (Reject(400, "This organization has been disabled."), "logged_out"),
        (Reject(429, kind="usage_not_included"), "usage_limit"),
    ],
    "gemini": [
        (Reject(503, "The model is overloaded."), "model_unavailable"),
        (Reject(403, "Permission denied: Consumer 'api_key:x' has been suspended."), "logged_out"),
    ],
}


def test_a_conversation_that_the_model_rejects_starts_afresh_and_says_so(scout, host, model):
    host.start()
    first = scout.ask("the word is quince", Say("Noted."))
    model.cues["quince"] = Reject(400)
    notice, *_, answer = scout.ask("go on", Say("Going on."), parent_id=first["id"])["content"].splitlines()
    assert "conversation" in notice and answer == "Going on."
    assert "do not remember" in scout.heard
    assert scout.ask("and on", Say("And on."), parent_id=first["id"])["content"] == "And on."
    assert "Going on." in scout.heard


def test_a_conversation_that_is_rejected_after_a_tool_ran_is_not_run_twice(scout, host):
    scout.keep_threads_apart()
    scout.allow_shell()
    host.start()
    first = scout.ask("the word is quince", Say("Noted."))
    failed = scout.ask("work", Run("echo ran >> log"), Reject(400), parent_id=first["id"])
    assert "my turn failed" in failed["content"]
    assert (scout.workdir / "log").read_text() == "ran\n"
    notice, *_, answer = scout.ask("go on", Say("Going on."), parent_id=first["id"])["content"].splitlines()
    assert "conversation" in notice and answer == "Going on."
    assert "quince" not in scout.heard


def test_a_damaged_record_of_a_codex_thread_starts_afresh(host, model):
    codex = Teammate("codex", host, model)
    host.start()
    first = codex.ask("hello", Say("Hi."))
    host.wait_agent("scout", pid=None)
    for record in (codex.home / ".codex" / "sessions").rglob("*.jsonl"):
        record.write_text("damaged\n")
    assert codex.ask("go on", Say("Going on."), parent_id=first["id"])["content"].endswith("\nGoing on.")


def test_a_thread_too_long_for_the_plan_fails_only_its_own_mention(claude, host, model):
    claude.settings |= {"conversation_idle": 0, "context": 0}
    host.start()
    long = claude.ask("the word is quince", Say("Noted."))
    model.cues["quince"] = Reject(
        429, "Extra usage is required for long context requests.", "rate_limit_error"
    )
    model.script(Say("Fine."))
    refused, other = host.say("@scout go on", parent_id=long["id"]), host.say("@scout hello")
    assert "my turn failed" in host.answer(refused, SLOW_S)
    assert host.answer(other, SLOW_S) == "Fine."


def test_the_accounts_trouble_holds_the_queue_and_posts_nothing(scout, host, model):
    scout.settings["conversation_idle"] = 0
    host.start()
    questions = []
    for error, state in ACCOUNT_TROUBLES[scout.program]:
        model.script(error)
        if questions:
            host.cli("wake", "scout", check=0)
        questions = questions or [host.say("@scout one"), host.say("@scout two")]
        host.wait_agent("scout", SLOW_S, state=state, queued=2)
    assert len(host.ax.messages()) == 2
    model.script(Say("One."), Say("Two."))
    host.cli("wake", "scout", check=0)
    assert [host.answer(question, SLOW_S) for question in questions] == ["One.", "Two."]


def test_a_few_failures_in_a_row_that_ran_no_tool_hold_the_queue(scout, host, model):
    if scout.program == "claude":
        scout.settings["conversation_idle"] = 0  # or all six join one turn
    model.script(Reject(403))
    host.start()
    questions = [host.say("@scout hello") for _ in range(6)]
    host.wait_agent("scout", SLOW_S, state="model_unavailable")
    assert not any(map(host.ax.replies, questions[3:]))


def test_a_program_that_refuses_its_flags_holds_the_queue(host, model):
    Teammate("codex", host, model).settings["command"] += ["--no-such-flag"]
    host.start()
    questions = [host.say("@scout hello") for _ in range(6)]
    assert "--help" in host.wait_agent("scout", SLOW_S, state="model_unavailable")["why"]
    assert not any(map(host.ax.replies, questions[3:]))


@pytest.mark.parametrize("scout", ["claude", "gemini"], indirect=True)
def test_a_limit_after_a_denied_tool_keeps_the_mention(scout, host, model):
    model.script(Run("touch made"), Limit(int(time.time()) + 3600))
    host.start()
    question = host.say("@scout work")
    host.wait_agent("scout", SLOW_S, state="usage_limit", queued=1)
    model.script(Say("Back."))
    host.cli("wake", "scout", check=0)
    assert host.answer(question, SLOW_S) == "Back."
