"""A command as a method has wrapped it, and what it takes to see through the wrapper again."""

import errno
import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from axsupervisor.core.confinement import View
from axsupervisor.core.errors import Problem
from axsupervisor.core.text import one_line

EXEC_FAILED = "execvp "  # how bubblewrap and the launcher both begin that message


class Job(NamedTuple):
    """What a method is to start."""

    argv: Sequence[str]  # beginning with the program's path
    env: dict[str, str]
    workdir: str
    view: View
    proxy_channel: int | None = None  # a socket on which to send the daemon a listener from inside
    inner_id: int | None = None  # the uid and gid that it is to see as its own
    keeps_terminal: bool = False


class Wrapped:
    """Owns descriptors from its creation until `close`."""

    def __init__(self, *, confines: bool = True) -> None:
        self._confines = confines
        self.argv: list[str] = []
        self.descriptors: list[int] = []  # for the wrapper to inherit
        self.has_helpers = False  # two processes stand above the program: a monitor and a pid 1
        self.folds_signals = False  # signal N comes back as the status 128 + N
        self.on_close: list[Callable[[], object]] = []
        self._reports: list[tuple[int, bytes]] = []

    def give(self, descriptor: int) -> int:
        self.descriptors.append(descriptor)
        return descriptor

    def give_data(self, data: bytes) -> int:
        """A file with no name, since what it holds must show in no process's arguments or environment."""
        with (
            open(os.memfd_create("axsupervisor"), "w+b")
            if hasattr(os, "memfd_create")
            else tempfile.TemporaryFile()
        ) as file:
            file.write(data)
            file.seek(0)
            file.flush()
            return self.give(os.dup(file.fileno()))

    def give_report_pipe(self, ending: bytes) -> int:
        """The program has run only if the last line written to this pipe begins with `ending`."""
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self._reports.append((reading, ending))
        return self.give(writing)

    def spawned(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def exit_code(self, code: int) -> int:
        """The program's, from the wrapper's."""
        return 128 - code if self.folds_signals and 0 < code - 128 < signal.NSIG else code

    def start_error(self, code: int, stderr: bytes) -> OSError | Problem | None:
        """Why the program never ran, if it did not. Ask once, when the wrapper has exited."""
        if self.exit_code(code) < 0 or all(_last_line(pipe).startswith(end) for pipe, end in self._reports):
            return None
        said = one_line(stderr.decode(errors="replace").strip().rpartition("\n")[2], 300)
        for number in errno.errorcode if EXEC_FAILED in said else ():
            if said.endswith(f": {os.strerror(number)}"):
                return OSError(number, os.strerror(number))
        if not self._confines:
            return Problem(
                f"it failed to start ({said or f'exit status {code}'})", 'check "workdir" and "user"'
            )
        return Problem(
            f"its confinement failed to start ({said or f'exit status {code}'})",
            'mend that, or set confine = "off"',
        )

    def close(self) -> None:
        self.spawned()
        while self._reports:
            os.close(self._reports.pop()[0])
        while self.on_close:
            self.on_close.pop()()


class Method(Protocol):
    name: str  # as AXSUPERVISOR_CONFINE_WITH takes it
    has_namespaces: bool

    def label(self) -> str:
        """Its name for people. Raises Problem if the host plainly lacks it."""

    def open_ways(self) -> tuple[str, ...]:
        """What an agent can still do under it, though `standard` promises otherwise."""

    def nesting_test(self) -> list[str]:
        """A command that succeeds under it if a program's own sandbox would. Empty where none can."""

    def wrap(self, job: Job, wrapped: Wrapped) -> None:
        """Raises OSError and Problem."""


def os_bytes(text: str) -> bytes:
    """UTF-8 whatever the daemon's locale, as on the pipes."""
    return text.replace("\0", "").encode(errors="surrogateescape")


def _last_line(pipe: int) -> bytes:
    try:
        return os.read(pipe, 2**16).rstrip().rpartition(b"\n")[2]
    except BlockingIOError:
        return b""
