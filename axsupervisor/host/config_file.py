"""axsupervisor.toml on disk."""

import os
import re
import tomllib
import unicodedata

from axsupervisor.core.config import AgentSpec, Config, build_config
from axsupervisor.core.errors import ConfigError, Problem
from axsupervisor.host.accounts import find_account, is_root_service, operator
from axsupervisor.host.files import read_small
from axsupervisor.host.paths import Paths


def load_config(paths: Paths) -> Config:
    return parse_config(read_config_text(paths), paths)


def read_config_text(paths: Paths) -> str:
    try:
        data, status = read_small(paths.config_file)
        text = data.decode("utf-8-sig")
    except FileNotFoundError:
        raise ConfigError(
            f"there is no {paths.config_file} yet; create it with `axsupervisor add NAME -- COMMAND`"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot read {paths.config_file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{paths.config_file}: line {line} is not UTF-8; save the file as UTF-8") from None
    if is_root_service() and (status.st_uid or status.st_mode & 0o22):
        raise ConfigError(
            f"{paths.config_file} decides what root runs, so only root may change it; "
            f"run: sudo chown root {paths.config_file} && sudo chmod go-w {paths.config_file}"
        )
    return text


def parse_config(text: str, paths: Paths) -> Config:
    try:
        if not text.strip():
            raise ConfigError("the file is empty; add an agent with `axsupervisor add NAME -- COMMAND`")
        config = build_config(tomllib.loads(text))
        _refuse_shared_tokens(config, paths)
    except ConfigError as error:
        raise ConfigError(f"{paths.config_file}: {error}") from None
    except ValueError as error:
        raise ConfigError(f"{paths.config_file}: {error}; {_syntax_advice(text, str(error))}") from None
    except RecursionError:
        raise ConfigError(f"{paths.config_file}: its values are nested too deeply") from None
    return config


def _syntax_advice(text: str, complaint: str) -> str:
    """The line itself is never shown, as it may hold a key."""
    place = re.search(r"at line (\d+), column (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r") if place else ""
    culprit = line[int(place[2]) - 1 :][:1] if place else ""
    if culprit == "\r":
        return "save the file with Unix or Windows line ends"
    if not culprit.isascii():
        return f"retype the {unicodedata.name(culprit, 'character').lower()} there in plain ASCII"
    if complaint.startswith("Invalid value"):
        return 'text needs quotes, as in turn_timeout = "30m", and true and false are in lower case'
    return "the file must be valid TOML"


def token_path(spec: AgentSpec, paths: Paths) -> str:
    if spec.token_credential:
        directory = os.environ.get("CREDENTIALS_DIRECTORY", "/run/credentials/axsupervisor.service")
        return f"{directory}/{spec.token_credential}"
    if spec.token_file is None:
        return paths.default_token_file(spec.name)
    return agent_path(spec, spec.token_file, paths)


def agent_path(spec: AgentSpec, written: str, paths: Paths) -> str:
    """A path from an agent's settings, made absolute."""
    try:
        account = find_account(spec.user)
    except Problem:  # reported when the agent is started
        account = operator()
    return account.expand(written, paths.config_dir)


def ca_path(config: Config, paths: Paths) -> str | None:
    return operator().expand(config.ca_file, paths.config_dir) if config.ca_file else None


def _refuse_shared_tokens(config: Config, paths: Paths) -> None:
    users: dict[str, str] = {}
    for spec in config.agents.values():
        path = os.path.realpath(token_path(spec, paths))
        if (first := users.setdefault(path, spec.name)) != spec.name:
            raise ConfigError(
                f"agents {first} and {spec.name} share the token file {path}; "
                f"each needs its own: remove one token_file, then run `axsupervisor login {spec.name}`"
            )
