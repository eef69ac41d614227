"""From an agent's settings to something that can be started: user, environment, folder and program."""

import os
import shlex
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from axsupervisor.core.config import AgentSpec, Config
from axsupervisor.core.errors import Problem
from axsupervisor.core.secrets import likely_secrets
from axsupervisor.core.sources import Source
from axsupervisor.core.syntax import Unparsable
from axsupervisor.core.typed import NO_EXPANSION, WRITE_IT_OUT, has_variable, spoilt_word
from axsupervisor.core.variables import inherited, overlay
from axsupervisor.host.accounts import Account, find_account, give_to, is_root_service, may, operator
from axsupervisor.host.env_file import parse_variables
from axsupervisor.host.exposure import opening_exposure, running_exposure
from axsupervisor.host.files import make_directory, read_small
from axsupervisor.host.git_locks import repository_of
from axsupervisor.host.paths import Paths


class AgentSetup(NamedTuple):
    account: Account
    workdir: str
    env: dict[str, str]
    private_env: dict[str, str]  # what `env_file` gave
    env_file: str | None

    def argv(self, words: tuple[str, ...]) -> tuple[str, ...]:
        """`words` with `~` expanded, as the shell that they were first typed in would."""
        return tuple(self.account.home + word[1:] if word.startswith("~/") else word for word in words)

    def is_current(self) -> bool:
        """Whether preparing it again would change nothing, and has nothing to check afresh."""
        is_plain = not (self.env_file or is_root_service()) and self.account.uid == os.geteuid()
        return is_plain and os.path.isdir(self.workdir)

    def secrets(self) -> list[str]:
        """The values in its environment that must reach no log or reply. A key file's path is none."""
        found = likely_secrets(self.env, self.private_env)
        return [value for value in found if not (value.startswith("/") and os.path.exists(value))]

    def find_program(self, program: str) -> str:
        path = self.env["PATH"]
        found = os.path.join(self.workdir, program) if "/" in program else shutil.which(program, path=path)
        if not (found and os.path.isfile(found)) and (habit := _shell_habit(program)):
            raise habit
        if not found:
            raise Problem(
                f'command "{program}" is not on the PATH ({path})',
                'install it, or set "command" to its full path',
            )
        if not os.path.isfile(found):
            raise Problem(
                f"there is no program at {os.path.normpath(found)}", 'correct "command" or "workdir"'
            )
        if not os.access(found, os.X_OK):
            path = os.path.normpath(found)
            raise Problem(f"{path} is not executable", f"run: chmod +x {shlex.quote(path)}")
        return found if "/" in program else os.path.abspath(found)

    def check_workspace(self, spec: AgentSpec) -> None:
        if spec.workspace == "worktree":
            if not repository_of(os.path.realpath(self.workdir)):
                fix = 'correct "workdir", or set workspace = "shared"'
                raise Problem(
                    f"its workdir {self.workdir} is in no git repository, so it has no worktrees", fix
                )
            if not shutil.which("git", path=self.env["PATH"]):
                raise Problem(
                    f"worktrees need git, which is not on the PATH ({self.env['PATH']})", "install it"
                )

    def code_files(self, spec: AgentSpec) -> list[str]:
        """Its program, then the files that its arguments name. Raises Problem."""
        program, *arguments = self.argv(spec.command)
        named = (os.path.join(self.workdir, word) for word in arguments)
        return [self.find_program(program), *filter(os.path.isfile, named)]

    def code_places(self, spec: AgentSpec) -> list[str]:
        """The files and folders that decide what the agent runs. Raises Problem."""
        return [
            *self.code_files(spec),
            *([self.workdir] if spec.workdir else []),
            *self.env["PATH"].split(":"),
        ]

    def sources(self, spec: AgentSpec) -> list[Source]:
        """Its program, script and env_file. Raises Problem."""
        return [Source(path) for path in (*self.code_files(spec)[:2], self.env_file) if path]


def _shell_habit(program: str) -> Problem | None:
    """Why a program's name is none, if it was written for a shell."""
    if "=" in program.partition("/")[0]:  # not quoted, since the value may be a key
        return Problem(
            "its command starts with NAME=value, and no shell runs it", "set that in env or env_file"
        )
    if program in ("cd", "source", ".", "export", "exec"):
        return Problem(
            f'"{program}" needs a shell, and none runs its command', 'use workdir, env or ["sh", "-c", "…"]'
        )
    if has_variable(program):
        return Problem(f"{program} is not found, since {NO_EXPANSION}", WRITE_IT_OUT)
    if advice := spoilt_word([program]):
        return Problem(f"{program} is not found", advice)
    if " " in program.partition("/")[0]:
        return Problem(
            f'"{program}" is taken as one program\'s name', "give each word of a list its own quotes"
        )
    return None


def alert_spec(config: Config) -> AgentSpec:
    """The alert hook, which runs as the operator in the config directory."""
    return AgentSpec(name="alert", command=config.alert_command, workdir=".", user=operator().name)


def resolve_setup(spec: AgentSpec, paths: Paths, environ: Mapping[str, str] = os.environ) -> AgentSetup:
    """Changes nothing on disk. Raises Problem."""
    account = find_account(spec.user)
    if spec.workdir is None:
        workdir = f"{paths.work_dir}/{spec.name}"
    elif not os.path.isdir(workdir := account.expand(spec.workdir, paths.config_dir)):
        cause = f"its workdir {workdir} is not a directory"
        if has_variable(spec.workdir):
            raise Problem(f"{cause}, since {NO_EXPANSION}", WRITE_IT_OUT)
        raise Problem(cause, 'create it, or correct "workdir"')
    env_file = spec.env_file and account.expand(spec.env_file, paths.config_dir)
    private_env = _read_env_file(env_file) if env_file else {}
    env = {
        "PATH": os.defpath,
        **account.variables,
        **inherited(environ, private_env.keys() | spec.env.keys(), spec.pass_env),
    }
    own = {name: account.home + value[1:] if value[:2] == "~/" else value for name, value in spec.env.items()}
    env = overlay(overlay(env, private_env, account.home), own, account.home)
    return AgentSetup(account, workdir, env, private_env, env_file)


def prepare_setup(spec: AgentSpec, paths: Paths) -> AgentSetup:
    """`resolve_setup` for a process that is about to start. Raises Problem."""
    setup = resolve_setup(spec, paths)
    if setup.account.uid != os.geteuid() != 0:
        raise Problem(
            f'only root can run it as "{setup.account.name}"',
            'run `sudo axsupervisor install --system`, or remove "user"',
        )
    if spec.user == "root" and is_root_service() and (exposure := running_exposure(setup.code_places(spec))):
        raise Problem(*exposure)
    # The child enters its workdir while it is still root.
    if spec.workdir and setup.account.uid != os.geteuid() and not may(setup.account, setup.workdir, os.X_OK):
        raise Problem(
            f'"{setup.account.name}" may not enter its workdir {setup.workdir}', 'correct "workdir"'
        )
    if spec.workdir is None:
        try:
            make_directory(paths.work_dir, 0o711)
            make_directory(setup.workdir)
            give_to(setup.account, setup.workdir)
        except OSError as error:
            raise Problem(f"cannot create its folder {setup.workdir}: {error.strerror}") from None
    return setup


def _read_env_file(path: str) -> dict[str, str]:
    if is_root_service() and (exposure := opening_exposure("env_file", path)):
        raise Problem(*exposure)
    try:
        data, status = read_small(path)
        variables = parse_variables(data)
    except OSError as error:
        if "/$" in path:
            raise Problem(f"cannot read its env_file {path}, since {NO_EXPANSION}", WRITE_IT_OUT) from None
        raise Problem(f"cannot read its env_file {path}: {error.strerror}", 'correct "env_file"') from None
    except Unparsable as error:
        raise Problem(f"{path} {error}", "correct that line") from None
    if status.st_mode & 0o077:
        raise Problem("others can read its env_file", f"run: chmod 600 {shlex.quote(path)}")
    return variables
