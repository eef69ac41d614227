"""The CLI's end of the control socket: one JSON line each way. Imports little, to start quickly."""

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator
from typing import Any
lazy import fcntl

from axsupervisor.core.errors import ConfigError, HungUp, NotAnswering, NotRunning, Problem, UsageError
from axsupervisor.host.paths import CONFINED_VARIABLE, HOME_VARIABLE, Paths
from axsupervisor.host.system import SYSTEM

MAX_SOCKET_PATH_BYTES = SYSTEM.max_socket_path_bytes
_ERRORS = {kind.exit_code: kind for kind in (UsageError, ConfigError)}


def check_socket_path(paths: Paths) -> None:
    if len(paths.socket.encode(errors="surrogateescape")) > MAX_SOCKET_PATH_BYTES:
        raise ConfigError(
            f"the socket path {paths.socket} is over {MAX_SOCKET_PATH_BYTES} bytes; "
            "set AXSUPERVISOR_HOME to a shorter path"
        )


def ask(paths: Paths, command: str, timeout_s: float = 5.0, **arguments: object) -> Any:
    """The live daemon's answer. Raises NotRunning if there is none, and Problem if it refuses or hangs."""
    return exchange(paths, {"command": command, **arguments}, timeout_s)[0]


def exchange(paths: Paths, request: dict[str, object], timeout_s: float) -> tuple[Any, str | None]:
    """As `ask`, with the build of the daemon that answered."""
    check_socket_path(paths)
    # With a home of its own, an agent is asking a daemon that it runs itself.
    if CONFINED_VARIABLE in os.environ and not os.environ.get(HOME_VARIABLE):
        raise Problem("a confined agent cannot see the daemon", "run this from a shell of your own")
    try:
        with _connected(paths, timeout_s) as connection:
            connection.sendall(_key(paths) + json.dumps(request).encode() + b"\n")
            line = connection.makefile("rb").readline()
    except FileNotFoundError, NotADirectoryError, ConnectionRefusedError:
        raise NotRunning(
            f"the daemon is not running (nothing listens on {paths.socket}); "
            "start it with `axsupervisor run`, or as a service with `axsupervisor install`"
        ) from None
    except PermissionError:
        raise Problem(
            f"{paths.socket} belongs to another user; run this as that user, or with sudo"
        ) from None
    except TimeoutError, BlockingIOError:
        raise NotAnswering(
            f"the running daemon did not answer within {timeout_s:g} s; it may be frozen: restart it"
        ) from None
    except ConnectionError:
        line = b""
    if not line.endswith(b"\n"):
        raise HungUp("the daemon stopped before it answered; see `axsupervisor logs`")
    answer = json.loads(line)
    if "error" in answer:
        raise _ERRORS.get(answer["exit_code"], Problem)(answer["error"])
    return answer["result"], answer.get("build")


@contextlib.contextmanager
def _connected(paths: Paths, timeout_s: float) -> Iterator[socket.socket]:
    """Where a full backlog refuses as a dead daemon's socket does, the lock tells which it is."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout_s)
            try:
                connection.connect(paths.socket)
            except ConnectionRefusedError:
                if not (SYSTEM.full_backlog_refuses and _is_locked(paths)):
                    raise
            else:
                yield connection
                return
        time.sleep(0.05)
    raise TimeoutError


def _is_locked(paths: Paths) -> bool:
    try:
        with open(paths.lock, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _key(paths: Paths) -> bytes:
    """Without it the daemon refuses, and says why."""
    try:
        with open(paths.socket_key, "rb") as file:
            return file.read()
    except OSError:
        return b""
