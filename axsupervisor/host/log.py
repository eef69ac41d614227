"""structlog set-up: one capped JSON file for `logs`, and stderr in the form that its reader wants."""

import atexit
import contextlib
import logging
import os
import queue
import stat
import sys
import threading
import time
from collections.abc import MutableMapping
from typing import Any

import msgspec
import structlog

from axsupervisor.core.logline import format_event
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.text import printable
from axsupervisor.host.capped_log import CappedLog, timestamp

_PRIORITY = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}
_MAX_REPEATS_PER_MINUTE = 20
_MAX_WAITING_LINES = 25_000


def default_format() -> str:
    if sys.stderr.isatty():
        return "console"
    status = os.fstat(sys.stderr.fileno())
    return "journal" if os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}" else "json"


class _Stderr:
    """Written from a thread, since a reader that stalls must not freeze the kill switch."""

    def __init__(self) -> None:
        self._lines: queue.Queue[bytes | None] = queue.Queue(_MAX_WAITING_LINES)
        self._thread = threading.Thread(target=self._write_lines, name="stderr", daemon=True)
        if not stat.S_ISREG(os.fstat(2).st_mode):  # a file has no reader to wait for
            self._thread.start()
            atexit.register(self._finish)

    def write(self, line: bytes) -> None:
        if not self._thread.is_alive():
            _write_stderr(line)
            return
        with contextlib.suppress(queue.Full):  # the log file still gets it
            self._lines.put_nowait(line)

    def _write_lines(self) -> None:
        for line in iter(self._lines.get, None):
            _write_stderr(line)

    def _finish(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put(None, timeout=1)
            self._thread.join(1)


def _write_stderr(line: bytes) -> None:
    with contextlib.suppress(OSError):
        while line:
            line = line[os.write(2, line) :]


class _Sink:
    """The last processor, so that no field escapes redaction."""

    def __init__(self, form: str, file: CappedLog | None, secrets: Secrets) -> None:
        self._form = form
        self._file = file
        self._secrets = secrets
        self._stderr = None if form == "none" else _Stderr()
        self._minute = 0
        self._repeats: dict[str, int] = {}

    def __call__(self, logger: object, level: str, event: MutableMapping[str, Any]) -> str:
        level = "error" if level == "exception" else level
        if _PRIORITY[level] <= 4 and self._is_repeat(str(event)):
            raise structlog.DropEvent
        fields = {"timestamp": timestamp(), "level": level, "event": event.pop("event"), **event}
        line = self._secrets.to_json(fields) + b"\n"
        if self._file:
            self._file.write(line)
        if self._form in ("journal", "console"):
            start = (
                f"<{_PRIORITY[level]}>" if self._form == "journal" else f"{time.strftime('%X')} {level:7} "
            )
            line = f"{start}{printable(format_event(msgspec.json.decode(line)))}\n".encode()
        if self._stderr:
            self._stderr.write(line)
        raise structlog.DropEvent

    def _is_repeat(self, key: str) -> bool:
        if (minute := int(time.monotonic() / 60)) != self._minute or len(self._repeats) > 1000:
            self._minute, self._repeats = minute, {}
        self._repeats[key] = self._repeats.get(key, 0) + 1
        return self._repeats[key] > _MAX_REPEATS_PER_MINUTE


def configure_logging(form: str, level: str, path: str | None, secrets: Secrets) -> None:
    """`form` is console, journal, json or none."""
    for library in ("httpx", "httpcore"):
        logging.getLogger(library).setLevel(logging.WARNING)
    structlog.configure(
        # format_exc_info, unlike the richer renderers, prints no local variables.
        processors=[
            structlog.processors.format_exc_info,
            _Sink(form, CappedLog(path) if path else None, secrets),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        cache_logger_on_first_use=True,
    )
