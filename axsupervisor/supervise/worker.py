"""One process tree and its adapter. `core.worker` is the table that it follows."""

import asyncio
import errno
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from msgspec import Struct

from axsupervisor.core.allowed_hosts import Host
from axsupervisor.core.errors import Problem
from axsupervisor.core.model import Identity
from axsupervisor.core.text import one_line
from axsupervisor.core.worker import TABLE, Effect, Event, State
from axsupervisor.host.capped_log import AgentLog
from axsupervisor.host.clock import Clock, Deadline
from axsupervisor.host.containment import Tree
from axsupervisor.host.outbox_folder import OutboxFolder
from axsupervisor.host.process import Child, Processes
from axsupervisor.host.tasks import Changes
from axsupervisor.protocols.base import (
    MAX_LINE_BYTES,
    MAX_REPLY_BYTES,
    Action,
    Adapter,
    CloseInput,
    Failure,
    HostRefused,
    Lifetime,
    Log,
    Outcome,
    Reply,
    Report,
    Retire,
    Send,
    Turn,
)
from axsupervisor.supervise.program import Program, Start

_TERM_GRACE_S = 3.0  # between SIGTERM and SIGKILL, where no switch asks for haste
_STATE_LIMITS_S = {State.INTERRUPTING: 3.0, State.RETIRING: 10.0}
_STDERR_TAIL_BYTES = 2**16  # longer than any secret, which could not be masked once cut


class NotDelivered(Struct, frozen=True):
    """The program never saw the mention, which therefore has not run."""

    reason: str


type Ending = Outcome | NotDelivered


class Owner(Protocol):
    def on_crash(self, reason: str, life_s: float) -> None: ...
    def on_unstartable(self, problem: Problem) -> None: ...
    def on_host_refused(self, host: str) -> None: ...
    def on_vacant(self, processes: int, cut_short_in: str | None) -> None:
        """`cut_short_in` is the folder of a turn that was ended from outside."""


class Worker:
    def __init__(
        self,
        program: Program,
        tree: Tree,
        owner: Owner,
        *,
        processes: Processes,
        clock: Clock,
        output: AgentLog,
        redact: Callable[[str], str],
        outbox: OutboxFolder,
    ) -> None:
        self.program = program  # replaced only while it is vacant
        self.tree = tree
        self.outbox = outbox
        self._owner = owner
        self._processes = processes
        self._clock = clock
        self._output = output
        self._redact = redact
        self.state = State.VACANT
        self.conversations: set[str] = set()  # that its process has served
        self.spare_usd: float | None = None  # while it is a spare, the budget that it was started with
        self.used_at = 0.0
        self._workdir: str | None = None  # of the turn that its process was started for
        self._changes = Changes()
        self._deadline: Deadline | None = None
        self._child: Child | None = None
        self._adapter: Adapter | None = None  # None once the process's words no longer count
        self._start: Start | None = None
        self._stderr_tail = b""
        self._outcome: asyncio.Future[Ending] | None = None
        self._on_report: Callable[[Report], None] = lambda report: None
        self._must_retire = False
        self._cut_short_in: str | None = None
        self._ending: asyncio.Future[int] | None = None
        self._ended = 0

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def life_s(self) -> float:
        return time.monotonic() - self._child.started_at if self._child and self._adapter else 0.0

    @property
    def is_available(self) -> bool:
        return self.state in (State.VACANT, State.READY)

    def start_ahead(self, identity: Identity | None) -> None:
        self._launch(identity, None)

    def start_spare(self, identity: Identity | None, budget_usd: float) -> None:
        self._launch(identity, None, budget_usd)

    @property
    def is_spare(self) -> bool:
        return self.state is State.READY and self.spare_usd is not None

    @property
    def is_closing(self) -> bool:
        return self.state in (State.RETIRING, State.ENDING)

    def retire(self) -> None:
        self._step(Event.STOP if self.is_spare else Event.RETIRE)

    async def make_room(self, turn: Turn) -> None:
        """Wait until the process can take `turn`, or is gone."""
        is_ready = self.state is State.READY
        if is_ready and self._adapter and not (turn.workdir == self._workdir and self._adapter.accepts(turn)):
            self.retire()
        self.stop_if_stale()
        if not self.is_available:
            await self._changes.until(lambda: self.is_available)

    def stop_if_stale(self) -> None:
        if self.state is State.READY and self._start and self.program.is_stale(self._start):
            self._step(Event.STOP)

    def begin(
        self, identity: Identity | None, turn: Turn, on_report: Callable[[Report], None]
    ) -> asyncio.Future[Ending]:
        """Straight after `make_room`."""
        outcome: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        if self.state is State.VACANT and (refusal := self._launch(identity, turn)):
            outcome.set_result(refusal)
            return outcome
        assert self._child and self._adapter
        self._outcome, self._on_report = outcome, on_report
        if self.spare_usd is not None and self._start:
            self.spare_usd, self._start = None, self._start._replace(stamps=None)
        self.used_at = time.monotonic()
        if self.program.lifetime is not Lifetime.RESIDENT:
            self.conversations.add(turn.conversation_id)
        self.outbox.begin_turn(is_only_turn=self.program.lifetime in (Lifetime.ONE_TURN, Lifetime.STANDBY))
        self._step(Event.TURN_BEGAN)
        self._child.mark_input()
        self._carry_out(self._adapter.begin(turn))
        return outcome

    def join(self, follow_up: Turn) -> bool:
        actions = self._adapter.join(follow_up) if self._adapter and self.state is State.WORKING else []
        self._carry_out(actions)
        return bool(actions)

    def decide(self, key: str, *, allow: bool) -> None:
        if self._adapter and self.state is State.WORKING:
            self._carry_out(self._adapter.decide(key, allow=allow))

    def forget(self, conversation_id: str) -> None:
        """What its process holds of the conversation is out of date."""
        if conversation_id in self.conversations:
            if self.state is State.READY:
                self._step(Event.RETIRE)
            else:
                self._must_retire = True

    def interrupt(self) -> None:
        """End the running turn gently, so that a program which can will say what it cost."""
        if self.state is State.WORKING and self._adapter:
            actions = self._adapter.interrupt()
            self._step(Event.INTERRUPT if actions else Event.STOP)
            self._carry_out(actions)

    def stop(self) -> None:
        self._step(Event.STOP)

    def kill(self) -> None:
        """The whole tree is signalled before this returns."""
        self._step(Event.KILL)

    async def vacated(self) -> None:
        await self._changes.until(lambda: self.state is State.VACANT)

    def _step(self, event: Event) -> None:
        before = self.state
        self.state, effect = TABLE[before, event]
        kill_grace_s = self.program.spec.kill_grace
        match effect:
            case Effect.CLOSE_INPUT if self._child:
                self._child.close_input()
            case Effect.TERMINATE:
                # A waiting script has no work to save, and one that traps SIGTERM would go on with no prompt.
                is_waiting = before is State.READY and self.program.lifetime is Lifetime.STANDBY
                is_waiting |= self.spare_usd is not None
                self._end_tree(kill_grace_s if is_waiting else max(_TERM_GRACE_S, kill_grace_s))
            case Effect.KILL:
                self._end_tree(kill_grace_s)
            case Effect.SWEEP:
                self._end_tree(0.0)
        if self.state is not before:
            self._limit_state()
            self._changes.notify()

    def retime(self) -> None:
        """After a change of `idle_timeout`, which then counts from now."""
        if self.state is State.READY:
            self._limit_state()

    def _limit_state(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        is_idle = self.state is State.READY and not self.program.starts_ahead
        limit_s = self.program.spec.idle_timeout if is_idle else _STATE_LIMITS_S.get(self.state)
        self._deadline = (
            Deadline(self._clock, limit_s, partial(self._step, Event.TIME_UP)) if limit_s else None
        )

    def _launch(
        self, identity: Identity | None, turn: Turn | None, spare_usd: float | None = None
    ) -> Failure | NotDelivered | None:
        spec = self.program.spec
        try:
            start = self.program.start_for(identity, turn, self.outbox.path, self._on_host_refused, spare_usd)
            self.outbox.open_to(start.command.account)
            helpers = confinement.helper_count if (confinement := start.command.confinement) else 0
            self.tree.limits = {
                "memory.max": spec.memory_max,
                "memory.swap.max": 0 if spec.memory_max else None,
                "pids.max": spec.processes_max and spec.processes_max + helpers,
            }
            self._child = self._processes.spawn(self.tree, start.command, self)
        except (Problem, OSError) as error:
            return self._not_started(error, for_a_turn=turn is not None)
        self._start, self._adapter, self._stderr_tail, self._must_retire = start, start.adapter, b"", False
        self._workdir, self.spare_usd = turn.workdir if turn else None, spare_usd
        self._step(Event.LAUNCHED)
        return None

    def _not_started(self, error: Problem | OSError, *, for_a_turn: bool) -> Failure | NotDelivered:
        if isinstance(error, Problem):
            self._owner.on_unstartable(error)
            return NotDelivered(str(error))
        if error.errno == errno.E2BIG and for_a_turn:
            return Failure("the mention is too large for its program's arguments and environment")
        reason = f"cannot start it: {error.strerror}"
        if error.errno in (errno.ENOENT, errno.ENOEXEC):
            reason += "; a script needs a first line such as #!/bin/sh that names an installed program"
        self._owner.on_crash(reason, 0.0)
        return NotDelivered(reason)

    def _end_tree(self, grace_s: float) -> None:
        ending = self._processes.end(self.tree, grace_s)
        if ending is not self._ending:
            self._ending = ending
            ending.add_done_callback(self._on_tree_gone)
        adapter, self._adapter = self._adapter, None
        if adapter and self._outcome:
            self._cut_short_in = adapter.setting.workdir
            self._resolve(Failure("its processes were ended", acted=adapter.has_acted))

    def _on_tree_gone(self, ending: asyncio.Future[int]) -> None:
        self._ended = max(self._ended, ending.result())
        if ending is self._ending:
            ended, folder, self._ended, self._cut_short_in = self._ended, self._cut_short_in, 0, None
            self.conversations.clear()
            self.spare_usd = None
            self._step(Event.TREE_GONE)
            self._owner.on_vacant(ended, folder)

    def _resolve(self, ending: Ending) -> None:
        outcome, self._outcome = self._outcome, None
        if outcome and not outcome.done():
            outcome.set_result(ending)

    def _finish(self, ending: Ending) -> None:
        if isinstance(ending, Reply) and len(ending.text) > MAX_REPLY_BYTES:
            ending = Failure(f"its reply is over {MAX_REPLY_BYTES >> 20} MiB")
        if self._adapter and self._adapter.acts_at_start:
            self.program.has_spares = False
        had_turn = self._outcome is not None
        if had_turn and isinstance(ending, Reply):
            self.outbox.end_turn()
        self._resolve(ending)
        if isinstance(ending, Failure) and ending.restart:
            if not had_turn and self._child:
                self._owner.on_crash(ending.reason, self.life_s)
            self._step(Event.STOP)
        elif had_turn and self._must_retire:
            self._leave_now()
        elif had_turn:
            self._step(Event.TURN_ENDED)
            if self.program.lifetime in (Lifetime.ONE_TURN, Lifetime.STANDBY):
                self._step(Event.RETIRE)

    def _leave_now(self) -> None:
        if self._child:
            self._child.close_input()
        self._step(Event.STOP)

    def _carry_out(self, actions: list[Action]) -> None:
        for action in actions:
            if isinstance(action, Send | CloseInput):
                self._write(action)
            elif isinstance(action, Retire):
                self._must_retire = True
                if not self._outcome:
                    self._leave_now()
            elif isinstance(action, Log):
                self._output.add(action.text)
            elif isinstance(action, Report):
                self._on_report(action)
            else:
                self._finish(action)

    def _write(self, action: Send | CloseInput) -> None:
        if not (self._child and self._adapter):
            return
        if isinstance(action, CloseInput):
            self._child.close_input()
        elif self._child.backlog_bytes > MAX_LINE_BYTES:
            self._finish(Failure("it does not read its input", restart=True))
        else:
            self._child.send(action.data)

    # The process's side

    def on_stdout(self, data: bytes) -> None:
        if self._adapter:
            self._carry_out(self._adapter.feed(data))

    def on_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]
        self._output.feed(data)

    def _on_host_refused(self, host: Host) -> None:
        self._owner.on_host_refused(name := self._redact(str(host)))
        if self._outcome:
            self._on_report(HostRefused(name))

    def on_exit(self, code: int) -> None:
        child, self._child = self._child, None
        try:
            self._output.flush()
            if child and self._adapter:
                self._account_for_exit(child, self._adapter, code)
        finally:
            self._step(Event.EXITED)

    def _account_for_exit(self, child: Child, adapter: Adapter, code: int) -> None:
        if isinstance(child.start_error, Problem):  # no check foresaw it, so only another try can clear it
            self._owner.on_crash(str(child.start_error), 0.0)
            self._resolve(NotDelivered(str(child.start_error)))
            return
        if child.start_error:
            self._resolve(self._not_started(child.start_error, for_a_turn=self._outcome is not None))
            return
        state, lifetime = self.state, self.program.lifetime
        stderr = self._redact(self._stderr_tail.decode(errors="replace"))
        self._carry_out(adapter.exited(code, stderr))
        reason = _describe_exit(code, stderr)
        if state is State.READY and lifetime is Lifetime.STANDBY:
            reason += " (before any prompt, which prestart needs it to wait for on stdin)"
        # A process per turn may act on its arguments alone, so unread input proves nothing there.
        reads_ahead = lifetime in (Lifetime.RESIDENT, Lifetime.WHILE_USED)
        is_unread = self._outcome is not None and reads_ahead and child.read_nothing_since_mark()
        was_to_stay = lifetime is Lifetime.RESIDENT if state is State.WORKING else self.program.starts_ahead
        if state in (State.READY, State.WORKING) and (is_unread or was_to_stay):
            self._owner.on_crash(reason, time.monotonic() - child.started_at)
        self._resolve(NotDelivered(reason) if is_unread else Failure(reason, acted=adapter.has_acted))


def _describe_exit(code: int, stderr: str) -> str:
    how = (
        f"exited with status {code}"
        if code >= 0
        else f"was ended by signal {-code} ({signal.strsignal(-code)})"
    )
    last_line = one_line(stderr.strip().rpartition("\n")[2], 200)
    return f"it {how}: {last_line}" if last_line else f"it {how}"
