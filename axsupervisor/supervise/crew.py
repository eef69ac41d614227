"""An agent's workers and the program that they run: whether it may start, and what the last stop ended."""

import os
from collections.abc import Callable, Container

import structlog
from msgspec import Struct

from axsupervisor.core.config import AgentSpec, is_launched_alike
from axsupervisor.core.confinement import Standing
from axsupervisor.core.errors import Problem
from axsupervisor.core.model import Author, Identity, Message
from axsupervisor.core.restarts import Restarts
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.worker import State
from axsupervisor.host.capped_log import AgentLog, CappedLog
from axsupervisor.host.clock import Clock
from axsupervisor.host.confine.confiner import Confiner
from axsupervisor.host.containment import can_signal
from axsupervisor.host.git_locks import find_git_locks
from axsupervisor.host.outbox_folder import OutboxFolder
from axsupervisor.host.paths import Paths
from axsupervisor.host.process import Processes
from axsupervisor.host.tasks import Routine, Tasks
from axsupervisor.protocols.base import Failure, Lifetime, Turn
from axsupervisor.supervise.program import Program
from axsupervisor.supervise.worker import NotDelivered, Worker

log = structlog.get_logger()
_RECHECK_S = 2.0
_MAX_REFUSED_HOSTS = 10
_NO_MESSAGE = Turn(Message("", "", "", "", Author("", "", is_agent=False), 0.0), "", "", "")


class StopReport(Struct):
    """What the last stop ended, for `disable` to tell."""

    at: float
    turns: list[str] = []
    processes: int = 0
    dropped: int = 0


class Crew:
    def __init__(
        self,
        spec: AgentSpec,
        *,
        tasks: Tasks,
        paths: Paths,
        processes: Processes,
        confiner: Confiner,
        clock: Clock,
        secrets: Secrets,
        on_change: Callable[[], None],
    ) -> None:
        self._name = spec.name
        self._tasks = tasks
        self._paths = paths
        self._processes = processes
        self._confiner = confiner
        self._probing = Routine(tasks, self._probe)
        self._clock = clock
        self._secrets = secrets
        self._on_change = on_change
        self._log_file = CappedLog(paths.agent_log(spec.name))
        self.workers: list[Worker] = []
        self._errands: list[Worker] = []
        self.restarts = Restarts()
        self.last_stop = StopReport(0.0)
        self.is_stopping = self._wants_spare = False
        self._git_locks: tuple[str, ...] = ()
        self._take_on(spec)
        self._hire()

    def _take_on(self, spec: AgentSpec) -> None:
        self.program = Program(spec, self._paths, self._secrets, self._confiner)
        for worker in self.workers:
            worker.program = self.program
        self.is_outdated = False
        self.start_trouble: Problem | None = None
        self.refused_hosts: tuple[str, ...] = ()
        has_limits = bool(spec.memory_max or spec.processes_max)
        self.are_limits_ignored = has_limits and not self._processes.containment.can_limit()
        self._check_program()

    def _hire(self) -> Worker:
        self.workers.append(worker := self._new_worker(self.program, str(len(self.workers) + 1)))
        return worker

    def _new_worker(self, program: Program, name: str) -> Worker:
        redact = self._secrets.redact
        return Worker(
            program,
            self._processes.new_tree(self._name),
            self,
            processes=self._processes,
            clock=self._clock,
            output=AgentLog(self._log_file.write, redact),
            redact=redact,
            outbox=OutboxFolder(f"{self._paths.outboxes_dir}/{self._name}/{name}"),
        )

    @property
    def _all(self) -> list[Worker]:
        return [*self.workers, *self._errands]

    @property
    def pid(self) -> int | None:
        return next(filter(None, (each.pid for each in self.workers if each.spare_usd is None)), None)

    @property
    def awaits_probe(self) -> bool:
        """Whether it is still to be found out how this host can confine it."""
        return self._probing.is_running

    @property
    def confinement(self) -> Standing:
        return self._confiner.standing(self.program.spec)

    @property
    def is_vacant(self) -> bool:
        return all(worker.state is State.VACANT for worker in self._all)

    @property
    def survivors(self) -> tuple[int, ...]:
        return tuple(pid for worker in self._all for pid in worker.tree.survivors if not can_signal(pid))

    @property
    def has_stopped(self) -> bool:
        """Or has done all that signals can do."""
        return not self.is_stopping or any(worker.tree.root in self.survivors for worker in self._all)

    @property
    def git_locks(self) -> tuple[str, ...]:
        return tuple(filter(os.path.lexists, self._git_locks))

    @property
    def closing(self) -> list[str]:
        """Conversations whose last process may still be writing."""
        return [key for worker in self.workers if worker.is_closing for key in worker.conversations]

    def has_free_worker(self, taken: Container[Worker], most: int) -> bool:
        busy = [each for each in self.workers if each in taken or not each.is_available]
        return sum(each.spare_usd is None for each in busy) < most and len(busy) < self._room(most)

    def _room(self, most: int) -> int:
        """A program that keeps a conversation's process needs one more for its spare."""
        return most + (self.program.has_spares and self.program.lifetime is Lifetime.WHILE_USED)

    def worker_for(
        self, conversation_id: str, taken: Container[Worker], most: int, *, is_new: bool
    ) -> Worker:
        """The one that holds the conversation; else one that holds none, so that others keep theirs."""
        takes_spare = is_new or self.program.lifetime is not Lifetime.WHILE_USED
        free = [each for each in self.workers if each.is_available and each not in taken]
        chosen = (
            next((each for each in free if conversation_id in each.conversations), None)
            or next((each for each in free if each.is_spare and takes_spare), None)
            or next((each for each in free if not (each.conversations or each.is_spare)), None)
            or (
                self._hire()
                if len(self.workers) < self._room(most)
                else min(free, key=lambda each: each.used_at)
            )
        )
        self.forget(conversation_id, besides=chosen)
        self._wants_spare = self.program.has_spares
        return chosen

    def keep_spare(self, identity: Identity | None, budget_usd: float, most: int) -> None:
        """Between turns. Each turn earns one spare, which leaves after `idle_timeout`."""
        if not (self._wants_spare and self.program.has_spares):
            return
        if spare := next((each for each in self.workers if each.is_spare), None):
            self._wants_spare = spare.spare_usd != budget_usd
            if self._wants_spare:
                spare.retire()
        elif not any(each.is_closing for each in self.workers):
            vacant = next((each for each in self.workers if each.state is State.VACANT), None)
            if vacant or len(self.workers) < self._room(most):
                self._wants_spare = False
                (vacant or self._hire()).start_spare(identity, budget_usd)
            else:
                min(self.workers, key=lambda each: each.used_at).retire()

    def forget(self, conversation_id: str, besides: Worker | None = None) -> None:
        for worker in self.workers:
            if worker is not besides:
                worker.forget(conversation_id)

    async def run_errand(self, script: str, *arguments: str) -> str | None:
        """Runs a shell script as the agent, where a switch reaches it. Returns why it failed, if it did."""
        program = self.program.running(("sh", "-c", script, "sh", *arguments))
        self._errands.append(worker := self._new_worker(program, "errands"))
        try:
            ending = await worker.begin(None, _NO_MESSAGE, lambda report: None)
        finally:
            worker.stop()
        return ending.reason if isinstance(ending, Failure | NotDelivered) else None

    def configure(self, spec: AgentSpec) -> None:
        if is_launched_alike(spec, self.program.spec):
            before, self.program.spec = self.program.spec, spec
            for worker in self.workers if spec.idle_timeout != before.idle_timeout else ():
                worker.retime()
        else:
            self.is_outdated = True

    def renew(self, spec: AgentSpec) -> None:
        """While it is vacant."""
        self._take_on(spec)
        self.restarts.recovered()
        log.info("agent_restarted", agent=self._name)

    def kill(self, turns: list[str]) -> None:
        """`turns` are the ids of the mentions that it is working on."""
        for worker in self._all:
            worker.kill()
        self._wants_spare = False
        self.last_stop, self.is_stopping = StopReport(self._clock.now().wall, turns), True

    def stop(self) -> None:
        for worker in self._all:
            worker.stop()
        self.is_stopping = not self.is_vacant

    def tick(self) -> None:
        if self.start_trouble and self._clock.now().uptime >= self._recheck_at:
            self._check_program()
        for worker in self.workers:
            worker.stop_if_stale()
        self.restarts.lived(max(worker.life_s for worker in self.workers))
        self._git_locks = self.git_locks  # a lock of the same name later is another's

    def close(self) -> None:
        self._log_file.close()
        for worker in self.workers:
            self._processes.containment.release(worker.tree)

    def _check_program(self) -> None:
        try:
            self.program.check()
            if self._confiner.needs_probe(self.program.spec):
                self._probing.start()
            else:
                self.start_trouble = None
        except Problem as problem:
            self.on_unstartable(problem)

    async def _probe(self) -> None:
        try:
            while self._confiner.needs_probe(self.program.spec):  # its user can change meanwhile
                await self._confiner.probe(self.program.spec)
        except Problem as problem:
            self.on_unstartable(problem)
        else:
            self._check_program()
            if (standing := self.confinement).open:
                log.warning(
                    "confinement_partial",
                    agent=self._name,
                    method=standing.method,
                    open=", ".join(standing.open),
                )
        self._on_change()

    # What a worker tells

    def on_unstartable(self, problem: Problem) -> None:
        self.start_trouble, self._recheck_at = problem, self._clock.now().uptime + _RECHECK_S
        self._on_change()

    def on_host_refused(self, host: str) -> None:
        if host not in self.refused_hosts:
            self.refused_hosts = (*self.refused_hosts, host)[-_MAX_REFUSED_HOSTS:]
            self._on_change()

    def on_crash(self, reason: str, life_s: float) -> None:
        delay_s = self.restarts.crashed(reason, life_s, self._clock.now().uptime)
        log.warning("agent_crashed", agent=self._name, reason=reason, retry_in_s=round(delay_s, 1))
        self._tasks.later(delay_s + 0.005, self._on_change)
        self._on_change()

    def on_vacant(self, processes: int, cut_short_in: str | None) -> None:
        for errand in [each for each in self._errands if each.state is State.VACANT]:
            self._errands.remove(errand)
            self._processes.containment.release(errand.tree)
        if self.is_stopping:
            self.last_stop.processes += processes
            self.is_stopping = not self.is_vacant
            if processes:
                log.info("processes_ended", agent=self._name, count=processes)
        self._on_change()
        if cut_short_in:
            self._git_locks = find_git_locks(cut_short_in)
