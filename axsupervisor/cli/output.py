"""Printing for people and programs. All text passes through `printable`, so none can drive a terminal."""

import json
import os
import sys
import time
from collections.abc import Sequence

from axsupervisor.core.text import printable, span

_CODES = {"red": "31", "green": "32", "yellow": "33", "cyan": "36", "bold": "1", "dim": "2"}
STATE_COLOURS = {
    "idle": "green",
    "working": "cyan",
    "disabled": "yellow",
    "held": "yellow",
    "stopping": "yellow",
}
STATE_COLOURS |= {"connecting": "yellow", "usage_limit": "yellow"}  # any other state is a fault, in red


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def say(text: str = "", style: str | None = None) -> None:
    print(styled(printable(text), style))


def styled(text: str, style: str | None) -> str:
    plain = (
        not style or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not sys.stdout.isatty()
    )
    return text if plain else f"\x1b[{_CODES[style or '']}m{text}\x1b[0m"


def ago(moment: float | None) -> str:
    return f"{span(int(time.time() - moment))} ago" if moment else "never"


def local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], styles: Sequence[str | None] = ()
) -> None:
    """`styles` colours each row's second cell. On a narrow terminal the last cell wraps below its row."""
    table = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in table) for column in range(len(header) - 1)]
    columns = (os.get_terminal_size().columns or 80) if sys.stdout.isatty() else sys.maxsize
    for index, (*cells, last) in enumerate(table):
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        fits = sum(widths) + 2 * len(widths) + len(last) <= columns
        if index and styles:
            padded[1] = styled(padded[1], styles[index - 1])
        print(styled("  ".join([*padded, last if fits else ""]).rstrip(), None if index else "bold"))
        if index and last and not fits:
            import textwrap

            print(textwrap.fill(last, max(columns, 20), initial_indent="  ", subsequent_indent="  "))
