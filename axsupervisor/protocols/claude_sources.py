"""The files that Claude Code reads as it starts: instructions, settings, and what tells of the checkout."""

import posixpath
from collections.abc import Iterator
from typing import Any

import msgspec

from axsupervisor.core.confinement import parents
from axsupervisor.core.sources import Source
from axsupervisor.protocols.base import Setting

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_LEVELS = {"agents": 4, "commands": 4, "output-styles": 1, "skills": 2}


class _Choices(msgspec.Struct, rename="camel"):
    mcp_servers: Any = None
    disabled_mcp_servers: Any = None
    enabled_mcpjson_servers: Any = None
    disabled_mcpjson_servers: Any = None
    allowed_tools: Any = None


class _State(_Choices):
    projects: dict[str, _Choices] = {}


def read_at_start(setting: Setting) -> Iterator[Source]:
    moved = setting.env.get("CLAUDE_CONFIG_DIR")
    own = moved or "~/.claude"
    yield Source(f"{moved or '~'}/.claude.json", pick=_choices_in)
    yield from (Source(f"{own}/{name}") for name in (".credentials.json", "plugins/installed_plugins.json"))
    yield from _in_own_folder(own)
    for folder in (setting.workdir, *parents(setting.workdir)):
        for name in ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"):
            yield Source(f"{folder}/{name}", has_imports=True)
        yield from (Source(f"{folder}/{name}") for name in (".mcp.json", ".git/logs/HEAD"))
        yield from _in_own_folder(f"{folder}/.claude")
    for folder in _MANAGED:
        yield from (Source(f"{folder}/managed-{name}.json") for name in ("settings", "mcp"))
        yield Source(f"{folder}/CLAUDE.md", has_imports=True)
    for word in setting.spec.command[1:]:  # such as the file of --mcp-config
        yield Source(posixpath.join(setting.workdir, word.partition("=")[2] if word[:2] == "--" else word))


def _in_own_folder(folder: str) -> Iterator[Source]:
    yield from (Source(f"{folder}/{name}") for name in ("settings.json", "settings.local.json"))
    yield Source(f"{folder}/CLAUDE.md", has_imports=True)
    yield Source(f"{folder}/rules", 4, has_imports=True)
    yield from (Source(f"{folder}/{name}", levels) for name, levels in _LEVELS.items())


def _choices_in(data: bytes) -> object:
    """Every start adds counters to this file, and empty choices for its folder."""
    state = msgspec.json.decode(data, type=_State)
    return [
        (folder, name, value)
        for folder, choices in {"": state, **state.projects}.items()
        for name in _Choices.__struct_fields__
        if (value := getattr(choices, name))
    ]
