"""An agent as another program's files describe it."""

from typing import Any

from msgspec import Struct

from axsupervisor.core.tokens import Grant, Pat


class Found(Struct, kw_only=True):
    source: str
    name: str | None = None
    base_url: str | None = None
    agent_id: str | None = None
    token: Pat | Grant | None = None
    settings: dict[str, Any] = {}  # as an [agents.NAME] table has them
    obstacle: str = ""  # why it cannot be imported
    off_reason: str = ""  # why it was not allowed to work
    listener: str = ""  # what may be using its identity now
    notes: list[str] = []  # what cannot be carried over
