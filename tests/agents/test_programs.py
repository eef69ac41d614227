"""The real Claude Code, Codex and Gemini CLI under the real daemon, with aX and the models stood in for."""

import json
import shutil
import time
from datetime import datetime

import psutil
import pytest

from tests.agents import programs
from tests.agents.standin import INPUT_TOKENS, OUTPUT_TOKENS
from tests.agents.steps import Limit, Read, Reject, Run, Say
from tests.agents.teammate import HISTORY, SHELL_TOOL, SLOW_S
from tests.harness import host_pid, is_alive, wait_for


def test_a_reply_is_posted_and_its_tokens_are_recorded(scout, host):
    host.start()
    assert scout.ask("hello", Say("Hi\u2028there."))["content"] == "Hi\u2028there."
    assert f'From: person \\"{host.ax.messages()[0]["display_name"]}\\"' in scout.heard
    today = host.agent("scout")["today"]
    assert (today["input_tokens"], today["output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert (today["usd"] > 0) == (scout.program == "claude")


def test_a_thread_is_remembered_after_a_restart_and_by_no_other(scout, host):
    scout.keep_threads_apart()
    host.start()
    first = scout.ask("the word is quince", Say("Noted quince."))
    other = scout.ask("the word is medlar", Say("Noted medlar."))
    assert "quince" not in scout.heard
    host.stop()
    host.start()
    second = scout.ask("which word?", Say("The first."), parent_id=first["id"])
    assert second["content"] == "The first."
    assert "Noted quince." in scout.heard and "medlar" not in scout.heard
    scout.ask("and here?", Say("The second."), parent_id=other["id"])
    assert "Noted medlar." in scout.heard and "quince" not in scout.heard
    host.stop()
    host.start()
    scout.ask("and again?", Say("Still the first."), parent_id=second["id"])
    assert "Noted quince." in scout.heard and "The first." in scout.heard and "medlar" not in scout.heard
    assert host.agent("scout")["today"]["input_tokens"] == 5 * INPUT_TOKENS


def test_an_idle_process_ends_and_a_lost_conversation_starts_afresh(scout, host):
    scout.settings["idle_timeout"] = "0.5s"
    host.start()
    first = scout.ask("the word is quince", Say("Noted."))
    host.wait_agent("scout", pid=None)
    shutil.rmtree(scout.home / HISTORY[scout.program])
    assert scout.ask("which word?", Say("No idea."), parent_id=first["id"])["content"].endswith("No idea.")
    assert host.agent("scout")["restarts"] == 0


def test_a_usage_limit_holds_the_queue_and_says_until_when(scout, host, model):
    resets_at = int(time.time()) + 3600
    model.script(Limit(resets_at, 3600))
    host.start(TZ="UTC")
    question = host.say("@scout hello")
    host.wait_agent("scout", SLOW_S, state="usage_limit", queued=1)
    until = host.wait_problem("scout", "usage_limit")["fix"].partition("until ")[2][:16]
    assert datetime.fromisoformat(f"{until}Z").timestamp() == pytest.approx(resets_at, abs=120)
    assert host.ax.replies(question) == []
    model.script(Say("Back."))
    host.cli("wake", "scout", check=0)
    assert host.answer(question, SLOW_S) == "Back."


def test_a_missing_login_holds_the_queue(scout, host):
    del scout.settings["env"][programs.LOGIN_VARIABLE[scout.program]]
    host.start()
    question = host.say("@scout hello")
    host.wait_agent("scout", SLOW_S, state="logged_out", queued=1)
    assert host.ax.replies(question) == []


def test_an_api_error_is_not_posted_and_the_next_turn_works(scout, host):
    host.start()
    notice = scout.ask("hello", Reject(400))
    assert "my turn failed" in notice["content"] and "rejected" not in notice["content"]
    assert scout.ask("again", Say("Fine."), parent_id=notice["id"])["content"].splitlines()[-1] == "Fine."


def test_a_marker_ends_a_running_tool_command_and_leaves_nothing(scout, host, model):
    scout.allow_shell()
    host.start()
    thread = scout.ask("the word is quince", Say("Noted."))["id"]
    model.script(Run("sh -c 'trap \"\" TERM HUP; echo $$ > tool.pid; sleep 600'"), Say("Too late."))
    question = host.say("@scout work", parent_id=thread)
    pid_file = scout.workdir / "tool.pid"
    tool = host_pid(scout.workdir, wait_for(lambda: pid_file.exists() and pid_file.read_text(), SLOW_S))
    wait_for(lambda: any(row.get("tool_name") == SHELL_TOOL[scout.program] for row in host.ax.statuses()))
    program = psutil.Process(host.agent("scout")["pid"])
    started = {tool, program.pid, *(child.pid for child in program.children(recursive=True))}
    assert is_alive(tool)
    (host.home / "disabled.scout").touch()
    host.wait_agent("scout", 5, state="disabled")
    assert not any(map(is_alive, started))
    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(scout.workdir)]
    assert host.ax.replies(question) == []
    assert "sleep" not in json.dumps(host.ax.statuses())
    host.cli("enable", "scout", check=0)
    assert scout.ask("carry on", Say("Back."), parent_id=thread)["content"] == "Back."
    assert "quince" in scout.heard


def test_a_tool_is_denied_by_default(scout, host):
    host.start()
    assert scout.ask("work", Run("touch made"), Say("I may not."))["content"] == "I may not."
    assert not (scout.workdir / "made").exists()
    if scout.program != "codex":  # its sandbox refuses without asking
        assert SHELL_TOOL[scout.program] in host.wait_problem("scout", "tool_denied")["fix"]


def test_an_allowed_tool_runs(scout, host):
    scout.allow_shell()
    host.start()
    assert scout.ask("work", Run("touch made"), Say("Done."))["content"] == "Done."
    assert (scout.workdir / "made").exists()
    assert host.agent("scout")["problems"] == []


def test_commands_and_file_names_in_chat_stay_text(scout, host):
    (scout.workdir / "notes.txt").write_text("private words")
    skill = scout.home / ".agents" / "skills" / "deploy" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: deploy\ndescription: Deploys.\n---\nprivate words")
    host.start()
    for text in ("/clear", "/memory list", f"@notes.txt and @{skill} too", "$deploy"):
        assert scout.ask(text, Say("Just text."))["content"] == "Just text."
        assert text.lstrip("$") in scout.heard and "private words" not in scout.heard


def test_an_attachment_can_be_read_with_no_tool_allowed(scout, host, model):
    host.start()
    conversation = scout.ask("hello", Say("Hi."))["parent_id"]
    (host.home / "hold").touch()
    question = host.say("@scout read this", attachments=[host.ax.upload("a note.txt", b"attached words")])
    model.script(
        Read(f"{host.paths.attachments_dir}/scout/{conversation}/{question}/1-a_note.txt"), Say("Read.")
    )
    (host.home / "hold").unlink()
    assert host.answer(question, SLOW_S) == "Read."
    assert "attached words" in scout.heard
    assert host.agent("scout")["problems"] == []
