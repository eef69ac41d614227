"""Wires the daemon together, and owns its signals, its once-a-second tick and its shutdown order."""

import asyncio
import contextlib
import gc
import hashlib
import itertools
import math
import os
import signal
import sqlite3
from collections.abc import Callable
from functools import partial

import structlog

from axsupervisor import __version__
from axsupervisor.ax.http import Http
from axsupervisor.ax.pacer import Pacer
from axsupervisor.core.admission import RESTORED
from axsupervisor.core.config import Config
from axsupervisor.core.errors import Problem
from axsupervisor.core.facts import HostFacts
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.server_clock import ServerClock
from axsupervisor.daemon.operations import Operations
from axsupervisor.daemon.snapshot import Snapshots
from axsupervisor.host import own_process
from axsupervisor.host.clock import Clock
from axsupervisor.host.config_file import ca_path
from axsupervisor.host.confine.confiner import Confiner
from axsupervisor.host.containment import Containment, best_containment
from axsupervisor.host.death_watch import DeathWatch
from axsupervisor.host.files import sync_file
from axsupervisor.host.keep_awake import KeepAwake
from axsupervisor.host.leftovers import end_leftovers
from axsupervisor.host.markers import LocalSwitches
from axsupervisor.host.notify import Notifier
from axsupervisor.host.paths import Paths
from axsupervisor.host.privacy import never_wait_for_prompts
from axsupervisor.host.process import Processes
from axsupervisor.host.server import ControlSocket, Server, listen_on_port
from axsupervisor.host.signals import on_signal, stop_waking
from axsupervisor.host.system import LAUNCHD_VARIABLE, SYSTEM
from axsupervisor.host.tasks import Tasks
from axsupervisor.host.watcher import Watcher
from axsupervisor.relay import attachments
from axsupervisor.relay.clients import new_client
from axsupervisor.relay.control import EmergencyStop
from axsupervisor.relay.directory import Directory
from axsupervisor.relay.handoffs import Handoffs
from axsupervisor.relay.space import Space
from axsupervisor.relay.spool import Spool
from axsupervisor.relay.threads import Threads
from axsupervisor.store.file import Corrupt, is_corruption, last_set_aside, set_aside
from axsupervisor.store.store import Store
from axsupervisor.store.switch_log import SwitchLog
from axsupervisor.supervise.agent import Agent
from axsupervisor.supervise.alert_channel import AlertChannel
from axsupervisor.supervise.alerts import AlertHook
from axsupervisor.supervise.fleet import Fleet
from axsupervisor.supervise.health import Health
from axsupervisor.supervise.live_config import LiveConfig
from axsupervisor.supervise.slots import Slots
lazy from axsupervisor.api import types
lazy from axsupervisor.daemon.metrics import answer_scrape
lazy from axsupervisor.service import launchd
lazy from axsupervisor.service.checkup import examine

log = structlog.get_logger()
_ROUND_S = 4  # the tick comes every second, but looks at an agent at rest only this often
_AFTER_DRAIN_S = 20.0  # the most that the rest of a shutdown takes, besides any kill_grace
_AFTER_DRAIN_USUALLY_S = 10.0  # with processes that end when they are killed
_BETWEEN_CLEARINGS_S = 300
_SET_ASIDE_SHOWN_S = _RESTORE_SHOWN_S = 86400


class Daemon:
    def __init__(
        self,
        paths: Paths,
        config: Config,
        config_signature: object,
        secrets: Secrets,
        keep_lock: Callable[[], None],
    ) -> None:
        """`keep_lock` takes the instance lock again if its file is gone, or raises Problem."""
        self._paths, self._secrets, self._keep_lock = paths, secrets, keep_lock
        self._first_config = config, config_signature
        self._notifier = Notifier()
        self._stop_limit_s = launchd.own_stop_limit_s() if LAUNCHD_VARIABLE in os.environ else math.inf
        self._stop = asyncio.Event()
        self._is_urgent = self._is_store_corrupt = False
        self._watch_trouble: str | None = None
        self._own_file_trouble: str | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._on_loop_error)
        for number in (signal.SIGTERM, signal.SIGINT):
            on_signal(number, self._request_stop)
        self._open_store()
        failure: Problem | None = None
        try:
            async with Tasks.open(self._on_error) as tasks:
                failure = await self._serve(tasks)
            if not self._is_store_corrupt:
                await asyncio.wait([self._store.durable()], timeout=3)
        finally:
            stop_waking()
            self._store.close()
        log.info("stopped")
        if self._is_store_corrupt:
            aside = set_aside(self._paths.store)
            raise Problem(
                f"the store is corrupt and was set aside as {aside}; the next start begins a new one"
            )
        if failure:
            raise failure

    def _open_store(self) -> None:
        try:
            self._store = Store(self._paths.store, self._on_store_change, self._first_config[0].store_max)
        except Corrupt:
            set_aside(self._paths.store)
            self._store = Store(self._paths.store, self._on_store_change)

    async def _serve(self, tasks: Tasks) -> Problem | None:
        """Returns why it could not start, which a task group would wrap if it were raised."""
        is_wired = False
        try:
            self._wire(tasks)
            is_wired = True
            self._start(tasks)
            await self._stop.wait()
        except Problem as problem:
            return problem
        except sqlite3.Error as error:
            self._is_store_corrupt = is_corruption(error)
            return Problem(f"cannot read the store {self._paths.store}: {error}")
        finally:
            if is_wired:
                await self._shut_down()
        return None

    def _wire(self, tasks: Tasks) -> None:
        paths, secrets, store, (config, config_signature) = (
            self._paths,
            self._secrets,
            self._store,
            self._first_config,
        )
        processes = Processes(self._clear_leftovers())
        self._clock = clock = Clock(ServerClock(store.reader.note("clock_offset", float) or 0.0))
        self._http = Http(config.base_url, ca_path(config, paths), clock.server)
        self._pacer = Pacer(
            enabled=config.pace,
            load=lambda key: store.reader.note(f"pace:{key}", tuple[float, list[float]]),
            save=lambda key, saved: store.save_note(f"pace:{key}", saved),
        )
        self._config = live = LiveConfig(paths, config, config_signature, tasks, self._reload)
        self._confiner = Confiner(paths, processes, lambda: live.current)
        self._alerts = AlertHook(
            lambda: live.current, tasks=tasks, paths=paths, processes=processes, clock=clock, secrets=secrets
        )
        agents: dict[str, Agent] = {}
        self._alert_channel = AlertChannel(
            lambda: live.current.alert_channel, agents, tasks=tasks, clock=clock, redact=secrets.redact
        )
        self._health = Health(store, clock, self._alert)
        self._slots = Slots(config.max_concurrent_turns)
        self._local_switches = LocalSwitches(paths)
        switch_log, directory = SwitchLog(paths.state_dir, sync_file), Directory()
        threads = Threads(store.reader, Handoffs(store, clock))
        self._emergency = EmergencyStop(
            directory, tasks, store, clock, lambda: self._fleet.on_emergency_change()
        )
        self._spool = Spool(paths, secrets)
        self._spool.clear_outboxes()
        new_agent = partial(
            Agent,
            paths=paths,
            store=store,
            switch_log=switch_log,
            clock=clock,
            secrets=secrets,
            processes=processes,
            confiner=self._confiner,
            spool=self._spool,
            slots=self._slots,
            threads=threads,
            directory=directory,
            emergency=self._emergency,
            local_switches=self._local_switches,
            local_names=agents,
            host_id=hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{paths.data_dir}")).hexdigest()[:12],
            new_client=partial(new_client, paths, self._http, self._pacer, secrets),
            is_config_changing=live.is_changing,
        )
        self._fleet: Fleet = Fleet(
            agents,
            new_agent,
            partial(
                Space, store=store, clock=clock, threads=threads, directory=directory, redact=secrets.redact
            ),
            tasks=tasks,
            store=store,
            processes=processes,
            switch_log=switch_log,
            directory=directory,
            emergency=self._emergency,
            local_switches=self._local_switches,
            health=self._health,
        )
        self._snapshots = Snapshots(
            self._fleet,
            self._health,
            self._facts,
            paths=paths,
            clock=clock,
            redact=secrets.redact,
            base_url=config.base_url,
            containment=processes.containment.kind,
        )
        operations = Operations(
            self._fleet,
            self._snapshots,
            spool=self._spool,
            clock=clock,
            store=store,
            switch_log=switch_log,
            secrets=secrets,
            reload=self._reload,
            checkup=self._checkup,
            on_error=self._on_error,
        )
        self._socket = ControlSocket(paths, tasks, operations.answer)
        self._watcher = Watcher(self._on_files_changed)
        self._keep_awake = KeepAwake(processes)
        self._containment = processes.containment.kind
        self._death_watch = DeathWatch(paths, processes)

    def _clear_leftovers(self) -> Containment:
        containment = best_containment(self._paths.data_dir)
        ended, stuck = end_leftovers(containment)
        if ended or stuck:
            log.warning("leftovers_ended", count=ended, out_of_reach=stuck or None)
        return containment

    def _start(self, tasks: Tasks) -> None:
        config = self._config.current
        if config.metrics_listen:
            scrapes = Server(tasks, b"\r\n\r\n", partial(answer_scrape, self._snapshots.status))
            scrapes.listen(listen_on_port(config.metrics_listen))
        self._socket.keep()
        self._fleet.configure(config.agents)
        self._clock.on_resume = self._on_resume
        on_signal(signal.SIGHUP, self._config.reload_quietly)
        tasks.start(partial(self._keep_ticking, tasks), at_once=True)
        self._notifier.ready()
        if self._notifier.watchdog_interval_s:
            tasks.start(self._keep_pinging)
        gc.freeze()  # what is loaded by now stays, and scanning it would only cause pauses
        log.info("started", version=__version__, agents=len(config.agents), containment=self._containment)

    async def _shut_down(self) -> None:
        agents, drain_s = self._fleet.agents.values(), self._config.current.drain_timeout
        grace_s = max((agent.spec.kill_grace for agent in agents), default=0)
        drain_s = max(0.0, min(drain_s, self._stop_limit_s - grace_s - _AFTER_DRAIN_USUALLY_S))
        self._notifier.stopping(drain_s + grace_s + _AFTER_DRAIN_S)
        log.info(
            "stopping", running_turns=sum(len(agent.attempts) for agent in agents), drain_timeout_s=drain_s
        )
        await self._fleet.stop(drain_s, lambda: self._is_urgent)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._alerts.sending.finished(), 2)
        if all(agent.crew.is_vacant for agent in agents):
            self._death_watch.close()
        self._socket.remove()
        self._watcher.close()
        self._http.close()
        self._store.save_note("clock_offset", self._clock.server.offset_s)

    # Every second

    async def _keep_pinging(self) -> None:
        while True:
            self._notifier.alive()
            await asyncio.sleep(self._notifier.watchdog_interval_s or 1)

    async def _keep_ticking(self, tasks: Tasks) -> None:
        for second in itertools.count():
            is_round = second % _ROUND_S == 0
            if is_round:
                with tasks.carrying_on():
                    self._look_after_files(prunes=second % (2 * _ROUND_S) == _ROUND_S)
            if second % _BETWEEN_CLEARINGS_S == _ROUND_S:
                in_use = {key for agent in self._fleet.agents.values() for key in agent.attempts}
                attachments.make_room(self._paths, in_use)
                self._spool.prune()
            with tasks.carrying_on():
                self._tick(is_round=is_round)
            await asyncio.sleep(1)

    def _tick(self, *, is_round: bool) -> None:
        self._clock.now()
        if self._watch_trouble or is_round:
            self._read_files()
        if self._fleet.tick(is_round=is_round) or is_round:
            self._health.review_host(self._facts())
            if self._notifier.active:
                self._notifier.status(self._snapshots.summary_line())
        self._keep_awake.set(self._slots.used > 0)
        self._health.alert_lasting(self._config.current.alert_delay)

    def _look_after_files(self, *, prunes: bool) -> None:
        self._mend_watches()
        self._store.check_files()
        try:
            self._keep_lock()
            self._socket.keep()
            self._own_file_trouble = None
        except Problem as problem:
            self._own_file_trouble = problem.cause
        if prunes:
            config = self._config.current
            self._store.prune(config.history_limit, self._clock.now().ax, config.store_max)
            own_process.return_free_memory()

    def _mend_watches(self) -> None:
        fleet, paths = self._fleet, self._paths
        files = (paths.config_file, paths.env_file, *fleet.marker_paths)
        # A link's target changes in its own directory, and the link in this one.
        targets = (os.path.realpath(path) for path in files if os.path.islink(path))
        folders = {
            *self._local_switches.directories,
            *fleet.pause_dirs,
            *map(os.path.dirname, (*files, *targets)),
        }
        self._watch_trouble = self._watcher.watch(folders, files)

    def _on_files_changed(self) -> None:
        self._read_files()
        self._mend_watches()  # a directory or a link may have come or gone

    def _read_files(self) -> None:
        self._fleet.read_switches()
        self._config.notice_change()

    def _facts(self) -> HostFacts:
        store, set_aside_row = self._store, self._store.last_set_aside
        is_recent = set_aside_row and self._clock.now().wall - set_aside_row[0] < _SET_ASIDE_SHOWN_S
        is_restored = store.restored_at and self._clock.now().wall - store.restored_at < _RESTORE_SHOWN_S
        return HostFacts(
            store=self._paths.store,
            store_trouble=str(store.error) or type(store.error).__name__ if store.error else None,
            has_committed=store.has_committed,
            is_store_gone=store.is_gone,
            corrupt_store=last_set_aside(self._paths.store),
            unreadable_row=set_aside_row[1] if set_aside_row and is_recent else None,
            orphaned_queues=self._fleet.orphaned_queues,
            config_trouble=self._config.trouble,
            restart_needed=self._config.restart_needed,
            stray_switches=self._fleet.stray_switches,
            watch_trouble=self._watch_trouble,
            to_watch_more=SYSTEM.to_watch_more,
            own_file_trouble=self._own_file_trouble,
            emergency_trouble=self._emergency.trouble,
            alert_trouble=self._alerts.trouble,
            alert_channel_trouble=self._alert_channel.trouble,
            parked_by_restore=tuple(store.reader.count_parked_for(RESTORED.detail)) if is_restored else (),
            bytes_over_store_max=max(0, store.bytes_at_last_pruning - self._config.current.store_max),
        )

    # What is asked of it

    def _reload(self, now: bool = False) -> types.Reloaded:
        if self._fleet.is_stopping:
            raise Problem("the daemon is stopping")
        self._notifier.reloading()
        try:
            config = self._config.load()
            self._pacer.enabled, self._slots.limit = config.pace, config.max_concurrent_turns
            added, changed, removed = self._fleet.configure(config.agents, now=now)
        finally:
            self._notifier.ready()
            self._health.review_host(self._facts())
            self._fleet.each(Agent.wake)  # they have waited for it
        self._mend_watches()
        self._fleet.read_switches()
        self._slots.offer()
        names = {"added": added, "changed": changed, "removed": removed}
        log.info("config_reloaded", **{kind: ",".join(each) for kind, each in names.items() if each})
        stale = list(self._config.restart_needed)
        return {"added": added, "changed": changed, "removed": removed, "restart_needed": stale}

    async def _checkup(self) -> types.Checkup:
        clients = {name: agent.session.client for name, agent in self._fleet.agents.items()}
        findings = await examine(self._config.current, self._paths, self._http, clients, self._confiner)
        return {"findings": list(findings)}

    # What befalls it

    def _alert(self, alert: dict[str, object]) -> None:
        self._alerts.send(alert)
        self._alert_channel.send(alert)

    def _on_resume(self, gap_s: float) -> None:
        log.info("resumed", after_s=round(gap_s))
        self._http.close()  # its connections died meanwhile
        self._clock.server.is_precise = False
        self._fleet.resume()

    def _on_store_change(self) -> None:
        if (error := self._store.error) and is_corruption(error):
            self._on_error(error)
        self._health.review_host(self._facts())
        self._fleet.each(Agent.wake)

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        error = context.get("exception")
        self._on_error(error if isinstance(error, BaseException) else RuntimeError(context["message"]))

    def _on_error(self, error: BaseException) -> None:
        if is_corruption(error):
            self._is_store_corrupt = True
            self._stop.set()
            self._request_stop()
        else:
            log.error("internal_error", exc_info=error)

    def _request_stop(self) -> None:
        """A second request cuts running turns short."""
        if self._stop.is_set():
            self._is_urgent = True
            self._fleet.changes.notify()
        self._stop.set()


async def run_daemon(
    paths: Paths, config: Config, config_signature: object, secrets: Secrets, keep_lock: Callable[[], None]
) -> None:
    own_process.hide_from_children()
    own_process.allow_many_files()
    own_process.share_one_heap()
    never_wait_for_prompts()
    await Daemon(paths, config, config_signature, secrets, keep_lock).run()
