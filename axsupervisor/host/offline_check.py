"""What can be found wrong with a valid config without asking aX or starting anything."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import Problem
from axsupervisor.host.agent_setup import resolve_setup
from axsupervisor.host.paths import Paths
from axsupervisor.host.token_file import TokenFile


class AgentCheck(NamedTuple):
    program: str | None  # where its command was found
    problems: list[str]


def check_agent(spec: AgentSpec, paths: Paths, environ: Mapping[str, str] = os.environ) -> AgentCheck:
    program, problems = None, []
    try:
        setup = resolve_setup(spec, paths, environ)
        program = setup.find_program(setup.argv(spec.command)[0])
    except Problem as problem:
        problems.append(str(problem))
    # A credential exists only inside the service.
    if not spec.token_credential or "CREDENTIALS_DIRECTORY" in environ:
        try:
            TokenFile(spec, paths).read()
        except Problem as problem:
            problems.append(str(problem))
    return AgentCheck(program, problems)
