"""What can be found wrong with a valid config without asking aX or starting anything."""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import Problem
from axsupervisor.host.accounts import may
from axsupervisor.host.agent_setup import AgentSetup, resolve_setup
from axsupervisor.host.paths import Paths
from axsupervisor.host.token_file import TokenFile


class Finding(NamedTuple):
    """One line of `doctor`."""

    severity: Literal["ok", "warning", "error"]
    code: str
    agent: str | None
    message: str
    fix: str | None = None


def failure(code: str, agent: str | None, text: str, fix: str = "see `axsupervisor logs`") -> Finding:
    """From the "cause; fix" that a Problem carries."""
    cause, separator, advice = text.partition("; ")
    return Finding("error", code, agent, cause, advice if separator else fix)


class AgentCheck(NamedTuple):
    program: str | None  # where its command was found
    problems: list[str]


def check_agent(spec: AgentSpec, paths: Paths, environ: Mapping[str, str] = os.environ) -> AgentCheck:
    program, problems = None, []
    try:
        program = check_program(spec, paths, environ)
    except Problem as problem:
        problems.append(str(problem))
    if can_see_token(spec, paths, environ):
        try:
            TokenFile(spec, paths).read()
        except Problem as problem:
            problems.append(str(problem))
    return AgentCheck(program, problems)


def can_see_token(spec: AgentSpec, paths: Paths, environ: Mapping[str, str] = os.environ) -> bool:
    """A credential exists only inside the service, and a root daemon keeps its tokens to itself."""
    if spec.token_credential:
        return "CREDENTIALS_DIRECTORY" in environ
    is_roots = os.path.isdir(paths.state_dir) and os.stat(paths.state_dir).st_uid == 0
    return os.geteuid() == 0 or not is_roots


def check_program(spec: AgentSpec, paths: Paths, environ: Mapping[str, str] = os.environ) -> str:
    """Where the agent's command is. Raises Problem if its user could not start it."""
    setup = resolve_setup(spec, paths, environ)
    program = setup.find_program(setup.argv(spec.command)[0])
    needed = [program, *_interpreter(program, setup), *([setup.workdir] if spec.workdir else [])]
    for path in needed:
        if not may(setup.account, path, os.X_OK):
            raise Problem(
                f'its user "{setup.account.name}" may not use {path}; '
                "move it where that user can, or open up the directories above it"
            )
    return program


def _interpreter(program: str, setup: AgentSetup) -> list[str]:
    """What a script's first line names, such as the `node` of `#!/usr/bin/env node`."""
    try:
        with open(program, "rb") as file:
            line = file.readline(256)
    except OSError:
        return []
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    try:
        return [setup.find_program(word) for word in words[:1]]
    except Problem:
        raise Problem(
            f'{program} needs "{words[0]}", which is not found with the PATH {setup.env["PATH"]}; '
            "install it, or put its directory on that PATH"
        ) from None
