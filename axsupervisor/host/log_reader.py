"""Reads a capped log: its last lines, then what is added, across rotations."""

import contextlib
import os
from typing import BinaryIO


class LogReader:
    """Gives only whole lines, and only those that hold `needle`."""

    def __init__(self, path: str, needle: bytes = b"") -> None:
        self._path = path
        self._needle = needle
        self._file: BinaryIO | None = None  # kept open, so that it can be read to its end once renamed
        self._partial = b""

    def last(self, count: int) -> list[bytes]:
        """Call this first."""
        lines: list[bytes] = []
        for index, file in enumerate(self._newer_files()):
            if index == 0 or len(lines) < count:
                data, _, partial = file.read().rpartition(b"\n")
                lines[:0] = self._last_of(data, count - len(lines))
            if index == 0:
                self._file, self._partial = file, partial
            else:
                file.close()
        return lines

    def added(self) -> list[bytes]:
        newer = self._newer_files()  # first: once a newer file exists, the open one is complete
        lines = self._read_on()
        for file in reversed(newer):
            self.close()
            self._file, self._partial = file, b""
            lines += self._read_on()
        return lines

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _last_of(self, data: bytes, count: int) -> list[bytes]:
        lines: list[bytes] = []
        end = len(data)
        while len(lines) < count and end > 0 and (found := data.rfind(self._needle, 0, end)) >= 0:
            start, stop = data.rfind(b"\n", 0, found) + 1, data.find(b"\n", found)
            lines.append(data[start : stop if stop >= 0 else None])
            end = start - 1
        return lines[::-1]

    def _read_on(self) -> list[bytes]:
        if self._file is None:
            return []
        if os.fstat(self._file.fileno()).st_size < self._file.tell():  # someone emptied it
            self._file.seek(0)
            self._partial = b""
        *lines, self._partial = (self._partial + self._file.read()).split(b"\n")
        return [line for line in lines if self._needle in line]

    def _newer_files(self) -> list[BinaryIO]:
        """Those begun since the open one, newest first."""
        files: list[BinaryIO] = []
        for path in (self._path, f"{self._path}.1"):
            with contextlib.suppress(FileNotFoundError):
                file = open(path, "rb")  # noqa: SIM115
                if any(
                    each and os.path.sameopenfile(each.fileno(), file.fileno())
                    for each in (self._file, *files)
                ):
                    file.close()
                    break
                files.append(file)
        return files
