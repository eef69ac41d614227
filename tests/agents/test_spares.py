"""Claude Code's spare process."""

import json
import subprocess

import psutil
import pytest

from tests.agents.steps import Say
from tests.agents.teammate import SLOW_S
from tests.harness import wait_for


def processes(host):
    """The command line of each Claude Code, by its pid."""
    children = psutil.Process(host.process.pid).children(recursive=True)
    lines = {each.pid: each.as_dict(["cmdline"])["cmdline"] for each in children if each.is_running()}
    return {pid: words for pid, words in lines.items() if words and words[0].endswith("claude")}


def spare(host):
    wait_for(lambda: len(processes(host)) == 2, SLOW_S)
    return max(processes(host))


def test_a_new_conversation_takes_the_spare_whose_cap_is_what_is_left(claude, host):
    claude.settings |= {"conversation_idle": 0, "context": 0}
    host.start()
    claude.ask("remember PINEAPPLE", Say("I will."))
    pid = spare(host)
    words = processes(host)[pid]
    assert float(words[words.index("--max-budget-usd") + 1]) == round(25 - claude.today["usd"], 9)
    claude.ask("hello", Say("Hello."))
    assert "PINEAPPLE" not in claude.heard
    wait_for(lambda: host.agent("scout")["pid"] == pid)


DESCRIBED = "---\nname: new\ndescription: THE NEW RULE\n---\nDo it.\n"
EDITS = {
    "instructions": ("my repo/CLAUDE.md", "THE NEW RULE"),
    "import": ("my repo/notes/team.md", "THE NEW RULE"),
    "rule": ("my repo/.claude/rules/deep/new.md", "THE NEW RULE"),
    "skill": (".claude/skills/new/SKILL.md", DESCRIBED),
    "subagent": ("my repo/.claude/agents/new.md", DESCRIBED),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_spare_does_not_run_with_old_instructions(claude, host, edit):
    path, text = claude.home / EDITS[edit][0], EDITS[edit][1]
    claude.settings["conversation_idle"] = 0
    (claude.workdir / "CLAUDE.md").write_text("See @notes/team.md")
    host.start()
    claude.ask("hello", Say("Hello."))
    pid = spare(host)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    claude.ask("again", Say("Again."))
    assert "THE NEW RULE" in claude.heard and not psutil.pid_exists(pid)


def test_a_spare_does_not_outlast_a_change_of_mcp_servers(claude, host):
    host.start()
    claude.ask("hello", Say("Hello."))
    pid = spare(host)
    command = [claude.settings["command"][0], "mcp", "add", "zap", "--", "true"]
    env = {**host.env, **claude.settings["env"]}
    subprocess.run(command, env=env, cwd=claude.workdir, check=True, capture_output=True)
    wait_for(lambda: not psutil.pid_exists(pid), SLOW_S)


def test_there_is_no_spare_where_starting_runs_a_hook(claude, host):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo >> started"}]}]}
    (claude.home / ".claude").mkdir()
    (claude.home / ".claude" / "settings.json").write_text(json.dumps({"hooks": hooks}))
    host.start()
    for _ in range(2):
        claude.ask("hello", Say("Hello."))
    assert len(processes(host)) == 1 and (claude.workdir / "started").read_text() == "\n"
