"""Changes axsupervisor.toml as a person would: comments and layout stay, and the result must be valid."""

import os
from collections.abc import Mapping
from typing import Any

import tomlkit

from axsupervisor.core.config import Config, parse_base_url
from axsupervisor.core.errors import Problem, UsageError
from axsupervisor.core.names import fold_name
from axsupervisor.host.config_file import parse_config, read_config_text
from axsupervisor.host.files import make_directory, signature, write_atomically
from axsupervisor.host.paths import Paths

_NEW_FILE = "# `man axsupervisor.toml` lists every setting. Changes apply when this file is saved.\n"


class ConfigEditor:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._signature = signature(paths.config_file)
        text = read_config_text(paths) if os.path.lexists(paths.config_file) else ""
        self._newline = "\r\n" if "\r\n" in text else "\n"
        text = text.replace("\r\n", "\n") if text.strip() else _NEW_FILE
        self.original = parse_config(text, paths)
        self._document = tomlkit.parse(text)

    def use_server(self, base_url: str | None) -> None:
        """Set base_url, unless that would point other agents' tokens at another server."""
        try:
            wanted = parse_base_url(base_url) if base_url else self.original.base_url
        except ValueError as error:
            raise UsageError(f"--base-url: {error}") from None
        if wanted != self.original.base_url and self.original.agents:
            raise Problem(
                f"{self._paths.config_file} is for {self.original.base_url}, "
                "and one daemon serves one aX server; "
                f"for {wanted}, set AXSUPERVISOR_HOME to another directory"
            )
        if wanted != self.original.base_url or not (self.original.agents or "base_url" in self._document):
            self._document["base_url"] = wanted

    def set_agent(self, name: str, settings: Mapping[str, object]) -> None:
        """Add the agent, or change these of its settings."""
        agents: Any = self._document.setdefault("agents", tomlkit.table(is_super_table=True))
        if written := self._key(name):
            agents[written].update(settings)
        else:
            agents[name] = dict(settings)

    def remove_agent(self, name: str) -> None:
        agents: Any = self._document["agents"]
        key = self._key(name)
        # Comments after a table's last setting introduce whatever comes next.
        text, own = tomlkit.dumps(self._document), agents[key].as_string().splitlines(keepends=True)
        kept: list[str] = []
        while own and own[-1].strip()[:1] in ("", "#"):
            kept.insert(0, own.pop())
        del agents[key]
        shorter = tomlkit.dumps(self._document)
        if (comments := "".join(kept).lstrip("\n")).strip():
            pairs = enumerate(zip(text, shorter, strict=False))
            same = next((index for index, (old, new) in pairs if old != new), len(shorter))
            cut = shorter.rfind("\n", 0, same) + 1
            shorter = shorter[:cut] + comments + shorter[cut:]
        self._document = tomlkit.parse(shorter if shorter.strip() else _NEW_FILE)

    def _key(self, name: str) -> str | None:
        return next((key for key in self._document.get("agents", {}) if fold_name(key) == name), None)

    def result(self) -> Config:
        """Raises ConfigError if the edits made it invalid."""
        return parse_config(tomlkit.dumps(self._document), self._paths)

    def save(self) -> None:
        path = self._paths.config_file
        self.result()
        if signature(path) != self._signature:
            raise Problem(f"{path} was changed meanwhile; run the command again")
        make_directory(self._paths.config_dir, 0o755)
        write_atomically(path, tomlkit.dumps(self._document).replace("\n", self._newline).encode())
        self._signature = signature(path)
