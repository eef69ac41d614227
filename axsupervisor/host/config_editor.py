"""Changes axsupervisor.toml as a person would: comments and layout stay, and the result must be valid."""

import contextlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from axsupervisor.core.config import Config, parse_base_url
from axsupervisor.core.errors import NotRunning, Problem, UsageError
from axsupervisor.core.names import fold_name
from axsupervisor.host.config_file import parse_config, read_config_text
from axsupervisor.host.control_client import ask, check_socket_path
from axsupervisor.host.files import make_directory, signature, write_atomically
from axsupervisor.host.paths import Paths
from axsupervisor.host.toml_text import without_table

_NEW_FILE = "# `man axsupervisor.toml` lists every setting. Changes apply when this file is saved.\n"


class ConfigEditor:
    """Tables are added and removed as text, since tomlkit moves the comments around them."""

    def __init__(self, paths: Paths) -> None:
        check_socket_path(paths)
        self._paths = paths
        self._signature = signature(paths.config_file)
        text = read_config_text(paths) if os.path.lexists(paths.config_file) else ""
        self._newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
        text = text.replace(self._newline, "\n") if text.strip() else _NEW_FILE
        self.original = parse_config(text, paths)
        self._ends_line = text.endswith("\n")
        self._text = text if self._ends_line else text + "\n"

    def use_server(self, base_url: str | None) -> None:
        """Set base_url, unless that would send a token to a server that did not issue it."""
        try:
            wanted = parse_base_url(base_url) if base_url else self.original.base_url
        except ValueError as error:
            raise UsageError(f"--base-url: {error}") from None
        if wanted == self.original.base_url:
            return
        if self.original.agents:
            raise Problem(
                f"{self._paths.config_file} is for {self.original.base_url}, "
                "and one daemon serves one aX server; "
                f"for {wanted}, set AXSUPERVISOR_HOME to another directory"
            )
        with contextlib.suppress(NotRunning):
            if (serving := ask(self._paths, "status")["daemon"]["base_url"]) != wanted:
                raise Problem(f"the running daemon serves {serving}; stop it before changing to {wanted}")
        with self._document() as document:
            document["base_url"] = wanted

    def add_agent(self, name: str, settings: Mapping[str, object]) -> None:
        table = {key: _inline(value) for key, value in settings.items()}
        if self._agents_are_inline():
            with self._document() as document:
                document["agents"][name] = _inline(table)
        else:
            self._text += f"\n[agents.{name}]\n{tomlkit.dumps(table)}"

    def change_agent(self, name: str, key: str, value: object) -> None:
        with self._document() as document:
            document["agents"][self._written(name)][key] = value

    def remove_agent(self, name: str) -> None:
        if self._agents_are_inline():
            with self._document() as document:
                del document["agents"][self._written(name)]
        else:
            shorter = without_table(self._text, "agents", self._written(name))
            self._text = shorter if shorter.strip() else _NEW_FILE

    def result(self) -> Config:
        """Raises ConfigError if the edits made it invalid."""
        try:
            self._text.encode()
        except UnicodeEncodeError:
            raise UsageError("an argument or a path is not UTF-8, which the config must be") from None
        return parse_config(self._text, self._paths)

    def save(self) -> None:
        path = self._paths.config_file
        self.result()
        if signature(path) != self._signature:
            raise Problem(f"{path} was changed meanwhile; run the command again")
        make_directory(self._paths.config_dir, 0o755)
        text = self._text if self._ends_line else self._text.removesuffix("\n")
        try:
            write_atomically(path, text.replace("\n", self._newline).encode())
        except OSError as error:
            fix = "; run this as the user that owns it, or with sudo" * isinstance(error, PermissionError)
            raise Problem(f"cannot write {os.path.realpath(path)}: {error.strerror}{fix}") from None
        self._signature = signature(path)

    @contextlib.contextmanager
    def _document(self) -> Iterator[Any]:
        document = tomlkit.parse(self._text)
        yield document
        self._text = tomlkit.dumps(document)

    def _agents_are_inline(self) -> bool:
        return isinstance(tomlkit.parse(self._text).get("agents"), InlineTable)

    def _written(self, name: str) -> str:
        return next(str(key) for key in tomllib.loads(self._text)["agents"] if fold_name(key) == name)


def _inline(value: object) -> object:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table
