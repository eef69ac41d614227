"""Whether anyone but root could change what a root daemon runs, reads or writes."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping

import axsupervisor
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import Problem
from axsupervisor.host.agent_setup import resolve_setup
from axsupervisor.host.config_file import agent_path
from axsupervisor.host.paths import Paths

_MAX_LINKS = 40


def weak_point(path: str, *, as_parent: bool = False) -> str | None:
    """The first place on the way to `path`, through any links, that another user could change.

    With `as_parent`, `path` need only be a safe place for something that root owns.
    """
    current, remaining, links = "/", path.split("/"), 0
    while remaining:
        parent, current = current, os.path.normpath(os.path.join(current, remaining.pop(0)))
        try:
            status = os.lstat(current)
        except OSError:  # what matters is who could create it
            return parent if _is_open(os.lstat(parent)) else None
        # In a sticky directory such as /tmp, others cannot replace what root owns.
        is_guarded = status.st_mode & stat.S_ISVTX and status.st_uid == 0 and (as_parent or any(remaining))
        if _is_open(status) and not is_guarded:
            return current
        if stat.S_ISLNK(status.st_mode):
            if (links := links + 1) > _MAX_LINKS:
                return current
            target = os.readlink(current)
            remaining[:0] = target.split("/")
            current = "/" if target.startswith("/") else parent
    return None


def _is_open(status: os.stat_result) -> bool:
    writers = 0 if stat.S_ISLNK(status.st_mode) else status.st_mode & (0o022 if status.st_gid else 0o002)
    return bool(status.st_uid or writers)


def _weak_code(top: str) -> str | None:
    """`weak_point` for `top` and the modules and packages in it."""
    if weak := weak_point(top):
        return weak
    for directory, subdirectories, files in os.walk(top):
        for path in (f"{directory}/{name}" for name in (*subdirectories, *files)):
            status = os.lstat(path)
            if (stat.S_ISLNK(status.st_mode) or _is_open(status)) and (weak := weak_point(path)):
                return weak
        subdirectories[:] = [
            name
            for name in subdirectories
            if name == "__pycache__" or os.path.exists(f"{directory}/{name}/__init__.py")
        ]
    return None


def python_places() -> list[str]:
    """Everything that this interpreter would load code from."""
    imported = sys.path if sys.flags.safe_path else sys.path[1:]
    package = os.path.dirname(axsupervisor.__file__)
    return [sys.executable, f"{sys.prefix}/pyvenv.cfg", package, *filter(os.path.isabs, imported)]


def code_exposures() -> list[str]:
    if weak := next(filter(None, map(_weak_code, python_places())), None):
        return [
            f"the daemon would run as root, and another user can change {weak}, which is part of it; "
            "install a copy that only root can change (sudo python3 -m venv /opt/axsupervisor, then its pip) "
            "and run that one"
        ]
    return []


def file_exposures(paths: Paths) -> list[str]:
    """For files that are in place and ought to be root's by now."""
    places = (
        paths.config_file,
        paths.data_dir,
        paths.tokens_dir,
        paths.store,
        paths.logs_dir,
        paths.work_dir,
    )
    return [
        f"the daemon runs as root, and another user can change {weak}; "
        f"run: sudo chown root {weak} && sudo chmod go-w {weak}"
        for weak in dict.fromkeys(filter(None, map(weak_point, places)))
    ]


def agent_exposures(specs: Iterable[AgentSpec], paths: Paths, env: Mapping[str, str]) -> Iterator[str]:
    for spec in specs:
        # Root opens these, so a link in their place would reach any file on the host.
        for key, written in (("token_file", spec.token_file), ("env_file", spec.env_file)):
            if written and (weak := weak_point(agent_path(spec, written, paths))):
                yield (
                    f"{spec.name}: root opens its {key}, and another user can change {weak}; "
                    f"move the file to a directory that only root can change, chown it to root, and set {key}"
                )
        if spec.user == "root" and (
            weak := next(filter(None, map(weak_point, _run_by(spec, paths, env))), None)
        ):
            yield (
                f"{spec.name}: it runs as root, and another user can change {weak}, which it uses; "
                'let only root change that, or give it another "user"'
            )


def _run_by(spec: AgentSpec, paths: Paths, env: Mapping[str, str]) -> list[str]:
    try:
        setup = resolve_setup(spec, paths, env)
        argv = setup.argv(spec.command)
        program = setup.find_program(argv[0])
    except Problem:  # reported by the check of its command
        return []
    files = filter(os.path.isfile, (os.path.join(setup.workdir, word) for word in argv[1:]))
    return [program, *files, *([setup.workdir] if spec.workdir else []), *setup.env["PATH"].split(":")]
