"""Readiness, status and keep-alive messages for systemd. Without systemd they go nowhere."""

import os
import time

import sdnotify


class Notifier:
    def __init__(self) -> None:
        self._notifier = sdnotify.SystemdNotifier()
        self.active = "NOTIFY_SOCKET" in os.environ and self._notifier.socket is not None
        if self.active:
            self._notifier.socket.setblocking(False)
        self._status = ""
        is_watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        timeout_us = os.environ.get("WATCHDOG_USEC", "")
        self.watchdog_interval_s = int(timeout_us) / 2e6 if is_watched and timeout_us.isdigit() else None

    def ready(self) -> None:
        self._notifier.notify("READY=1")

    def alive(self) -> None:
        self._notifier.notify("WATCHDOG=1")

    def reloading(self) -> None:
        self._notifier.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self, within_s: float) -> None:
        self._notifier.notify("STOPPING=1")
        self._notifier.notify(f"EXTEND_TIMEOUT_USEC={int(within_s * 1e6)}")

    def status(self, line: str) -> None:
        if line != self._status:
            self._status = line
            # sdnotify drops a whole message that is not Latin-1.
            self._notifier.notify(f"STATUS={' '.join(line.split()).encode('ascii', 'replace').decode()}")
