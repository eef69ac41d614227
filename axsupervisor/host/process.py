"""Starts, pipes, reaps and ends child processes.

Every child of the daemon comes from here, since one SIGCHLD handler reaps them all. That needs no
thread or descriptor per child, and reports an exit even while a grandchild holds the pipes open.
"""

import asyncio
import contextlib
import fcntl
import itertools
import os
import signal
import sys
import termios
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from axsupervisor.core.errors import Problem
from axsupervisor.host.accounts import Account
from axsupervisor.host.confine.confinement import Confinement
from axsupervisor.host.confine.wrapped import Wrapped
from axsupervisor.host.containment import (
    TAG_VARIABLE,
    Containment,
    Tree,
    can_signal,
    first_child,
    first_serial,
    send_signal,
)
from axsupervisor.host.leftovers import end_leftovers as end_leftovers
from axsupervisor.host.pipe_anchor import PipeAnchor
from axsupervisor.host.signals import on_signal
from axsupervisor.host.spawn import spawn
from axsupervisor.host.system import SYSTEM
lazy from axsupervisor.host.confine.launching import plan_command

_READ_BYTES = 2**16
# Waits for a line, so that the daemon can move it into its cgroup before it can fork.
_JOIN_FIRST = ("/bin/sh", "-c", 'read -r _ && exec "$@"', "axsupervisor")


class Command(NamedTuple):
    executable: str
    argv: Sequence[str]
    env: dict[str, str]
    workdir: str
    account: Account
    anchors_input: bool = False
    confinement: Confinement | None = None
    streams: tuple[int, int, int] | None = None  # in place of pipes; a terminal as input becomes its own


class Listener(Protocol):
    def on_stdout(self, data: bytes) -> None: ...
    def on_stderr(self, data: bytes) -> None: ...
    def on_exit(self, code: int) -> None: ...


class Child:
    def __init__(self, command: Command, listener: Listener, *, wait_to_join: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._unsent = bytearray()
        self._sent_since_mark = 0
        self._close_when_sent = False
        self._holds = int(wait_to_join)
        self._unread_at_close = 0
        self.started_at = time.monotonic()
        self._anchor: PipeAnchor | None = None
        self._wrapped: Wrapped | None = None
        self._last_words = b""
        self._init = self._program = 0
        # Set before `on_exit` if the program never ran: what `spawn` would have raised, had it known.
        self.start_error: OSError | Problem | None = None
        ours: list[int] = []
        theirs: list[int] = []
        try:
            for we_write in (True, False, False):
                reading, writing = os.pipe()
                ours.append(writing if we_write else reading)
                theirs.append(reading if we_write else writing)
                os.set_blocking(ours[-1], False)
            self._anchor = PipeAnchor(ours[0]) if command.anchors_input else None
            inherited = [self._anchor.fileno()] if self._anchor else []
            if command.confinement:
                self._wrapped = command.confinement.wrap(_words(command), command.env, command.workdir)
                command = _through(command, self._wrapped.argv)
            # Without a fork only the launcher can change user or folder. A confinement changes folder itself.
            must_move = not SYSTEM.can_fork and (not self._wrapped or command.account.uid != os.geteuid())
            if must_move or _has_terminal(command):
                self._wrapped = self._wrapped or Wrapped(confines=False)
                command = _through(command, _launching(command, self._wrapped))
            inherited += self._wrapped.descriptors if self._wrapped else []
            self.root = _start(command, command.streams or theirs, inherited, wait_to_join)
            self._far_stdin = theirs.pop(0)  # on macOS only this end knows what is unread
        except BaseException:
            theirs += ours
            if self._anchor:
                self._anchor.lift()
            if self._wrapped:
                self._wrapped.close()
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        if self._wrapped:
            self._wrapped.spawned()
        self._stdin: int | None = ours[0]
        self._stdout = ours[1]
        self._outputs = {ours[1]: listener.on_stdout, ours[2]: self._on_stderr}
        for descriptor in self._outputs:
            self._listen(descriptor)

    @property
    def pid(self) -> int | None:
        """The program's own, as the host numbers it. None while its confinement is being set up."""
        if not (helpers := self.helpers):
            return self.root
        self._program = self._program or (first_child(self._init) if len(helpers) == 2 else 0)
        return self._program or None

    @property
    def helpers(self) -> list[int]:
        """The processes of its confinement, which stand above the program."""
        if not (self._wrapped and self._wrapped.has_helpers):
            return []
        self._init = self._init or first_child(self.root)
        return [self.root, self._init] if self._init else [self.root]

    def joined(self) -> None:
        self._unsent[:0] = b"\n"
        self._release_input()

    def hold_input(self) -> Callable[[object], None]:
        """Nothing is written until the result is called."""
        self._holds += 1
        return self._release_input

    def _release_input(self, cause: object = None) -> None:
        self._holds -= 1
        self._flush()

    def send(self, data: bytes) -> None:
        self._sent_since_mark += len(data)
        self._unsent += data
        self._flush()

    def close_input(self) -> None:
        self._close_when_sent = True
        self._flush()

    def abandon_input(self) -> None:
        self._close_stdin(reader_gone=False)

    def mark_input(self) -> None:
        self._sent_since_mark = 0

    def read_nothing_since_mark(self) -> bool:
        """Whether an ended child provably never saw what was sent after `mark_input`."""
        return 0 < self._sent_since_mark <= len(self._unsent) + self._unread_at_close

    @property
    def backlog_bytes(self) -> int:
        return len(self._unsent)

    def _flush(self) -> None:
        if self._stdin is None or self._holds:
            return
        try:
            if self._unsent:
                del self._unsent[: os.write(self._stdin, self._unsent)]
        except BlockingIOError:
            pass
        if self._unsent:
            self._loop.add_writer(self._stdin, self._on_writable)
        elif self._close_when_sent:
            self._close_stdin(reader_gone=False)

    def _on_writable(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
            self._flush()

    def _close_stdin(self, *, reader_gone: bool) -> None:
        if self._stdin is None:
            return
        if reader_gone:
            with contextlib.suppress(OSError):
                waiting = fcntl.ioctl(self._far_stdin, termios.FIONREAD, bytes(4))
                self._unread_at_close = int.from_bytes(waiting, sys.byteorder)
        self._loop.remove_writer(self._stdin)
        os.close(self._stdin)
        os.close(self._far_stdin)
        self._stdin = None
        if self._anchor:
            self._anchor.lift()

    def _on_stderr(self, data: bytes) -> None:
        self._last_words = (self._last_words + data[-1000:])[-1000:]
        self._listener.on_stderr(data)

    def _listen(self, descriptor: int) -> None:
        if descriptor in self._outputs:
            self._loop.add_reader(descriptor, self._on_readable, descriptor)

    def _on_readable(self, descriptor: int) -> None:
        began = time.thread_time()
        if self._read(descriptor) >= _READ_BYTES // 16 and descriptor in self._outputs:
            # A child that floods gets at most a quarter of the loop's time.
            self._loop.remove_reader(descriptor)
            self._loop.call_later(3 * (time.thread_time() - began), self._listen, descriptor)

    def _read(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._outputs[descriptor](data)
        else:
            self._close_output(descriptor)
        return len(data)

    def _close_output(self, descriptor: int) -> None:
        if self._outputs.pop(descriptor, None):
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

    def close_outputs(self) -> None:
        for descriptor in list(self._outputs):
            self._close_output(descriptor)

    def reaped(self, code: int) -> None:
        self._close_stdin(reader_gone=True)
        try:
            for descriptor in list(self._outputs):
                # All that it wrote is in the pipe, which holds 1 MiB at most. More would be a grandchild's.
                for _ in range(2**20 // _READ_BYTES + 1):
                    if not self._read(descriptor):
                        break
        finally:
            # What is left of its tree may be cleaning up, and would die of writing to a closed pipe.
            if self._stdout in self._outputs:
                self._outputs[self._stdout] = lambda data: None
            if self._wrapped:
                self.start_error = self._wrapped.start_error(code, self._last_words)
                code = self._wrapped.exit_code(code)
                self._wrapped.close()
            self._listener.on_exit(code)


def _words(command: Command) -> list[str]:
    return [command.executable, *command.argv[1:]]


def _through(command: Command, wrapper: list[str]) -> Command:
    # The wrapper runs unconfined, so it gets nothing of the agent's environment but its tree's tag.
    env = {name: value for name, value in command.env.items() if name == TAG_VARIABLE}
    return Command(wrapper[0], wrapper, env, "/", command.account, streams=command.streams)


def _has_terminal(command: Command) -> bool:
    return command.streams is not None and os.isatty(command.streams[0])


def _launching(command: Command, wrapped: Wrapped) -> list[str]:
    account = command.account
    must_become = not SYSTEM.can_fork and account.uid != os.geteuid()
    user = (account.name, account.uid, account.gid) if must_become else None
    return plan_command(
        _words(command), command.env, command.workdir, wrapped, user=user, terminal=_has_terminal(command)
    )


def _start(command: Command, streams: Sequence[int], inherited: list[int], wait_to_join: bool) -> int:
    argv = [*_JOIN_FIRST, *_words(command)] if wait_to_join else command.argv
    place = (command.workdir, command.account) if SYSTEM.can_fork else None
    return spawn(
        argv[0] if wait_to_join else command.executable, argv, command.env, streams, inherited, place
    )


class _Ending:
    def __init__(self, kill_at: float) -> None:
        self.kill_at = kill_at
        self.seen: set[int] = set()
        self.helpers: set[int] = set()
        self.done: asyncio.Future[int] = asyncio.get_running_loop().create_future()


class Processes:
    def __init__(self, containment: Containment) -> None:
        self.containment = containment
        self._loop = asyncio.get_running_loop()
        self._children: dict[int, tuple[Child, Tree]] = {}
        self._endings: dict[Tree, _Ending] = {}
        self._trees: weakref.WeakValueDictionary[int, Tree] = weakref.WeakValueDictionary()
        self._companions: dict[int, Callable[[], None]] = {}
        self._sweep_timer: asyncio.Handle | None = None
        self._sweeps_in_a_row = 0
        self._gathered: list[Tree] | None = None
        on_signal(signal.SIGCHLD, self._reap)

    @property
    def count(self) -> int:
        return len(self._children)

    def new_tree(self, name: str, *, is_agent: bool = True) -> Tree:
        first = first_serial(name if is_agent else f"/{name}")
        serial = next(each for each in itertools.count(first) if each not in self._trees)
        tree = self._trees[serial] = Tree(name, serial, is_agent=is_agent)
        return tree

    def adopt(self, pid: int, on_exit: Callable[[], None]) -> None:
        """Reap a child that belongs to no tree, and never take it for an agent's orphan."""
        self._companions[pid] = on_exit

    def spawn(self, tree: Tree, command: Command, listener: Listener) -> Child:
        """Start the tree's one process. Raises OSError and Problem."""
        wait_to_join = self.containment.joins_after_spawn
        with self.containment.spawning(tree, command.env):
            child = Child(command, listener, wait_to_join=wait_to_join)
            tree.root = tree.session = child.root
            self._children[child.root] = child, tree
        if wait_to_join:
            # The kernel can take many milliseconds over a move, so it happens off the loop.
            moving = self._loop.run_in_executor(None, self.containment.join, tree, child.root)
            moving.add_done_callback(lambda move: self._on_joined(move, child, listener))
        return child

    def _on_joined(self, move: asyncio.Future[None], child: Child, listener: Listener) -> None:
        if move.cancelled():
            return
        error = move.exception()  # read in any case, or asyncio reports it as a fault
        if child.root not in self._children:
            return
        if error:
            listener.on_stderr(f"cannot move the process into its cgroup: {error}\n".encode())
            send_signal(child.root, signal.SIGKILL)
        else:
            child.joined()

    def end(self, tree: Tree, grace_s: float = 0.0) -> asyncio.Future[int]:
        """Signal the whole tree now. The future gives how many processes ended, once none is left."""
        kill_at = self._loop.time() + grace_s
        ending = self._endings.get(tree)
        if ending is None:
            ending = self._endings[tree] = _Ending(kill_at)
        ending.kill_at = min(ending.kill_at, kill_at)
        self._sweeps_in_a_row = 0
        if self._gathered is None:
            self._sweep([tree])
        else:
            self._gathered.append(tree)
        return ending.done

    @contextlib.contextmanager
    def ending_together(self) -> Iterator[None]:
        """Trees that are ended within it are signalled as it closes, after one listing.

        A listing for each would read the orphans of all the trees before it.
        """
        outer, self._gathered = self._gathered, []
        try:
            yield
        finally:
            trees, self._gathered = self._gathered, outer
            if trees:
                self._sweep(trees)

    def _sweep(self, trees: list[Tree]) -> None:
        with self._carrying_on():
            for tree, pids in self.containment.members(trees, {*self._children, *self._companions}).items():
                with self._carrying_on():
                    self._press(tree, pids)
        if self._endings and self._sweep_timer is None:
            self._sweeps_in_a_row += 1
            self._sweep_timer = self._loop.call_later(min(0.05, 0.0005 * self._sweeps_in_a_row), self._reap)

    def _press(self, tree: Tree, pids: list[int]) -> None:
        """Take a tree that still has `pids` one step nearer to its end."""
        ending = self._endings[tree]
        helpers = self._children[tree.root][0].helpers if tree.root else []
        ending.helpers.update(helpers)
        own = [pid for pid in pids if pid not in ending.helpers]
        if self._loop.time() >= ending.kill_at or not (own or ending.seen):
            if pids:
                self.containment.kill(tree, pids)
        elif not ending.seen:  # once only: a clean-up command started in the grace period may finish
            for monitor in helpers[:1]:  # it would leave with the program, and take all the rest along
                send_signal(monitor, signal.SIGSTOP)
            for pid in own:
                send_signal(pid, signal.SIGTERM)
        elif helpers and not own:
            send_signal(helpers[0], signal.SIGCONT)
        ending.seen.update(own)
        given_up = self._loop.time() > ending.kill_at + 1 or pids == tree.survivors
        is_over = not pids or (given_up and not any(map(can_signal, pids)))
        if is_over:
            tree.survivors = pids
        if is_over and tree.root:  # signals cannot reach it, but it may leave at the end of its input
            self._children[tree.root][0].abandon_input()
        if is_over and tree.root is None:
            tree.session = None
            del self._endings[tree]
            if not ending.done.cancelled():
                ending.done.set_result(len(ending.seen.difference(pids)))

    @contextlib.contextmanager
    def _carrying_on(self) -> Iterator[None]:
        """A fault in the handling of one child must not leave another running, or unreported."""
        try:
            yield
        except Exception as error:
            self._loop.call_exception_handler({"message": "while handling a child", "exception": error})

    def _report_exit(self, child: Child, tree: Tree, code: int) -> None:
        try:
            child.reaped(code)
        finally:
            if ending := self._endings.get(tree):
                ending.done.add_done_callback(lambda _: child.close_outputs())
            else:
                child.close_outputs()

    def _reap(self) -> None:
        if self._sweep_timer:
            self._sweep_timer.cancel()
            self._sweep_timer = None
        exits: list[Callable[[], None]] = []
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if known := self._children.pop(ended[0], None):
                    known[1].root = None
                    exits.append(partial(self._report_exit, *known, os.waitstatus_to_exitcode(ended[1])))
                elif on_exit := self._companions.pop(ended[0], None):
                    exits.append(on_exit)
        for report in exits:
            with self._carrying_on():
                report()
        if self._endings:
            self._sweep(list(self._endings))
