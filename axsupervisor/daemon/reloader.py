"""Applies a changed config. A broken one leaves the last good one in force."""

import asyncio
import contextlib

import structlog

from axsupervisor.core.config import Config
from axsupervisor.core.errors import ConfigError, Problem
from axsupervisor.daemon.fleet import Fleet
from axsupervisor.host.config_file import load_config
from axsupervisor.host.files import signature
from axsupervisor.host.notify import Notifier

log = structlog.get_logger()
_SETTLE_S = 0.3  # an editor may save in several writes
_NEED_RESTART = ("base_url", "ca_file", "metrics_listen")


class Reloader:
    def __init__(self, fleet: Fleet, notifier: Notifier, loaded: object) -> None:
        """`loaded` is the file's signature from before the config in force was read."""
        self._fleet = fleet
        self._shared = fleet.shared
        self._notifier = notifier
        self._started_with = fleet.shared.config
        self._seen = loaded
        self._timer: asyncio.TimerHandle | None = None

    def notice_change(self) -> None:
        if (current := signature(self._shared.paths.config_file)) != self._seen:
            self._seen = current
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(_SETTLE_S, self.reload_quietly)

    def reload_quietly(self) -> None:
        with contextlib.suppress(Problem):  # it is logged, and shown in status
            self.reload()

    def reload(self, *, now: bool = False) -> dict[str, list[str]]:
        shared = self._shared
        if shared.draining:
            raise Problem("the daemon is stopping")
        if self._timer:
            self._timer.cancel()
        self._seen = signature(shared.paths.config_file)
        self._notifier.reloading()
        try:
            return self._apply(load_config(shared.paths), now)
        except ConfigError as error:
            fix = "correct the file; the last good config stays in force"
            shared.incidents.report("", "config_invalid", str(error), fix)
            raise
        finally:
            self._notifier.ready()

    def _apply(self, config: Config, now: bool) -> dict[str, list[str]]:
        shared = self._shared
        shared.incidents.clear("", "config_invalid")
        shared.config, shared.pacer.enabled, shared.slots.limit = (
            config,
            config.pace,
            config.max_concurrent_turns,
        )
        changes = self._fleet.configure(config.agents, now=now)
        self._fleet.read_switches()
        shared.slots.offer()
        log.info("config_reloaded", **{kind: ",".join(names) for kind, names in changes.items() if names})
        stale = [key for key in _NEED_RESTART if getattr(config, key) != getattr(self._started_with, key)]
        if stale:
            shared.incidents.report("", "restart_needed", f"{', '.join(stale)} changed", "restart the daemon")
        else:
            shared.incidents.clear("", "restart_needed")
        return {**changes, "restart_needed": stale}
