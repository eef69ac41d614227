"""Removes a table from TOML text and leaves every other byte, however the table was spelled."""

import tomllib
from collections.abc import Iterator
from io import StringIO


def without_table(text: str, parent: str, name: str) -> str:
    """Valid `text` less `parent.name`, which must not share a statement with anything else.

    Comments between the table's own settings go with it. Those above and below it stay.
    """
    kept: list[str] = []
    between: list[str] = []  # blank lines and comments since the last statement
    header, was_own = "", False
    for statement in _statements(text):
        if statement.strip()[:1] in ("", "#"):
            between.append(statement)
            continue
        is_header = statement.lstrip().startswith("[")
        header = statement if is_header else header
        is_own = name in tomllib.loads(statement if is_header else header + statement).get(parent, {})
        if not is_own:
            kept += [*between, statement]
        elif not was_own:
            is_set_apart = is_header and between and not between[-1].strip()
            kept += between[:-1] if is_set_apart else between
        between, was_own = [], is_own
    return "".join(kept + between)


def _statements(text: str) -> Iterator[str]:
    """A statement ends at the first line where it parses."""
    statement = ""
    for line in StringIO(text, newline="\n"):
        statement += line
        try:
            tomllib.loads(statement)
        except tomllib.TOMLDecodeError:
            continue
        yield statement
        statement = ""
