"""structlog set-up: one capped JSON file for `logs`, and stderr in the form that its reader wants."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, MutableMapping
from typing import Any

import msgspec
import structlog

from axsupervisor.core.logline import format_event
from axsupervisor.core.text import printable
from axsupervisor.host.capped_log import CappedLog, timestamp

_PRIORITY = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}
_MAX_REPEATS_PER_MINUTE = 20


def default_format() -> str:
    if sys.stderr.isatty():
        return "console"
    status = os.fstat(sys.stderr.fileno())
    return "journal" if os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}" else "json"


class _Sink:
    """The last processor. Redaction comes after rendering, so that no field escapes it."""

    def __init__(self, form: str, file: CappedLog | None, redact: Callable[[str], str]) -> None:
        self._form = form
        self._file = file
        self._redact = redact
        self._minute = 0
        self._repeats: dict[str, int] = {}

    def __call__(self, logger: object, level: str, event: MutableMapping[str, Any]) -> str:
        level = "error" if level == "exception" else level
        if _PRIORITY[level] <= 4 and self._is_repeat(str(event)):
            raise structlog.DropEvent
        fields = {"timestamp": timestamp(), "level": level, "event": event.pop("event"), **event}
        for name, value in fields.items():
            if isinstance(value, str) and not value.isascii():
                fields[name] = value.encode(errors="replace").decode()
        line = as_json = self._redact(msgspec.json.encode(fields, enc_hook=str).decode())
        if self._file:
            self._file.write(f"{as_json}\n".encode())
        if self._form in ("journal", "console"):
            start = (
                f"<{_PRIORITY[level]}>" if self._form == "journal" else f"{time.strftime('%X')} {level:7} "
            )
            line = start + printable(self._redact(format_event(fields)))
        if self._form != "none":
            with contextlib.suppress(OSError):
                os.write(2, f"{line}\n".encode())
        raise structlog.DropEvent

    def _is_repeat(self, key: str) -> bool:
        if (minute := int(time.monotonic() / 60)) != self._minute or len(self._repeats) > 1000:
            self._minute, self._repeats = minute, {}
        self._repeats[key] = self._repeats.get(key, 0) + 1
        return self._repeats[key] > _MAX_REPEATS_PER_MINUTE


def configure_logging(form: str, level: str, path: str | None, redact: Callable[[str], str]) -> None:
    """`form` is console, journal, json or none."""
    for library in ("httpx", "httpcore"):
        logging.getLogger(library).setLevel(logging.WARNING)
    structlog.configure(
        # format_exc_info, unlike the richer renderers, prints no local variables.
        processors=[
            structlog.processors.format_exc_info,
            _Sink(form, CappedLog(path) if path else None, redact),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        cache_logger_on_first_use=True,
    )
