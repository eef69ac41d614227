"""Stamps of a program's sources, which differ once any of them has changed.

An agent may write these files, so a look at them is bounded: it must not keep a kill waiting.
"""

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from axsupervisor.core.sources import Source, imports_in
from axsupervisor.host.files import read_small, signature
from axsupervisor.host.privacy import check_no_prompt

_MOST_STEPS = 3000  # each is a look at one path, or 2 KiB read
_MOST_BYTES = 2**22


class _File(NamedTuple):
    signature: object
    stamp: object
    imports: Sequence[str] = ()


class Stamps:
    def __init__(self, sources: Sequence[Source], home: str) -> None:
        self._sources = sources
        self._home = home
        self._files: dict[str, _File] = {}
        self._seen = self._look()

    def are_current(self) -> bool:
        """Never, if there is too much to look at."""
        return self._seen is not None and self._seen == self._look()

    def _look(self) -> dict[str, object] | None:
        look = _Look(self._home, self._files)
        try:
            for source in self._sources:
                look.at(source)
        except _TooMuch:
            return None
        self._files = look.files
        return {path: file.stamp for path, file in look.files.items()}


class _TooMuch(Exception):
    pass


class _Look:
    def __init__(self, home: str, earlier: dict[str, _File]) -> None:
        self._home = home
        self._earlier = earlier
        self._steps = 0
        self.files: dict[str, _File] = {}

    def at(self, source: Source) -> None:
        pending = [(source, "/")]
        while pending:
            source, folder = pending.pop()
            path = (
                self._home + source.path[1:] if source.path[:2] == "~/" else os.path.join(folder, source.path)
            )
            self._spend(1)
            with contextlib.suppress(OSError, ValueError, RecursionError):
                found = self._in_folder(path, source) if source.depth else self._in_file(path, source)
                pending += ((each, os.path.dirname(path)) for each in found)

    def _in_folder(self, path: str, source: Source) -> list[Source]:
        check_no_prompt(path)
        found = []
        with os.scandir(path) as entries:
            for entry in entries:
                self._spend(1)
                if entry.name.endswith(".md"):
                    found.append(source._replace(path=entry.path, depth=0))
                elif source.depth > 1:
                    found.append(source._replace(path=entry.path, depth=source.depth - 1))
        return found

    def _in_file(self, path: str, source: Source) -> list[Source]:
        if (key := os.path.normpath(path)) in self.files or not os.path.isfile(path):
            return []
        signed, earlier = signature(path), self._earlier.get(key)
        if earlier and earlier.signature == signed:
            self.files[key] = earlier
        else:
            self.files[key] = _File(None, signed)  # if it cannot be read, the next look tries again
            self.files[key] = self._read(path, source, signed)
        imports = self.files[key].imports
        self._spend(len(imports))
        return [source._replace(path=each) for each in imports]

    def _read(self, path: str, source: Source, signed: object) -> _File:
        if not (source.pick or source.has_imports):
            return _File(signed, signed)
        data = read_small(path, _MOST_BYTES)[0]
        self._spend(len(data) >> 11)
        if source.pick:
            return _File(signed, source.pick(data))
        return _File(signed, signed, imports_in(data.decode(errors="replace")))

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise _TooMuch
