"""Wires the daemon together, and owns its signals, its once-a-second tick and its shutdown order."""

import asyncio
import gc
import shutil
import signal
import sqlite3
import time
from collections.abc import Callable

import structlog

from axsupervisor import __version__
from axsupervisor.core.config import Config
from axsupervisor.core.errors import Problem
from axsupervisor.core.lifecycle import Event, Phase
from axsupervisor.core.secrets import Secrets
from axsupervisor.daemon.commands import Commands
from axsupervisor.daemon.control import ControlServer
from axsupervisor.daemon.fleet import Fleet
from axsupervisor.daemon.reloader import Reloader
from axsupervisor.daemon.shared import ROUND_S, Shared
from axsupervisor.daemon.snapshot import summary_line
from axsupervisor.host import own_process
from axsupervisor.host.containment import best_containment
from axsupervisor.host.notify import Notifier
from axsupervisor.host.paths import Paths
from axsupervisor.host.process import Processes, end_leftovers
from axsupervisor.host.watcher import Watcher
from axsupervisor.store.schema import is_corruption, set_aside

log = structlog.get_logger()
_AFTER_DRAIN_S = 20.0  # the most that the rest of a shutdown takes, besides any kill_grace


class Daemon:
    def __init__(self, paths: Paths, config: Config, config_signature: object, secrets: Secrets) -> None:
        containment = best_containment(paths.data_dir)
        ended, stuck = end_leftovers(containment)
        if ended or stuck:
            log.warning("leftovers_ended", count=ended, out_of_reach=stuck or None)
        shutil.rmtree(paths.attachments_dir, ignore_errors=True)
        self._loop = asyncio.get_running_loop()
        self._notifier = Notifier()
        self._stop_requests = 0
        self._stop = asyncio.Event()
        self._store_is_corrupt = False
        self._ticks = 0
        self._next_tick: asyncio.TimerHandle | None = None
        self._shared = Shared(
            paths, config, secrets, Processes(containment), on_resume=self._on_resume, on_error=self._on_error
        )
        self._fleet = Fleet(self._shared)
        self._reloader = Reloader(self._fleet, self._notifier, config_signature)
        self._commands = Commands(self._fleet, self._reloader)
        self._control = ControlServer(self._shared, self._commands)
        self._watcher = Watcher(self._on_files_changed)
        self._watched_for: Config | None = None

    async def run(self) -> None:
        shared = self._shared
        self._loop.set_exception_handler(self._on_loop_error)
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._request_stop)
        self._loop.add_signal_handler(signal.SIGHUP, self._reloader.reload_quietly)
        try:
            await self._start()
            await self._stop.wait()
        except sqlite3.Error as error:
            if not is_corruption(error):
                raise Problem(f"cannot read the store {shared.paths.store}: {error}") from None
            self._on_corruption()
        finally:
            await self._shut_down()
        if self._store_is_corrupt:
            aside = set_aside(shared.paths.store)
            raise Problem(
                f"the store is corrupt and was set aside as {aside}; the next start begins a new one"
            )

    async def _start(self) -> None:
        shared = self._shared
        if shared.config.metrics_listen:
            from axsupervisor.daemon.metrics import serve_metrics

            await serve_metrics(shared.config.metrics_listen, self._commands.status)
        self._fleet.configure(shared.config.agents)
        await self._control.start()
        self._tick()
        self._notifier.ready()
        if self._notifier.watchdog_interval_s:
            self._ping_watchdog()
        gc.freeze()  # what is loaded by now stays, and scanning it would only cause pauses
        kind = shared.processes.containment.kind
        log.info("started", version=__version__, agents=len(shared.config.agents), containment=kind)

    def _ping_watchdog(self) -> None:
        self._notifier.alive()
        self._loop.call_later(self._notifier.watchdog_interval_s or 1, self._ping_watchdog)

    def _on_files_changed(self) -> None:
        self._watched_for = None  # a directory or a link may have come or gone
        self._read_files()

    def _read_files(self) -> None:
        self._fleet.read_switches()
        self._reloader.notice_change()

    def _tick(self) -> None:
        shared = self._shared
        self._next_tick = self._loop.call_later(1, self._tick)  # first, so that a fault cannot end the ticks
        rounds, ticks_into_round = divmod(self._ticks, ROUND_S)
        self._ticks += 1
        shared.awake.now()
        is_thorough = not ticks_into_round
        if is_thorough or self._watched_for is not shared.config:
            self._mend_watches()
        elif self._fleet.is_at_rest and not shared.incidents.of(""):
            return
        self._read_files()
        self._fleet.tick(time.monotonic(), is_thorough=is_thorough)
        shared.incidents.alert_lasting(shared.config.alert_delay, self._fleet.is_off)
        if is_thorough and rounds % 2:
            shared.mailbox.prune(shared.config.history_limit, time.time())
            own_process.return_free_memory()
        if self._notifier.active:
            self._notifier.status(summary_line(self._fleet))

    def _mend_watches(self) -> None:
        shared = self._shared
        self._watched_for = shared.config
        if trouble := self._watcher.watch(self._fleet.directories_to_watch()):
            message = f"{trouble}; a switch can take up to a second to end running work"
            fix = "raise fs.inotify.max_user_instances and max_user_watches, or mend its permissions"
            shared.incidents.report("", "watch_failed", message, fix, "warning")
        else:
            shared.incidents.clear("", "watch_failed")

    def _on_resume(self, gap_s: float) -> None:
        log.info("resumed", after_s=round(gap_s))
        self._fleet.resume()

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        error = context.get("exception")
        self._on_error(error if isinstance(error, BaseException) else RuntimeError(context["message"]))

    def _on_error(self, error: BaseException) -> None:
        if isinstance(error, sqlite3.Error) and is_corruption(error):
            self._on_corruption()
        else:
            log.error("internal_error", exc_info=error)

    def _on_corruption(self) -> None:
        self._store_is_corrupt = True
        self._stop_requests = 2
        self._stop.set()

    def _request_stop(self) -> None:
        self._stop_requests += 1
        self._stop.set()

    async def _shut_down(self) -> None:
        shared, agents = self._shared, self._fleet.agents.values()
        shared.draining = True
        drain_s, grace_s = (
            shared.config.drain_timeout,
            max((agent.spec.kill_grace for agent in agents), default=0),
        )
        self._notifier.stopping(drain_s + grace_s + _AFTER_DRAIN_S)
        log.info(
            "stopping", running_turns=sum(agent.turn is not None for agent in agents), drain_timeout_s=drain_s
        )
        await _wait(lambda: self._stop_requests > 1 or not any(agent.turn for agent in agents), drain_s)
        for agent in agents:
            agent.step(Event.STOP, "the daemon was stopped")
        await _wait(lambda: all(agent.state.phase is Phase.IDLE for agent in agents), grace_s + 5)
        if not self._store_is_corrupt:
            await _wait(lambda: all(_is_done(agent.delivery.task) for agent in agents), 3)
            await _wait(lambda: _is_done(shared.alerts.task), 2)
        self._control.close()
        self._watcher.close()
        if self._next_tick:
            self._next_tick.cancel()
        await shared.tasks.cancel_all()
        # Leaving in the middle of a refresh would lose the login.
        await _wait(lambda: not any(agent.link.credentials.is_mid_refresh for agent in agents), 5)
        for agent in agents:
            shared.processes.containment.release(agent.runner.tree)
        if not self._store_is_corrupt:
            shared.mailbox.save_note("clock_offset", shared.http.clock.offset_s)
            await asyncio.wait([shared.mailbox.durable()], timeout=3)
        shared.mailbox.close()
        shared.http.close()
        log.info("stopped")


def _is_done(task: asyncio.Task[None] | None) -> bool:
    return task is None or task.done()


async def _wait(condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


async def run_daemon(paths: Paths, config: Config, config_signature: object, secrets: Secrets) -> None:
    own_process.hide_from_children()
    own_process.allow_many_files()
    own_process.share_one_heap()
    await Daemon(paths, config, config_signature, secrets).run()
