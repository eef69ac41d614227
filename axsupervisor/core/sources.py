"""What a program reads as it starts. A process that waits for its prompt must not outlast a change to it."""

import re
from collections.abc import Callable
from typing import NamedTuple

_IMPORT = re.compile(r"(?<!\S)@((?:[^\s\\#]|\\ )+)")


class Source(NamedTuple):
    path: str  # `~/` is the home that the program sees
    depth: int = 0  # for a folder, how many levels of its Markdown files count
    has_imports: bool = False
    # For a file that the program itself keeps rewriting, the part that counts. Raises ValueError.
    pick: Callable[[bytes], object] | None = None


def imports_in(text: str) -> list[str]:
    """The paths that instructions name as `@path`. A handle passes for one too, which does no harm."""
    return [path.replace("\\ ", " ") for path in _IMPORT.findall(text.replace("\0", ""))]
