"""Other programs on this host that answer as one of the configured agents."""

import contextlib
import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path

import psutil

from axsupervisor.api import routes
from axsupervisor.core.config import Config
from axsupervisor.core.errors import Problem
from axsupervisor.core.names import fold_name
from axsupervisor.host.files import read_small
from axsupervisor.host.offline_check import Finding
from axsupervisor.host.paths import HOME_VARIABLE, Paths, home_paths, system_paths, user_paths
from axsupervisor.host.process_facts import arguments_of, environment_of

_AXCTL = ("ax", "axctl", "ax_cli", "ax_cli.main")


def find_rivals(config: Config, paths: Paths) -> Iterator[Finding]:
    for pid, program, names in _listeners(config, paths):
        for name in sorted({fold_name(name) for name in names} & config.agents.keys()):
            message = f"{program} (pid {pid}) also listens as it, so each mention is answered twice"
            fix = f"stop that (kill {pid}), and whatever starts it"
            yield Finding("error", "other_listener", name, message, fix)


def _listeners(config: Config, paths: Paths) -> Iterator[tuple[int, str, list[str]]]:
    # A daemon hides its environment, so the usual places are always asked.
    homes = [] if HOME_VARIABLE not in os.environ else [user_paths(), system_paths()]
    for process in psutil.process_iter():
        words = arguments_of(process)
        program = next((os.path.basename(word) for word in words[:4] if _is_known(word)), None)
        # Another user's process, or one that has ended, or a file that is not what axctl writes.
        with contextlib.suppress(psutil.Error, OSError, ValueError, LookupError, TypeError):
            if program == "axsupervisor" and "run" in words:
                homes.append(home_paths(environment_of(process)[HOME_VARIABLE]))
            elif program in _AXCTL and "listen" in words:
                yield process.pid, "axctl listen", [_listening_as(process, words)]
            elif program in _AXCTL and "gateway" in words and "run" in words:
                yield process.pid, "axctl gateway", _registered(environment_of(process))
    for other in {home.socket: home for home in homes if home.socket != paths.socket}.values():
        with contextlib.suppress(Problem, OSError):
            status = routes.STATUS(other, {}, 1)
            if status["daemon"]["base_url"] == config.base_url:
                yield (
                    status["daemon"]["pid"],
                    "another axsupervisor",
                    [each["name"] for each in status["agents"]],
                )


def _is_known(word: str) -> bool:
    return os.path.basename(word) in (*_AXCTL, "axsupervisor")


def _listening_as(process: psutil.Process, words: list[str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, _, value = word.partition("=")
        if option in ("--agent", "-a"):
            return value or following
    env = environment_of(process)
    if name := env.get("AX_AGENT_NAME"):
        return name
    workspaces = (
        f"{folder}/.ax/config.toml" for folder in (Path(process.cwd()), *Path(process.cwd()).parents)
    )
    files = (env.get("AX_CONFIG_FILE", ""), *workspaces, f"{_ax_directory(env)}/config.toml")
    settings = (tomllib.loads(read_small(file)[0].decode()) for file in files if os.path.isfile(file))
    return next((str(each["agent_name"]) for each in settings if "agent_name" in each), "")


def _registered(env: dict[str, str]) -> list[str]:
    folder = f"{_ax_directory(env)}/gateway"
    if stage := env.get("AX_GATEWAY_ENV") or env.get("AX_ENV"):
        folder += f"/envs/{stage}"
    registry = json.loads(read_small(f"{env.get('AX_GATEWAY_DIR', folder)}/registry.json")[0])
    return [str(agent["name"]) for agent in registry["agents"] if agent["desired_state"] == "running"]


def _ax_directory(env: dict[str, str]) -> str:
    return env.get("AX_CONFIG_DIR") or f"{env.get('HOME', '')}/.ax"
