"""Wakes the daemon when a directory that holds switches or the config changes.

An event is only a wake-up: the daemon rereads everything, and does so on its tick regardless.
"""

import asyncio
import contextlib
import os
import stat
from collections.abc import Callable, Iterable

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch

# Opening and reading are left out, or each rescan would cause the next.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileAttribEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
    events.DirAttribEvent,
]


class Watcher(events.FileSystemEventHandler):
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._observer: BaseObserver | None = None
        self._watches: dict[tuple[str, int, int], ObservedWatch] = {}
        self._wake_pending = False

    def dispatch(self, event: events.FileSystemEvent) -> None:
        if not self._wake_pending:
            self._wake_pending = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._wake_pending = False
        self._on_change()

    def watch(self, directories: Iterable[str]) -> str | None:
        """Watch just these, mending watches that have gone deaf. Returns what could not be watched."""
        wanted = {self._identify(directory) for directory in directories}
        if self._observer is None or not self._observer.is_alive():
            self.close()
            self._observer = Observer()
            self._observer.start()
        alive = {emitter.watch for emitter in self._observer.emitters if emitter.is_alive()}
        for key, watch in list(self._watches.items()):
            if key not in wanted or watch not in alive:
                del self._watches[key]
                with contextlib.suppress(KeyError, OSError):
                    self._observer.unschedule(watch)
        trouble = None
        for key in wanted - self._watches.keys():
            try:
                self._watches[key] = self._observer.schedule(self, key[0], event_filter=_CHANGES)
            except OSError as error:
                trouble = f"cannot watch {key[0]}: {error.strerror or error}"
        return trouble

    def close(self) -> None:
        self._watches.clear()
        if self._observer:
            with contextlib.suppress(OSError):
                self._observer.stop()

    def _identify(self, path: str) -> tuple[str, int, int]:
        """The directory, or while it is missing its nearest ancestor, where its creation will show."""
        while True:
            with contextlib.suppress(OSError):
                if stat.S_ISDIR((status := os.stat(path)).st_mode):
                    break
            path = os.path.dirname(path)
        identity = status.st_dev, status.st_ino
        # A watch follows its directory, so one that has it already will do under any name.
        known = next((key for key in self._watches if key[1:] == identity), None)
        return known or (os.path.realpath(path), *identity)
