"""Whether what a waiting process has read is still as it was."""

import json
import os
from types import SimpleNamespace

import pytest

from axsupervisor.core.sources import Source
from axsupervisor.host.stamps import Stamps
from axsupervisor.protocols.claude_sources import read_at_start


@pytest.fixture
def stamp(tmp_path):
    def of(*arguments):
        spec = SimpleNamespace(command=("claude", *arguments))
        setting = SimpleNamespace(spec=spec, env={}, workdir=str(tmp_path / "repo"))
        return Stamps(tuple(read_at_start(setting)), str(tmp_path / "home"))

    return of


def write(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("repo/notes/a b.md", True),
        ("home/far.txt", True),
        ("repo/servers.json", True),
        ("repo/prompt.txt", True),
        (".claude/rules/one/two.md", True),
        ("home/.claude/skills/new/SKILL.md", True),
        ("home/.claude/skills/new/node_modules/x/README.md", False),
        ("repo/main.py", False),
    ],
)
def test_a_new_file_counts_if_the_program_would_read_it(tmp_path, stamp, name, counts):
    write(tmp_path / "repo/CLAUDE.md", "Ask @ann. @notes/first.md#top")
    write(tmp_path / "repo/notes/first.md", "@../CLAUDE.md @a\\ b.md\r\n@~/far.txt")
    stamps = stamp("--mcp-config=servers.json", "--system-prompt-file", "prompt.txt", "--add-dir", ".")
    assert stamps.are_current()
    write(tmp_path / name)
    assert stamps.are_current() is not counts


def test_only_choices_count_in_the_file_that_every_start_rewrites(tmp_path, stamp):
    state, servers = tmp_path / "home/.claude.json", {"mcpServers": {"zap": {"command": "zap"}}}
    write(state, json.dumps({"numStartups": 1, "projects": {"/a": servers}}))
    stamps = stamp()
    write(state, json.dumps({"numStartups": 2, "projects": {"/a": servers, "/b": {"mcpServers": {}}}}))
    assert stamps.are_current()
    write(state, json.dumps({"numStartups": 2, "projects": {"/a": {"mcpServers": {}}}}))
    assert not stamps.are_current()


def test_a_file_is_read_again_only_once_it_has_changed(tmp_path):
    read = []
    write(state := tmp_path / "state", "one")
    stamps = Stamps([Source(str(state), pick=read.append)], str(tmp_path))
    assert stamps.are_current()
    write(state, "another")
    assert stamps.are_current() and stamps.are_current()
    assert read == [b"one", b"another"]


def test_a_pipe_blocks_nothing_and_a_maze_is_given_up(tmp_path, stamp):
    (rules := tmp_path / "repo/.claude/rules").mkdir(parents=True)
    os.mkfifo(tmp_path / "repo/CLAUDE.md")
    assert stamp().are_current()
    for number in range(50):
        (rules / str(number)).symlink_to(".")
    assert not stamp().are_current()
